// Keeps part of a page up to date.

import { Failure } from "./api.js";
import { fill, h } from "./dom.js";
import { problemCard } from "./parts.js";

/** @import { Child } from "./dom.js" */

const PERIOD_MS = 2000;

/**
 * Does `work` now, and again after each pause while the tab is in view, until `signal` aborts.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 */
export async function repeat(signal, work) {
  await work();
  const again = async () => {
    if (signal.aborted) return;
    if (!document.hidden) await work();
    setTimeout(again, PERIOD_MS);
  };
  setTimeout(again, PERIOD_MS);
}

/**
 * An element that is drawn anew when what `load` gives has changed. If that fails, it says so above
 * what it last showed.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => T | Promise<T>} load
 * @param {(data: T) => Child | Child[]} draw
 * @param {() => boolean} [isPaused]
 */
export async function live(signal, load, draw, isPaused = () => false) {
  const problem = h("div", { class: "stack", role: "status" });
  const content = h("div", { class: "stack" });
  let [shown, failed, latest] = ["", "", 0];
  const refresh = async () => {
    const own = ++latest;
    try {
      const data = await load();
      if (own !== latest) return;
      fill(problem);
      failed = "";
      const text = JSON.stringify(data);
      if (text !== shown) redraw(content, draw(data));
      shown = text;
    } catch (error) {
      const failure = Failure.of(error);
      if (own !== latest || failure.message === failed) return;
      fill(problem, problemCard(failure.problem));
      failed = failure.message;
    }
  };
  await repeat(signal, async () => (isPaused() ? undefined : refresh()));
  return { element: h("div", { class: "stack" }, problem, content), refresh };
}

/**
 * Replaces the children, and keeps the keyboard's focus and the tables' scroll positions.
 * @param {HTMLElement} element
 * @param {Child | Child[]} children
 */
function redraw(element, children) {
  const focused = element.querySelector("a:focus")?.getAttribute("href");
  const offsets = [...element.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  fill(element, children);
  element.querySelectorAll(".scroll").forEach((box, at) => (box.scrollLeft = offsets[at] ?? 0));
  const links = [...element.querySelectorAll("a")];
  links.find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}
