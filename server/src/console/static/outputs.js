// Shows the sets that a run gave.

import { button, h } from "./dom.js";
import { count, number, size } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { Data, Item } from "./wire.js" */

/** With this type, a browser downloads an item and never runs it as a page of this origin. */
const TYPE = "application/octet-stream";

const PAGE = 100;
const MAX_CHARACTERS = 20_000;

/** @param {Record<string, Item[]>} outputs */
export function drawOutputs(outputs) {
  return Object.entries(outputs).map(([set, items]) => {
    const list = h("div", { class: "field" });
    const showMore = () => {
      const next = items.slice(list.childElementCount, list.childElementCount + PAGE);
      list.append(...next.map((item) => drawItem(item.name || set, item, about(item))));
      more.hidden = list.childElementCount === items.length;
    };
    const more = button("Show more", showMore);
    showMore();
    const whole = () =>
      save(new Blob([JSON.stringify({ [set]: items })], { type: TYPE }), `${set}.json`);
    const head = h(
      "div",
      { class: "row" },
      h("span", { class: "name" }, set),
      h("span", { class: "muted" }, count(items.length, "item")),
      items.length > 1 && h("span", { class: "tools" }, button("Save all as JSON", whole)),
    );
    return h(
      "div",
      { class: "field", role: "group", "aria-label": `Output ${set}` },
      head,
      list,
      more,
    );
  });
}

/** @param {Item} item */
function about({ name, key }) {
  return [name && h("bdi", { class: "name" }, name), key !== 0 && h("span", {}, `key ${key}`)];
}

/**
 * Some bytes, with a button that saves them as `file`.
 * @param {string} file
 * @param {Data} data
 * @param {Child[]} labels
 */
export function drawItem(file, { text, base64 = "" }, labels) {
  const blob = new Blob([text ?? decode(base64)], { type: TYPE });
  const isCut = (text?.length ?? 0) > MAX_CHARACTERS;
  const notes = [
    size(blob.size),
    text === undefined && "binary",
    isCut && `the first ${number(MAX_CHARACTERS)} characters are shown`,
  ];
  const caption = h(
    "figcaption",
    { class: "row" },
    labels,
    notes.filter(Boolean).join(" · "),
    h(
      "span",
      { class: "tools" },
      button("Download", () => save(blob, file)),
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
