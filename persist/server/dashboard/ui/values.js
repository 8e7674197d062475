// Single values: a status, a cause, a time, a node.

import { h } from "../lib/dom.js";
import { NONE, number } from "../lib/format.js";
import { nodeHref } from "../lib/router.js";
import { ago, dateTime, utc } from "../lib/time.js";
import { FAULTS, causeName, lookOf, podStatus } from "../lib/vocabulary.js";
import { icon } from "./icons.js";

export const marked = ({ tone, icon: symbol }, text) => h(`span.status.tone-${tone}`, icon(symbol), text);
export const status = (word) => marked(lookOf(word), word);
export const tag = (text, tone) => h("span.tag", { class: tone && `tone-${tone}` }, text);
export const cause = (word) => word && tag(causeName(word), word === "Preempted" ? "warn" : "bad");
export const podOutcome = (pod) =>
  h("span.outcome", { title: `Its phase: ${pod.status}` }, status(podStatus(pod)), cause(pod.failure_cause));
export const podGpus = ({ gpus, gpu_model: model }) => (gpus ? [number(gpus), model && ` × ${model}`] : null);

export const fault = (word) => word && tag(FAULTS[word].name, FAULTS[word].tone);
export const twoLines = (first, second) => [first, second && h("small", second)];
export const nodeLink = ({ node, cluster }) => node && h("a.link", { href: nodeHref(node, cluster) }, node);

export function time(at, { seconds = false, estimated = false } = {}) {
  if (!at) return NONE;
  const title = `${utc(at)}, ${ago(at)}${estimated ? " (estimated)" : ""}`;
  return h("time", { datetime: at, title }, estimated && "≈ ", dateTime(at, seconds));
}

export const timeAgo = (at) =>
  at ? h("time", { datetime: at, title: `${dateTime(at)} (${utc(at)})` }, ago(at)) : NONE;
