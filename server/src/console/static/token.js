// The pages for somebody without a deploy token.

import { Failure, get } from "./api.js";
import { fill, h } from "./dom.js";
import { invokeCard } from "./invoke.js";
import { card, heading, problemCard, prose } from "./parts.js";

/**
 * A form of one field.
 * @param {string} label
 * @param {HTMLInputElement} input
 * @param {string} action
 * @param {(value: string) => unknown} submit
 */
function ask(label, input, action, submit) {
  const field = h("label", { class: "field" }, label, input);
  const form = h("form", { class: "ask" }, field, h("button", { class: "primary" }, action));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(input.value.trim());
  });
  return form;
}

/**
 * @param {boolean} wasRefused
 * @param {(token: string) => void} signIn
 */
export function tokenPage(wasRefused, signIn) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const errorText = h("p", { class: "error-text", role: "alert" });
  if (wasRefused) fill(errorText, "The worker does not know that token.");
  const form = ask("Token", input, "Sign in", (token) => {
    if (/^[!-~]+$/.test(token)) signIn(token);
    else fill(errorText, "A token is ASCII, with no spaces.");
  });
  const advice =
    "Give the one from `--token`, or a tenant's from `--tenants`. It is kept in this tab only.";
  const title = heading("This worker needs a token", prose(advice));
  return h("div", { class: "card gate stack" }, title, form, errorText);
}

export function invokeOnlyPage() {
  const found = h("div", { class: "stack" });
  const input = h("input", { required: true, spellcheck: "false", autocapitalize: "off" });
  const form = ask("Name", input, "Open", async (name) => {
    try {
      fill(found, invokeCard(name, await get("ports", name)));
    } catch (error) {
      fill(found, problemCard(Failure.of(error).problem));
    }
  });
  const advice =
    "It can run what you know the name of. To see the catalog, runs and rates, sign out and give " +
    "a token with the role `deploy`.";
  return [
    heading("This token may only invoke", prose(advice)),
    card("Function or composition", h("div", { class: "body" }, form)),
    found,
  ];
}
