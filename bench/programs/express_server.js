"use strict";

// @ts-expect-error The benchmark installs it.
const app = require("express")();

/** @param {{ params: { name: string } }} request @param {{ json(value: object): void }} response */
const hello = (request, response) => response.json({ hello: request.params.name });

app.get("/hello/:name", hello);
app.listen(Number(process.env.PORT), "127.0.0.1");
