/**
 * Follows what a handler writes to Node's response. Writes pass straight through, except while a
 * report must be on record first: that of a failure, a redirect, a charge or an answer that is kept.
 */

import type { OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Socket } from "node:net";

import type { Answer, Header } from "./rail.js";
import { CHARGE, WITHHELD_HEADERS, type Sale, type Verdict } from "./sale.js";

type Method = "writeHead" | "flushHeaders" | "write" | "addTrailers" | "end" | "destroy";
type Call = (...args: unknown[]) => unknown;

/** Sets each header, in place of any of its name. */
function setHeaders(response: ServerResponse, headers: Header[]): void {
  headers.forEach(({ name }) => response.removeHeader(name));
  headers.forEach(({ name, value }) => response.appendHeader(name, value));
}

export function send(response: ServerResponse, answer: Answer): void {
  response.statusCode = answer.status;
  setHeaders(response, answer.headers);
  response.end(Buffer.from(answer.body, "base64"));
}

function listed(headers: OutgoingHttpHeaders | unknown[]): Header[] {
  const flat = Array.isArray(headers) ? (Array.isArray(headers[0]) ? headers.flat() : headers) : Object.entries(headers).flat();
  const lines = (name: unknown, at: number) =>
    at % 2 ? [] : [flat[at + 1] ?? []].flat().map((value) => ({ name: String(name).toLowerCase(), value: String(value) }));
  return flat.flatMap(lines);
}

export function deliver(sale: Sale, response: ServerResponse, socket: Socket): void {
  const methods = response as unknown as Record<Method, Call>;
  const { writeHead, flushHeaders, write, addTrailers, end, destroy } = methods;
  const earlierHeaders = listed(response.getHeaders());
  let hasBegun = false;
  let hasEnded = false;
  /** Our own answer has taken the place of the handler's, whose writes go nowhere. */
  let isReplaced = false;
  /** Node's methods call one another, and those calls are not the handler's. */
  let isInside = false;
  let waiting: Promise<unknown> | undefined;

  const callNow = (method: Call, args: unknown[]) => {
    isInside = true;
    try {
      return method.apply(response, args);
    } finally {
      isInside = false;
    }
  };
  const waitFor = (step: () => unknown) => {
    const done: Promise<unknown> = (waiting ?? Promise.resolve())
      .then(step)
      .catch((error) => callNow(destroy, [error]))
      .then(() => waiting === done && (waiting = undefined));
    waiting = done;
  };
  const call = (method: Call, args: unknown[], meanwhile: unknown) => {
    const run = () => (isReplaced ? meanwhile : callNow(method, args));
    if (!waiting) return run();
    waitFor(run);
    return meanwhile;
  };
  const obey = (verdict: Verdict) => {
    if (isReplaced) return;
    if (!verdict.answer) {
      const withheld = response.getHeaderNames().filter((name) => WITHHELD_HEADERS.test(name));
      withheld.forEach((name) => response.removeHeader(name));
      const cookies = [response.getHeader("set-cookie") ?? []].flat().map((value) => ({ name: "set-cookie", value: String(value) }));
      return setHeaders(response, [...cookies, ...verdict.headers]);
    }
    const { status, headers, body } = verdict.answer;
    response.getHeaderNames().forEach((name) => response.removeHeader(name));
    setHeaders(response, [...earlierHeaders, ...headers]);
    callNow(writeHead, [status]);
    callNow(end, [Buffer.from(body, "base64")]);
    // The handler may yet try to answer, and Node would throw.
    Object.assign(response, { setHeader: () => response, appendHeader: () => response, removeHeader: () => {} });
    hasBegun = isReplaced = true;
  };
  const begin = (isWhole = false) => {
    if (hasBegun) return;
    hasBegun = true;
    const verdict = sale.begin(response.statusCode, listed(response.getHeaders()), isWhole);
    if (verdict instanceof Promise) waitFor(() => verdict.then(obey));
    else obey(verdict);
    if (socket.destroyed) waitFor(() => sale.hungUp());
  };
  const add = ([chunk, encoding]: unknown[]) => {
    const as = typeof encoding === "string" ? (encoding as BufferEncoding) : "utf8";
    if (typeof chunk === "string") sale.add(Buffer.from(chunk, as));
    else if (chunk instanceof Uint8Array) sale.add(chunk);
  };
  const patch = (name: Method, original: Call, ours: Call) => {
    methods[name] = (...args) => (isInside ? original.apply(response, args) : ours(...args));
  };

  patch("writeHead", writeHead, (status, ...rest) => {
    if (hasBegun) return response;
    const [reason, headers] = typeof rest[0] === "string" ? rest : [undefined, rest[0] ?? rest[1]];
    response.statusCode = status as number;
    setHeaders(response, listed((headers ?? {}) as OutgoingHttpHeaders));
    begin();
    return call(writeHead, reason ? [status, reason] : [status], response);
  });
  patch("flushHeaders", flushHeaders, () => (begin(), call(flushHeaders, [], undefined)));
  patch("write", write, (...args) => (begin(), add(args), call(write, args, true)));
  patch("addTrailers", addTrailers, (trailers) => {
    const lines = listed(trailers as OutgoingHttpHeaders);
    lines.filter(({ name }) => name === CHARGE).forEach(({ value }) => sale.paid.charge(value));
    return callNow(addTrailers, [lines.filter(({ name }) => name !== CHARGE).map(({ name, value }) => [name, value])]);
  });
  patch("end", end, (...args) => {
    begin(true);
    add(args);
    hasEnded = true;
    if (sale.holdsEnd) waitFor(() => sale.end());
    const ended = call(end, args, response);
    waitFor(() => void sale.end());
    return ended;
  });
  patch("destroy", destroy, (...args) => {
    if (!hasEnded && !socket.destroyed) waitFor(() => sale.fail());
    return call(destroy, args, response);
  });
  Object.defineProperty(response, "headersSent", {
    configurable: true,
    get: () => (isInside ? Reflect.get(Object.getPrototypeOf(response), "headersSent", response) : hasBegun),
  });
  response.once("close", () => {
    if (!hasBegun || hasEnded) return;
    // Express destroys the socket itself when a handler throws in the middle of its answer.
    const hasBuyerGone = socket.readableEnded || socket.errored !== null;
    waitFor(() => (hasBuyerGone ? sale.hungUp() : sale.fail()));
  });
  void sale.timedOut.then((answer) => obey({ answer }));
}
