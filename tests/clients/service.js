// The Express and Hono services of `tests/e2e/existing/enforce.rs`, which says what each route does.
import { setImmediate } from "node:timers/promises";

import { createAdaptorServer } from "@hono/node-server";
import express from "express";
import { enforce, enforceHono } from "farebox-enforce";
import { Hono } from "hono";

const options = { listing: process.env.LISTING, publicUrl: process.env.PUBLIC_URL };
let [runs, open] = [0];
const gate = new Promise((resolve) => (open = resolve));
const fail = () => {
  throw new Error("it broke");
};

function withExpress() {
  const app = express().set("env", "test");
  app.use("/sell", enforce(options), express.text({ type: () => true }), (_, __, next) => (runs++, next()));
  app.all("/sell/goods", (req, res) => {
    req.paid.charge("0.003");
    res.send(`run ${runs} for ${req.paid.amount}${req.body ?? ""}`);
  });
  app.get("/sell/throws", fail);
  app.get("/sell/moved", (_, res) => res.set("X-Farebox-Charge", "0").redirect(307, "/sell/goods"));
  app.get("/sell/gated", (_, res) => gate.then(() => res.set("X-Farebox-Charge", "0.004").send("opened")));
  app.get("/sell/:ending", async (req, res) => {
    if (req.params.ending === "metered") req.paid.charge(0.001);
    res.write("first");
    await gate;
    res.addTrailers({ "X-Farebox-Charge": "0.002" });
    res.end(req.params.ending === "breaks" ? fail() : " last");
  });
  app.get("/runs", (_, res) => res.send(`${runs}`));
  return app.get("/open", (_, res) => (open(), res.end()));
}

function withHono() {
  const app = new Hono().onError((_, c) => c.text("it broke", 500));
  app.use("/sell/*", enforceHono(options), (_, next) => (runs++, next()));
  app.all("/sell/goods", async (c) => {
    c.get("paid").charge("0.003");
    return c.text(`run ${runs} for ${c.get("paid").amount}${await c.req.text()}`);
  });
  app.get("/sell/throws", fail);
  app.get("/sell/moved", (c) => (c.get("paid").charge(0), c.redirect("/sell/goods", 307)));
  app.get("/sell/gated", (c) => gate.then(() => c.text("opened", 200, { "X-Farebox-Charge": "0.004" })));
  app.get("/sell/:ending", (c) => {
    if (c.req.param("ending") === "metered") c.get("paid").charge(0.001);
    async function* pieces() {
      yield Buffer.from("first");
      await gate;
      if (c.req.param("ending") === "streams") {
        yield Buffer.from(" ");
        await setImmediate();
        c.get("paid").charge(0.002);
        return yield Buffer.from("last");
      }
      c.get("paid").charge(0.002);
      yield Buffer.from(c.req.param("ending") === "breaks" ? fail() : " last");
    }
    return c.body(ReadableStream.from(pieces()), 200, { "Content-Type": "application/json-seq" });
  });
  app.get("/runs", (c) => c.text(`${runs}`));
  app.get("/open", (c) => (open(), c.text("")));
  return createAdaptorServer(app);
}

const server = (process.argv[2] === "hono" ? withHono() : withExpress()).listen(0, "127.0.0.1", () =>
  console.log(`http://127.0.0.1:${server.address().port}`),
);
