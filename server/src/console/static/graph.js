// Draws a composition.

import { svg } from "./dom.js";
import { layOut } from "./layout.js";
import { targetUrl } from "./parts.js";

/** @import { Slot } from "./layout.js" */
/** @import { Graph, GraphEdge, GraphNode } from "./wire.js" */

// The widths of a character, in the sizes that `figures.css` gives a name and a note.
const NAME_WIDTH = 7.9;
const NOTE_WIDTH = 6.7;
const LINE_HEIGHT = 16;
const MAX_CHARACTERS = 44;

/** @param {string} text */
function short(text) {
  const letters = [...text];
  return letters.length > MAX_CHARACTERS
    ? `${letters.slice(0, MAX_CHARACTERS - 1).join("")}…`
    : text;
}

/**
 * The lines under a node's name.
 * @param {GraphNode} node
 */
function notesOf({ within, calls = [] }) {
  return [...within, ...calls.map((callee) => `calls ${callee}`)];
}

/**
 * The graph as SVG, or null if it is too large.
 * @param {Graph} graph
 * @param {string[]} callees
 */
export function drawGraph({ nodes, edges }, callees) {
  const labels = edges.map((edge) => edgeLabel(edge, nodes));
  const plan = layOut(
    nodes.map((node) => {
      const { kind, label } = node;
      const notes = notesOf(node).map((note) => short(note).length * NOTE_WIDTH);
      return {
        width: Math.max(short(label).length * NAME_WIDTH, ...notes) + 30,
        height: (kind === "call" ? 38 : 28) + notes.length * LINE_HEIGHT,
        sinks: kind === "constant",
      };
    }),
    edges.map((edge, at) => {
      const { length } = labels[at];
      return { ...edge, width: length * NOTE_WIDTH, height: length ? LINE_HEIGHT : 6 };
    }),
  );
  if (!plan) return null;
  const { boxes, routes, width, height } = plan;
  const lines = edges.map(({ from, to, after }, at) => {
    const d = curve(boxes[from], routes[at], boxes[to]);
    return svg("path", { class: after ? "edge after" : "edge", d });
  });
  const words = routes.map(
    ([{ x, y }], at) => labels[at] && svg("text", { class: "label", x, y }, labels[at]),
  );
  const shapes = nodes.map((node, at) => drawNode(node, boxes[at], callees));
  const frame = { viewBox: `0 0 ${width} ${height}`, "--width": `${width}px`, role: "group" };
  return svg("svg", { ...frame, "aria-label": "The flow of data" }, lines, words, shapes);
}

/**
 * An edge's label, which is empty if a node at its end says the same.
 * @param {GraphEdge} edge
 * @param {GraphNode[]} nodes
 */
function edgeLabel({ from, to, label, after }, nodes) {
  if (after) return "after";
  const isRedundant = [nodes[from], nodes[to]].some(
    (it) => it.kind !== "call" && it.label === label,
  );
  return isRedundant || nodes[from].within.at(-1) === label ? "" : short(label ?? "");
}

/**
 * A line that goes straight down through each row and bends between them, with its arrowhead.
 * @param {Slot} from
 * @param {Slot[]} route
 * @param {Slot} to
 */
function curve(from, route, to) {
  const start = port(from, from.down, route[0]);
  const end = port(to, to.up, route[route.length - 1]);
  let [x, y] = [start, from.y + from.rowHeight / 2];
  let path = `M${x} ${from.y + from.height / 2}V${y}`;
  for (const slot of [...route, { ...to, x: end }]) {
    const isLast = slot.up === to.up;
    // A slot without a label is only a point to pass, which leaves the bend more room.
    const reach = slot.width > 0 || slot.rowHeight > LINE_HEIGHT ? slot.rowHeight / 2 : 0;
    const top = slot.y - reach - (isLast ? 5 : 0);
    const middle = (y + top) / 2;
    path += `C${x} ${middle} ${slot.x} ${middle} ${slot.x} ${top}`;
    [x, y] = [slot.x, isLast ? to.y - to.height / 2 - 1 : slot.y + reach];
    path += `V${y}`;
  }
  return `${path}m-3.5 -4.5l3.5 4.5l3.5 -4.5`;
}

/**
 * Where on the side of `box` the edge through `slot` meets it.
 * @param {Slot} box
 * @param {Slot[]} neighbours
 * @param {Slot} slot
 */
function port(box, neighbours, slot) {
  const place = neighbours.filter(({ x }) => x < slot.x).length;
  const step = Math.min((box.width - 24) / neighbours.length, 36);
  return box.x + (place - (neighbours.length - 1) / 2) * step;
}

/**
 * @param {GraphNode} node
 * @param {Slot} box
 * @param {string[]} callees
 */
function drawNode(node, { x, y, width, height }, callees) {
  const { kind, label, within, line } = node;
  const texts = notesOf(node);
  const isIo = kind === "call" && label.startsWith("system_");
  const rx = kind === "input" || kind === "output" ? height / 2 : 7;
  const rectangle = (/** @type {number} */ shift) =>
    svg("rect", { x: x - width / 2 + shift, y: y - height / 2 + shift, width, height, rx });
  const top = y - (texts.length * LINE_HEIGHT) / 2;
  const notes = texts.map((note, at) =>
    svg("text", { class: "note", x, y: top + (at + 1) * LINE_HEIGHT + 1 }, short(note)),
  );
  const isLink = kind === "call" && !isIo && callees.includes(label);
  return svg(
    isLink ? "a" : "g",
    { class: `node ${kind}${isIo ? " io" : ""}`, href: isLink && targetUrl(label) },
    svg(
      "title",
      {},
      [`${kind} ${label}`, ...texts, line && `line ${line}`].filter(Boolean).join(", "),
    ),
    within.some((note) => /^(for each|reduce)/.test(note)) && rectangle(4),
    rectangle(0),
    svg("text", { x, y: top }, short(label)),
    notes,
  );
}
