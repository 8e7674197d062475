// Times in one zone: the address's, or else the one that the viewer last chose, or else the browser's.

import { duration } from "./format.js";
import { query } from "./router.js";
import { chosenZone } from "./stored.js";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const localZone = Intl.DateTimeFormat().resolvedOptions().timeZone ?? "UTC";
export const zone = () => query().timezone ?? chosenZone.get() ?? localZone;

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

let offsets = {};

/** How far the zone is ahead of UTC at that time. */
export function offset(time) {
  if (offsets.address !== location.hash || offsets.chosen !== chosenZone.get())
    offsets = { address: location.hash, chosen: chosenZone.get(), format: offsetFormat(zone()) };
  const [, sign, hours = 0, minutes = 0] = /([+-])(\d\d):(\d\d)/.exec(offsets.format.format(new Date(time))) ?? [];
  return (sign === "-" ? -1 : 1) * (hours * HOUR + minutes * MINUTE);
}

function offsetFormat(timeZone) {
  try {
    return new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName: "longOffset" });
  } catch {
    return offsetFormat("UTC"); // the server says that there is no such zone
  }
}

/** What a clock in the zone shows, as 2026-03-31T14:30:00. */
export const wall = (time) => new Date(+new Date(time) + offset(time)).toISOString().slice(0, 19);

/** As the server reads it: where clocks change, a time that is skipped or comes twice has the earlier offset. */
function fromWall(text) {
  const shown = Date.parse(`${text}Z`);
  if (Number.isNaN(shown)) return NaN;
  const [before, after] = [offset(shown - DAY), offset(shown + DAY)];
  return shown - (offset(shown - before) !== before && offset(shown - after) === after ? after : before);
}

/** The date that is so many months and days after another, both as 2026-03-31. */
export function dateAfter(text, { months = 0, days = 0 }) {
  const [year, month, day] = text.split("-").map(Number);
  return new Date(Date.UTC(year, month - 1 + months, day + days)).toISOString().slice(0, 10);
}

export const dateOf = (time) => wall(time).slice(0, 10);
export const mondayOf = (day) => dateAfter(day, { days: -((new Date(day).getUTCDay() + 6) % 7) });

export const clock = (time, seconds = false) => wall(time).slice(11, seconds ? 19 : 16);
export const dateTime = (time, seconds = false) => `${date(time)}, ${clock(time, seconds)}`;
export const utc = (time) => `${new Date(time).toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const secondsBetween = (start, end) => (new Date(end) - new Date(start)) / 1000;

export function date(time) {
  const [year, month, day] = wall(time).slice(0, 10).split("-").map(Number);
  return `${MONTHS[month - 1]} ${day}${year === new Date().getFullYear() ? "" : ` ${year}`}`;
}

export function ago(time) {
  const seconds = secondsBetween(time, Date.now());
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ")[0]} ago`;
}

const SPANS = { s: 1000, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY };
const DAYS_AGO = { today: 0, yesterday: 1 };

/** The time that a window's end stands for, read as the server reads it. NaN if it names none. */
export function instant(given = "") {
  const text = given.trim().toLowerCase();
  if (text === "now") return Date.now();
  if (Object.hasOwn(DAYS_AGO, text)) return instant(dateAfter(dateOf(Date.now()), { days: -DAYS_AGO[text] }));
  if (/^(\d{1,6}[smhdw])+$/.test(text))
    return text.match(/\d+./g).reduce((time, span) => time - parseInt(span) * SPANS[span.at(-1)], Date.now());
  const [, month, day = "-01", time = "00:00", ahead] =
    /^(\d{4}-\d\d)(-\d\d)?(?:[t ]([\d:.]+)(.+)?)?$/.exec(text) ?? [];
  if (!month) return NaN;
  return ahead ? Date.parse(`${month}${day}T${time}${ahead.toUpperCase()}`) : fromWall(`${month}${day}T${time}`);
}
