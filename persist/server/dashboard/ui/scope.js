// What a page looks at: its window of time, its regions, clusters, teams and kinds, and how jobs ended.

import { seldom } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { query, setQuery } from "../lib/router.js";
import { followQuery } from "../lib/signals.js";
import { dateAfter, dateOf, instant, mondayOf, wall, zone } from "../lib/time.js";
import { CAUSES, FAULTS, STATUSES } from "../lib/vocabulary.js";
import { filter, picker, segments } from "./controls.js";

const USUAL = "30d";
const PRESETS = [
  ["24h", "24h"],
  ["7d", "7d"],
  ["30d", "30d"],
  ["90d", "90d"],
  ["all", "All"],
];

export const DIMENSIONS = {
  tenant: "Tenant",
  owner: "Owner",
  namespace: "Namespace",
  queue: "Queue",
  kind: "Kind",
  gpu_model: "GPU model",
  region: "Region",
  cluster: "Cluster",
};

export function timeWindow() {
  const { until, since = until ? "all" : USUAL } = query();
  return { since: since === "all" ? undefined : since, until, timezone: zone() };
}

export function windowPicker() {
  const current = () => {
    const { since = "all", until } = timeWindow();
    return !until && PRESETS.some(([value]) => value === since) ? since : "custom";
  };
  const choose = (value) => {
    if (value !== "custom") return setQuery({ since: value, until: null });
    const { since, until } = timeWindow();
    setWindow(toMinute(instant(since) || instant(USUAL)), toMinute(instant(until) || Date.now()));
  };
  const ends = customWindow();
  followQuery(ends, () => (ends.hidden = current() !== "custom"));
  return [ends, segments("Window", [...PRESETS, ["custom", "Custom"]], current, choose), calendarPicker()];
}

/** Dates and times mean nothing without their zone, so it joins them in the address. */
const setWindow = (since, until) => setQuery({ since: since || "all", until, timezone: zone() });
const toMinute = (time) => wall(time).slice(0, 16);

function calendarPicker() {
  const today = dateOf(Date.now());
  const [week, month] = [mondayOf(today), `${today.slice(0, 8)}01`];
  const windows = {
    "This week": [week],
    "Last week": [dateAfter(week, { days: -7 }), week],
    "This month": [month],
    "Last month": [dateAfter(month, { months: -1 }), month],
  };
  const names = Object.keys(windows);
  const isChosen = (name) => windows[name][0] === query().since && windows[name][1] === query().until;
  const choose = (name) => (name ? setWindow(...windows[name]) : setQuery({ since: null, until: null }));
  const options = [["", "None"], ...names.map((name) => [name, name])];
  const element = picker("Calendar", options, "", choose);
  return followQuery(element, () => {
    const chosen = names.find(isChosen) ?? "";
    element.querySelector("select").value = chosen;
    fill(element.querySelector("strong"), chosen);
    element.classList.toggle("set", Boolean(chosen));
  });
}

/** Nothing applies until it is sent: on the way to 11/31, a box holds 11/03. */
function customWindow() {
  const box = () => h("input", { type: "datetime-local", min: "1971-01-01T00:00", max: "8999-01-01T00:00" });
  const [from, to, trouble] = [box(), box(), h("span.trouble", { role: "alert" })];
  const onsubmit = (event) => {
    event.preventDefault();
    const wrong = !from.validity.valid ? "From" : !to.validity.valid && "To";
    const reversed = from.value && to.value && from.value >= to.value;
    fill(trouble, wrong ? `${wrong} is no real date and time.` : reversed && "From must be before To.");
    if (!wrong && !reversed) setWindow(from.value, to.value);
  };
  const fields = [h("label.field.moment", "From", from), h("label.field.moment", "To", to)];
  const form = h(
    "form.row",
    { onsubmit, novalidate: true },
    trouble,
    fields,
    h("span.muted", zone()),
    h("button.button", "Apply"),
  );
  return followQuery(form, () => {
    const { since, until } = timeWindow();
    [from.value, to.value] = [since, until].map(instant).map((time) => (time ? toMinute(time) : ""));
    fill(trouble);
  });
}

/** A filter for each of these dimensions, with the values that the caller may see. */
export function scopeFilters(names) {
  const choices = seldom("choices");
  return names.map((name) => filter(name, DIMENSIONS[name], async () => (await choices())[`${name}s`] ?? []));
}

const FAULT_NAMES = Object.entries(FAULTS).map(([value, { name }]) => [value, name]);

export const statusFilter = () => filter("status", "Status", Object.keys(STATUSES));
export const causeFilter = () => filter("cause", "Cause", Object.entries(CAUSES));
export const faultFilter = () => filter("fault", "Fault", FAULT_NAMES);
