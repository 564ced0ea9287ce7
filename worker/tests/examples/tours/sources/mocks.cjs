// Mocks calls under plain Node.
const { deepStrictEqual: same, rejects } = require("node:assert");
const dandelion = require("dandelion");

const { call, state, testing } = dandelion;

async function main() {
  const outer = testing.mock("system_JSONGet", { left: 2 });
  same(await state.get("stock"), { left: 2 });
  const inner = testing.mock("system_JSONGet", new dandelion.Error("timeout", "late"));
  await rejects(state.get("stock"), { code: "timeout", message: "late" });
  same([outer.calls.length, outer.calls[0][0][0].text], [1, "stock"]);
  [inner, outer].forEach((it) => it.restore());
  await rejects(state.get("stock"), /there is no worker/);

  testing.mock("swap", async (a, b) => [b, a]);
  const [x, y] = await call("swap", 1, null);
  same([x, y[0].text], [[], "1"]);
  console.log("done");
}

main();
