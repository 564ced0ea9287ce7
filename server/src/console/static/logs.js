// What functions have printed.

import { Failure, get, search } from "./api.js";
import { filterRow } from "./controls.js";
import { button, fill, h } from "./dom.js";
import { repeat } from "./live.js";
import { card, empty, heading, problemCard, prose, targetLink, time, traceLink } from "./parts.js";

/** @import { Visit } from "./main.js" */
/** @import { Line, LogPage } from "./wire.js" */

const PAGE = "200";

/** Past this many lines, following starts again from the end of the log. */
const MAX_LINES = 3000;

/** @param {Visit} visit */
export async function logsPage({ query, signal }) {
  const keys = ["name", "text", "trace", "since"];
  const view = await logView(
    () => Object.fromEntries(keys.map((it) => [it, query.get(it)])),
    signal,
  );
  /** @type {[string, string][]} */
  const periods = [
    ["", "Any time"],
    ["5m", "Last 5 minutes"],
    ["1h", "Last hour"],
    ["24h", "Last day"],
  ];
  const filters = filterRow(
    query,
    [
      ["name", "App or name"],
      ["text", "Text"],
      ["trace", "Trace"],
      ["since", "Since", periods],
    ],
    view.restart,
  );
  const note = "What functions have printed, the latest last. New lines are added as they come.";
  return [heading("Logs", note), filters, h("div", { class: "card" }, view.element)];
}

/**
 * The lines of one name or one trace.
 * @param {Record<string, string>} filter
 * @param {AbortSignal} signal
 */
export async function logCard(filter, signal) {
  const { element } = await logView(() => filter, signal);
  return card("Log", element, h("a", { href: `#/logs${search(filter)}` }, "Search it"));
}

/**
 * @param {() => Record<string, string | null>} filter
 * @param {AbortSignal} signal
 */
async function logView(filter, signal) {
  const problem = h("div", { class: "stack", role: "status" });
  const lines = h("div", { role: "log" });
  const none = empty("No such lines", "The log has standard error, and prints that are no output.");
  const earlier = button("Earlier lines", () => read("before"));
  // The style keeps this box scrolled to its end.
  const box = h("div", { class: "log", tabindex: 0 }, h("div", {}, earlier, lines));
  /** @type {{after: string | null, before: string | null}} */
  let cursors = { after: null, before: null };

  /** @param {"after" | "before"} side */
  const read = async (side) => {
    const [own, cursor] = [cursors, cursors[side]];
    try {
      /** @type {LogPage} */
      const page = await get(`logs${search({ ...filter(), limit: PAGE, [side]: cursor })}`);
      // The filter has changed, or another request has got these lines.
      if (own !== cursors || own[side] !== cursor) return;
      if (cursor && side === "after" && (page.has_more || lines.childElementCount > MAX_LINES)) {
        // Someone who has scrolled up to read keeps their lines.
        if (box.scrollTop === 0) await restart();
        return;
      }
      if (cursor === null) fill(lines);
      if (cursor === null || side === "before") own.before = page.older;
      if (side === "after") own.after = page.next;
      lines[side === "after" ? "append" : "prepend"](...page.lines.map(drawLine));
      const missing = `The lines of \`${page.silent.join("`, `")}\` are missing, as there was no answer.`;
      fill(problem, page.silent.length > 0 && h("p", { class: "body error-text" }, prose(missing)));
    } catch (error) {
      fill(problem, problemCard(Failure.of(error).problem));
      if (cursor === null) fill(lines);
    }
    earlier.hidden = cursors.before === null;
    box.hidden = lines.childElementCount === 0;
    none.hidden = !box.hidden || problem.hasChildNodes();
  };
  /** @returns {Promise<void>} */
  const restart = () => {
    cursors = { after: null, before: null };
    return read("after");
  };
  await repeat(signal, () => read("after"));
  return { element: h("div", {}, problem, box, none), restart };
}

/** @param {Line} line */
function drawLine({ time: stamp, function: name, trace, text }) {
  return h(
    "div",
    { class: trace ? "line" : "line error-text" },
    time(stamp),
    trace ? traceLink(trace, trace.slice(0, 8)) : h("span"),
    targetLink(name),
    h("bdi", {}, text),
  );
}
