// One node: whether it is to blame, its own warnings, and the jobs that ran on it.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, duration, number, plural } from "../lib/format.js";
import { href, pick, query } from "../lib/router.js";
import { causeName } from "../lib/vocabulary.js";
import { card, crumbs, facts, pageHead, verdict } from "../ui/blocks.js";
import { filter } from "../ui/controls.js";
import { remarks } from "../ui/event-table.js";
import { jobTable } from "../ui/job-table.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { statusFilter, timeWindow, windowPicker } from "../ui/scope.js";
import { pager } from "../ui/table.js";
import { timeAgo } from "../ui/values.js";

export function suspicion({ jobs, failed_jobs: failed, expected_failed_jobs: expected }) {
  const usual = `on a sound node, about ${number(Math.round(expected))} would have`;
  return `${number(failed)} of its ${plural(jobs, "job")} failed there first; ${usual}.`;
}

/** The jobs behind one of a node's counts. */
export function jobsLink({ cluster }, text, filters) {
  return h("a.link", { href: href(["jobs"], { ...pick("since", "until", "namespace"), cluster, ...filters }) }, text);
}

export function nodeVerdict(row, actions) {
  const look = row.suspect
    ? { tone: "bad", symbol: "warning", title: `${row.node} looks faulty` }
    : { tone: "good", symbol: "succeeded", title: `${row.node} does not stand out` };
  const causes = Object.entries(row.causes).sort(([, a], [, b]) => b - a);
  const causeLink = ([cause, count], index) => [
    index > 0 && " · ",
    jobsLink(row, `${causeName(cause)} ${number(count)}`, { failed_on: row.node, cause }),
  ];
  return verdict(
    { ...look, text: suspicion(row), actions },
    facts(
      ["Cluster", dotted(row.cluster, row.region)],
      ["Ran here", row.jobs > 0 && jobsLink(row, plural(row.jobs, "job"), { node: row.node })],
      [
        "Failed here first",
        row.failed_jobs > 0 && jobsLink(row, plural(row.failed_jobs, "job"), { failed_on: row.node }),
      ],
      ["Causes", causes.length > 0 && causes.map(causeLink)],
      ["Jobs with GPU faults", row.gpu_fault_jobs || null],
      ["Last failure", row.last_failure_at && timeAgo(row.last_failure_at)],
      ["Warnings", number(row.warnings)],
      ["Not ready", row.not_ready_seconds ? duration(row.not_ready_seconds) : null],
      ["Cordoned", row.cordoned_seconds ? duration(row.cordoned_seconds) : null],
    ),
    remarks("Its newest warnings", row.events),
  );
}

export function nodePage(node) {
  const scope = () => ({ ...timeWindow(), ...pick("cluster", "namespace"), node });
  const jobs = live({
    question: () => ({ ...scope(), ...pick("status", "sort", "reverse", "cursor"), count: true }),
    ask: (asked) => ask("jobs", asked),
    render: jobList,
  });
  return [
    crumbs("Nodes", href(["nodes"], pick("since", "until")), node),
    pageHead(node, "A node’s record, from the jobs that ran on it.", windowPicker()),
    h("div.row.filters", filter("namespace", "Namespace", [])),
    live({
      question: scope,
      ask: (asked) => ask("nodes", asked),
      render: ({ nodes }) => nodes.map((row) => nodeVerdict(row, allWarnings(row))),
    }),
    card("Jobs that ran here", statusFilter(), jobs),
  ];
}

function allWarnings({ node, cluster, warnings }) {
  const events = href(["events"], { ...pick("since", "until"), cluster, object_kind: "Node", object_name: node });
  return warnings > 0 && h("a.button", { href: events }, "All its warnings");
}

function jobList(page) {
  if (!page.items.length) return noResults("No jobs", "None that matches ran on this node in this window.");
  return h("div", jobTable(page.items, { sorted: query().sort ?? "created_at" }), pager(page, "job"));
}
