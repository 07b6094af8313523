import { decodePaymentRequiredHeader } from "@x402/core/http";
import { sha256 } from "viem";

import { AnswerLostError, errorOf, PaymentPendingError, PaymentRejectedError, PaymentRequiredError } from "./errors.js";
import type { Payer, Payment } from "./payer.js";
import type { Session } from "./session.js";

/** Calls at the same time are asked for the same debt, and all but one must sign for the next. */
const MAX_SIGNATURES = 8;
const MAX_PAUSE_MS = 10_000;
const OUTCOMES = ["payment-response", "x-farebox-settlement", "x-farebox-delivery", "x-farebox-call"];

/** Sends a request until it has an outcome, paying for it once at most. */
export class Exchange {
  /** Payments that were given up on with no outcome, by their request. */
  readonly #pending = new Map<string, Payment[]>();

  constructor(
    private readonly session: Session,
    private readonly payer: Payer,
    private readonly transport: typeof fetch,
    private readonly maxResends: number,
  ) {}

  async run(request: Request, mayPay: boolean): Promise<Response> {
    const body = request.body && new Uint8Array(await request.arrayBuffer());
    const name = `${request.method} ${request.url} ${sha256(body ?? "0x")}`;
    let payment = this.#take(name);
    let doubted = payment !== undefined;
    let resends = 0;
    for (let signatures = 0; ; ) {
      let cause: unknown;
      const response = await this.#send(request, body, payment).catch((error: unknown) => {
        if (!payment) throw error;
        cause = error;
        return Response.error();
      });
      if (payment && isUndecided(response)) {
        doubted ||= response.status !== 409;
        if (resends >= this.maxResends || request.signal.aborted) {
          this.#keep(name, payment);
          const message = "the payment has no outcome yet; make the same request again";
          throw new PaymentPendingError("payment_pending", message, response.status || undefined, { cause });
        }
        await pause(response, resends++);
        continue;
      }
      const challenge = response.status === 402 && response.headers.get("payment-required");
      if (!challenge) {
        // A refusal that came before the payment was looked at says nothing about it.
        if (payment && doubted && !response.ok && !OUTCOMES.some((name) => response.headers.has(name))) this.#keep(name, payment);
        return checked(response);
      }
      const terms = decodePaymentRequiredHeader(challenge);
      if (!mayPay) throw await errorOf(response, PaymentRequiredError);
      if (payment && (doubted || terms.error !== "invalid_payment_requirements" || signatures >= MAX_SIGNATURES)) {
        throw await errorOf(response, PaymentRejectedError);
      }
      await response.body?.cancel();
      payment = await this.payer.sign(terms);
      signatures++;
    }
  }

  #keep(name: string, payment: Payment): void {
    this.#pending.set(name, [...(this.#pending.get(name) ?? []), payment]);
  }

  #take(name: string): Payment | undefined {
    const [first, ...rest] = this.#pending.get(name) ?? [];
    if (rest.length > 0) this.#pending.set(name, rest);
    else this.#pending.delete(name);
    return first;
  }

  /** Renews the token if it is refused. A payment is sent again as it was. */
  async #send(request: Request, body: Uint8Array<ArrayBuffer> | null, payment?: Payment): Promise<Response> {
    const attempt = async (token: string): Promise<Response> => {
      const headers = new Headers(request.headers);
      headers.set("authorization", `Bearer ${token}`);
      // Without it, a key that has autoPay would pay before this client's own limits are checked.
      if (!headers.has("accept-payment")) headers.set("accept-payment", "key/charge;q=0");
      if (payment) {
        headers.set("payment-signature", payment.header);
        if (!headers.has("idempotency-key")) headers.set("idempotency-key", payment.key);
      }
      const response = await this.transport(request.url, { method: request.method, headers, body, signal: request.signal, redirect: "manual" });
      const streams = response.headers.get("content-type")?.startsWith("text/event-stream");
      // Read here, so that an answer that breaks off is asked for again.
      return payment && response.body && !streams ? new Response(await response.arrayBuffer(), response) : response;
    };
    const token = await this.session.token();
    const response = await attempt(token);
    if (response.status !== 401) return response;
    const renewed = await this.session.token(token);
    return renewed === token ? response : attempt(renewed);
  }
}

/** A status of 0 is no answer. A failure of the call itself says what became of the payment. */
function isUndecided({ status, headers }: Response): boolean {
  if (status === 409) return headers.has("retry-after");
  return (status === 0 || status === 408 || status >= 500) && !headers.has("payment-response") && !headers.has("x-farebox-delivery");
}

function checked(response: Response): Response {
  if (response.headers.get("x-farebox-replayed") !== "receipt") return response;
  const settlement = response.headers.get("x-farebox-settlement");
  throw new AnswerLostError("answer_lost", `${settlement} was paid once, and its answer was not kept`);
}

function pause(response: Response, resends: number): Promise<void> {
  const ms = Number(response.headers.get("retry-after")) * 1000 || 100 * 2 ** resends;
  return new Promise((resolve) => setTimeout(resolve, Math.min(ms, MAX_PAUSE_MS)));
}
