// Usage: GPU-hours and money, by any grouping.

import { meter } from "../charts/bars.js";
import { legend } from "../charts/frame.js";
import { ask } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { costOf, dotted, money, most, number, percent } from "../lib/format.js";
import { href, pick, query, setQuery } from "../lib/router.js";
import { followQuery } from "../lib/signals.js";
import { askBefore, comparison } from "../ui/before.js";
import { figures, pageHead, warnings } from "../ui/blocks.js";
import { breakdown, choices, figure, groupingToggles } from "../ui/breakdown.js";
import { clearFilters, textFilter } from "../ui/controls.js";
import { csvButton } from "../ui/download.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { DIMENSIONS, causeFilter, scopeFilters, statusFilter, timeWindow, windowPicker } from "../ui/scope.js";
import { PERIODS, periodFor, periodKey, periodWindow, periodsOf, seriesOf, trendCard } from "../ui/trend.js";

const ONLY_GROUPINGS = {
  holder: "Holder",
  cluster_queue: "Cluster queue",
  priority_class: "Priority class",
  capacity_type: "Capacity type",
  lost_to: "Lost to",
  ...PERIODS,
};
const GROUPINGS = { ...DIMENSIONS, ...ONLY_GROUPINGS };
const SCOPE = ["tenant", "owner", "namespace", "queue", "kind", "gpu_model", "region", "cluster"];
const FILTERS = ["where", "selector", "status", "cause", ...SCOPE];

/** The holders of the hours that went to failed or preempted attempts. */
export const LOST = { where: "lost_to=Failed,lost_to=Preempted", by: "holder" };

const chosen = () => (query().by ?? "tenant").split(",").filter((name) => name !== "none");
const titleOf = (dimension) =>
  GROUPINGS[dimension] ?? dimension.replace("namespace-label:", "Namespace label ").replace("label:", "Label ");

function question() {
  const labels = ["label", "namespace-label"].filter((name) => query()[name]);
  const by = [...chosen(), ...labels.map((name) => `${name}:${query()[name]}`)];
  return { ...timeWindow(), ...pick(...FILTERS, "sort", "reverse"), by };
}

export function usagePage() {
  const csv = csvButton("usage", question);
  const byLabel = textFilter("label", "Group by label", { symbol: "label", placeholder: "A label’s name" });
  const byNamespaceLabel = textFilter("namespace-label", "Group by namespace label", {
    symbol: "label",
    placeholder: "A namespace label",
  });
  const selector = textFilter("selector", "Label selector", { symbol: "label", placeholder: "Labels: team=vision" });
  return [
    pageHead("Usage", "Where the GPUs went, and how busy they were where that was measured.", windowPicker(), csv),
    choices(
      [groupingToggles(GROUPINGS, chosen), byLabel, byNamespaceLabel],
      [narrowings(), scopeFilters(SCOPE), statusFilter(), causeFilter(), selector, clearFilters(FILTERS)],
    ),
    live({ question, ask: askAll, render }),
  ];
}

const terms = () => query().where?.split(",") ?? [];

/** What a click on a row has narrowed the report to, where no filter stands for it. */
function narrowings() {
  const chip = (term) => {
    const [dimension, ...value] = term.split("=");
    const onclick = () =>
      setQuery({
        where: terms()
          .filter((each) => each !== term)
          .join(),
      });
    const text = `${titleOf(dimension)}: ${value.join("=") || "none"} ×`;
    return h("button.button", { "aria-pressed": "true", title: "Remove this filter", onclick }, text);
  };
  const element = h("span.row");
  return followQuery(element, () => (fill(element, terms().map(chip)).hidden = !terms().length));
}

async function askAll(asked) {
  const [report, earlier] = await Promise.all([ask("usage", asked), askBefore("usage", asked)]);
  return { report, earlier, trend: report.total.gpu_hours > 0 && (await askTrend(asked, report)) };
}

/** Over time, split by the first grouping. */
function askTrend(asked, report) {
  const split = asked.by.filter((name) => !(name in PERIODS) && name !== "holder").slice(0, 1);
  const wished = asked.by.find((name) => name in PERIODS);
  return ask("usage", { ...asked, by: [periodFor(report, wished), ...split] });
}

function render({ report, earlier, trend }) {
  if (!report.total.gpu_hours && !report.total.cpu_hours && !report.total.memory_gib_hours) {
    const hint = "Nothing that matches held a node in this window.";
    return [warnings(report.warnings), h("div.card", noResults("No usage", hint))];
  }
  return [
    warnings(report.warnings),
    totals(report, comparison(report, earlier)),
    trend && overTime(trend),
    rowsOf(report),
  ];
}

