// Apps, with their routes and their versions.

import { get, request } from "./api.js";
import { actions } from "./controls.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { live } from "./live.js";
import { logCard } from "./logs.js";
import { badge, card, empty, facts, heading, nameLink, table, targetLink, time } from "./parts.js";

/** @import { Visit } from "./main.js" */
/** @import { App, Route, Version } from "./wire.js" */

const MAX_ROWS = 500;
const MAX_NAMES = 50;

/** @param {string} name */
export function appLink(name) {
  return nameLink(name, `#/apps/${encodeURIComponent(name)}`);
}

export async function appsPage() {
  /** @type {{apps: App[]}} */
  const { apps } = await get("apps");
  const list =
    apps.length === 0
      ? empty("No apps", "Make one with `dandelion new`, and send it with `dandelion deploy`.")
      : table(apps.slice(0, MAX_ROWS), [
          ["Name", ({ name }) => appLink(name), "first grow"],
          ["Functions", ({ functions }) => number(functions.length), "number"],
          ["Compositions", ({ compositions }) => number(compositions.length), "number wide"],
          ["Routes", ({ routes }) => number(routes?.length ?? 0), "number"],
        ]);
  return [
    heading("Apps"),
    h("div", { class: "card" }, list),
    routesCard(apps.flatMap((it) => it.routes ?? [])),
  ];
}

/** @param {Visit} visit */
export async function appPage({ name, signal }) {
  const path = `apps/${encodeURIComponent(name)}`;
  const changes = actions(() => view.refresh());
  const rollBack = (/** @type {Version} */ { version }) =>
    changes.ask("Roll back", `Deploy version ${version} of ${name} again?`, async () => {
      await request(`v1/${path}/rollback?version=${version}`, { method: "POST" });
      return `It is now as in version ${version}.`;
    });
  /** @param {[App, {versions: Version[]}]} both */
  const draw = ([{ functions, compositions, routes }, { versions }]) => {
    const parts = facts([
      ["Functions", functions.length > 0 && listed(functions, targetLink)],
      ["Compositions", compositions.length > 0 && listed(compositions, targetLink)],
    ]);
    const history = table(versions, [
      ["Version", ({ version }) => number(version), "number"],
      ["Deployed", ({ deployed }) => (deployed ? time(deployed) : "–"), "muted"],
      ["Changed", changed, "grow"],
      ["", (it) => (it === versions[0] ? badge("current", "good") : rollBack(it)), "number"],
    ]);
    return [
      h("div", { class: "card" }, h("div", { class: "body" }, parts)),
      routesCard(routes ?? []),
      card("Versions", history),
    ];
  };
  const view = await live(signal, () => Promise.all([get(path), get(`${path}/versions`)]), draw);
  return [
    heading(name, null, badge("app")),
    changes.element,
    view.element,
    await logCard({ name }, signal),
  ];
}

/**
 * @param {string[]} names
 * @param {(name: string) => HTMLElement} draw
 */
function listed(names, draw) {
  const shown = names.slice(0, MAX_NAMES).flatMap((name, at) => [at > 0 && ", ", draw(name)]);
  return h(
    "span",
    {},
    shown,
    names.length > MAX_NAMES && ` and ${number(names.length - MAX_NAMES)} more`,
  );
}

/** @param {Version} version */
function changed({ restores, changed: names, has_changed_routes }) {
  const parts = listed(names, (name) => h("code", {}, name));
  const notes = [
    has_changed_routes && badge("routes"),
    restores !== null && badge(`rollback to ${restores}`, "busy"),
  ];
  return h("span", { class: "row" }, names.length > 0 && parts, notes);
}

/** @param {Route[]} routes */
function routesCard(routes) {
  if (routes.length === 0)
    return card("Routes", empty("No routes", "Add `[[routes]]` to a manifest."));
  const notes = (/** @type {Route} */ it) =>
    [
      it.async && "async",
      it.rate_limit,
      it.client_rate_limit && `${it.client_rate_limit} a client`,
      it.cors && "CORS",
    ]
      .filter(Boolean)
      .join(" · ");
  const body = table(routes.slice(0, MAX_ROWS), [
    [
      "Path",
      ({ host, path }) => h("span", { class: "name", title: path }, (host ?? "") + path),
      "first",
    ],
    ["Methods", ({ methods }) => methods?.join(", ") ?? "all", "wide"],
    ["To", ({ to }) => (to ? targetLink(to) : "static files")],
    ["Access", (it) => (it.public ? badge("public", "busy") : badge("needs a token"))],
    ["Options", notes, "grow muted wide"],
  ]);
  const cut =
    routes.length > MAX_ROWS &&
    h("span", { class: "muted" }, `${MAX_ROWS} of ${number(routes.length)}`);
  return card("Routes", body, cut);
}
