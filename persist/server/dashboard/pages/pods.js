// The list of pods, with their holders: jobs, notebooks, services, workflows and bare pods.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dotted, duration, number } from "../lib/format.js";
import { jobHref, pick, query, setQuery } from "../lib/router.js";
import { pageHead } from "../ui/blocks.js";
import { clearFilters, filter, textFilter, toggle } from "../ui/controls.js";
import { live } from "../ui/live.js";
import { noResults } from "../ui/no-results.js";
import { causeFilter, scopeFilters, timeWindow, windowPicker } from "../ui/scope.js";
import { pager, table } from "../ui/table.js";
import { nodeLink, podGpus, podOutcome, time, twoLines } from "../ui/values.js";

const STATUSES = ["Pending", "Running", "Succeeded", "Failed", "Stopped", "Unknown"];
const SCOPE = ["kind", "tenant", "owner", "namespace", "region", "cluster"];
const POD_FILTERS = ["grep", "holder", "other", "status", "cause", "node", ...SCOPE];

const COLUMNS = [
  {
    title: "Pod",
    sort: "name",
    class: "clipped",
    cell: (pod) => twoLines(pod.name, dotted(pod.namespace, pod.cluster)),
  },
  { title: "Holder", class: "clipped", cell: (pod) => twoLines(pod.holder_name, pod.holder_kind) },
  { title: "Status", class: "minor", cell: podOutcome },
  { title: "Tenant", class: "minor extra", cell: (pod) => twoLines(pod.tenant, pod.owner) },
  { title: "Node", sort: "node", class: "minor extra", cell: nodeLink },
  { title: "GPUs", class: "minor", cell: podGpus },
  { title: "Held", sort: "held_seconds", class: "minor number", cell: (pod) => duration(pod.held_seconds) },
  { title: "GPU-hours", sort: "gpu_hours", class: "number", cell: (pod) => number(pod.gpu_hours) },
  { title: "Created", sort: "created_at", class: "minor number", cell: (pod) => time(pod.created_at) },
];

export function podsPage() {
  const question = () => ({ ...timeWindow(), ...pick(...POD_FILTERS, "sort", "reverse", "cursor"), count: true });
  const isOther = () => query().other;
  return [
    pageHead("Pods", "Every pod that was alive in the window, and whose it was.", windowPicker()),
    h(
      "div.row",
      textFilter("grep", "Search pods", { placeholder: "Search pods and nodes" }),
      textFilter("holder", "Holder", { symbol: "label", placeholder: "A holder’s name, or chat-*" }),
    ),
    h(
      "div.row.filters",
      toggle("Of no job", isOther, () => setQuery({ other: !isOther() && "true" })),
      filter("status", "Phase", STATUSES),
      causeFilter(),
      scopeFilters(SCOPE),
      filter("node", "Node", []),
      clearFilters(POD_FILTERS),
    ),
    h("div.card", live({ question, ask: (asked) => ask("pods", asked), render })),
  ];
}

function render(page) {
  if (!page.items.length)
    return noResults("No pods", "None matches in this window. Try fewer filters, or a longer one.");
  const link = (pod) => pod.attempt && jobHref(pod.job_uid, pod.cluster, { tab: "pods" });
  return h("div", table(COLUMNS, page.items, { link, sorted: query().sort ?? "created_at" }), pager(page, "pod"));
}
