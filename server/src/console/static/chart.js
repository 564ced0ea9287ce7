// Lines over the last minutes.

import { h, svg } from "./dom.js";
import { duration, roundUp } from "./format.js";
import { HISTORY_SECONDS } from "./metrics.js";
import { card, legend } from "./parts.js";

/** @typedef {{age: number, value: number | null}} Point */

/**
 * @param {string} title
 * @param {{label: string, tone: string, points: Point[]}[]} lines
 * @param {(value: number) => string} format
 */
export function chart(title, lines, format) {
  const highest = Math.max(0, ...lines.flatMap(({ points }) => points.map((it) => it.value ?? 0)));
  const top = highest > 0 ? roundUp(highest) : 1;
  const paths = lines.map(({ tone, points }) =>
    svg("path", { class: tone, d: linePath(points, top) }),
  );
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: at most ${format(highest)}`,
    },
    svg("path", { class: "rule", d: "M0 0H100M0 50H100M0 100H100" }),
    paths.reverse(),
  );
  const labels = (/** @type {string} */ axis, /** @type {string[]} */ texts) => {
    const spans = texts.map((text) => h("span", {}, text));
    return h("div", { class: axis }, spans);
  };
  const figure = h(
    "div",
    { class: "chart" },
    labels("y", [top, top / 2, 0].map(format)),
    plot,
    labels("x", [`${duration(HISTORY_SECONDS)} ago`, "now"]),
  );
  return card(title, figure, legend(lines.map(({ tone, label }) => [tone, label])));
}

/**
 * A point without a value breaks the line, and one between two breaks is a dot.
 * @param {Point[]} points
 * @param {number} top
 */
function linePath(points, top) {
  const moves = points.map(({ age, value }, at) => {
    if (value === null) return "";
    const place = `${100 - (100 * age) / HISTORY_SECONDS} ${100 - (100 * value) / top}`;
    return (points[at - 1]?.value ?? null) === null ? `M${place}h0.01` : `L${place}`;
  });
  return moves.join("");
}
