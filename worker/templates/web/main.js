// An ordinary Express app. `node main.js` runs it too.

import express from "express";

const app = express();

app.get("/", (_request, response) => {
  response.send('<!doctype html><title>Hello</title><p>Try <a href="/hello/Ada">/hello/Ada</a>.');
});

app.get("/hello/:name", (request, response) => {
  response.json({ greeting: `Hello, ${request.params.name}!` });
});

app.listen(3000);
