// A job's tabs that are lists: its pods, its Events, and who did what.

import { ask, seldom } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { dotted, duration, shortName } from "../../lib/format.js";
import { jobHref, pick, query } from "../../lib/router.js";
import { isCulprit } from "../../lib/vocabulary.js";
import { emptyState } from "../../ui/blocks.js";
import { clearFilters, filter, textFilter } from "../../ui/controls.js";
import { EVENT_TYPES, eventTable, reasonFilters } from "../../ui/event-table.js";
import { live } from "../../ui/live.js";
import { causeFilter } from "../../ui/scope.js";
import { pager, table } from "../../ui/table.js";
import { nodeLink, podGpus, podOutcome, tag, time, twoLines } from "../../ui/values.js";

const VERBS = {
  create: "created",
  update: "changed",
  patch: "changed",
  delete: "deleted",
  deletecollection: "deleted",
};

const ENTERING = {
  exec: "ran a command in",
  attach: "attached to",
  portforward: "forwarded a port to",
  ephemeralcontainers: "added a debug container to",
};
const POD_FILTERS = ["grep", "status", "cause", "role", "attempt"];
const EVENT_FILTERS = ["grep", "type", "reason", "object_kind"];

export function actionWords({ verb, subresource, object_kind: kind, object_name: name }) {
  if (Object.hasOwn(ENTERING, subresource)) return `${ENTERING[subresource]} pod ${name}`;
  return subresource ? `${verb} ${subresource}` : `${VERBS[verb] ?? verb} the ${kind}`;
}

/** The job is asked about with each page, since it may have failed while the tab was open. */
function list(name, about, filters, { noun, draw, empty, usual }) {
  const question = () => ({ ...usual, ...about, ...pick(...filters, "reverse", "cursor"), count: true });
  const askBoth = (asked) => Promise.all([ask(name, asked), ask("job", about)]);
  const render = ([page, { job }]) => {
    if (page.items.length) return h("div", draw(page.items, job), pager(page, noun));
    const filtered = filters.some((each) => each !== "sort" && query()[each]);
    return filtered ? emptyState(`No ${noun} matches`, "Try fewer filters.") : emptyState(...empty);
  };
  return h("div.card", live({ question, ask: askBoth, render }));
}

export function podsTab(about) {
  const story = seldom("story", () => about);
  const among = (rows, field) => async () => [
    ...new Set((await story())[rows].flatMap((row) => (row[field] ? String(row[field]) : []))),
  ];
  return [
    h(
      "div.row.filters",
      textFilter("grep", "Search this job’s pods", { placeholder: "Search pods and nodes" }),
      filter("status", "Phase", among("pod_counts", "status")),
      causeFilter(),
      filter("role", "Role", among("pod_counts", "role")),
      filter("attempt", "Attempt", among("attempts", "attempt"), "All"),
      clearFilters(POD_FILTERS),
    ),
    list("pods", about, [...POD_FILTERS, "sort"], {
      noun: "pod",
      usual: { sort: "failure" },
      draw: podTable,
      empty: ["No pods", "None has been seen for this job."],
    }),
  ];
}

function podTable(pods, job) {
  const name = (pod) => [
    h("span", { title: pod.name }, shortName(pod.name, job)),
    " ",
    isCulprit(pod, job) && tag("Culprit", "bad"),
  ];
  const columns = [
    {
      title: "Pod",
      sort: "name",
      class: "clipped",
      cell: (pod) => twoLines(name(pod), dotted(pod.role, pod.attempt && `attempt ${pod.attempt}`)),
    },
    { title: "Status", sort: "failure", cell: podOutcome },
    { title: "Exit code", sort: "exit_code", class: "minor number", cell: (pod) => pod.exit_code },
    { title: "Restarts", sort: "restarts", class: "minor roomy number", cell: (pod) => pod.restarts },
    { title: "Node", sort: "node", class: "minor", cell: nodeLink },
    { title: "GPUs", class: "minor", cell: podGpus },
    { title: "Scheduled", class: "minor extra number", cell: (pod) => time(pod.scheduled_at, pod) },
    { title: "Held", sort: "held_seconds", class: "minor number", cell: (pod) => duration(pod.held_seconds) },
  ];
  const link = (pod) => jobHref(job.uid, job.cluster, { tab: "logs", pod: pod.uid });
  const alarming = (pod) => isCulprit(pod, job);
  return table(columns, pods, { link, alarming, sorted: query().sort ?? "failure" });
}

export function eventsTab(about) {
  return [
    h(
      "div.row.filters",
      textFilter("grep", "Search this job’s Events"),
      filter("type", "Type", EVENT_TYPES),
      reasonFilters(() => about),
      clearFilters(EVENT_FILTERS),
    ),
    list("events", about, EVENT_FILTERS, {
      noun: "Event",
      draw: eventTable,
      empty: ["No Events", "None has been recorded for this job."],
    }),
  ];
}

export function auditTab(about) {
  const who = ({ username, impersonated_user: as }) =>
    twoLines(h("strong", as ?? username), as && `impersonated by ${username}`);
  const columns = [
    { title: "When", cell: (action) => time(action.requested_at, { seconds: true }) },
    { title: "Who", cell: who },
    {
      title: "Did",
      cell: (action) => [dotted(action.verb, action.subresource), " ", action.estimated && tag("matched by name")],
    },
    { title: "To", class: "clipped", cell: (action) => twoLines(action.object_name, action.object_kind) },
    { title: "From", class: "minor clipped", cell: (action) => twoLines(action.source_ip, action.user_agent) },
  ];
  return list("audit", about, [], {
    noun: "request",
    draw: (actions) => table(columns, actions, { stacked: true }),
    empty: [
      "No audited requests",
      "Send the API server’s audit log to the collector to see who submitted, changed and deleted jobs.",
    ],
  });
}
