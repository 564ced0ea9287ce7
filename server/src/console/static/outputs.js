// Shows the sets that a run gave.

import { button, h } from "./dom.js";
import { count, number, size } from "./format.js";

/** @import { Item } from "./wire.js" */

const MAX_ITEMS = 100;
const MAX_CHARACTERS = 20_000;

/** @param {Record<string, Item[]>} outputs */
export function drawOutputs(outputs) {
  return Object.entries(outputs).map(([set, items]) => {
    const cut = items.length > MAX_ITEMS ? `the first ${MAX_ITEMS} of ` : "";
    const amount = h("span", { class: "muted" }, cut + count(items.length, "item"));
    return h(
      "div",
      { class: "field", role: "group", "aria-label": `Output ${set}` },
      h("div", { class: "row" }, h("span", { class: "name" }, set), amount),
      items.slice(0, MAX_ITEMS).map((item) => drawItem(set, item)),
    );
  });
}

/**
 * @param {string} set
 * @param {Item} item
 */
function drawItem(set, { name, key, text, base64 = "" }) {
  // With this type, a browser downloads the item and never runs it as a page of this origin.
  const blob = new Blob([text ?? decode(base64)], { type: "application/octet-stream" });
  const isCut = (text?.length ?? 0) > MAX_CHARACTERS;
  const notes = [
    key !== 0 && `key ${key}`,
    size(blob.size),
    text === undefined && "binary",
    isCut && `the first ${number(MAX_CHARACTERS)} characters are shown`,
  ];
  const caption = h(
    "figcaption",
    { class: "row" },
    name && h("bdi", { class: "name" }, name),
    notes.filter(Boolean).join(" · "),
    h(
      "span",
      { class: "tools" },
      button("Download", () => save(blob, name || set)),
    ),
  );
  return h("figure", {}, caption, text && h("pre", { tabindex: 0 }, text.slice(0, MAX_CHARACTERS)));
}

/** @param {string} base64 */
function decode(base64) {
  const letters = atob(base64);
  return new Uint8Array(letters.length).map((_, at) => letters.charCodeAt(at));
}

/**
 * @param {Blob} blob
 * @param {string} name
 */
function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
