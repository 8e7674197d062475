// The list of jobs, with search and filters.

import { ask } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pick, query, setQuery } from "../lib/router.js";
import { pageHead } from "../ui/blocks.js";
import { clearFilters, filter, textFilter } from "../ui/controls.js";
import { csvButton } from "../ui/download.js";
import { jobTable } from "../ui/job-table.js";
import { live } from "../ui/live.js";
import { myJobs } from "../ui/mine.js";
import { noResults } from "../ui/no-results.js";
import { causeFilter, faultFilter, scopeFilters, statusFilter, timeWindow, windowPicker } from "../ui/scope.js";
import { pager } from "../ui/table.js";

const SCOPE = ["kind", "tenant", "owner", "namespace", "queue", "region", "cluster"];
const WHEN = Object.entries({ created: "Created", started: "Started", finished: "Finished" });
const FROM_LINKS = ["group", "name", "image", "node", "waiting_in", "failed_on"];
const FILTERS = ["grep", "selector", "status", "cause", "fault", "error", "when", ...FROM_LINKS, ...SCOPE];

export function jobsPage() {
  const whole = () => ({ ...timeWindow(), ...pick(...FILTERS, "sort", "reverse") });
  const question = () => ({ ...whole(), ...pick("cursor"), count: true });
  return [
    pageHead("Jobs", "Every job of the window, whether or not the cluster still has it.", windowPicker()),
    h(
      "div.row",
      textFilter("grep", "Search jobs", { placeholder: "Search names, UIDs, pods, commands" }),
      textFilter("selector", "Label selector", { symbol: "label", placeholder: "Labels: team=vision,!debug" }),
      textFilter("error", "Error text", { symbol: "failures", placeholder: "Error text" }),
      myJobs(),
      h("span.push", csvButton("jobs", whole)),
    ),
    h(
      "div.row.filters",
      statusFilter(),
      causeFilter(),
      faultFilter(),
      filter("image", "Image", []),
      scopeFilters(SCOPE),
      filter("when", "In the window", WHEN, "Alive"),
      filter("group", "Runs of", []),
      filter("name", "Name", []),
      filter("node", "Node", []),
      filter("waiting_in", "Waiting in", []),
      filter("failed_on", "First failed on", []),
      clearFilters(FILTERS),
    ),
    h("div.card", live({ question, ask: (asked) => ask(asked.group ? "runs" : "jobs", asked), render })),
  ];
}

function render(page) {
  if (page.items.length)
    return h("div", jobTable(page.items, { sorted: query().sort ?? "created_at" }), pager(page, "job"));
  const { since, until } = timeWindow();
  const widen = h(
    "button.button",
    { onclick: () => setQuery({ since: "all", until: null }) },
    "Look through all history",
  );
  const filtered = FILTERS.some((name) => query()[name]);
  const hint = filtered
    ? "Try fewer filters, or a longer window."
    : "Jobs appear here seconds after they are submitted.";
  return noResults(filtered ? "No job matches" : "No jobs", hint, (since || until) && widen);
}
