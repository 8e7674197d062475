// Lays a job out in rows of bars: its statuses, its attempts, its culprit, then its pods, however many there are.

import { duration, plural } from "../lib/format.js";
import { jobHref } from "../lib/router.js";
import { dateTime, secondsBetween } from "../lib/time.js";
import { causeName, lookOf, podStatus } from "../lib/vocabulary.js";
import { tip } from "./frame.js";

const MOST_NAMED_LANES = 18;
const MOST_BANDS = 6;
const BANDS_HEIGHT = 190;
const LANE = 18;
const TONES = { Pending: "wait", Queued: "wait", Suspended: "held", Restarting: "held", Preempted: "held" };

const toneOf = (word) => TONES[word] ?? lookOf(word).tone;

/** A row is { label, note, height, lanes }, and a lane lists bars { start, end, tone, text, caption, tip, href }. */
export function timelineRows({ job, statuses, attempts, diagnosis }, pods, end) {
  const culprit = diagnosis?.cause !== "Preempted" && diagnosis?.pod;
  const culprits = new Set([
    culprit?.uid,
    ...attempts.filter((each) => each.lost_to === "Failed").map((each) => each.failure_pod_uid),
  ]);
  const preempted = new Set(attempts.filter((each) => each.lost_to === "Preempted").map((each) => each.attempt));
  const barsOf = (pod) => podBars(pod, podTone(pod, culprits, preempted), end);
  const attemptBars = attempts.map((each) => attemptBar(each, job, end));
  const rows = [
    { label: "Status", height: 26, lanes: [statuses.map((each) => statusBar(each, end))] },
    attempts.length > 0 && { label: "Attempts", height: 26, lanes: [attemptBars] },
    culprit && { label: "Culprit", height: 26, lanes: [[{ ...barsOf(culprit).at(-1), caption: culprit.name }]] },
  ];
  return [...rows.filter(Boolean), ...podRows(pods, barsOf)];
}

/** The same rows, cut to a stretch of time. */
export function within(rows, from, to) {
  const overlaps = ({ start, end }) => (start === end ? start >= from && end <= to : start < to && end > from);
  const cut = (bar) => ({ ...bar, start: Math.max(bar.start, from), end: Math.min(bar.end, to) });
  const kept = rows.map((row) => ({ ...row, lanes: row.lanes.map((bars) => bars.filter(overlaps).map(cut)) }));
  const filled = kept.filter((row) => row.lanes.some((bars) => bars.length));
  return filled.length ? filled : rows;
}

/** A replica keeps its lane from one attempt to the next. Too many lanes to name are packed into a band per role. */
function podRows(pods, barsOf) {
  const replica = (pod) => (pod.replica_index == null ? pod.name : `${pod.role ?? "pod"} ${pod.replica_index}`);
  const replicas = [...Map.groupBy(pods, replica)].sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
  const lanes = replicas.map(([label, own]) => ({ label, role: own[0].role ?? "pods", bars: own.flatMap(barsOf) }));
  if (lanes.length <= MOST_NAMED_LANES) return lanes.map(({ label, bars }) => ({ label, height: LANE, lanes: [bars] }));

  const roles = Map.groupBy(lanes, (lane) => lane.role);
  return [...(roles.size > MOST_BANDS ? [["pods", lanes]] : roles)].map(([role, own]) => ({
    label: role,
    note: own.length > 1 && `× ${own.length.toLocaleString("en-US")}`,
    height: Math.max(LANE, Math.min(own.length * 6, (BANDS_HEIGHT * own.length) / lanes.length)),
    lanes: own.map((lane) => lane.bars),
  }));
}

function bar(title, start, finish, end, tone, ...lines) {
  const describe = () =>
    tip(
      title,
      ...lines,
      ["From", dateTime(start, true)],
      ["To", finish ? dateTime(finish, true) : "now"],
      ["Lasted", duration(secondsBetween(start, finish ?? end))],
    );
  return { start: Date.parse(start), end: finish ? Date.parse(finish) : end, tone, tip: describe };
}

function statusBar({ status, started_at, finished_at, estimated }, end) {
  const isOutcome = ["Succeeded", "Failed", "Stopped", "Unknown"].includes(status);
  const title = estimated ? `${status} (estimated)` : status;
  return {
    ...bar(title, started_at, finished_at ?? (isOutcome ? started_at : null), end, toneOf(status)),
    text: status,
  };
}

function attemptBar({ attempt, started_at, finished_at, end_cause: cause, lost_to: lost }, job, end) {
  const tone = toneOf(lost ?? cause ?? job.status);
  const text = cause ? `${attempt} · ${causeName(cause)}` : String(attempt);
  return { ...bar(`Attempt ${attempt}`, started_at, finished_at, end, tone, ["Ended", causeName(cause)]), text };
}

/** Only the pod that failed first is drawn as failed, not the peers that it brought down. */
function podTone(pod, culprits, preempted) {
  const [{ uid, attempt }, status] = [pod, podStatus(pod)];
  if (culprits.has(uid)) return "bad";
  if (preempted.has(attempt) && status !== "Succeeded") return "held";
  return status === "Failed" ? "peer" : toneOf(status);
}

function podBars(pod, tone, end) {
  const finish = pod.finished_at ?? pod.deleted_at;
  const lines = [
    ["Status", podStatus(pod)],
    ["Cause", causeName(pod.failure_cause)],
    ["Exit code", pod.exit_code],
    ["Restarted", pod.restarts ? plural(pod.restarts, "time") : null],
    ["Node", pod.node],
  ];
  const href = jobHref(pod.job_uid, pod.cluster, { tab: "logs", pod: pod.uid });
  if (!pod.scheduled_at)
    return [{ ...bar(pod.name, pod.created_at, finish, end, tone === "bad" ? tone : "wait", ...lines), href }];
  const waited = pod.scheduled_at !== pod.created_at;
  const waiting = bar(pod.name, pod.created_at, pod.scheduled_at, end, "wait", ["Status", "Waiting for a node"]);
  return [...(waited ? [waiting] : []), { ...bar(pod.name, pod.scheduled_at, finish, end, tone, ...lines), href }];
}
