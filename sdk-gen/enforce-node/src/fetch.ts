/** For handlers that take a `Request` and give a `Response`, and for Hono. */

import { setImmediate as nextTurn } from "node:timers/promises";

import { admit } from "./admit.js";
import { type Answer, type Options, Rail } from "./rail.js";
import { type Paid, WITHHELD_HEADERS, type Sale } from "./sale.js";

/** `paid` is undefined while the listing is free. */
export type FetchHandler = (request: Request, paid?: Paid) => Response | Promise<Response>;

/** What this package needs of Hono's context. */
interface HonoContext {
  req: { raw: Request };
  get res(): Response;
  set res(response: Response | undefined);
  set(key: "paid", paid: Paid | undefined): void;
}

/** Wraps a handler, which then runs only for a request that is paid for or free. */
export function enforceFetch(options: Options, handler: FetchHandler): (request: Request) => Promise<Response> {
  const rail = new Rail(options);
  return (request) => sell(rail, request, handler);
}

/** Hono middleware. A handler reads the payment with `c.get("paid")`. */
export function enforceHono(options: Options): (context: HonoContext, next: () => Promise<void>) => Promise<void> {
  const rail = new Rail(options);
  return async (context, next) => {
    const response = await sell(rail, context.req.raw, async (_, paid) => {
      context.set("paid", paid);
      await next();
      return context.res;
    });
    // Hono would otherwise copy the last answer's headers over ours.
    context.res = undefined;
    context.res = response;
  };
}

async function read(request: Request, maxBytes: number): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  const reader = request.clone().body!.getReader();
  for (let bytes = 0; bytes <= maxBytes; ) {
    const next = await reader.read().catch(() => undefined);
    if (!next?.value) return next && Buffer.concat(chunks);
    bytes += next.value.length;
    chunks.push(next.value);
  }
}

function toResponse({ status, headers, body }: Answer): Response {
  const bytes = body ? Buffer.from(body, "base64") : null;
  return new Response(bytes, { status, headers: headers.map(({ name, value }): [string, string] => [name, value]) });
}

async function sell(rail: Rail, request: Request, handler: FetchHandler): Promise<Response> {
  const { origin, pathname, search } = new URL(request.url);
  const { sale, answer } = await admit(rail, {
    method: request.method,
    origin,
    target: pathname + search,
    headers: [...request.headers],
    hasBody: request.body !== null && request.headers.get("content-length") !== "0",
    read: (maxBytes) => read(request, maxBytes),
  });
  if (answer) return toResponse(answer);
  if (!sale) return handler(request);
  if (request.signal.aborted) {
    await sale.fail();
    return new Response(null, { status: 499 });
  }
  let first: Response | Answer;
  try {
    first = sale.isInTime ? await Promise.race([handler(request, sale.paid), sale.timedOut]) : await sale.timedOut;
  } catch (error) {
    await sale.fail();
    throw error;
  }
  return Array.isArray(first.headers) ? toResponse(first as Answer) : deliver(sale, request, first as Response);
}

async function deliver(sale: Sale, request: Request, response: Response): Promise<Response> {
  const { status, statusText } = response;
  const headers = new Headers(response.headers);
  const [body, isWhole] = response.body && sale.paid.isMaximum ? await peek(response.body) : [response.body, false];
  const verdict = await sale.begin(status, [...headers].map(([name, value]) => ({ name, value })), isWhole || !body);
  if (verdict.answer) {
    void body?.cancel();
    return toResponse(verdict.answer);
  }
  [...headers.keys()].filter((name) => WITHHELD_HEADERS.test(name)).forEach((name) => headers.delete(name));
  verdict.headers.forEach(({ name, value }) => headers[name === "set-cookie" ? "append" : "set"](name, value));
  if (!body) await end(sale);
  // A server may drop an answer unread if its buyer has gone.
  if (request.signal.aborted) sale.hungUp();
  return new Response(body && watched(sale, body), { status, statusText, headers });
}

/** A `Response` does not say how long it is. A body that is not a stream has one piece, and that is ready. */
async function peek(whole: ReadableStream<Uint8Array>): Promise<[ReadableStream<Uint8Array>, boolean]> {
  const [body, copy] = whole.tee();
  const reader = copy.getReader();
  const ends = async () => (await reader.read()).done || (await reader.read()).done;
  const isWhole = await Promise.race([ends().catch(() => false), nextTurn(false)]);
  reader.cancel().catch(() => {});
  return [body, isWhole];
}

/** An answer that is kept or charged at its end is on record before its end is sent. Any other is reported just after. */
async function end(sale: Sale): Promise<void> {
  if (sale.holdsEnd) await sale.end();
  else setImmediate(() => void sale.end());
}

function watched(sale: Sale, body: ReadableStream<Uint8Array>): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  let isCancelled = false;
  return new ReadableStream({
    async pull(stream) {
      try {
        const { value } = await reader.read();
        if (isCancelled) return;
        if (!value) return await end(sale).then(() => stream.close());
        sale.add(value);
        stream.enqueue(value);
      } catch (error) {
        // On record first, so that the buyer's retry costs nothing.
        await sale.fail();
        throw error;
      }
    },
    async cancel(reason) {
      isCancelled = true;
      sale.hungUp();
      try {
        // The charge may come last.
        while (sale.awaitsCharge) if ((await reader.read()).done) return await sale.end();
      } catch {
        return void (await sale.fail());
      }
      return reader.cancel(reason);
    },
  });
}
