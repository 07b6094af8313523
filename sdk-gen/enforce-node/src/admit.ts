/** Asks Farebox about a request, whichever framework it came through. */

import { createHash, randomInt } from "node:crypto";

import type { Answer, Header, Rail } from "./rail.js";
import { Sale, errorAnswer } from "./sale.js";

export interface Asked {
  method: string;
  /** The scheme and the host. */
  origin: string;
  /** The path and the query, as they were sent. */
  target: string;
  headers: [string, string][];
  /** The buyer's network address, if it is known. */
  client?: string;
  hasBody: boolean;
  /** Reads the body, and leaves it for the handler too. Undefined if it is over `maxBytes`. */
  read(maxBytes: number): Promise<Buffer | undefined>;
}

/** A sale to deliver, an answer to send in the handler's place, or else a request that is free. */
export type Admission = { sale?: Sale; answer?: Answer };

const DEFAULT_MAX_BODY_BYTES = 8 * 1024 * 1024;
/** No other header leaves the service, so its own logins and cookies stay with it. */
const ABOUT_PAYING = /payment|^crawler-|^signature|^sign-in-with-x$|^(idempotency-key|accept|user-agent|sec-fetch-(dest|mode))$/;
/** A browser that pays on the 402 page sends this one. */
const PAYMENT_COOKIE = /(?:^|;)\s*(farebox_payment=[^;]*)/;

function headersForFarebox(headers: [string, string][]): Header[] {
  const all = headers.map(([name, value]) => ({ name: name.toLowerCase(), value }));
  return all.flatMap(({ name, value }) => {
    const cookie = name === "cookie" && PAYMENT_COOKIE.exec(value)?.[1];
    if (cookie) return [{ name, value: cookie }];
    return (name === "authorization" ? /^payment /i.test(value) : ABOUT_PAYING.test(name)) ? [{ name, value }] : [];
  });
}

/** Clients pick a new boundary for each try, so a multipart body also gets a digest without it. */
function digests(asked: Asked, body: Buffer): { bodyDigest: string; contentDigest?: string } {
  const digest = (data: Buffer | string) => createHash("sha256").update(data).digest("base64");
  const type = asked.headers.find(([name]) => name.toLowerCase() === "content-type")?.[1] ?? "";
  const boundary = /^multipart\/.*;\s*boundary="?([^";]+)/i.exec(type)?.[1];
  if (!boundary || body.length === 0) return { bodyDigest: digest(body) };
  const parts = body.toString("latin1").split(`--${boundary.trim()}`);
  return { bodyDigest: digest(body), contentDigest: digest(parts.map(digest).join()) };
}

export async function admit(rail: Rail, asked: Asked): Promise<Admission> {
  const { publicUrl, maxBodyBytes = DEFAULT_MAX_BODY_BYTES } = rail.options;
  const { method, target, client } = asked;
  // A `Host` with a path in it would make one route's URL that of another.
  if (!/^https?:\/\/[\w.:[\]-]+$/.test(asked.origin)) {
    return { answer: errorAnswer(400, "invalid_request", "the Host header is not a host") };
  }
  const url = (publicUrl ?? asked.origin).replace(/\/+$/, "") + target;
  const headers = headersForFarebox(asked.headers);
  const callId = randomInt(1, 2 ** 48 - 1);
  const path = target.split("?", 1)[0];
  const request = { method, url, path, headers, client, callId, willComplete: true, stage: "mayCollect" };
  // A call that failed may have taken a lease, which would make the buyer's next try a second sale.
  const release = () => void rail.report({ unheard: { callId, headers } });
  const hasPayment = headers.some(({ name }) => /^(authorization|payment-|crawler-)|^(x-payment|sign-in-with-x|cookie)$/.test(name));
  try {
    // A body is not read until something needs it, so an unpaid upload takes no memory.
    let settled = asked.hasBody && !hasPayment ? await rail.settle({ ...request, bodyUnread: true }) : undefined;
    if (!settled || settled.needsBody) {
      const body = asked.hasBody ? await asked.read(maxBodyBytes) : Buffer.alloc(0);
      if (!body) {
        return { answer: errorAnswer(413, "body_too_large", `the body is cut short or over ${maxBodyBytes} bytes`) };
      }
      const [hashes, askedAt] = [digests(asked, body), performance.now()];
      settled = await rail.settle({ ...request, ...hashes });
      if (settled.receipt) {
        return { sale: new Sale(rail, settled.receipt, askedAt, { ...request, ...hashes }) };
      }
    }
    if (hasPayment && settled.refusal?.reason === "unavailable") release();
    if (settled.response) return { answer: settled.response };
    if (settled.free) return {};
    throw new Error("settle gave no outcome that this version knows");
  } catch (error) {
    console.error(`farebox: failing closed: ${(error as Error).message}`);
    if (hasPayment) release();
    return { answer: errorAnswer(503, "unavailable", "payments cannot be taken now; try again") };
  }
}
