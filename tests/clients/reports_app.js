// An Express app that knows nothing of payments. It has a login, an upload, events and a WebSocket.
import { createHash, randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";

import cors from "cors";
import express from "express";
import { WebSocketServer } from "ws";

const [token, news] = [randomUUID(), new EventEmitter()];
const isSignedIn = (request) => request.headers.authorization === `Bearer ${token}` && !request.headers["farebox-key"];

const app = express().use(cors({ origin: ["https://app.example.com"], credentials: true }));
app.post("/login", (_, res) => res.json({ token }));
app.use((req, res, next) => (isSignedIn(req) ? next() : res.status(401).json({ detail: "sign in" })));
app.post("/news", (_, res) => res.json(news.emit("news")));
app.get("/reports", (_, res) => res.json(["7"]));
app.get("/reports/:id/export", (req, res) => res.json({ report: req.params.id }));
app.get("/reports/events", async (_, res) => {
  res.type("text/event-stream").write("data: first\n\n");
  await once(news, "news");
  res.end("data: last\n\n");
});
app.post("/uploads", async (req, res) => {
  const hash = createHash("sha256");
  for await (const piece of req) hash.update(piece);
  res.json({ sha256: hash.digest("hex") });
});

const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
new WebSocketServer({ server, path: "/live", verifyClient: ({ req }) => isSignedIn(req) }).on("connection", (socket) =>
  socket.on("message", (text) => socket.send(`heard ${text}`)),
);
