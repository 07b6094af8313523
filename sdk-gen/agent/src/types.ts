import type { MessagePartialSigner, TransactionSigner } from "@solana/kit";
import type { LocalAccount } from "viem";

/** US dollars as a decimal string, such as "0.01". */
export type Usd = string;

export interface Options {
  /** Farebox's public URL. Credentials and payments go nowhere else. */
  url: string;
  /** Signs in and pays on EVM networks and the ledger. */
  evm?: LocalAccount;
  /** Signs in, unless there is an `evm` account, and pays on Solana. */
  solana?: TransactionSigner & MessagePartialSigner;
  /** The node that Solana payments get their blockhash from. */
  solanaRpcUrl?: string;
  /** Stands in for signing in. Credits and debts are then the org's. */
  apiKey?: string;
  /** Whether to pay when a call needs it. Without it only `purchaseCredits` and `payDebts` pay. */
  autoPayment?: boolean;
  /** The most to sign for at once; "1.00" by default. */
  maxPerPayment?: Usd;
  /** The most to sign for in this client's life; "10.00" by default. */
  budget?: Usd;
  /** The CAIP-2 id of the network to pay on; by default the first on offer that can be paid. */
  paymentNetwork?: string;
  /** The bundle to buy; by default the one that Farebox names. */
  bundle?: string;
  /** How often to resend a payment that has no outcome yet; 10 by default. */
  maxResends?: number;
  /** The transport; the global `fetch` by default. */
  fetch?: typeof fetch;
}

export interface Purchase {
  account: string;
  bundle: string;
  /** How many were bought. */
  credits: number;
  balance: number;
  settlement: string;
}

export interface Debt {
  id: string;
  model: string;
  status: "running" | "pending" | "failed" | "settled";
  cost: Usd;
  inputTokens: number;
  outputTokens: number;
  estimated: boolean;
  settlement?: string;
  createdAt: string;
}

export interface Receipt {
  id: string;
  resource: string;
  from: string;
  payee: string;
  amount: Usd;
  network: string;
  txHash?: string;
  status: string;
  settledAt: string;
}

export interface ChatMessage {
  role: string;
  content: unknown;
  [field: string]: unknown;
}

/** Any other field of the OpenAI request is passed on. */
export interface ChatRequest {
  messages: ChatMessage[];
  max_tokens?: number;
  stream?: false;
  [field: string]: unknown;
}

export interface ChatCompletion {
  id: string;
  choices: { index: number; message: ChatMessage; finish_reason: string | null }[];
  usage?: { prompt_tokens: number; completion_tokens: number };
}
