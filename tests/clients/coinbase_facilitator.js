// A stand-in for Coinbase's facilitator. It checks each request's token with `jose`, and passes the
// request to the facilitator at FACILITATOR. It prints its URL, and then a key of the type in ALGORITHM,
// with the headers that `@coinbase/x402` makes from that key.
import { generateKeyPairSync, randomUUID } from "node:crypto";

import { createFacilitatorConfig } from "@coinbase/x402";
import express from "express";
import { jwtVerify } from "jose";

const { FACILITATOR: facilitator, ALGORITHM: algorithm } = process.env;
const [id, nonces] = [randomUUID(), new Set()];
const isEd25519 = algorithm === "EdDSA";
const { publicKey, privateKey } = isEd25519 ? generateKeyPairSync("ed25519") : generateKeyPairSync("ec", { namedCurve: "P-256" });
const { d, x } = privateKey.export({ format: "jwk" });
const secret = isEd25519
  ? Buffer.concat([d, x].map((part) => Buffer.from(part, "base64url"))).toString("base64")
  : privateKey.export({ format: "pem", type: "pkcs8" });

async function isAllowed({ headers, method, path }) {
  const rules = { algorithms: [algorithm], issuer: "cdp", subject: id, typ: "JWT", requiredClaims: ["nbf", "exp"] };
  const { payload, protectedHeader } = await jwtVerify(headers.authorization.replace(/^Bearer /, ""), publicKey, rules);
  const { kid, nonce } = protectedHeader;
  const isFresh = nonce && !nonces.has(nonce) && payload.exp - payload.nbf <= 120;
  return kid === id && payload.uris.includes(`${method} ${headers.host}${path}`) && isFresh && nonces.add(nonce);
}

const app = express().use(express.raw({ type: "application/json" }));
app.all("/platform/v2/x402/:call", async (req, res) => {
  // The real one refuses in plain text.
  if (!(await isAllowed(req).catch(() => false))) return res.status(401).type("text").send("Unauthorized");
  const { method, body } = req;
  const answer = await fetch(`${facilitator}/${req.params.call}`, { method, body, headers: { "content-type": "application/json" } });
  res.status(answer.status).type("json").send(await answer.text());
});

const official = await createFacilitatorConfig(id, secret).createAuthHeaders();
const server = app.listen(0, "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${server.address().port}/platform/v2/x402`);
  console.log(JSON.stringify({ id, secret, sec1: isEd25519 || privateKey.export({ format: "pem", type: "sec1" }), official }));
});
