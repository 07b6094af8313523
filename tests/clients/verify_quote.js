// Verifies quote tokens against a JWKS with `jose`: verify_quote.js JWKS_URL TOKEN...

import { createRemoteJWKSet, jwtVerify } from "jose";

const [jwks, ...tokens] = process.argv.slice(2);
const keys = createRemoteJWKSet(new URL(jwks));
const verify = async (token) => {
  const { payload, protectedHeader } = await jwtVerify(token, keys, { algorithms: ["EdDSA"], issuer: new URL(jwks).origin });
  return { ...payload, kid: protectedHeader.kid };
};

console.log(JSON.stringify(await Promise.all(tokens.map((token) => verify(token).catch(({ code }) => code)))));
