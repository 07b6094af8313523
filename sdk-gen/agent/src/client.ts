import { FareboxError, InsufficientCreditsError, jsonOf, postOf, RpcError } from "./errors.js";
import { Exchange } from "./exchange.js";
import { Payer } from "./payer.js";
import { Session } from "./session.js";
import type { ChatCompletion, ChatRequest, Debt, Options, Purchase, Receipt, Usd } from "./types.js";

/** How often one call runs out of credits before it gives up. */
const MAX_SHORTFALLS = 20;

interface RpcReply<T> {
  result: T;
  error?: { code: number; message: string; data?: unknown };
}

export class FareboxClient {
  readonly #options: Options;
  readonly #payer: Payer;
  readonly #exchange: Exchange;
  #refill?: Promise<unknown>;
  #refills = 0;

  constructor(options: Options) {
    const url = new URL(options.url).href.replace(/\/+$/, "");
    const transport = options.fetch ?? ((input, init) => fetch(input, init));
    this.#options = { ...options, url };
    this.#payer = new Payer(options);
    const session = new Session(this.#options, (path, init) => transport(url + path, init));
    this.#exchange = new Exchange(session, this.#payer, transport, options.maxResends ?? 10);
  }

  /** All that this client has signed for. */
  get spent(): Usd {
    return this.#payer.spent;
  }

  /** Like `fetch`, for any URL of this Farebox. It signs in, and with `autoPayment` it pays. */
  readonly fetch: typeof fetch = async (input, init) => {
    const request = new Request(input, init);
    if (!request.url.startsWith(`${this.#options.url}/`)) {
      throw new FareboxError("foreign_url", `this client sends only to ${this.#options.url}`);
    }
    return this.#exchange.run(request, this.#options.autoPayment ?? false);
  };

  /** Calls a node. With `autoPayment` it buys credits when they run out. */
  async call<T = unknown>(chain: string, network: string, method: string, params: unknown = []): Promise<T> {
    const request = postOf({ jsonrpc: "2.0", id: 1, method, params });
    for (let shortfalls = 0; ; shortfalls++) {
      const refills = this.#refills;
      try {
        const { result, error } = await this.#json<RpcReply<T>>(`/rpc/${chain}/${network}`, request);
        if (error) throw new RpcError(error.code, error.message, error.data);
        return result;
      } catch (error) {
        const short = error instanceof InsufficientCreditsError;
        if (!short || !this.#options.autoPayment || shortfalls >= MAX_SHORTFALLS) throw error;
        // Calls that ran out together buy one bundle between them.
        if (refills === this.#refills) await this.#refillOnce(this.#options.bundle ?? error.bundle);
      }
    }
  }

  /** Buys one bundle, whether or not `autoPayment` is on. */
  purchaseCredits(bundle: string = this.#options.bundle ?? "default"): Promise<Purchase> {
    return this.#json(`/credits/purchase/${encodeURIComponent(bundle)}`, { method: "POST" }, true);
  }

  /** Calls a model. With `autoPayment` it first pays for the call before. To stream, use `fetch`. */
  chat(model: string, request: ChatRequest): Promise<ChatCompletion> {
    return this.#json(`/ai/${model}`, postOf(request));
  }

  /** Pays every debt, whether or not `autoPayment` is on, and returns them. */
  async payDebts(): Promise<Debt[]> {
    const debts: Debt[] = [];
    for (;;) {
      const { paid, more } = await this.#json<{ paid?: Debt; more: boolean }>("/v1/metering/debts/payment", { method: "POST" }, true);
      if (paid) debts.push(paid);
      if (!more) return debts;
    }
  }

  async credits(): Promise<number> {
    return (await this.#json<{ credits: number }>("/v1/metering/credits")).credits;
  }

  /** A page of calls to models, newest first. */
  debts(cursor?: string): Promise<{ debts: Debt[]; next?: string }> {
    return this.#json(`/v1/metering/debts?${new URLSearchParams(cursor ? { cursor } : {})}`);
  }

  /** A page of receipts, newest first. */
  receipts(cursor?: string): Promise<{ settlements: Receipt[]; next?: string }> {
    return this.#json(`/v1/x402/settlements?${new URLSearchParams(cursor ? { cursor } : {})}`);
  }

  #refillOnce(bundle?: string): Promise<unknown> {
    return (this.#refill ??= this.purchaseCredits(bundle)
      .then(() => this.#refills++)
      .finally(() => (this.#refill = undefined)));
  }

  async #json<T>(path: string, init?: RequestInit, mayPay = this.#options.autoPayment ?? false): Promise<T> {
    return jsonOf(await this.#exchange.run(new Request(this.#options.url + path, init), mayPay));
  }
}
