// The page of one run: why it failed, where its time went, and its timeline.

import { get } from "./api.js";
import { breakDown, criticalPath, failedCall, waitsOf } from "./critical.js";
import { h } from "./dom.js";
import { count, duration, number, percent } from "./format.js";
import { logCard } from "./logs.js";
import {
  card,
  empty,
  heading,
  legend,
  problemCard,
  prose,
  stateBadge,
  targetUrl,
  time,
} from "./parts.js";
import { drawTimeline } from "./timeline.js";

/** @import { Visit } from "./main.js" */
/** @import { Call, Trace } from "./wire.js" */

const PHASES = {
  waiting: { label: "Waiting", words: "waiting to start" },
  compute: { label: "Running", words: "running" },
  io: { label: "I/O", words: "I/O in" },
  cached: { label: "Cache hits", words: "reading the cached result of" },
  asleep: { label: "Asleep", words: "sleeping in" },
  other: { label: "Outside calls", words: "work outside the calls below" },
  rest: { label: "Calls not shown", words: "short calls that are not shown" },
};

/** @param {Visit} visit */
export async function runPage({ name: id, signal }) {
  /** @type {Trace} */
  const trace = await get("traces", id);
  const { name, error, calls, run } = trace;
  const about = [
    `Took ${duration(trace.seconds)} · started `,
    time(trace.started),
    " · trace ",
    h("code", { title: `In the distributed trace ${trace.trace_id}` }, trace.id),
  ];
  const links = h(
    "div",
    { class: "tools row" },
    run &&
      h("a", { href: `#/durable/${encodeURIComponent(run)}` }, error ? "Recording" : "Durable run"),
    h("a", { href: `#/runs?name=${encodeURIComponent(name)}` }, "Other runs"),
    h("a", { href: targetUrl(name) }, "Definition"),
  );
  const replay = error && run && `To repeat it on your machine: \`dandelion replay ${trace.id}\``;
  return [
    heading(name, about, stateBadge(trace), links),
    error && problemCard(error, failedCall(trace)?.composition),
    replay && h("p", { class: "muted" }, prose(replay)),
    ...(calls.length > 0 ? timeCards(trace) : [card("Timeline", noTimeline(trace))]),
    await logCard({ trace: run && !error ? run : trace.id }, signal),
  ];
}

/** @param {Trace} trace */
function noTimeline({ has_timeline }) {
  return has_timeline
    ? empty("No calls", "The run ended without finishing one.")
    : empty("Not recorded", "Up to ten runs a second of each name get a timeline.");
}

/** @param {Trace} trace */
function timeCards(trace) {
  const { calls, call_count } = trace;
  const path = criticalPath(trace);
  const cut = calls.length < call_count ? `${number(calls.length)} of ` : "";
  const note = `${cut}${count(call_count, "call")}; those in bold set the pace`;
  return [
    card("Where the time went", summary(trace, path)),
    card(
      "Timeline",
      drawTimeline(
        trace,
        path.flatMap((call) => [call, ...waitsOf(trace, call).flatMap(({ cause }) => cause ?? [])]),
      ),
      h("span", { class: "muted" }, note),
    ),
  ];
}

/**
 * @param {Trace} trace
 * @param {Call[]} path
 */
function summary(trace, path) {
  const { phases, largest } = breakDown(trace, path);
  const spent = /** @type {[keyof typeof PHASES, number][]} */ (Object.entries(phases)).filter(
    ([, seconds]) => seconds > 0,
  );
  const whole = spent.reduce((sum, [, seconds]) => sum + seconds, 0) || 1;
  const { call, phase, seconds } = largest;
  const step = call ? ` \`${call.function}\`${call.line ? `, on line ${call.line}` : ""}` : "";
  const parts = spent.map(([tone, part]) => h("i", { class: tone, "--share": part / whole }));
  return h(
    "div",
    { class: "body breakdown" },
    h(
      "p",
      {},
      h("strong", {}, percent(seconds / whole)),
      prose(` went on ${PHASES[phase].words}${step}.`),
    ),
    h("div", { class: "shares" }, parts),
    legend(spent.map(([tone, part]) => [tone, `${PHASES[tone].label} ${duration(part)}`])),
  );
}
