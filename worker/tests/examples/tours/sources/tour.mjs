// Makes each kind of call that the JavaScript SDK has.
import { deepStrictEqual as same, ok, rejects } from "node:assert";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { Book, Item, Queue, call, callWith, objects, state, waitForSignal } from "dandelion";

async function useServices() {
  await state.setMany({ "user/a": [1, 2], "user/b": { visits: 1 } });
  same(await state.get("user/a"), [1, 2]);
  same(await state.increment("user/b", 2, { field: "visits" }), 3);
  await state.delete("user/a");
  same([await state.get("user/a", 0), await state.names("user/")], [0, ["user/b"]]);
  same(await state.getMany(["user/a", "user/b"]), { "user/a": null, "user/b": { visits: 3 } });
  await rejects(state.set("a\nb", 1), /cannot be a name/);
  await rejects(state.set("a", new Map()), /`Map`/);
  same((await state.transact("step", ["user/b"], { a: 1 }))[0].json(), { a: 1 });
  same(await objects.get(await objects.put(Buffer.of(0, 255))), Buffer.of(0, 255));

  const queue = new Queue("q");
  await queue.push("mail", [1, 2]);
  const [first, second] = await queue.pop({ count: 5 });
  same([first.text, second.json()], ["mail", [1, 2]]);
  same([await queue.ack(first), await queue.ack(first.receipt)], [true, false]);

  const book = new Book("b");
  same([await book.append("a", ["odd"]), await book.append("b")], [1, 2]);
  same([await book.appendIf("c", 1, ["odd"]), await book.appendIf("d", 1)], [3, null]);
  const odd = [];
  for await (const { position, text } of book.records({ tag: "odd" })) odd.push(position + text);
  same([odd, await book.tail(), (await book.last()).text], [["1a", "3c"], 3, "c"]);
  await book.trim(2);
  same([await book.read(1), (await book.read(2)).text], [null, "b"]);
}

/** @param {string} url */
export async function handler(url) {
  if (url === "signals") {
    const first = await waitForSignal("go");
    return `${first.text}, then ${(await waitForSignal("go", { timeout: 60_000 })) ?? "none"}`;
  }

  const item = new Item({ name: "é", key: 7, data: Buffer.from("a\0b") });
  const [x, y] = await call("swap", [item, "é", 0.5, true], null);
  same([x, y[0], y.slice(1).map((it) => it.text)], [[], item, ["é", "0.5", "true"]]);
  await rejects(call("fail"), { name: "CallError", code: "function_exit", stderr: "no luck\n" });
  await useServices();

  const replies = await Promise.all([0, 1, 2].map((it) => call("system_HTTPGet", url + it)));
  same(replies.map(([body]) => body[0].text).join(), "0,1,2");
  // The server waits for two more.
  const [signal, start] = [AbortSignal.timeout(20), Date.now()];
  await rejects(callWith({ signal }, "system_HTTPGet", url), { name: "TimeoutError" });
  ok(Date.now() - start >= 19);

  const script = `require("dandelion").state.increment("n")
    .then((it) => require("node:worker_threads").parentPort.postMessage(it))`;
  same(await once(new Worker(script, { eval: true }), "message"), [1]);
  return "done";
}
