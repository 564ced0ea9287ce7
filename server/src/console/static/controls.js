// Filters that are kept in the address, and buttons that change something on the worker.

import { Failure, search } from "./api.js";
import { button, fill, h } from "./dom.js";
import { problemCard } from "./parts.js";

/** How long typing must pause before a filter applies. */
const PAUSE_MS = 300;

/**
 * A text field, a list of choices as `[value, label]`, or with `true` a checkbox.
 * @typedef {[key: string, label: string, kind?: true | [string, string][]]} Filter
 */

/**
 * A row of fields that change `query`, and the address with it. A change goes back to the first page.
 * @param {URLSearchParams} query
 * @param {Filter[]} filters
 * @param {() => unknown} apply
 */
export function filterRow(query, filters, apply) {
  const page = location.hash.split("?")[0];
  /** @type {(key: string, value: string) => void} */
  const change = (key, value) => {
    if (location.hash.split("?")[0] !== page) return;
    if (value) query.set(key, value);
    else query.delete(key);
    for (const paging of ["before", "after"]) query.delete(paging);
    history.replaceState(null, "", `${page}?${query}`);
    apply();
  };
  const fields = filters.map(([key, label, kind]) => {
    if (kind === true) {
      const box = h("input", { type: "checkbox", checked: query.has(key) });
      box.addEventListener("change", () => change(key, box.checked ? "true" : ""));
      return h("label", { class: "check" }, box, label);
    }
    const value = query.get(key) ?? "";
    const options = kind?.map(([it, text]) =>
      h("option", { value: it, selected: it === value }, text),
    );
    const field = options
      ? h("select", { "aria-label": label }, options)
      : h("input", {
          type: "search",
          value,
          placeholder: label,
          "aria-label": label,
          spellcheck: "false",
        });
    let timer = 0;
    field.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(() => change(key, field.value.trim()), options ? 0 : PAUSE_MS);
    });
    return field;
  });
  return h("div", { class: "filters row" }, fields);
}

/**
 * A link to the same page with other parameters.
 * @param {string} label
 * @param {URLSearchParams} query
 * @param {Record<string, string | null>} changes
 */
export function pageLink(label, query, changes) {
  const href = location.hash.split("?")[0] + search({ ...Object.fromEntries(query), ...changes });
  return h("a", { href }, label);
}

/**
 * A place that says what came of a page's changes, and the means to make one.
 * @param {() => unknown} afterwards
 */
export function actions(afterwards) {
  const element = h("div", { class: "stack", role: "alert" });
  let isBusy = false;
  /** @param {() => Promise<string>} work It gives the words for its success. */
  const perform = async (work) => {
    if (isBusy) return;
    isBusy = true;
    try {
      fill(element, h("p", { class: "notice" }, await work()));
    } catch (error) {
      fill(element, problemCard(Failure.of(error).problem));
    }
    isBusy = false;
    await afterwards();
  };
  /** @type {(label: string, question: string, work: () => Promise<string>) => HTMLElement} */
  const ask = (label, question, work) => button(label, () => confirm(question) && perform(work));
  return { element, perform, ask };
}
