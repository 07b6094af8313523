// A crawler's key, and requests signed with it by two other people's libraries. Its argument is JSON:
// {seed, org} gives the key's registration, and {seed, url, requests} gives each request's headers.

import { createPrivateKey, createPublicKey, randomBytes, sign } from "node:crypto";

import { createSigner, httpbis } from "http-message-signatures";
import { signatureHeaders } from "web-bot-auth";
import { signerFromJWK } from "web-bot-auth/crypto";

const { seed, org, url, requests } = JSON.parse(process.argv[2]);
const pkcs8 = Buffer.from(`302e020100300506032b657004220420${seed}`, "hex");
const key = createPrivateKey({ key: pkcs8, format: "der", type: "pkcs8" });
const signer = await signerFromJWK(key.export({ format: "jwk" }));

async function signed({ headers, components, age = 0, generic }) {
  const created = new Date(Date.now() - age * 1000);
  const expires = new Date(created.getTime() + 300_000);
  if (!generic) {
    return { ...headers, ...(await signatureHeaders(new Request(url, { headers }), signer, { created, expires, components })) };
  }
  const paramValues = { created, expires, tag: "web-bot-auth", nonce: randomBytes(16).toString("hex") };
  const params = ["keyid", "alg", ...Object.keys(paramValues)];
  const config = { key: createSigner(key, "ed25519", signer.keyid), fields: components, params, paramValues };
  return (await httpbis.signMessage(config, { method: "GET", url, headers })).headers;
}

const publicKey = createPublicKey(key).export({ format: "jwk" }).x;
const proof = sign(null, Buffer.from(`farebox:link:${org}:${publicKey}`), key).toString("base64url");
console.log(JSON.stringify(org ? { publicKey, proof } : await Promise.all(requests.map(signed))));
