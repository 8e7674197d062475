// What the reports that can be grouped share: choosing the groupings, and the table of their rows.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { setQuery } from "../lib/router.js";
import { card } from "./blocks.js";
import { toggle } from "./controls.js";
import { table } from "./table.js";
import { PERIODS } from "./trend.js";

const MOST_ROWS = 500;

/** `titles` are by name, and `chosen()` gives the names in force. A report has at most one unit of time. */
export function groupingToggles(titles, chosen) {
  const flip = (name) => {
    const others = chosen().filter((each) => each !== name && !(name in PERIODS && each in PERIODS));
    setQuery({ by: (chosen().includes(name) ? others : [...others, name]).join() || "none" });
  };
  const button = ([name, title]) => toggle(title, () => chosen().includes(name), () => flip(name));
  return Object.entries(titles).map(button);
}

export function choices(groupings, filters) {
  return h(
    "div.choices",
    h("h3", "Group by"),
    h("div.row.filters", { role: "group", "aria-label": "Group by" }, groupings),
    h("h3", "Only"),
    h("div.row.filters", filters),
  );
}

export const figure = (title, cell, classes = "minor") => ({ title, cell, class: `number ${classes}` });

/** A column for each grouping, and then `figures`. The other options are the table's. */
export function breakdown({ by, rows, total }, figures, { titleOf, hint, ...options }) {
  const key = (dimension, index) => ({
    title: titleOf(dimension),
    class: "clipped yielding",
    cell: (row) => (row === total ? (index ? "" : "Total") : (row.key[dimension] ?? h("span.muted", "None"))),
  });
  const cut = rows.length > MOST_ROWS && `The first ${MOST_ROWS} of ${number(rows.length)} rows. The CSV has them all.`;
  const shown = table([...by.map(key), ...figures], rows.slice(0, MOST_ROWS), { total, ...options });
  return by.length > 0 && card("Breakdown", (cut || hint) && h("span.muted", cut || hint), shown);
}
