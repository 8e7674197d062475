// Failures grouped by their errors, and each group's own.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, duration, money, number, percent, plural } from "../lib/format.js";
import { href, jobHref, nodeHref, pick, query, setQuery } from "../lib/router.js";
import { FAULTS } from "../lib/vocabulary.js";
import { card, crumbs, facts, figures, pageHead, verdict, warnings } from "../ui/blocks.js";
import { code } from "../ui/code.js";
import { clearFilters, filter } from "../ui/controls.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { faultFilter, scopeFilters, timeWindow, windowPicker } from "../ui/scope.js";
import { pager, table } from "../ui/table.js";
import { fault, status, time, timeAgo, twoLines } from "../ui/values.js";

const SCOPE = ["tenant", "owner", "namespace", "queue", "kind", "region", "cluster"];
const FILTERS = ["fault", ...SCOPE];
const ORDERS = Object.entries({ failures: "Failures", gpu_hours: "GPU-hours", cost: "Cost", last_seen: "Last seen" });
const TRAITS = { image: "Image", node: "Node", gpu_model: "GPU model", tenant: "Tenant" };
const MOST_GROUPS = 1000;
const EVERY_GROUP = "all";

const scope = () => ({ ...timeWindow(), ...pick(...FILTERS) });
const link = (item, more) => href(["failures", item], { ...pick("since", "until", ...FILTERS), ...more });
const costOf = ({ cost }, currency) => currency && (cost == null ? "No price" : money(cost, currency));

export function failuresPage() {
  return [
    pageHead("Failures", "Grouped by their errors. An attempt counts even if its job recovered.", windowPicker()),
    h(
      "div.row.filters",
      faultFilter(),
      scopeFilters(SCOPE),
      filter("sort", "Rank by", ORDERS, "Jobs"),
      clearFilters(FILTERS),
    ),
    live({
      question: () => ({ ...scope(), ...pick("sort", "limit") }),
      ask: (asked) => ask("failures", asked),
      render,
    }),
  ];
}

function render({ groups, total_groups: total, faults, reliability, currency, warnings: cautions }) {
  const figure = ([value, loss]) => [
    FAULTS[value].name,
    loss.failures ? h("a", { href: link(EVERY_GROUP, { fault: value }) }, number(loss.failures)) : "0",
    dotted(`${number(loss.gpu_hours)} GPU-hours`, costOf(loss, currency)),
  ];
  const more = h("button.button.quiet", { onclick: () => setQuery({ limit: MOST_GROUPS }) }, "Show more");
  const cut = groups.length < total;
  const count = h(
    "div.row",
    h("span.muted", cut && `${number(groups.length)} of `, plural(total, "group")),
    cut && groups.length < MOST_GROUPS && more,
  );
  return [
    warnings(cautions),
    figures(...Object.entries(faults).map(figure)),
    groups.length ? card("Errors", count, groupTable(groups, currency)) : h("div.card", nothing()),
    reliability.length > 0 && card("Infrastructure failures by job size", null, reliabilityTable(reliability)),
  ];
}

function nothing() {
  const filtered = FILTERS.some((name) => query()[name]);
  return noResults("No failures", `None ${filtered ? "that matches these filters " : ""}is recorded in this window.`);
}

function groupTable(groups, currency) {
  const about = ({ fault: whose, signature, error, traits: [trait] }) => [
    fault(whose),
    " ",
    dotted(error && signature, trait && `${TRAITS[trait.name]} in common: ${trait.value}`),
  ];
  const columns = [
    { title: "Error", class: "prose", cell: (row) => twoLines(row.error ?? row.signature, about(row)) },
    { title: "Jobs", class: "minor number", cell: (row) => number(row.jobs) },
    {
      title: "Failures",
      class: "number",
      cell: (row) => h("a.link", { href: link(row.fingerprint) }, number(row.failures)),
    },
    { title: "GPU-hours", class: "number", cell: (row) => number(row.gpu_hours) },
    currency && { title: "Cost", class: "minor number", cell: (row) => costOf(row, currency) },
    { title: "Last seen", class: "minor number", cell: (row) => timeAgo(row.last_seen) },
  ];
  return table(columns, groups, { link: (row) => link(row.fingerprint) });
}

