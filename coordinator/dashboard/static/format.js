// Formats numbers and times for the page. An unknown value shows as a dash.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

const orDash = (format) => (value) => (value === null || value === undefined ? "–" : format(value));

export const count = orDash((value) => WHOLE.format(value));
export const short = orDash((value) => SHORT.format(value));
export const percent = orDash((share) => `${Math.round(100 * share)}%`);
export const signed = (value) => `${value < 0 ? "−" : "+"}${count(Math.abs(value))}`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const outOf = (done, wanted) => (wanted ? `${count(done)} / ${count(wanted)}` : count(done));
export const deviceName = (gpu) => (gpu.startsWith("cpu") ? gpu : `GPU ${gpu}`);

export function duration(seconds) {
  const [unit, size] = [["days", 86400], ["h", 3600], ["min", 60]].find(([, s]) => seconds >= 2 * s) ?? ["s", 1];
  return `${count(Math.max(0, seconds) / size)} ${unit}`;
}

export function clock(seconds, time = CLOCK) {
  const date = new Date(1000 * seconds);
  const today = date.toDateString() === new Date().toDateString();
  return today ? time.format(date) : `${DAY.format(date)} ${time.format(date)}`;
}

// Formats a time on an axis whose steps have this length.
export const tick = (seconds, step) => clock(seconds, step < 30 ? CLOCK : MINUTE);
