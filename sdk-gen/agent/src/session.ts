import { createSignableMessage, getBase58Decoder } from "@solana/kit";
import { createSiweMessage } from "viem/siwe";

import { AuthError, jsonOf, postOf } from "./errors.js";
import type { Options } from "./types.js";

const STATEMENT = "Sign in to Farebox. This moves no money.";

interface Tokens {
  accessToken: string;
  refreshToken: string;
}

/** Gets and renews the bearer token. Calls that need one at the same time share the work. */
export class Session {
  #tokens?: Tokens;
  #renewal?: Promise<Tokens>;

  constructor(
    private readonly options: Options,
    private readonly send: (path: string, init?: RequestInit) => Promise<Response>,
  ) {}

  /** A token other than `refused`, if there can be one. */
  async token(refused?: string): Promise<string> {
    if (this.options.apiKey) return this.options.apiKey;
    if (!this.#tokens || this.#tokens.accessToken === refused) {
      this.#renewal ??= this.#renew().finally(() => (this.#renewal = undefined));
      this.#tokens = await this.#renewal;
    }
    return this.#tokens.accessToken;
  }

  async #renew(): Promise<Tokens> {
    if (this.#tokens) {
      const refreshed = await this.send("/v1/iam/sessions/refresh", postOf({ refreshToken: this.#tokens.refreshToken }));
      if (refreshed.status !== 401) return jsonOf(refreshed);
    }
    return jsonOf(await this.send("/v1/iam/sessions", postOf(await this.#sign())));
  }

  /** The message is made here, so that a server cannot choose what the wallet signs. */
  async #sign(): Promise<{ message: string; signature: string }> {
    const { evm, solana, url } = this.options;
    const [domain, nonce] = [new URL(url).host, crypto.randomUUID().replaceAll("-", "")];
    if (evm) {
      const message = createSiweMessage({ domain, address: evm.address, statement: STATEMENT, uri: url, version: "1", chainId: 1, nonce });
      return { message, signature: await evm.signMessage({ message }) };
    }
    if (!solana) throw new AuthError("no_credentials", "give `evm`, `solana` or `apiKey`");
    const message = [
      `${domain} wants you to sign in with your Solana account:\n${solana.address}`,
      STATEMENT,
      `URI: ${url}\nVersion: 1\nNonce: ${nonce}\nIssued At: ${new Date().toISOString()}`,
    ].join("\n\n");
    const [signatures] = await solana.signMessages([createSignableMessage(message)]);
    return { message, signature: getBase58Decoder().decode(signatures?.[solana.address] ?? new Uint8Array()) };
  }
}
