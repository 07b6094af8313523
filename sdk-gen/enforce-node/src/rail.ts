/** Farebox's two operations, `settle` and `complete`, over HTTP. */

import { setTimeout as sleep } from "node:timers/promises";

export interface Options {
  /** The slug or the id of the listing that prices these routes. */
  listing: string;
  /** Where Farebox is. By default `FAREBOX_URL`, or else `http://127.0.0.1:8402`. */
  url?: string;
  /** The publisher's API key. By default `FAREBOX_API_KEY`. */
  apiKey?: string;
  /** The origin that buyers use. By default it is that of each request. */
  publicUrl?: string;
  /** The largest request body. By default 8 MiB. */
  maxBodyBytes?: number;
}

export interface Header {
  name: string;
  value: string;
}

/** An HTTP answer, with its body in base64. */
export interface Answer {
  status: number;
  headers: Header[];
  body: string;
}

export interface Receipt {
  settlementId: string;
  handlerId?: string;
  payer?: string;
  from: string;
  amount: string;
  attempt: number;
  timeoutMs: number;
  leaseMs: number;
  keepAnswer: boolean;
  /** No money has moved. It is collected once the handler has answered. */
  collect: boolean;
  /** Set if `amount` is a maximum: how long there is in which to state the charge. */
  chargeWithinMs?: number;
  /** For the answer. */
  headers: Header[];
  /** For an answer that failed. */
  failureHeaders: Header[];
}

export interface Settled {
  free?: object;
  receipt?: Receipt;
  refusal?: { reason: string };
  /** What to send in place of running the handler. */
  response?: Answer;
  needsBody?: boolean;
}

export interface Completed {
  voided: boolean;
  leaseMs: number;
  leadsAway: boolean;
}

/** Longer than Farebox takes to settle on the slowest chain. */
const SETTLE_LIMIT_MS = 65_000;
const COMPLETE_LIMIT_MS = 10_000;
/** A report that Farebox missed is sent again this often, for a refund window. */
const RETRY_EVERY_MS = 500;
const RETRY_FOR_MS = 15 * 60_000;
const MAX_RETRYING = 1024;

const reporting = new Set<Promise<unknown>>();

/** Waits until every delivery has been reported. Call it before your service exits. */
export async function drain(): Promise<void> {
  while (reporting.size > 0) await Promise.allSettled(reporting);
}

function track<T>(work: Promise<T>): Promise<T> {
  reporting.add(work);
  return work.finally(() => reporting.delete(work));
}

/** Farebox gave an answer that will be no different next time. */
class Rejected extends Error {}

export class Rail {
  readonly #url: string;
  readonly #apiKey: string;

  constructor(readonly options: Options) {
    const url = options.url ?? process.env.FAREBOX_URL ?? "http://127.0.0.1:8402";
    this.#url = new URL(url).href.replace(/\/+$/, "");
    this.#apiKey = (options.apiKey ?? process.env.FAREBOX_API_KEY ?? "").trim();
    if (!options.listing) throw new TypeError("farebox: give the slug or the id of a `listing`");
    if (!this.#apiKey) throw new TypeError("farebox: set FAREBOX_API_KEY, or give `apiKey`");
  }

  async #post<T>(operation: string, input: object, limitMs: number): Promise<T> {
    const answer = await fetch(`${this.#url}/v1/x402/${operation}`, {
      method: "POST",
      headers: { authorization: `Bearer ${this.#apiKey}`, "content-type": "application/json" },
      body: JSON.stringify(input),
      redirect: "error",
      signal: AbortSignal.timeout(limitMs),
    });
    if (answer.ok) return (await answer.json()) as T;
    const message = `${operation} answered ${answer.status}: ${(await answer.text()).slice(0, 300)}`;
    throw answer.status < 500 ? new Rejected(message) : new Error(message);
  }

  settle(request: object): Promise<Settled> {
    return this.#post("settle", { resource: this.options.listing, ...request }, SETTLE_LIMIT_MS);
  }

  /** Undefined if Farebox did not hear it. */
  async tell(report: object): Promise<Completed | undefined> {
    return this.#post<Completed>("complete", report, COMPLETE_LIMIT_MS).catch(() => undefined);
  }

  /** The same, and then repeats it in the background until it is heard. */
  report(report: object): Promise<Completed | undefined> {
    const first = this.tell(report).then((reply) => {
      if (!reply && reporting.size < MAX_RETRYING) void track(this.#repeat(report));
      return reply;
    });
    return track(first);
  }

  async #repeat(report: object): Promise<void> {
    for (const end = performance.now() + RETRY_FOR_MS; performance.now() < end; ) {
      await sleep(RETRY_EVERY_MS);
      try {
        return await this.#post("complete", report, COMPLETE_LIMIT_MS);
      } catch (error) {
        if (error instanceof Rejected) return console.error(`farebox: ${error.message}`);
      }
    }
  }
}
