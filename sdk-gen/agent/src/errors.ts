/** Farebox, or this client, refused. `code` is stable. */
export class FareboxError extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly status?: number,
    options?: ErrorOptions,
  ) {
    super(message, options);
    this.name = new.target.name;
  }
}

/** The API key or the sign-in was refused. */
export class AuthError extends FareboxError {}

/** A payment is needed, and `autoPayment` is off or no signer can make it. */
export class PaymentRequiredError extends FareboxError {}

/** The price is over `maxPerPayment` (`payment_cap`), or what is left of `budget`. Nothing was signed. */
export class SpendLimitError extends FareboxError {}

/** The payment was refused, and cost nothing. */
export class PaymentRejectedError extends FareboxError {}

/** The payment has no outcome yet. Making the same request again resends it, and signs no other. */
export class PaymentPendingError extends FareboxError {}

/** The payment went through and the call ran, but its answer was lost and was not kept. */
export class AnswerLostError extends FareboxError {}

export class InsufficientCreditsError extends FareboxError {
  constructor(
    message: string,
    /** The bundle to buy, if one is on sale. */
    readonly bundle?: string,
  ) {
    super("insufficient_credits", message, 402);
  }
}

/** The node's own error. */
export class RpcError extends FareboxError {
  constructor(
    readonly rpcCode: number,
    message: string,
    readonly data?: unknown,
  ) {
    super("rpc_error", message);
  }
}

/** The error that a failed response stands for. */
export async function errorOf(response: Response, kind = FareboxError): Promise<FareboxError> {
  const body = await response.json().catch(() => ({}));
  const code: string = typeof body.error === "string" ? body.error : "http_error";
  const message: string = body.message ?? body.error?.message ?? `HTTP ${response.status}`;
  if (code === "insufficient_credits") return new InsufficientCreditsError(message, body.bundle);
  if (code === "answer_lost") return new AnswerLostError(code, message, response.status);
  return new (response.status === 401 ? AuthError : kind)(code, message, response.status);
}

export async function jsonOf<T>(response: Response): Promise<T> {
  if (!response.ok) throw await errorOf(response);
  return response.json();
}

export function postOf(body: unknown): RequestInit {
  return { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
}
