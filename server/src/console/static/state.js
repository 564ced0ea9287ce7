// Shared state: queues with their dead letters, JSON objects and log books.

import { get, request, search } from "./api.js";
import { actions, filterRow, pageLink } from "./controls.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { live } from "./live.js";
import { drawItem } from "./outputs.js";
import { badge, card, empty, heading, nameLink, table, time } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { Visit } from "./main.js" */
/** @import { Book, BookRecord, Message, Page, Queue } from "./wire.js" */

const PAGE = "50";
const DEAD = ".dead";

/**
 * A name may have any character, so it goes in the query.
 * @param {"queue" | "json" | "book"} kind
 * @param {string} name
 */
function link(kind, name) {
  return nameLink(name, `#/state/${kind}${search({ name })}`);
}

/** @param {Visit} visit */
export async function statePage({ query, signal }) {
  const page = (/** @type {string} */ kind, more = {}) =>
    get(kind + search({ limit: PAGE, after: query.get(kind), ...more }));
  /** @type {(kind: string, title: string, page: Page<unknown>, body: HTMLElement) => HTMLElement} */
  const list = (kind, title, { items, next }, body) =>
    card(
      title,
      items.length > 0 ? body : empty("None", "`calls` lets a function keep state."),
      next && pageLink("More", query, { [kind]: next }),
    );
  /** @param {[Page<Queue>, Page<string>, Page<Book>]} pages */
  const draw = ([queues, json, books]) => [
    list(
      "queues",
      "Queues",
      queues,
      table(queues.items, [
        ["Name", ({ name }) => link("queue", name), "first"],
        ["", ({ name }) => name.endsWith(DEAD) && badge("dead letters", "bad"), "grow"],
        ["Messages", ({ length }) => number(length), "number"],
        ["Runs", ({ runs }) => number(runs), "number wide"],
      ]),
    ),
    list("json", "JSON objects", json, table(json.items, [["Name", (name) => link("json", name)]])),
    list(
      "books",
      "Log books",
      books,
      table(books.items, [
        ["Name", ({ name }) => link("book", name), "first grow"],
        ["First", ({ first }) => String(first), "number"],
        ["Last", ({ tail }) => String(tail), "number"],
      ]),
    ),
  ];
  const load = () =>
    Promise.all([page("queues"), page("json", { prefix: query.get("prefix") }), page("books")]);
  const view = await live(signal, load, draw);
  const filters = filterRow(
    query,
    [["prefix", "Prefix of JSON objects"]],
    () => (query.delete("json"), view.refresh()),
  );
  return [heading("State", "A queue is listed while it has messages."), filters, view.element];
}

/** @param {Visit} visit */
export function stateDetailPage(visit) {
  const name = visit.query.get("name") ?? "";
  const pages = new Map([
    ["queue", queuePage],
    ["json", jsonPage],
    ["book", bookPage],
  ]);
  return pages.get(visit.name)?.(name, visit) ?? [empty("No such page", "Pick one above.")];
}

/**
 * @param {string} name
 * @param {Visit} visit
 * @returns {Promise<Child[]>}
 */
async function queuePage(name, { query, signal }) {
  const [path, isDead] = [`queues/${encodeURIComponent(name)}`, name.endsWith(DEAD)];
  const source = name.slice(0, -DEAD.length);
  const changes = actions(() => view.refresh());
  /** @type {(label: string, what: string, position?: number) => HTMLElement} */
  const redeliver = (label, what, position) =>
    changes.ask(
      label,
      `Move ${what} back to ${source}? Effects of earlier deliveries are repeated.`,
      async () => {
        const reply = await request(
          `v1/${path}/redeliver${search({ position: position?.toString() })}`,
          { method: "POST" },
        );
        return `Moved ${count((await reply.json()).positions.length, "message")} to ${source}.`;
      },
    );
  const drawMessage = (/** @type {Message} */ message) => {
    const { position, deliveries, due, has_run } = message;
    const about = [
      h("strong", {}, `#${position}`),
      time(message.time),
      deliveries > 0 && badge(`delivered ${count(deliveries, "time")}`),
      has_run && badge("a run has it", "busy"),
      due && Date.parse(due) > Date.now() && h("span", {}, "due at ", time(due)),
      isDead && !has_run && redeliver("Redeliver", `message ${position}`, position),
    ];
    return drawItem(`${name}-${position}`, message, about);
  };
  /** @param {[Queue, Page<Message>]} both */
  const draw = ([{ length }, { items, next }]) => {
    const all =
      isDead &&
      length > 0 &&
      redeliver(length > 1000 ? "Redeliver 1,000" : "Redeliver all", "these messages");
    const body =
      items.length > 0
        ? h("div", { class: "body stack" }, items.map(drawMessage))
        : empty("No messages", "None is waiting or under way.");
    return [
      card("Messages", body, h("span", { class: "row muted" }, count(length, "message"), all)),
      next && pageLink("Later messages", query, { after: next }),
    ];
  };
  const load = () =>
    Promise.all([
      get(path),
      get(`${path}/messages${search({ limit: PAGE, after: query.get("after") })}`),
    ]);
  const view = await live(signal, load, draw);
  const other = isDead
    ? ["The dead letters of ", link("queue", source)]
    : ["Its dead letters go to ", link("queue", name + DEAD)];
  return [heading(name, other, badge("queue")), changes.element, view.element];
}

/**
 * @param {string} name
 * @param {Visit} visit
 * @returns {Promise<Child[]>}
 */
async function jsonPage(name, { signal }) {
  // It is shown as it is stored, since parsing would round large numbers.
  const load = async () => {
    const reply = await request(`v1/json/${encodeURIComponent(name)}`);
    return { text: await reply.text(), version: reply.headers.get("ETag")?.replace(/\D/g, "") };
  };
  const draw = (/** @type {{text: string, version?: string}} */ value) =>
    card(
      "Value",
      h("div", { class: "body" }, drawItem(`${name}.json`, value, [`version ${value.version}`])),
    );
  return [heading(name, null, badge("JSON object")), (await live(signal, load, draw)).element];
}

/**
 * @param {string} name
 * @param {Visit} visit
 * @returns {Promise<Child[]>}
 */
async function bookPage(name, { query, signal }) {
  const load = () => {
    const filter = { limit: PAGE, before: query.get("before") ?? "end", tag: query.get("tag") };
    return get(`books/${encodeURIComponent(name)}/records${search(filter)}`);
  };
  const drawRecord = (/** @type {BookRecord} */ record) => {
    const about = [
      h("strong", {}, `#${record.position}`),
      time(record.time),
      ...record.tags.map((tag) => badge(tag)),
    ];
    return drawItem(`${name}-${record.position}`, record, about);
  };
  /** @param {{records: BookRecord[]}} page */
  const draw = ({ records }) => {
    const last = records.at(-1)?.position;
    const body = last
      ? h("div", { class: "body stack" }, records.map(drawRecord))
      : empty("No such records", "They may have been trimmed.");
    return [
      card("Records", body),
      (last ?? 0) > 1 && pageLink("Earlier records", query, { before: String(last) }),
    ];
  };
  const view = await live(signal, load, draw);
  return [
    heading(name, "The latest first.", badge("log book")),
    filterRow(query, [["tag", "Tag"]], view.refresh),
    view.element,
  ];
}
