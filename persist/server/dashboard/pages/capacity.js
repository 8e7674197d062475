// Capacity: what became of every GPU-hour that the clusters had.

import { meter } from "../charts/bars.js";
import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, number, percent, sum } from "../lib/format.js";
import { href, nodeHref, pick, query } from "../lib/router.js";
import { askBefore, comparison } from "../ui/before.js";
import { figures, pageHead, warnings } from "../ui/blocks.js";
import { breakdown, choices, figure, groupingToggles } from "../ui/breakdown.js";
import { clearFilters } from "../ui/controls.js";
import { csvButton } from "../ui/download.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { scopeFilters, timeWindow, windowPicker } from "../ui/scope.js";
import { periodFor, periodKey, periodsOf, seriesOfParts, trendCard } from "../ui/trend.js";

const GROUPINGS = {
  cluster: "Cluster",
  gpu_model: "GPU model",
  region: "Region",
  zone: "Zone",
  instance_type: "Instance type",
  capacity_type: "Capacity type",
  node: "Node",
};
const hours = (row, part) => row[`${part}_gpu_hours`];
const hoursOf = (parts) => (row) => sum(parts.map((part) => hours(row, part) ?? 0));
// From the bottom of a column to its top.
const PARTS = [
  { name: "Jobs", tone: "accent", of: hoursOf(["succeeded", "stopped", "unfinished"]) },
  { name: "Failed", tone: "bad", of: hoursOf(["failed"]) },
  { name: "Preempted", tone: "series-3", of: hoursOf(["preempted"]) },
  { name: "Other holders", tone: "series-1", of: hoursOf(["other"]) },
  { name: "Unallocated", tone: "wait", of: hoursOf(["unallocated"]) },
  { name: "Unavailable", tone: "warn", of: hoursOf(["unavailable"]) },
  { name: "Unknown", tone: "idle", of: hoursOf(["unknown"]) },
];
const SCOPE = ["gpu_model", "region", "cluster"];

const chosen = () => (query().by ?? "cluster,gpu_model").split(",").filter((name) => name in GROUPINGS);
const question = () => ({ ...timeWindow(), ...pick(...SCOPE), by: chosen() });

export function capacityPage() {
  const csv = csvButton("capacity", question);
  return [
    pageHead("Capacity", "What became of every GPU-hour that the clusters had.", windowPicker(), csv),
    choices(groupingToggles(GROUPINGS, chosen), [scopeFilters(SCOPE), clearFilters(SCOPE)]),
    live({ question, ask: askAll, render }),
  ];
}

async function askAll(asked) {
  const [report, earlier] = await Promise.all([ask("capacity", asked), askBefore("capacity", asked)]);
  const trend = report.rows.length > 0 && (await ask("capacity", { ...asked, by: [periodFor(report)] }));
  return { report, earlier, trend };
}

function render({ report, earlier, trend }) {
  const content = trend
    ? [totals(report.total, comparison(report, earlier)), overTime(trend), rowsOf(report)]
    : h("div.card", noResults("No GPUs", "No node with GPUs was seen in this window, and none were held."));
  return [warnings(report.warnings), content];
}

function totals(total, before) {
  const parts = (names) =>
    dotted(...Object.entries(names).map(([part, name]) => `${number(hours(total, part))} ${name}`));
  const holders = parts({ job: "by jobs", other: "by others" });
  const usage = href(["usage"], { ...pick("since", "until", ...SCOPE), by: "kind" });
  const was = (part) => before((report) => hours(report.total, part), number);
  if (total.capacity_gpu_hours == null)
    return figures(["GPU-hours held", number(total.held_gpu_hours), holders, { href: usage, before: was("held") }]);
  const share = (title, part, note, link) => {
    const read = (row) => (row.capacity_gpu_hours ? hours(row, part) / row.capacity_gpu_hours : null);
    return [title, percent(read(total)), note, { href: link, before: before((it) => read(it.total), percent) }];
  };
  const free = `${number(total.free_gpus)} GPUs, and ${number(total.free_nodes)} whole nodes, on average`;
  return figures(
    ["GPU-hours", number(total.capacity_gpu_hours), "On all nodes, in any state", { before: was("capacity") }],
    share("Held", "held", holders, usage),
    share("Unallocated", "unallocated", free),
    share(
      "Unavailable",
      "unavailable",
      parts({ not_ready: "not ready", cordoned: "cordoned", unhealthy: "unhealthy" }),
    ),
    share("Unknown", "unknown", "Not observed"),
  );
}

/** A row leads to its nodes, if filters can name it. */
function detailsOf({ key }) {
  if ("node" in key) return key.node && nodeHref(key.node, key.cluster ?? query().cluster, pick("since", "until"));
  const isNamed = Object.entries(key).every(([name, value]) => value && SCOPE.includes(name));
  return isNamed ? href(["capacity"], { ...pick("since", "until", ...SCOPE), ...key, by: "node" }) : null;
}

function overTime(report) {
  const [period] = report.by;
  const periods = periodsOf(report, period);
  const byPeriod = Map.groupBy(report.rows, (row) => periodKey(row.key[period], period));
  return trendCard(`GPU-hours by ${period}`, periods, seriesOfParts(PARTS, byPeriod, [...periods.keys()]));
}

function rowsOf(report) {
  const share = (part) => (row) => row.capacity_gpu_hours && hours(row, part) / row.capacity_gpu_hours;
  const percentOf = (part) => (row) => percent(share(part)(row));
  const ofWholeClusters = [
    figure("GPU-hours", (row) => number(row.capacity_gpu_hours)),
    figure("Held", percentOf("held"), ""),
    { title: h("span.unseen", "Bar"), class: "minor extra", cell: (row) => meter(share("held")(row)) },
    figure("Unallocated", percentOf("unallocated")),
    figure("Unavailable", percentOf("unavailable")),
    figure("Unknown", percentOf("unknown")),
    figure("Free GPUs", (row) => number(row.free_gpus), "minor extra"),
    figure("Free nodes", (row) => number(row.free_nodes), "minor extra"),
    figure("Fragmented", (row) => percent(row.fragmentation)),
  ];
  const own = [figure("GPU-hours held", (row) => number(row.held_gpu_hours), "")];
  const columns = report.total.capacity_gpu_hours == null ? own : ofWholeClusters;
  return breakdown(report, columns, { titleOf: (name) => GROUPINGS[name], link: detailsOf });
}
