// A job's logs, a page at a time from either end.

import { ask, askRows } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { dotted, number, shortName } from "../../lib/format.js";
import { pick, query, setQuery } from "../../lib/router.js";
import { isCulprit, podStatus } from "../../lib/vocabulary.js";
import { emptyState } from "../../ui/blocks.js";
import { code } from "../../ui/code.js";
import { picker, segments } from "../../ui/controls.js";
import { downloadButton } from "../../ui/download.js";
import { live } from "../../ui/live.js";

const LINES = 500;
const MOST_PODS = 5000;
const TROUBLE = /(Error|Exception|ERROR|FATAL|Killed|Xid)\b|error:|out of memory|No space left|timed ?out|Watchdog/;

export const logTone = (line) => TROUBLE.test(line) && "bad";

export function logsTab(about) {
  const question = () => ({ ...about, ...pick("pod", "container", "run", "page", "head"), lines: LINES });
  let pods = [];
  let listedAt, reading;
  const askAll = async (asked) => {
    const { job } = await ask("job", about);
    const stage = [job.status, job.resource_version, job.attempts, job.failure_pod_uid].join();
    if (stage !== listedAt || pods.length < Math.min(job.replicas || 1, MOST_PODS))
      pods = await askRows("pods", { ...about, sort: "failure" }, MOST_PODS);
    listedAt = stage;
    const log = pods.length > 0 && (await ask("logs", asked));
    return { ended: job.finished_at, log, choices: podChoices(pods, job) };
  };
  const fresh = ({ ended, log }) => !ended || !log || log.pending || !log.pod.finished_at;
  const render = ({ ended, log, choices }) => {
    if (!log) {
      const hint = ended ? "No pod of this job was seen." : "It has no pod yet. Its log will appear here.";
      return h("div.card", emptyState("No logs", hint));
    }
    const view = JSON.stringify([question(), log.pod.uid]);
    const box = log.lines.length > 0 && logBox(log, reading?.view === view && reading.box);
    reading = { view, box };
    return [toolbar(about, log, choices), box ? [box, turner(log)] : h("div.card", absence(log))];
  };
  return live({ question, ask: askAll, render, fresh });
}

function podChoices(pods, job) {
  const note = (pod) => podStatus(pod) === "Failed" && "failed";
  return pods.map((pod) => [
    pod.uid,
    dotted(
      shortName(pod.name, job),
      job.attempts > 1 && pod.attempt && `attempt ${pod.attempt}`,
      isCulprit(pod, job) ? "culprit" : note(pod),
    ),
  ]);
}

function toolbar(about, log, choices) {
  const { pod, container, run } = log;
  const pods = choices.some(([uid]) => uid === pod.uid) ? choices : [[pod.uid, pod.name], ...choices];
  const runs = log.runs.map((each) => [
    `${each.container}/${each.run}`,
    dotted(each.container, `run ${each.run}`, each.exit_code != null && `exit ${each.exit_code}`),
  ]);
  const chooseRun = (value) => setQuery({ pod: pod.uid, container: value.split("/")[0], run: value.split("/")[1] });
  const whole = async () => `${(await ask("logs", { ...about, pod: pod.uid, container, run })).lines.join("\n")}\n`;
  const ends = segments(
    "Read from",
    [
      ["true", "Start"],
      ["", "End"],
    ],
    () => query().head ?? "",
    (head) => setQuery({ head }),
  );
  return h(
    "div.row",
    picker("Pod", pods, pod.uid, (uid) => setQuery({ pod: uid, container: null, run: null })),
    runs.length > 0 && container && picker("Container", runs, `${container}/${run}`, chooseRun),
    log.source && h("div.row.push", ends, downloadButton("Download", `${pod.name}.log`, whole)),
  );
}

/** It opens at the end that it is read from, and follows a growing log until its reader scrolls away. */
function logBox({ lines, first_line: firstLine }, before) {
  const box = code("Log", lines, { firstLine, tone: logTone });
  box.classList.add("tall");
  box.dataset.scrollsItself = "";
  box.tabIndex = 0;
  const atEnd = before ? before.scrollHeight - before.scrollTop - before.clientHeight < 4 : !query().head;
  const top = before ? before.scrollTop : 0;
  requestAnimationFrame(() => (box.scrollTop = atEnd ? box.scrollHeight : top));
  return box;
}

function turner({ lines, first_line: first, total_lines: total, more, source }) {
  const page = Number(query().page ?? 1);
  const inward = { to: page + 1, disabled: !more };
  const outward = { to: page - 1, disabled: page === 1 };
  const [earlier, later] = query().head ? [outward, inward] : [inward, outward];
  const turn = (text, { to, disabled }) =>
    h("button.button", { disabled, onclick: () => setQuery({ page: to }) }, text);
  const place = `Lines ${number(first)}–${number(first + lines.length - 1)} of ${number(total)}, from the ${source}`;
  return h(
    "div.row",
    h("span.muted", place),
    total > LINES && h("div.row.push", turn("Earlier", earlier), turn("Later", later)),
  );
}

function absence({ source, pending, missing, total_lines: total }) {
  if (pending)
    return emptyState("The log is on its way", "It was captured, and will appear here once it is in the archive.");
  if (!source) return emptyState("No log for this pod", missing);
  return total
    ? emptyState("No such page", "The log is shorter than that.")
    : emptyState("The log is empty", "The container wrote nothing.");
}