function totals({ total, currency }, before) {
  const lost = dotted(`${number(total.failed_gpu_hours)} failed`, `${number(total.preempted_gpu_hours)} preempted`);
  const unpriced = total.unpriced_gpu_hours
    ? `${number(total.unpriced_gpu_hours)} GPU-hours have no price`
    : total.cost == null
      ? "Some CPU or memory has no price"
      : "By the price table";
  const capacity =
    total.capacity_share == null ? "Capacity is not known" : `Of ${number(total.capacity_gpu_hours)} GPU-hours`;
  const was = (field, format) => before((report) => report.total[field], format);
  const losers = total.lost_share > 0 && holdersOf({}, LOST.where.split(","));
  return figures(
    [
      "GPU-hours",
      number(total.gpu_hours),
      total.estimated_gpu_hours ? `${number(total.estimated_gpu_hours)} of them estimated` : "None estimated",
      { before: was("gpu_hours", number) },
    ],
    currency && ["Cost", costOf(total, currency), unpriced, { before: was("cost", (cost) => money(cost, currency)) }],
    ["Share of capacity", percent(total.capacity_share), capacity, { before: was("capacity_share", percent) }],
    ["Lost", percent(total.lost_share), lost, { href: losers, before: was("lost_share", percent) }],
    total.measured_gpu_hours > 0 && [
      "Idle GPU-hours",
      number(total.idle_gpu_hours),
      dotted(
        total.idle_cost != null && money(total.idle_cost, currency),
        `${percent(total.measured_gpu_hours / total.gpu_hours)} measured`,
      ),
      { href: holdersOf({}, [], "idle_gpu_hours"), before: was("idle_gpu_hours", number) },
    ],
    [
      "CPU-hours",
      number(total.cpu_hours),
      `And ${number(total.memory_gib_hours)} GiB-hours of memory`,
      { before: was("cpu_hours", number) },
    ],
  );
}

function overTime(report) {
  const [period, split] = report.by;
  const periods = periodsOf(report, period);
  const amounts = report.rows.map(({ key, gpu_hours: value }) => ({
    name: split ? (key[split] ?? "None") : "GPU-hours",
    key: periodKey(key[period], period),
    value,
  }));
  const series = seriesOf(amounts, [...periods.keys()]);
  const key = split ? h("div.row", h("span.muted", titleOf(split)), legend(series)) : null;
  return trendCard(`GPU-hours by ${period}`, periods, series, key);
}

function rowsOf(report) {
  const { by, rows, total, currency } = report;
  const greatest = most(rows.map((row) => row.gpu_hours));
  const sortable = (sort, ...column) => ({ ...figure(...column), sort });
  const measured = total.measured_gpu_hours > 0;
  const columns = [
    sortable("gpu_hours", "GPU-hours", (row) => number(row.gpu_hours), ""),
    figure("Share", (row) => percent(row.gpu_hours / total.gpu_hours)),
    {
      title: h("span.unseen", "Bar"),
      class: "minor",
      cell: (row) => (row === total ? "" : meter(row.gpu_hours / greatest)),
    },
    currency && sortable("cost", "Cost", (row) => costOf(row, currency), ""),
    measured && sortable("gpu_utilization", "Busy", (row) => percent(row.gpu_utilization)),
    measured && sortable("idle_gpu_hours", "Idle GPU-hours", (row) => number(row.idle_gpu_hours)),
    measured && currency && sortable("idle_cost", "Idle cost", (row) => money(row.idle_cost, currency)),
    total.capacity_share != null && figure("Of capacity", (row) => percent(row.capacity_share)),
    figure("Lost", (row) => percent(row.lost_share)),
    figure("CPU-hours", (row) => number(row.cpu_hours), "minor extra"),
    figure("GiB-hours", (row) => number(row.memory_gib_hours), "minor extra"),
    total.estimated_gpu_hours > 0 && figure("Estimated", (row) => percent(row.estimated_gpu_hours / row.gpu_hours)),
  ];
  const hint = by.includes("holder")
    ? "Hours are those within the window. A row opens its pods."
    : "A row opens its holders.";
  const link = ({ key }) => ("holder" in key ? podsOf(key) : holdersOf(key));
  return breakdown(report, columns, { titleOf, hint, link, sorted: query().sort ?? "gpu_hours" });
}

/** The same report by holder, narrowed to one row, so that it sums to that row. */
function holdersOf(key, where = [], sort = query().sort) {
  const asked = pick("since", "until", ...FILTERS);
  for (const [name, value] of Object.entries(key)) {
    if (name in PERIODS) Object.assign(asked, periodWindow(value, name));
    else if (value && SCOPE.includes(name)) asked[name] = value;
    else where.push(`${name}=${value ?? ""}`);
  }
  const dimensionOf = (term) => term.split("=")[0];
  const kept = terms().filter((term) => !where.map(dimensionOf).includes(dimensionOf(term)));
  return href(["usage"], { ...asked, where: [...kept, ...where].join(), by: "holder", sort });
}

function podsOf({ holder: named, namespace, cluster = query().cluster }) {
  const [kind, holder] = named?.split("/") ?? [];
  return holder && href(["pods"], { ...pick("since", "until", "region"), cluster, namespace, kind, holder });
}
