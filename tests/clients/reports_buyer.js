// A customer of either `reports_app`, with the stock paying client. It spends 0.09.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { get } from "node:http";

import { ExactEvmScheme } from "@x402/evm";
import { wrapFetchWithPayment, x402Client, x402HTTPClient } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";
import { WebSocket } from "ws";

import { apiKey, asset, privateKey, url } from "./order.js";

const PAGE = "https://app.example.com";
const client = x402Client.fromConfig({
  schemes: [{ network: "eip155:*", client: new ExactEvmScheme(privateKeyToAccount(privateKey)) }],
  spendControls: { allowedAssets: [{ network: "eip155:36963", asset, maxAmountPerPayment: "500000" }] },
});
const [pay, http] = [wrapFetchWithPayment(fetch, client), new x402HTTPClient(client)];
const terms = (answer) => JSON.parse(atob(answer.headers["payment-required"]));

const { token } = await (await fetch(`${url}/login`, { method: "POST" })).json();
const headers = { authorization: `Bearer ${token}`, "farebox-key": apiKey };
/** Sends a path exactly as it is written. */
const ask = async (path, more) => (await once(get(url, { path, agent: false, headers: { ...headers, ...more } }), "response"))[0].resume();

assert.deepEqual(await (await fetch(`${url}/reports`, { headers })).json(), ["7"]);
const unpaid = await ask("/reports/a%20b/export?as=csv", { origin: PAGE });
assert.equal(terms(unpaid).resource.url, `${url}/reports/a%20b/export?as=csv`);
assert.equal(unpaid.headers["access-control-allow-origin"], PAGE);
assert.match(unpaid.headers["access-control-expose-headers"], /payment-required/i);
for (const path of ["/REPORTS/7/export/", "/reports/%37/export", "/%72eports/7/export"]) {
  assert.equal(terms(await ask(path)).accepts[0].amount, "20000", path);
}
for (const path of ["/reports/../export", "/reports/%2e%2E/export", "/reports/..%2Fa/export", "/a/..;/reports/7/export"]) {
  assert.equal((await ask(path)).statusCode, 400, path);
}

// The app's own refusal costs nothing.
const stranger = await pay(`${url}/reports/7/export`, { headers: { ...headers, authorization: "Bearer guess" } });
assert.deepEqual([stranger.status, await stranger.json()], [401, { detail: "sign in" }]);
const bought = await pay(`${url}/reports/a%20b/export`, { headers: { ...headers, origin: PAGE } });
assert.deepEqual(await bought.json(), { report: "a b" });
assert.equal(bought.headers.get("access-control-allow-credentials"), "true");

for (const [origin, allowed] of [[PAGE, PAGE], ["https://other.example.com", null]]) {
  const wishes = { "access-control-request-method": "GET", "access-control-request-headers": "authorization,payment-signature" };
  const policy = (await fetch(`${url}/reports/7/export`, { method: "OPTIONS", headers: { origin, ...wishes } })).headers;
  assert.equal(policy.get("access-control-allow-origin"), allowed);
  if (allowed) assert.match(policy.get("access-control-allow-headers"), /authorization.*payment-signature/i);
}

const body = Buffer.alloc(100_000_000, "a large file");
const uploaded = await pay(`${url}/uploads`, { method: "POST", headers, body });
assert.deepEqual(await uploaded.json(), { sha256: createHash("sha256").update(body).digest("hex") });

// The app sends its last event only once the first has arrived.
let events = "";
for await (const piece of (await pay(`${url}/reports/events`, { headers })).body) {
  events += Buffer.from(piece);
  if (events === "data: first\n\n") await fetch(`${url}/news`, { method: "POST", headers });
}
assert.equal(events, "data: first\n\ndata: last\n\n");

const connect = (more) => new WebSocket(`${url.replace("http", "ws")}/live`, { headers: { ...headers, ...more } });
const refusal = async (more) => (await once(connect(more), "unexpected-response"))[1].destroy();
const payment = http.encodePaymentSignatureHeader(await http.createPaymentPayload(terms(await refusal())));
const socket = connect(payment);
await once(socket, "open");
for (const text of ["hello", "long ".repeat(100_000)]) {
  socket.send(text);
  assert.ok(`${await once(socket, "message")}`.startsWith(`heard ${text}`));
}
assert.ok([402, 409].includes((await refusal(payment)).statusCode));
socket.close();
console.log("{}");
