// Finds out whom the token belongs to, and shows the page that the address names.

import {
  Failure,
  access,
  activity,
  get,
  hasToken,
  nullIfNotFound,
  setToken,
  slowRequests,
} from "./api.js";
import { appPage, appsPage } from "./apps.js";
import { catalogPage } from "./catalog.js";
import { clusterPage } from "./cluster.js";
import { button, fill, h } from "./dom.js";
import { durablePage, durableRunPage } from "./durable.js";
import { forgetForms } from "./invoke.js";
import { logsPage } from "./logs.js";
import { watchMetrics } from "./metrics.js";
import { overviewPage } from "./overview.js";
import { badge, empty, problemCard } from "./parts.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { stateDetailPage, statePage } from "./state.js";
import { targetPage } from "./target.js";
import { invokeOnlyPage, tokenPage } from "./token.js";

/** @import { Child } from "./dom.js" */

/**
 * @typedef {object} Visit
 * @property {string} name What follows the section in the address.
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal Aborts when the page is left.
 */
/** @typedef {(visit: Visit) => Child[] | Promise<Child[]>} Page */
/** @typedef {{path: string, title: string, page: Page, detail?: Page}} Section */

/** A page that takes longer than this to load says so. */
const LOADING_MS = 300;

const [nav, caller, banner, main] = ["nav", ".caller", ".banner", "main"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
let session = new AbortController();
let visit = new AbortController();

/** Stops all that the last token started, and removes all that it was shown. */
function endSession() {
  session.abort();
  visit.abort();
  forgetForms();
  for (const element of [nav, caller, main]) fill(element);
  document.title = "Dandelion";
  session = new AbortController();
  return session.signal;
}

/** @param {string | null} token */
function signIn(token) {
  setToken(token);
  start();
}

function askForToken() {
  const wasRefused = hasToken();
  setToken(null);
  endSession();
  fill(main, tokenPage(wasRefused, signIn));
  main.querySelector("input")?.focus();
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<{who: Child[], sections: Section[]}>}
 */
async function identify(signal) {
  /** @type {{tenant: string | null} | null} */
  const usage = await get("usage").catch((error) => {
    // The page's own origin is allowed, so a 403 means that the token lacks the role.
    if (Failure.of(error).status === 403 && hasToken()) return null;
    throw error;
  });
  if (!usage) {
    const sections = [{ path: "", title: "Invoke", page: invokeOnlyPage }];
    return { who: [badge("invoke only", "busy")], sections };
  }
  const { tenant } = usage;
  const [cluster, samples] = await Promise.all([
    tenant === null && get("cluster").catch(nullIfNotFound),
    watchMetrics(tenant ?? "", signal),
  ]);
  /** @type {Section[]} */
  const sections = [
    { path: "", title: "Overview", page: (at) => overviewPage(at, samples) },
    { path: "apps", title: "Apps", page: appsPage, detail: appPage },
    { path: "catalog", title: "Catalog", page: catalogPage, detail: targetPage },
    { path: "runs", title: "Runs", page: runsPage, detail: runPage },
    { path: "durable", title: "Durable", page: durablePage, detail: durableRunPage },
    { path: "logs", title: "Logs", page: logsPage },
    { path: "state", title: "State", page: statePage, detail: stateDetailPage },
  ];
  if (cluster) sections.push({ path: "cluster", title: "Cluster", page: clusterPage });
  const who = tenant === null ? ["Default tenant"] : ["Tenant ", h("strong", {}, tenant)];
  return { who, sections };
}

/**
 * Shows that `work` is under way, unless it is quick.
 * @template T
 * @param {T | Promise<T>} work
 * @param {AbortSignal} signal
 */
async function loading(work, signal) {
  const announce = () =>
    signal.aborted || fill(main, h("p", { class: "empty muted", role: "status" }, "Loading…"));
  const timer = setTimeout(announce, LOADING_MS);
  try {
    return await work;
  } finally {
    clearTimeout(timer);
  }
}

async function start() {
  const signal = endSession();
  try {
    const { who, sections } = await loading(identify(signal), signal);
    if (signal.aborted) return;
    fill(caller, h("span", {}, who), hasToken() && button("Sign out", () => signIn(null)));
    addEventListener("hashchange", () => show(sections), { signal });
    await show(sections);
  } catch (error) {
    if (signal.aborted) return;
    fill(main, problemCard(Failure.of(error).problem), h("p", {}, button("Try again", start)));
  }
}

/** @param {Section[]} sections */
async function show(sections) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [, path = "", name = "", query = ""] =
    /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const section = sections.length === 1 ? sections[0] : sections.find((it) => it.path === path);
  const links = sections.map((it) =>
    h("a", { href: `#/${it.path}`, "aria-current": it === section && "page" }, it.title),
  );
  fill(nav, links);
  /** @type {Child[]} */
  let children;
  try {
    const page = (name && section?.detail) || section?.page;
    children = page
      ? await loading(page({ name, query: new URLSearchParams(query), signal }), signal)
      : [empty("No such page", "Pick one above.")];
  } catch (error) {
    children = [problemCard(Failure.of(error).problem)];
  }
  if (signal.aborted) return;
  fill(main, children);
  document.title = [main.querySelector("h1")?.textContent, "Dandelion"].filter(Boolean).join(" · ");
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
  main.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
}

access.addEventListener("refused", askForToken);
activity.addEventListener("change", () => (banner.hidden = slowRequests === 0));
start();
