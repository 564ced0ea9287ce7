"use strict";

const { createHash } = require("node:crypto");
const express = require("express");

const app = express();
let count = 0;

app.get("/items/:name", (request, response) => {
  const [tags, cookies] = [request.get("x-tag"), request.get("cookie")];
  response.json({ name: request.params.name, size: request.query.size, tags, cookies });
});
app.post("/digest", async (request, response) => {
  const hash = createHash("sha256");
  for await (const piece of request) hash.update(piece);
  response.json([hash.digest("hex"), request.get("content-type")]);
});
app.get("/login", (_, response) => {
  response.cookie("a", "1").cookie("b", "2", { httpOnly: true }).redirect(303, "/items/é");
});
app.get("/empty", (_, response) => response.sendStatus(204));
app.get("/bytes/:count", (request, response) => {
  const piece = Buffer.from("0123456789".repeat(100_000));
  for (let left = Number(request.params.count); left > 0; left--) response.write(piece);
  response.end();
});
app.get("/count", (_, response) => response.send(String(++count)));
app.get("/random", (_, response) => response.json(Math.random()));
app.get("/spin", () => {
  for (;;);
});
app.get("/events", (_, response) => {
  response.type("text/event-stream");
  setInterval(() => response.write("data: 1\n\n"), 1000);
});

app.listen(Number(process.env.PORT), "127.0.0.1");
