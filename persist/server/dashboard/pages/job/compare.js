// Comparing a job with another: which others are offered, and what differs.

import { ask } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { dotted, NONE } from "../../lib/format.js";
import { jobHref, setQuery } from "../../lib/router.js";
import { card, emptyState, warnings } from "../../ui/blocks.js";
import { code } from "../../ui/code.js";
import { table } from "../../ui/table.js";
import { cause, status, tag, time, twoLines } from "../../ui/values.js";

const OFFERED = 10;

const compareHref = (job, other) =>
  jobHref(job.uid, job.cluster, { tab: "manifest", compare: "job", other: other?.uid });

export const groupOf = ({ run_group: group, name, namespace }) => ({ namespace, ...(group ? { group } : { name }) });

/** The other runs of its group: the last good one before it, then the earlier ones and the later, newest first. */
export async function otherRuns(job, most = OFFERED) {
  const runs = (more) => ask("jobs", { ...groupOf(job), limit: most + 1, ...more });
  const until = job.created_at;
  const pages = await Promise.all([runs({ until, status: "Succeeded", limit: 1 }), runs({ until }), runs()]);
  return { ...offer(job, pages, most), lastGood: pages[0].items[0] };
}

/** A name may be that of many jobs, in many namespaces, so none is ever picked by it. The likeliest come first. */
export async function jobsCalled(text, job) {
  const names = [text, `*${text}*`];
  const questions = names.flatMap((name) => [{ name, namespace: job.namespace }, { name }]);
  if (/^[0-9a-f]{8}[0-9a-f-]*$/.test(text)) questions.push({ grep: text });
  const pages = await Promise.all(questions.map((each) => ask("jobs", { ...each, limit: OFFERED + 1 })));
  return { ...offer(job, pages, OFFERED), text };
}

function offer(job, pages, most) {
  const byUid = new Map(pages.flatMap((page) => page.items).map((each) => [each.uid, each]));
  byUid.delete(job.uid);
  return { jobs: [...byUid.values()].slice(0, most), more: byUid.size > most || Boolean(pages.at(-1).next_cursor) };
}

export function runsTable({ jobs, lastGood }, job, link) {
  const remark = (other) =>
    other.uid === lastGood?.uid ? tag("Last good run", "good") : other.created_at > job.created_at && tag("Later");
  const place = (other) => dotted(other.namespace, other.cluster);
  const columns = [
    { title: "Job", class: "clipped", cell: (other) => twoLines(other.name, place(other)) },
    {
      title: "Status",
      cell: (other) => h("span.outcome", status(other.status), cause(other.failure_cause), remark(other)),
    },
    { title: "Owner", class: "minor clipped", cell: (other) => other.owner },
    { title: "Created", class: "number", cell: (other) => time(other.created_at) },
    !link && {
      title: "",
      class: "number",
      cell: (other) => h("a.link", { href: compareHref(job, other) }, "Compare"),
    },
  ];
  return table(columns, jobs, { link: link ?? ((other) => jobHref(other.uid, other.cluster)), stacked: true });
}

export function candidatesView(offered, job) {
  const { jobs, more, text } = offered;
  if (!jobs.length) {
    const title = text ? "No other job has such a name" : "This job has no other runs";
    return h("div.card", emptyState(title, "Type part of any job’s name, or its UID, to see what differs."));
  }
  const cut = more && h("span.muted", "There are more. Search for one by its name.");
  const link = (other) => compareHref(job, other);
  return card(text ? "Choose a job" : "Choose one of its other runs", cut, runsTable(offered, job, link));
}

export function diffView({ before, after, text, parameters, notes }) {
  const twoJobs = before.job.uid !== after.job.uid;
  const side = ({ job, version }) =>
    twoJobs
      ? [h("a.link", { href: jobHref(job.uid, job.cluster) }, job.name), status(job.status), time(job.created_at)]
      : time(version.observed_at, { seconds: true });
  const another = h("button.button.push", { onclick: () => setQuery({ other: null }) }, "Choose another");
  const tone = (line) => ({ "+": "good", "-": "bad", "@": "idle" })[line[0]];
  const lines = text
    .trimEnd()
    .split("\n")
    .filter((line, index) => index > 1 || !/^(---|\+\+\+) /.test(line));
  const nothing = () =>
    h("div.card", emptyState("Nothing differs", "Status and generated fields are left out of the comparison."));
  return [
    h("div.row.sides", h("span.row", "From", side(before)), h("span.row", "to", side(after)), twoJobs && another),
    warnings(notes),
    parameters.length > 0 && card("Parameters that differ", null, parametersTable(parameters)),
    text ? code("Difference", lines, { tone }) : nothing(),
  ];
}

function parametersTable(changes) {
  const value = (text) => (text == null ? NONE : h("code", text));
  const columns = [
    { title: "Parameter", class: "clipped", cell: (change) => h("strong", change.path) },
    { title: "From", class: "prose", cell: (change) => value(change.before) },
    { title: "To", class: "prose", cell: (change) => value(change.after) },
  ];
  return table(columns, changes, { stacked: true });
}
