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
  /** In US dollars, such as `"0.01"`. If `isMaximum`, it is the most that can be charged. */
  amount: string;
  /** Whether the handler is to say what it charges, as it is on a listing whose scheme is `upto`. */
  isMaximum: boolean;
  /**
   * States what to take of a maximum, in US dollars. Zero is free, and the last one counts. A stream
   * is charged when it ends, so it can state its total as it goes. If its buyer leaves first, it is
   * charged the last one stated, or else the next.
   */
  charge(amount: string | number): void;
}

/** The call to `settle` that took the lease. */
export interface Call {
  method: string;
  url: string;
  headers: Header[];
  callId: number;
  bodyDigest: string;
  contentDigest?: string;
}

/** What to do with the head of the handler's answer: set these headers, or send another answer. */
export type Verdict = { headers: Header[]; answer?: undefined } | { answer: Answer };

const MAX_KEPT_BYTES = 1024 * 1024;
/** An answer that stays open and silent through this many more leases counts as delivered. */
const MAX_RENEWALS = 15;
const REDIRECTS = [301, 302, 303, 307, 308];
/** A shared cache would give a paid answer to someone who has not paid. */
const PRIVATE_DIRECTIVES = /^(max-age|no-store|no-cache|no-transform|must-revalidate)\b[^"]*$/i;
export const CHARGE = "x-farebox-charge";
/** A shared cache's own directives, and the charge, which is for Farebox alone. */
export const WITHHELD_HEADERS = /-cache-control$|^(surrogate-control|x-accel-expires|x-farebox-charge)$/;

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
  #hasHungUp = false;
  #redirect?: object;
  #charge?: string;
  /** For a stream that is charged at its end: when it is charged even if it has not ended. */
  #chargeDue?: number;
  #kept?: { status: number; headers: Header[]; chunks: Uint8Array[]; bytes: number };

  constructor(
    private readonly rail: Rail,
    private receipt: Receipt,
    private readonly askedAt: number,
    private readonly call: Call,
  ) {
    const { settlementId, handlerId, payer, from, amount } = receipt;
    const isMaximum = Boolean(receipt.chargeWithinMs);
    const charge = (dollars: string | number) => {
      this.#charge = `${dollars}`;
      if (this.#hasHungUp) void this.#deliver();
    };
    this.paid = { settlementId: handlerId ?? settlementId, payer, from, amount, isMaximum, charge };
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

  /** Whether the answer is being copied or has yet to be charged, so that its end must wait for {@link end}. */
  get holdsEnd(): boolean {
    return this.#kept !== undefined || this.#chargeDue !== undefined;
  }

  /** Whether it is a stream that would cost its maximum if it were charged now. */
  get awaitsCharge(): boolean {
    return this.#state === "answering" && this.#chargeDue !== undefined && this.#charge === undefined;
  }

  /** Takes the head of the answer. A plain success needs no wait. `isWhole` says that its body is ready. */
  begin(status: number, headers: Header[], isWhole: boolean): Verdict | Promise<Verdict> {
    if (!this.isInTime) return this.#tooLate().then((answer) => ({ answer }));
    clearTimeout(this.#timer);
    if (status >= 400) return this.fail(`the handler answered ${status}`).then((headers) => ({ headers }));
    this.#state = "answering";
    const kept = headers.filter(({ name }) => name !== CHARGE);
    if (this.receipt.keepAnswer) this.#kept = { status, headers: kept, chunks: [], bytes: 0 };
    const named = (wanted: string) => headers.filter(({ name }) => name === wanted).map(({ value }) => value);
    const [stated, [location]] = [named(CHARGE), REDIRECTS.includes(status) ? named("location") : []];
    if (stated.length > 0) this.#charge = stated.join(", ");
    const isStream = !(isWhole || location || stated.length > 0 || named("content-length").length > 0);
    if (this.receipt.chargeWithinMs && isStream) this.#chargeDue = this.askedAt + this.receipt.chargeWithinMs;
    const accept = (): Verdict => {
      this.#watchLease(0);
      const directives = named("cache-control").flatMap((list) => list.split(",").map((it) => it.trim()));
      const value = ["private", ...directives.filter((it) => PRIVATE_DIRECTIVES.test(it))].join(", ");
      // A redirect's target may yet fail, so that answer has no signed receipt.
      const unsigned = this.receipt.failureHeaders.find(({ name }) => this.#redirect && name === "payment-response");
      const marks = this.receipt.headers.map((header) => (header.name === unsigned?.name ? unsigned : header));
      return { headers: [...marks, { name: "cache-control", value }] };
    };
    if (this.#chargeDue || !(location || this.receipt.collect)) return accept();
    return this.#payFor(status, location).then((answer) => (answer ? { answer } : accept()));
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
    this.#hasHungUp = true;
    if (!this.awaitsCharge) void this.#deliver();
  }

  /** The handler has thrown, or its answer has broken off. Gives the headers that say so. */
  async fail(cause?: string): Promise<Header[]> {
    this.#kept = undefined;
    const reply = this.#finish() ? await this.#report(false, { cause }) : undefined;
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
    return { settlementId, attempt, delivered, redirect: this.#redirect, charge: this.#charge };
  }

  #report(delivered: boolean, more: object = {}) {
    return this.rail.report({ ...this.#draft(delivered), ...more });
  }

  async #deliver(): Promise<void> {
    if (this.#state === "answering" && this.#finish()) await this.#report(true);
  }

  async #replace(answer: Answer): Promise<Answer> {
    const marks = (await this.fail(`the buyer got ${answer.status} in the handler's place`)).filter(({ name }) => name !== "cache-control");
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

  /** Takes the money if it has not moved, and announces a redirect. Gives the answer to send if either fails. */
  async #payFor(status: number, location?: string): Promise<Answer | undefined> {
    const isWorthThePrice = this.call.method !== "GET" && [302, 303].includes(status);
    // A maximum goes on to the target uncharged, since the work is done and priced there.
    const isCarried = location && this.paid.isMaximum && Number(this.#charge?.replace("$", "") ?? 0) === 0 && !isWorthThePrice;
    const announce = async () => (location ? this.#announce(status, location, isWorthThePrice) : undefined);
    if (isCarried) return (await announce()) ?? (this.#redirect ? undefined : this.#collect());
    return (await this.#collect()) ?? announce();
  }

  async #collect(): Promise<Answer | undefined> {
    if (!this.receipt.collect) return;
    const [askedAt, { callId, headers }] = [performance.now(), this.call];
    const settled = await this.rail.settle({ ...this.call, stage: "collect", charge: this.#charge }).catch(() => undefined);
    if (settled?.receipt) {
      [this.receipt, this.#leaseEnds] = [settled.receipt, askedAt + settled.receipt.leaseMs * 0.9];
      return;
    }
    this.#kept = undefined;
    this.#finish();
    if (!settled || settled.refusal?.reason === "unavailable") void this.rail.report({ unheard: { callId, headers } });
    return settled?.response ?? errorAnswer(503, "unavailable", "payments cannot be taken now; try again");
  }

  /** Farebox hears of a redirect before the buyer does, so that the payment covers its target. */
  async #announce(status: number, location: string, isWorthThePrice: boolean): Promise<Answer | undefined> {
    const { method, url, bodyDigest, contentDigest } = this.call;
    this.#redirect = { method, url, digest: contentDigest ?? bodyDigest, status, location };
    const reply = await this.#renew();
    if (!reply?.leaseMs) this.#redirect = undefined;
    if (reply?.leaseMs || reply?.leadsAway || isWorthThePrice) return;
    return this.#replace(errorAnswer(503, "unavailable", "the payment cannot follow a redirect now; try again"));
  }

  /**
   * An answer that outlasts its lease may yet break, so the lease is renewed until its next piece.
   * That of a stream whose charge is still to come is renewed until the charge is due.
   */
  #watchLease(renewals: number): void {
    if (this.#state !== "answering") return;
    const due = this.#chargeDue;
    const atEnd = async () => {
      this.#isOverdue = due === undefined;
      if (due ? performance.now() >= due : renewals === MAX_RENEWALS) return this.#deliver();
      await this.#renew();
      this.#watchLease(renewals + 1);
    };
    this.#timer = setTimeout(atEnd, Math.max(Math.min(this.#leaseEnds, due ?? Infinity) - performance.now(), 500));
  }
}
