// The newest entries of the feed.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, number, plural } from "../lib/format.js";
import { href, jobHref, nodeHref, pick, query, setQuery } from "../lib/router.js";
import { emptyState, pageHead } from "../ui/blocks.js";
import { clearFilters, filter } from "../ui/controls.js";
import { live } from "../ui/live.js";
import { scopeFilters, statusFilter } from "../ui/scope.js";
import { table } from "../ui/table.js";
import { cause, marked, status, time, twoLines } from "../ui/values.js";

const SCOPE = ["tenant", "namespace", "cluster"];
const FILTERS = ["type", "status", ...SCOPE];
const TYPES = {
  status: "New status",
  finished: "Ended",
  corrected: "Corrected",
  suspect: "Suspect node",
  gap: "Gap",
};
const FIRST = 100;
const MOST = 5000;
const WARNING = { tone: "warn", icon: "warning" };

const tail = () => Math.min(MOST, Number(query().tail) || FIRST);

export function feedPage() {
  const question = () => ({ ...pick(...FILTERS), tail: tail() });
  return [
    pageHead("Feed", "What became true, newest first. Notifications are sent from these entries."),
    h(
      "div.row.filters",
      filter("type", "Type", Object.entries(TYPES)),
      statusFilter(),
      scopeFilters(SCOPE),
      clearFilters(FILTERS),
    ),
    h("div.card", live({ question, ask: (asked) => ask("feed", asked), render })),
  ];
}

function render({ items }) {
  if (!items.length)
    return FILTERS.some((name) => query()[name])
      ? emptyState("No entries", "None that the feed still keeps passes these filters.")
      : emptyState("No entries", "No job that you may see has changed in the days that the feed keeps.");
  const columns = [
    { title: "About", class: "clipped", cell: (row) => twoLines(row.name, row.where) },
    { title: "Entry", cell: (row) => TYPES[row.type] },
    { title: "What", cell: (row) => row.what },
    { title: "Happened", class: "minor number", cell: (row) => time(row.time, { seconds: true }) },
    { title: "Recorded", class: "minor number", cell: (row) => time(row.recordedtime, { seconds: true }) },
  ];
  const rows = table(columns, items.map(rowOf).reverse(), { link: (row) => row.link, stacked: true });
  return h("div", rows, footer(items.length));
}

function rowOf({ type: long, data, subject, sequence, ...times }) {
  const type = long.split(".").at(-2);
  const row = { ...times, type, uid: sequence, name: subject, where: dotted(data.namespace, data.cluster) };
  if (type === "gap") return { ...row, what: marked(WARNING, data.cause), link: href(["health"]) };
  if (type === "suspect") {
    const what = marked(WARNING, `${number(data.failed_jobs)} of its ${plural(data.jobs, "job")} failed there first`);
    return { ...row, what, link: nodeHref(data.node, data.cluster, { since: "7d" }) };
  }
  const what = h("span.outcome", status(data.status), cause(data.failure_cause));
  return { ...row, name: data.name, what, link: jobHref(data.uid, data.cluster) };
}

function footer(count) {
  if (count < tail()) return h("footer.pager.row", `${number(count)} ${count === 1 ? "entry" : "entries"}`);
  const onclick = () => setQuery({ tail: Math.min(MOST, count * 5) });
  const more = count < MOST ? h("button.button", { onclick }, "Show more") : "persist feed prints them all.";
  return h("footer.pager.row", `The newest ${number(count)} entries`, h("div.row.push", more));
}
