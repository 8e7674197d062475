// A report over time: its periods, its series, and the card that charts them.

import { columnChart } from "../charts/columns.js";
import { legend } from "../charts/frame.js";
import { h } from "../lib/dom.js";
import { number, sum } from "../lib/format.js";
import { DAY, HOUR, date, dateAfter, dateOf, dateTime, instant, mondayOf, wall } from "../lib/time.js";
import { card } from "./blocks.js";
import { timeWindow } from "./scope.js";

export const PERIODS = { hour: "Hour", day: "Day", week: "Week", month: "Month" };

const KEY_LENGTH = { hour: 13, day: 10, week: 10, month: 7 };
const LABELS = {
  hour: (time) => `${dateTime(time).slice(0, -2)}00`,
  day: date,
  week: (time) => date(instant(mondayOf(dateOf(time)))),
  month: (time) => wall(time).slice(0, 7),
};
const LENGTHS = { day: { days: 1 }, week: { days: 7 }, month: { months: 1 } };
const MOST_SERIES = 6;
const LEAST_HOURS = 0.01; // less is what rounding leaves of a difference
const MOST_DAYS = { hour: 3, day: 62, week: 366, month: Infinity };

/** The finest that fits a chart, or a coarser one that is wished for. */
export function periodFor({ since, until }, wished) {
  const names = Object.keys(PERIODS);
  const finest = names.findIndex((name) => (Date.parse(until) - Date.parse(since)) / DAY <= MOST_DAYS[name]);
  return names[Math.max(finest, names.indexOf(wished), 0)];
}

export function periodKey(time, period) {
  const key = time.slice(0, KEY_LENGTH[period]);
  return period === "week" ? mondayOf(key) : key;
}

/** The ends of a report's period, where they lie inside the window. */
export function periodWindow(name, period) {
  const end =
    period === "hour" ? new Date(instant(name) + HOUR).toISOString() : dateAfter(`${name}-01`, LENGTHS[period]);
  const { since, until, timezone } = timeWindow();
  return {
    since: instant(since) > instant(name) ? since : name,
    until: instant(until) < instant(end) ? until : end,
    timezone,
  };
}

/** Labels by key, for every period of the window: an idle one has no row, but keeps its place. */
export function periodsOf({ since, until }, period) {
  const periods = new Map();
  const last = Date.parse(until) - 1;
  const add = (time) => periods.set(periodKey(wall(time), period), LABELS[period](time));
  for (let time = Date.parse(since); time < last; time += period === "hour" || period === "day" ? HOUR : DAY) add(time);
  return add(last);
}

/** From amounts of { name, key, value }, a series for each of the greatest names and one for all others. */
export function seriesOf(amounts, keys) {
  const total = (some) => sum(some.map(({ value }) => value));
  const groups = [...Map.groupBy(amounts, ({ name }) => name)]
    .filter(([, own]) => total(own) > 0)
    .sort(([, a], [, b]) => total(b) - total(a));
  const others = groups.splice(MOST_SERIES).flatMap(([, own]) => own);
  const series = (name, tone, own) => {
    const byPeriod = Map.groupBy(own, ({ key }) => key);
    return { name, tone, values: keys.map((key) => total(byPeriod.get(key) ?? [])) };
  };
  const named = groups.map(([name, own], index) => series(name, `series-${index}`, own));
  return others.length ? [...named, series("Others", "wait", others)] : named;
}

/** A series for each of `parts` that has any hours. A part is { name, tone, of(row) }. */
export function seriesOfParts(parts, rowsByKey, keys) {
  const series = parts.map(({ of, ...part }) => ({
    ...part,
    values: keys.map((key) => sum((rowsByKey.get(key) ?? []).map(of))),
  }));
  return series.filter(({ values }) => sum(values) >= LEAST_HOURS);
}

export function trendCard(title, periods, series, aside = legend(series)) {
  const chart = columnChart({ label: title, periods: [...periods.values()], series, format: number });
  return series.length > 0 && card(title, aside, h("div.padded", chart));
}
