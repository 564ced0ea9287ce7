// The pieces that pages share.

import { h } from "./dom.js";
import { formatTime } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Problem } from "./wire.js" */

/**
 * @param {string} title
 * @param {Child | Child[]} [subtitle]
 * @param {Child[]} beside
 */
export function heading(title, subtitle, ...beside) {
  const line = h("div", { class: "row" }, h("h1", {}, title), beside);
  return h("header", { class: "heading" }, line, subtitle && h("p", { class: "muted" }, subtitle));
}

/**
 * @param {string} title
 * @param {Child | Child[]} body
 * @param {Child} [aside]
 */
export function card(title, body, aside) {
  const head = h("header", {}, h("h2", {}, title), aside);
  return h("section", { class: "card", "aria-label": title }, head, body);
}

/**
 * @param {string} text
 * @param {"good" | "bad" | "busy" | "plain"} [tone]
 */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/**
 * @param {string} title
 * @param {string} advice
 */
export function empty(title, advice) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, prose(advice)));
}

/**
 * Renders what is between backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
}

/**
 * @template T
 * @param {T[]} rows
 * @param {[title: string, cell: (row: T) => Child | Child[], classes?: string][]} columns
 */
export function table(rows, columns) {
  const titles = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const lines = rows.map((row) => {
    const cells = columns.map(([, cell, style]) => h("td", { class: style }, cell(row)));
    return h("tr", {}, cells);
  });
  const head = h("thead", {}, h("tr", {}, titles));
  return h("div", { class: "scroll" }, h("table", {}, head, h("tbody", {}, lines)));
}

/**
 * A list of terms and their values. Those without a value are left out.
 * @param {[string, Child | Child[]][]} pairs
 */
export function facts(pairs) {
  const entries = pairs.map(
    ([term, value]) => value && h("div", {}, h("dt", {}, term), h("dd", {}, value)),
  );
  return h("dl", { class: "facts" }, entries);
}

/** @param {string} stamp */
export function time(stamp) {
  return h("time", { datetime: stamp, title: stamp }, formatTime(stamp));
}

/**
 * @param {string} name
 * @param {number | null} [line]
 */
export function targetUrl(name, line) {
  return `#/catalog/${encodeURIComponent(name)}${line ? `?line=${line}` : ""}`;
}

/**
 * A long name is cut short in a table, so it is also the title.
 * @param {string} name
 * @param {string} href
 */
export function nameLink(name, href) {
  return h("a", { class: "name", href, title: name }, name);
}

/** @param {string} name */
export function targetLink(name) {
  return nameLink(name, targetUrl(name));
}

/**
 * @param {string} id
 * @param {string} label
 */
export function traceLink(id, label) {
  return h("a", { href: `#/runs/${encodeURIComponent(id)}`, title: `Trace ${id}` }, label);
}

/**
 * The state of a run or a trace.
 * @param {{state: string, wakes?: string | null, awaiting?: string[], retries?: number}} run
 * @param {string} [code] Why it failed.
 */
export function stateBadge({ state, wakes, awaiting, retries }, code) {
  if (state === "succeeded") return badge(state, "good");
  if (state === "failed") return badge(code ?? state, "bad");
  if (state !== "running") return badge(state);
  if (awaiting?.length) return badge("awaits a signal", "busy");
  if (wakes)
    return badge(`${retries ? "retried at" : "asleep until"} ${formatTime(wakes)}`, "busy");
  return badge(state, "busy");
}

/** @param {string} text */
export function standardError(text) {
  const end = h("pre", { class: "from-end", tabindex: 0 }, text);
  return h("figure", {}, h("figcaption", {}, "Standard error"), end);
}

/**
 * @param {Problem} problem
 * @param {string | null} [composition] The one that its line is in, if that is known.
 */
export function problemCard(
  { code, detail, function: name, line, exit_code, stderr, trace },
  composition,
) {
  const place = composition
    ? h("a", { href: targetUrl(composition, line) }, `line ${line} of ${composition}`)
    : h("span", {}, `line ${line}`);
  const head = h(
    "div",
    { class: "row" },
    name && h("strong", {}, `${name} failed`),
    badge(code, "bad"),
    exit_code !== undefined && badge(`exit code ${exit_code}`, "bad"),
    line !== undefined && place,
    trace && h("span", { class: "tools" }, traceLink(trace, `Trace ${trace}`)),
  );
  const words = h("p", {}, prose(detail));
  return h("div", { class: "problem" }, head, words, stderr && standardError(stderr));
}

/** @param {[tone: string, label: string][]} entries */
export function legend(entries) {
  const items = entries.map(([tone, label]) => h("li", {}, h("i", { class: tone }), label));
  return h("ul", { class: "legend" }, items);
}
