// A button that saves a file. The content is fetched here and not by a link, which could not carry the token.

import { askFile } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { dateOf, instant, zone } from "../lib/time.js";
import { icon } from "./icons.js";
import { timeWindow } from "./scope.js";

const KEPT_FOR = 60_000;

export function downloadButton(text, filename, content) {
  const trouble = h("span.muted", { role: "alert" });
  const onclick = async () => {
    fill(trouble);
    button.setAttribute("aria-busy", "true");
    try {
      const href = URL.createObjectURL(new Blob([await content()], { type: "application/octet-stream" }));
      h("a", { href, download: typeof filename === "function" ? filename() : filename }).click();
      setTimeout(() => URL.revokeObjectURL(href), KEPT_FOR);
    } catch (error) {
      fill(trouble, error.message);
    }
    button.removeAttribute("aria-busy");
  };
  const button = h("button.button", { onclick }, icon("download"), text);
  return h("span.row", trouble, button);
}

/** The file is named as usage-2026-03-01-to-2026-04-01-Asia-Kolkata.csv is. */
export function csvButton(report, question) {
  const filename = () => {
    const { since, until } = timeWindow();
    const [from, to] = [instant(since), instant(until) || Date.now()].map((time) => time && dateOf(time));
    return `${[report, from, "to", to, zone().replace(/[/:]/g, "-")].filter(Boolean).join("-")}.csv`;
  };
  return downloadButton("CSV", filename, () => askFile(`${report}.csv`, question()));
}
