import { x402Client } from "@x402/core/client";
import { encodePaymentSignatureHeader } from "@x402/core/http";
import type { PaymentRequired, PaymentRequirements } from "@x402/core/types";
import { ExactEvmScheme, findDefaultAsset as findEvmAsset } from "@x402/evm";
import { ExactSvmScheme, findDefaultAsset as findSolanaAsset } from "@x402/svm";
import { formatUnits, parseUnits } from "viem";

import { FareboxError, PaymentRequiredError, SpendLimitError } from "./errors.js";
import type { Options, Usd } from "./types.js";

const LEDGER = "eip155:36963";
const DECIMALS = 6;

/** A signed payment, and the idempotency key that always goes with it. */
export interface Payment {
  header: string;
  key: string;
}

function micros(name: string, amount: Usd): bigint {
  const plain = String(amount).trim().replace(/^\$/, "");
  if (!/^(\d+\.?\d{0,6}|\.\d{1,6})$/.test(plain)) {
    throw new FareboxError("invalid_option", `${name}: write an amount in US dollars, such as "0.01"`);
  }
  return parseUnits(plain, DECIMALS);
}

/** Signs within the cap and the budget. Every signature counts, since its holder could spend it. */
export class Payer {
  readonly #cap: bigint;
  readonly #budget: bigint;
  #signed = 0n;

  constructor(private readonly options: Options) {
    this.#cap = micros("maxPerPayment", options.maxPerPayment ?? "1.00");
    this.#budget = micros("budget", options.budget ?? "10.00");
  }

  get spent(): Usd {
    return formatUnits(this.#signed, DECIMALS);
  }

  async sign(challenge: PaymentRequired): Promise<Payment> {
    const terms = challenge.accepts.find((terms) => this.#canPay(terms));
    if (!terms) {
      const offered = challenge.accepts.map((terms) => terms.network).join(", ");
      throw new PaymentRequiredError("no_way_to_pay", `this client can pay on none of: ${offered}`, 402);
    }
    const amount = BigInt(terms.amount);
    const price = `${formatUnits(amount, DECIMALS)} USD`;
    if (amount > this.#cap) throw new SpendLimitError("payment_cap", `${price} is over maxPerPayment`);
    if (this.#signed + amount > this.#budget) {
      throw new SpendLimitError("budget", `${price} is over the budget, of which ${this.spent} USD is spent`);
    }
    // Counted before the first await, so that calls at the same time cannot pass the budget together.
    this.#signed += amount;
    try {
      const payload = await this.#client(terms).createPaymentPayload({ ...challenge, accepts: [terms] });
      return { header: encodePaymentSignatureHeader(payload), key: crypto.randomUUID() };
    } catch (cause) {
      this.#signed -= amount;
      throw new FareboxError("signing_failed", "the payment could not be signed", undefined, { cause });
    }
  }

  /** Only dollars: the ledger's, whose signatures no chain takes, or a network's usual stablecoin. */
  #canPay({ scheme, network, asset, amount }: PaymentRequirements): boolean {
    const { evm, solana, paymentNetwork } = this.options;
    if (scheme !== "exact" || !/^\d+$/.test(amount) || (paymentNetwork ?? network) !== network) return false;
    if (network.startsWith("solana:")) return !!solana && findSolanaAsset(asset, network)?.decimals === DECIMALS;
    return !!evm && (network === LEDGER || findEvmAsset(asset, network)?.decimals === DECIMALS);
  }

  #client({ network, asset }: PaymentRequirements): x402Client {
    const { evm, solana, solanaRpcUrl } = this.options;
    const client = network.startsWith("solana:") ? new ExactSvmScheme(solana!, { rpcUrl: solanaRpcUrl }) : new ExactEvmScheme(evm!);
    const allowedAssets = [{ network, asset, maxAmountPerPayment: this.#cap.toString() }];
    return x402Client.fromConfig({ schemes: [{ network, client }], spendControls: { allowedAssets } });
  }
}
