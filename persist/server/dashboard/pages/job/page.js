// One job: its heading, and a tab for each side of its story.

import { ask } from "../../lib/api.js";
import { fill, h, set } from "../../lib/dom.js";
import { dotted } from "../../lib/format.js";
import { listHref } from "../../lib/places.js";
import { href, path, pick, query } from "../../lib/router.js";
import { setTitle } from "../../lib/session.js";
import { followQuery } from "../../lib/signals.js";
import { crumbs } from "../../ui/blocks.js";
import { icon } from "../../ui/icons.js";
import { live } from "../../ui/live.js";
import { status, timeAgo } from "../../ui/values.js";
import { auditTab, eventsTab, podsTab } from "./lists.js";
import { logsTab } from "./logs.js";
import { manifestTab } from "./manifest.js";
import { summaryTab } from "./summary.js";

const TABS = [
  { name: "summary", title: "Summary", content: summaryTab },
  { name: "pods", title: "Pods", content: podsTab },
  { name: "events", title: "Events", content: eventsTab },
  { name: "logs", title: "Logs", content: logsTab },
  { name: "audit", title: "Audit", content: auditTab },
  { name: "manifest", title: "Manifest", content: manifestTab },
];

const currentTab = () => TABS.find(({ name }) => name === query().tab) ?? TABS[0];

/** `name` is whatever names a job on the command line. From then on, the page asks by UID. */
export function jobPage(name) {
  const question = () => ({ job: name, ...pick("cluster", "namespace") });
  return live({ question, ask: (asked) => ask("story", asked), render, fresh: () => false });
}

function render(story) {
  const { uid, cluster, name } = story.job;
  const about = { job: uid, cluster };
  setTitle("Jobs", name);
  return [
    crumbs("Jobs", listHref("jobs"), name),
    live({ first: story, ask: () => ask("story", about), render: heading }),
    h("nav.tabs", { "aria-label": "This job" }, TABS.map(tabLink)),
    panel(about, story),
  ];
}

function heading({ job, links }) {
  const link = ({ title, url }) =>
    h("a.button", { href: url, target: "_blank", rel: "noreferrer" }, title, icon("out"));
  const where = dotted(job.kind, job.namespace, job.cluster);
  const submitted = [" · submitted ", timeAgo(job.created_at), job.owner && ` by ${job.owner}`];
  return h(
    "header.page-head",
    h("div", h("div.row.title", h("h1", job.name), status(job.status)), h("p", where, submitted)),
    h("div.row", links.map(link)),
  );
}

function tabLink(tab) {
  const link = h(
    "a",
    { href: href(path(), { ...pick("cluster", "namespace"), tab: tab !== TABS[0] && tab.name }) },
    tab.title,
  );
  return followQuery(link, () => set(link, "aria-current", tab === currentTab() && "page"));
}

function panel(about, story) {
  const element = h("div.stack");
  let shown;
  return followQuery(element, () => {
    if (shown !== currentTab()) fill(element, (shown = currentTab()).content(about, story));
  });
}
