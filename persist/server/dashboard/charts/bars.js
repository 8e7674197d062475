// Horizontal bars, alone or ranked.

import { h } from "../lib/dom.js";
import { most, number, percent, sum } from "../lib/format.js";

const MOST_BARS = 6;

export function meter(share, tone = "accent") {
  const width = share > 0 ? `max(2px, ${Math.min(share, 1) * 100}%)` : "0";
  return h(`span.meter.tone-${tone}`, h("span", { style: { width } }));
}

/** Entries of { label, value, tone, href }, each with its share. All but the greatest few are folded away. */
export function ranking(entries) {
  const values = entries.map((entry) => entry.value);
  const [greatest, total] = [most(values), sum(values)];
  const bar = ({ label, value, tone, href }) =>
    h(
      "a",
      { href },
      h("span", label),
      meter(value / greatest, tone),
      h("span.number", number(value)),
      h("span.number.muted", percent(value / total)),
    );
  const bars = entries.toSorted((a, b) => b.value - a.value).map(bar);
  const rest = bars.splice(MOST_BARS);
  const more =
    rest.length > 0 && h("details", h("summary.link", `${number(rest.length)} more`), h("div.ranking", rest));
  return [h("div.ranking", bars), more];
}
