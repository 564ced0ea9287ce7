// Numbers and times, as people read them.

/** @param {number} value */
export function number(value) {
  const digits = value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return value.toLocaleString("en", digits);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 0.9995e-3) return `${number(Math.round(seconds * 1e7) / 10)} µs`;
  if (seconds < 0.9995) return `${number(seconds * 1e3)} ms`;
  if (seconds < 120) return `${number(seconds)} s`;
  return seconds < 7200 ? `${number(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${number(bytes / 1024 ** power)} ${units[power]}`;
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/**
 * In the browser's zone, with the date unless it is today.
 * @param {string} stamp
 */
export function formatTime(stamp) {
  const date = new Date(stamp);
  const isToday = date.toDateString() === new Date().toDateString();
  const day = isToday ? undefined : "medium";
  return date.toLocaleString(undefined, { dateStyle: day, timeStyle: "medium", hourCycle: "h23" });
}

/**
 * The least of 1, 2 and 5 times a power of ten that is at least `value`.
 * @param {number} value
 */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}
