/** For Express, and any other server with Node's own request and response. */

import type { IncomingMessage, ServerResponse } from "node:http";

import { admit } from "./admit.js";
import { type Options, Rail } from "./rail.js";
import { deliver, send } from "./response.js";
import type { Paid } from "./sale.js";

/** What Express adds to a request, and what this package does. */
type ExpressRequest = IncomingMessage & {
  originalUrl?: string;
  protocol?: string;
  ip?: string;
  body?: unknown;
  paid?: Paid;
};

export type Middleware = (request: ExpressRequest, response: ServerResponse, next: (error?: unknown) => void) => void;

declare global {
  // eslint-disable-next-line @typescript-eslint/no-namespace
  namespace Express {
    interface Request {
      /** The payment behind it. It is undefined while the listing is free. */
      paid?: Paid;
    }
  }
}

/** Lets a request through only when it is paid for or free. A handler reads the payment in `req.paid`. */
export function enforce(options: Options): Middleware {
  const rail = new Rail(options);
  const sell = async (request: ExpressRequest, response: ServerResponse): Promise<boolean> => {
    const { headers, rawHeaders } = request;
    const { sale, answer } = await admit(rail, {
      method: request.method ?? "GET",
      origin: `${request.protocol ?? "http"}://${headers.host ?? "localhost"}`,
      // A request line may name the whole URL, and routers then match its path.
      target: (request.originalUrl ?? request.url ?? "/").replace(/^[a-z]+:\/\/[^/]*/i, ""),
      headers: rawHeaders.flatMap((name, at): [string, string][] => (at % 2 ? [] : [[name, rawHeaders[at + 1] ?? ""]])),
      client: request.ip ?? request.socket.remoteAddress,
      hasBody: "transfer-encoding" in headers || Number(headers["content-length"]) > 0,
      read: (maxBytes) => read(request, maxBytes),
    });
    if (answer) send(response, answer);
    if (!sale) return !answer;
    if (request.socket.destroyed) return sale.fail().then(() => false);
    request.paid = sale.paid;
    deliver(sale, response, request.socket);
    return sale.isInTime;
  };
  return (request, response, next) => void sell(request, response).then((goesOn) => goesOn && next(), next);
}

/** Reads a body, and puts it back for the parsers that come later. */
function read(request: ExpressRequest, maxBytes: number): Promise<Buffer | undefined> {
  if (request.readableDidRead) {
    const { body } = request;
    return Promise.resolve(Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body) ?? ""));
  }
  return new Promise((resolve) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const finish = (body?: Buffer) => {
      request.off("readable", take).off("close", cut);
      // Before the stream can see that it is empty, and end.
      if (body?.length) request.unshift(body);
      if (!body) request.resume();
      resolve(body);
    };
    const cut = () => finish();
    const take = () => {
      while (request.readableLength > 0) {
        const chunk: Buffer = request.read();
        bytes += chunk.length;
        chunks.push(chunk);
      }
      if (bytes > maxBytes || request.destroyed) cut();
      else if (request.complete) finish(Buffer.concat(chunks));
    };
    request.on("readable", take).on("close", cut);
    take();
  });
}
