// Queues: their quota, what was held of it and beyond it, and how long jobs waited.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, duration, number, percent, sum } from "../lib/format.js";
import { href, pick, queueHref } from "../lib/router.js";
import { card, crumbs, figures, pageHead, warnings } from "../ui/blocks.js";
import { clearFilters } from "../ui/controls.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { scopeFilters, timeWindow, windowPicker } from "../ui/scope.js";
import { table } from "../ui/table.js";
import { periodFor, periodKey, periodsOf, seriesOf, seriesOfParts, trendCard } from "../ui/trend.js";
import { twoLines } from "../ui/values.js";

const SCOPE = ["region", "cluster"];

const own = (row) => row.gpu_hours - (row.borrowed_gpu_hours ?? 0) - row.unknown_quota_gpu_hours;
const PARTS = [
  { name: "Held within quota", tone: "accent", of: own },
  { name: "Unused quota", tone: "wait", of: (row) => (row.quota_gpu_hours ?? 0) - own(row) },
  { name: "Borrowed", tone: "warn", of: (row) => row.borrowed_gpu_hours ?? 0 },
  { name: "Held, quota unknown", tone: "idle", of: (row) => row.unknown_quota_gpu_hours },
];

export function queuesPage() {
  return [
    pageHead("Queues", "What each queue was given, what it used and borrowed, and how long it took.", windowPicker()),
    h("div.row.filters", scopeFilters(SCOPE), clearFilters(SCOPE)),
    report(),
  ];
}

export function queuePage(name) {
  return [
    crumbs("Queues", href(["queues"], pick("since", "until")), name),
    pageHead(name, "Its quota, use and waits, in each flavor.", windowPicker()),
    report(name),
  ];
}

function report(name) {
  const question = () => ({ ...timeWindow(), ...pick(...SCOPE), cluster_queue: name });
  const askBoth = async (asked) => {
    const whole = await ask("queues", asked);
    return { whole, trend: whole.rows.length > 0 && (await ask("queues", { ...asked, by: periodFor(whole) })) };
  };
  return live({ question, ask: askBoth, render: (answer) => render(answer, name) });
}

function render({ whole: { rows, warnings: cautions }, trend }, name) {
  if (!rows.length)
    return h("div.card", noResults("No queues", "No queue of Kueue or Volcano had a quota or a job in this window."));
  const waits = rows.flatMap((row) => row.waits.map((wait) => ({ ...row, wait })));
  return [
    warnings(cautions),
    name && totals(rows, name),
    hoursCard(trend),
    depthCard(trend),
    card("Quota and use", null, quotaTable(rows)),
    waits.length > 0 && card("Waits by job size", null, waitTable(waits)),
  ];
}

const queueKey = (row) => [row.period, row.cluster, row.kind, row.cluster_queue].join();

/** Waiting jobs have no flavor, so each of a queue's rows repeats them. */
const oncePerQueue = (rows) => [...Map.groupBy(rows, queueKey).values()].map(([first]) => first);

function totals(rows, name) {
  const total = (some, field) => number(sum(some.map((row) => row[field] ?? 0)));
  const queues = oncePerQueue(rows);
  const usage = href(["usage"], { ...pick("since", "until", ...SCOPE), where: `cluster_queue=${name}`, by: "holder" });
  const waiting = href(["jobs"], { ...pick(...SCOPE), since: "all", waiting_in: name });
  return figures(
    ["GPU-hours", total(rows, "gpu_hours"), "In all flavors", { href: usage }],
    [
      "Waiting now",
      total(queues, "waiting_jobs"),
      `Jobs, for ${total(queues, "waiting_gpus")} GPUs`,
      { href: waiting },
    ],
    ["Mean depth", total(queues, "mean_waiting_jobs"), `Jobs, for ${total(queues, "mean_waiting_gpus")} GPUs`],
  );
}

function depthCard(trend) {
  const periods = periodsOf(trend, trend.by);
  const rows = oncePerQueue(trend.rows).map((row) => ({
    name: row.cluster_queue,
    key: periodKey(row.period, trend.by),
    value: row.mean_waiting_jobs,
  }));
  return trendCard(`Jobs waiting, mean by ${trend.by}`, periods, seriesOf(rows, [...periods.keys()]));
}

function hoursCard(trend) {
  const periods = periodsOf(trend, trend.by);
  const byPeriod = Map.groupBy(trend.rows, (row) => periodKey(row.period, trend.by));
  return trendCard(`GPU-hours by ${trend.by}`, periods, seriesOfParts(PARTS, byPeriod, [...periods.keys()]));
}

const link = (row) => queueHref(row.cluster_queue, row.cluster, pick("since", "until"));
const QUEUE = {
  title: "Queue",
  class: "clipped",
  cell: (row) => twoLines(row.cluster_queue, dotted(row.flavor, row.cluster)),
};
const figure = (title, field, format, minor) => ({
  title,
  class: minor ? "minor number" : "number",
  cell: (row) => (row[field] == null ? null : format(row[field])),
});

function quotaTable(all) {
  // A row with no flavor may stand only for jobs that were admitted elsewhere, or not yet.
  const isBare = (row) => !row.gpu_hours && row.quota_gpu_hours == null;
  const rows = [...Map.groupBy(all, queueKey).values()].flatMap((own) =>
    own.every(isBare) ? own : own.filter((row) => !isBare(row)),
  );
  const firsts = new Set(oncePerQueue(rows));
  const ofQueue = (title, field, minor) => ({
    ...figure(title, field, number, minor),
    cell: (row) => (firsts.has(row) ? number(row[field]) : ""),
  });
  const columns = [
    QUEUE,
    { title: "Cohort", class: "minor", cell: (row) => row.cohort },
    figure("Quota", "nominal_gpus", number),
    figure("GPU-hours", "gpu_hours", number, true),
    figure("Of quota", "quota_share", percent),
    figure("Borrowed hours", "borrowed_gpu_hours", number, true),
    ofQueue("Waiting now", "waiting_jobs"),
    ofQueue("Mean depth", "mean_waiting_jobs", true),
  ];
  return table(columns, rows, { link });
}

function waitTable(rows) {
  const columns = [
    QUEUE,
    { title: "GPUs", class: "number", cell: ({ wait }) => wait.size },
    { title: "Jobs", class: "minor number", cell: ({ wait }) => number(wait.jobs) },
    { title: "Median", class: "number", cell: ({ wait }) => duration(wait.median_seconds) },
    { title: "95% within", class: "number", cell: ({ wait }) => duration(wait.p95_seconds) },
  ];
  return table(columns, rows, { link });
}
