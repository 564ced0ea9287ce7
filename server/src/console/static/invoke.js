// The form that invokes a function or composition.

import { Failure, request } from "./api.js";
import { button, fill, h } from "./dom.js";
import { duration, size } from "./format.js";
import { drawOutputs } from "./outputs.js";
import { badge, card, problemCard, traceLink } from "./parts.js";

/** @import { Port, Ports } from "./wire.js" */

const MAX_FORMS = 10;

/**
 * The latest forms, with their inputs and results, for when a page is visited again.
 * @type {Map<string, ReturnType<typeof makeForm>>}
 */
const forms = new Map();

export function forgetForms() {
  for (const { stop } of forms.values()) stop();
  forms.clear();
}

/**
 * @param {string} name
 * @param {Ports} ports
 * @param {() => unknown} [afterRun] Given unless the token may only invoke.
 * @param {AbortSignal} [signal] Stops a run that is under way.
 */
export function invokeCard(name, { inputs }, afterRun, signal) {
  const key = JSON.stringify([name, inputs]);
  const form = forms.get(key) ?? makeForm(name, inputs, afterRun !== undefined);
  forms.delete(key);
  forms.set(key, form);
  for (const old of [...forms.keys()].slice(0, -MAX_FORMS)) forms.delete(old);
  signal?.addEventListener("abort", form.stop);
  form.element.addEventListener("ended", () => afterRun?.(), { signal });
  return card("Invoke", form.element);
}

/**
 * @param {string} name
 * @param {Port[]} inputs
 * @param {boolean} linksTraces
 */
function makeForm(name, inputs, linksTraces) {
  const fields = inputs.map(field);
  const submit = h("button", { class: "primary" }, "Invoke");
  const status = h("span", { class: "row muted", role: "status" });
  const result = h("div", { class: "stack result" });
  const form = h(
    "form",
    { class: "body stack" },
    fields.map(({ element }) => element),
    fields.length === 0 && h("p", { class: "muted" }, "It takes no inputs."),
    h("div", { class: "row" }, submit, status),
    result,
  );
  /** @type {AbortController | null} */
  let run = null;
  const stop = () => run?.abort();
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (run) return;
    run = new AbortController();
    // Unlike `disabled`, this lets it keep the keyboard's focus.
    submit.ariaDisabled = "true";
    fill(status, "Running…", button("Stop", stop));
    fill(result);
    const body = new FormData();
    for (const { addTo } of fields) addTo(body);
    try {
      const { outputs, notes, trace } = await send(name, body, run.signal);
      fill(
        status,
        badge("succeeded", "good"),
        notes,
        linksTraces && trace && traceLink(trace, "Trace"),
      );
      fill(result, drawOutputs(outputs));
    } catch (error) {
      const { aborted } = run.signal;
      fill(status, aborted ? badge("stopped") : badge("failed", "bad"));
      if (!aborted) fill(result, problemCard(Failure.of(error).problem));
    }
    run = submit.ariaDisabled = null;
    form.dispatchEvent(new Event("ended"));
  });
  form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  });
  return { element: form, stop };
}

/**
 * @param {string} name
 * @param {FormData} body
 * @param {AbortSignal} signal
 */
async function send(name, body, signal) {
  // A browser will not read a file that has changed since it was picked, and `fetch` does not say so.
  for (const file of [...body.values()].filter((it) => it instanceof File)) {
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        const detail = `the file \`${file.name}\` has changed or gone since it was picked; pick it again`;
        throw new Failure(0, { code: "unreadable_file", detail });
      });
  }
  const started = performance.now();
  const reply = await request(`v1/invoke/${encodeURIComponent(name)}`, {
    method: "POST",
    headers: { Accept: "application/vnd.dandelion.sets+json" },
    body,
    signal,
  });
  const outputs = await reply.json();
  const backend = reply.headers.get("Dandelion-Backend");
  const notes = [
    backend && badge(backend),
    reply.headers.get("Dandelion-Cache") === "hit" && badge("cache hit", "good"),
    `${duration((performance.now() - started) / 1000)} there and back`,
  ];
  return { outputs, notes, trace: reply.headers.get("Dandelion-Trace") };
}

/**
 * The field for one input, which takes text or files.
 * @param {Port} port
 */
function field({ name, shape }) {
  const isSet = shape === "set";
  const text = h("textarea", { rows: 2, spellcheck: "false", "aria-label": name });
  const picker = h("input", { type: "file", multiple: isSet, hidden: true });
  const chosen = h("p", { class: "chosen", hidden: true });
  const files = () => [...(picker.files ?? [])];
  const pick = isSet ? "Use files…" : "Use a file…";
  const toggle = button(pick, () => {
    if (files().length === 0) return picker.click();
    picker.value = "";
    update();
  });
  const update = () => {
    const names = files().map((file) => `${file.name} (${size(file.size)})`);
    text.hidden = names.length > 0;
    chosen.hidden = !text.hidden;
    fill(chosen, names.join(", "));
    fill(toggle, text.hidden ? "Use text" : pick);
  };
  picker.addEventListener("change", update);
  const head = h(
    "div",
    { class: "row" },
    h("span", { class: "name" }, name),
    h("span", { class: "muted" }, shape),
    h("span", { class: "tools" }, toggle),
  );
  return {
    element: h(
      "div",
      { class: "field", role: "group", "aria-label": `Input ${name}` },
      head,
      text,
      chosen,
      picker,
    ),
    addTo(/** @type {FormData} */ body) {
      for (const file of files()) body.append(name, file);
      if (text.hidden || (isSet && text.value === "")) return;
      // As a string, its line ends would be sent as CRLF. But an empty, unnamed file is no item.
      if (text.value === "") body.append(name, "");
      else body.append(name, new Blob([text.value]), "");
    },
  };
}
