/** One paid request: it follows the handler's answer, and reports whether that was delivered. */

import type { Answer, Header, Rail, Receipt } from "./rail.js";

/** The payment behind a request. */
export interface Paid {
  /** The id of the receipt. It is also a good key for making the handler idempotent. */
  settlementId: string;
  /** The org that paid, if the address is linked to one. */
  payer?: string;
  /** The address that signed. */
  from: string;
  /** In US dollars, such as `"0.01"`. */
  amount: string;
}

/** What to do with the head of the handler's answer: set these headers, or send another answer. */
export type Verdict = { headers: Header[]; answer?: undefined } | { answer: Answer };

const MAX_KEPT_BYTES = 1024 * 1024;
/** An answer that stays open and silent through this many more leases counts as delivered. */
const MAX_RENEWALS = 15;
const REDIRECTS = [301, 302, 303, 307, 308];
/** A shared cache would give a paid answer to someone who has not paid. */
const PRIVATE_DIRECTIVES = /^(max-age|no-store|no-cache|no-transform|must-revalidate)\b[^"]*$/i;
export const SHARED_CACHE_HEADERS = /-cache-control$|^(surrogate-control|x-accel-expires)$/;

export function errorAnswer(status: number, error: string, message: string): Answer {
  const headers = [
    { name: "content-type", value: "application/json" },
    { name: "cache-control", value: "no-store" },
    ...(status === 503 ? [{ name: "retry-after", value: "1" }] : []),
  ];
  return { status, headers, body: Buffer.from(JSON.stringify({ error, message })).toString("base64") };
}

export class Sale {
  readonly paid: Paid;
  /** Resolves if the handler gives no status in time. The answer then takes the handler's place. */
  readonly timedOut: Promise<Answer>;
  #state: "handling" | "answering" | "over" = "handling";
  #timer?: NodeJS.Timeout;
  #leaseEnds: number;
  #isOverdue = false;
  #redirect?: object;
  #kept?: { status: number; headers: Header[]; chunks: Uint8Array[]; bytes: number };

  constructor(
    private readonly rail: Rail,
    private readonly receipt: Receipt,
    askedAt: number,
    private readonly request: { method: string; url: string; digest: string },
  ) {
    const { settlementId, handlerId, payer, from, amount } = receipt;
    this.paid = { settlementId: handlerId ?? settlementId, payer, from, amount };
    // A tenth of a lease is left for the report to travel in.
    this.#leaseEnds = askedAt + receipt.leaseMs * 0.9;
    const limitMs = Math.min(receipt.timeoutMs, this.#leaseEnds - performance.now());
    this.timedOut = new Promise((resolve) => {
      this.#timer = setTimeout(() => resolve(this.#tooLate()), limitMs);
    });
  }

  /** False once another request may be serving the same payment. */
  get isInTime(): boolean {
    return this.#state === "handling" && performance.now() < this.#leaseEnds;
  }

  /** Whether the answer is being copied, so that its end must wait for {@link end}. */
  get isKept(): boolean {
    return this.#kept !== undefined;
  }

  /** Takes the head of the answer. A plain success needs no wait. */
  begin(status: number, headers: Header[]): Verdict | Promise<Verdict> {
    if (!this.isInTime) return this.#tooLate().then((answer) => ({ answer }));
    clearTimeout(this.#timer);
    if (status >= 400) return this.fail().then((headers) => ({ headers }));
    this.#state = "answering";
    if (this.receipt.keepAnswer) this.#kept = { status, headers, chunks: [], bytes: 0 };
    const named = (wanted: string) => headers.filter(({ name }) => name === wanted).map(({ value }) => value);
    const directives = named("cache-control").flatMap((list) => list.split(",").map((it) => it.trim()));
    const value = ["private", ...directives.filter((it) => PRIVATE_DIRECTIVES.test(it))].join(", ");
    const paid = { headers: [...this.receipt.headers, { name: "cache-control", value }] };
    const [location] = named("location");
    if (location && REDIRECTS.includes(status)) return this.#announce(status, location, paid);
    this.#watchLease(0);
    return paid;
  }

  /** Takes a piece of the body, as it goes to the buyer. */
  add(chunk: Uint8Array): void {
    if (this.#kept && (this.#kept.bytes += chunk.length) > MAX_KEPT_BYTES) this.#kept = undefined;
    this.#kept?.chunks.push(Buffer.from(chunk));
    if (this.#isOverdue) void this.#deliver();
  }

  /** The body has ended. */
  async end(): Promise<void> {
    const kept = this.#kept;
    this.#kept = undefined;
    if (!kept) return this.#deliver();
    const { status, headers, chunks } = kept;
    this.#finish();
    await this.#report(true, { answer: { status, headers, body: Buffer.concat(chunks).toString("base64") } });
  }

  /** The buyer has hung up, which counts as a delivery once the answer has begun. */
  hungUp(): void {
    void this.#deliver();
  }

  /** The handler has thrown, or its answer has broken off. Gives the headers that say so. */
  async fail(): Promise<Header[]> {
    this.#kept = undefined;
    const reply = this.#finish() ? await this.#report(false) : undefined;
    return this.receipt.failureHeaders.filter(({ name }) => !(reply?.voided && name === "payment-response"));
  }

  /** False if it had finished already. */
  #finish(): boolean {
    clearTimeout(this.#timer);
    const wasOpen = this.#state !== "over";
    this.#state = "over";
    return wasOpen;
  }

  #draft(delivered: boolean): object {
    const { settlementId, attempt } = this.receipt;
    return { settlementId, attempt, delivered, redirect: this.#redirect };
  }

  #report(delivered: boolean, more: object = {}) {
    return this.rail.report({ ...this.#draft(delivered), ...more });
  }

  async #deliver(): Promise<void> {
    if (this.#state === "answering" && this.#finish()) await this.#report(true);
  }

  async #replace(answer: Answer): Promise<Answer> {
    const marks = (await this.fail()).filter(({ name }) => name !== "cache-control");
    return { ...answer, headers: [...answer.headers, ...marks] };
  }

  #tooLate(): Promise<Answer> {
    return this.#replace(errorAnswer(504, "upstream_timeout", "the handler did not answer in time"));
  }

  async #renew() {
    const askedAt = performance.now();
    const reply = await this.rail.tell({ ...this.#draft(true), renew: true });
    this.#leaseEnds = Math.max(this.#leaseEnds, askedAt + (reply?.leaseMs ?? 0) * 0.9);
    return reply;
  }

  /** Farebox hears of a redirect before the buyer does, so that the payment covers its target. */
  async #announce(status: number, location: string, paid: { headers: Header[] }): Promise<Verdict> {
    this.#redirect = { ...this.request, status, location };
    const reply = await this.#renew();
    if (!reply?.leaseMs) this.#redirect = undefined;
    const isWorthThePrice = this.request.method !== "GET" && [302, 303].includes(status);
    if (!(reply?.leaseMs || reply?.leadsAway || isWorthThePrice)) {
      const message = "the payment cannot follow a redirect now; try again";
      return { answer: await this.#replace(errorAnswer(503, "unavailable", message)) };
    }
    this.#watchLease(0);
    if (!this.#redirect) return paid;
    // The target may yet fail, so this answer has no signed receipt.
    const unsigned = this.receipt.failureHeaders.find(({ name }) => name === "payment-response");
    return { headers: paid.headers.map((header) => (header.name === unsigned?.name ? unsigned : header)) };
  }

  /** An answer that outlasts its lease may yet break, so the lease is renewed until its next piece. */
  #watchLease(renewals: number): void {
    if (this.#state !== "answering") return;
    const atEnd = async () => {
      this.#isOverdue = true;
      if (renewals === MAX_RENEWALS) return this.#deliver();
      await this.#renew();
      this.#watchLease(renewals + 1);
    };
    this.#timer = setTimeout(atEnd, Math.max(this.#leaseEnds - performance.now(), 500));
  }
}