function reliabilityTable(rows) {
  const columns = [
    { title: "GPUs", cell: (row) => (row.size === "all" ? "All sizes" : row.size) },
    { title: "Hours run", class: "minor number", cell: (row) => number(row.run_hours) },
    { title: "Node-days", class: "minor number", cell: (row) => number(row.node_days) },
    { title: "Failures", class: "number", cell: (row) => number(row.failures) },
    {
      title: "Mean time between",
      class: "number",
      cell: ({ mean_hours_between: hours }) => (hours == null ? null : duration(hours * 3600)),
    },
    { title: "Per 1,000 node-days", class: "minor number", cell: (row) => number(row.per_1000_node_days) },
  ];
  return table(columns, rows.slice(0, -1), { total: rows.at(-1) });
}

export function failurePage(item) {
  const fingerprint = item === EVERY_GROUP ? undefined : item;
  const question = () => ({ ...scope(), fingerprint });
  const title = fingerprint ? `Error ${fingerprint}` : "Every failure";
  const occurrences = live({
    question: () => ({ ...question(), ...pick("cursor"), count: true }),
    ask: (asked) => ask("occurrences", asked),
    render: (page) => (page.items.length ? h("div", occurrenceTable(page.items), pager(page, "failure")) : nothing()),
  });
  return [
    crumbs("Failures", href(["failures"], pick("since", "until", ...FILTERS)), title),
    pageHead(title, "Each time that it happened, newest first.", windowPicker()),
    h("div.row.filters", faultFilter(), scopeFilters(SCOPE), clearFilters(FILTERS)),
    fingerprint && live({ question, ask: (asked) => ask("failures", asked), render: groupVerdict }),
    h("div.card", occurrences),
  ];
}

function groupVerdict({ groups: [group], currency }) {
  if (!group) return null;
  const trait = ({ name, value, share, share_of_successes: others }) => {
    const window = pick("since", "until");
    const to = { node: nodeHref(value, null, window), image: href(["jobs"], { ...window, image: value }) }[name];
    const named = to ? h("a.link", { href: to }, value) : value;
    return h("li", `${TRAITS[name]} `, named, `: ${percent(share)} of its jobs, and ${percent(others)} of successes.`);
  };
  return verdict(
    { tone: "bad", symbol: "failed", title: group.signature, text: group.advice },
    facts(
      ["Fault", fault(group.fault)],
      ["Class", group.category],
      ["Jobs", number(group.jobs)],
      ["GPU-hours lost", number(group.gpu_hours)],
      ["Cost", costOf(group, currency)],
      ["First seen", time(group.first_seen)],
      ["Last seen", time(group.last_seen)],
    ),
    group.example && code("The newest error", [group.example]),
    group.traits.length > 0 && h("div", h("h3", "In common"), h("ul.remarks", group.traits.map(trait))),
  );
}

function occurrenceTable(rows) {
  const columns = [
    { title: "Job", class: "clipped", cell: (row) => twoLines(row.job_name, dotted(row.namespace, row.cluster)) },
    { title: "Job’s status", class: "minor", cell: (row) => status(row.job_status) },
    { title: "Signature", class: "minor", cell: (row) => h("span", { title: row.text }, row.signature) },
    { title: "Node", class: "minor", cell: (row) => row.node },
    { title: "Attempt", class: "minor number", cell: (row) => row.attempt },
    { title: "GPU-hours", class: "number", cell: (row) => number(row.gpu_hours) },
    { title: "Failed", class: "number", cell: (row) => timeAgo(row.failed_at) },
  ];
  return table(columns, rows, { link: (row) => jobHref(row.job_uid, row.cluster) });
}
