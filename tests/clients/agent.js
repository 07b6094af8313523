// Runs one scenario of the paying SDK, and prints what it saw: agent.js SCENARIO
import { createKeyPairSignerFromPrivateKeyBytes } from "@solana/kit";
import OpenAI from "openai";
import { hexToBytes } from "viem";
import { privateKeyToAccount } from "viem/accounts";

import { FareboxClient } from "../../sdk-gen/agent/dist/index.js";

const { URL: url, PRIVATE_KEY: secret, API_KEY: apiKey, SOLANA_RPC: solanaRpcUrl } = process.env;
const wallet = solanaRpcUrl
  ? { solana: await createKeyPairSignerFromPrivateKeyBytes(hexToBytes(secret)), solanaRpcUrl }
  : { evm: privateKeyToAccount(secret) };
const seen = { asked: [], payments: [], paths: [] };

/** A client whose traffic is recorded. `meddle` gets each paying request, and its number. */
function connect(options = {}, meddle = (send) => send()) {
  const transport = async (target, init) => {
    const payment = new Headers(init?.headers).get("payment-signature");
    seen.paths.push(new URL(target).pathname);
    if (payment) return meddle(() => fetch(target, init), seen.payments.push(payment));
    const response = await fetch(target, init);
    const challenge = response.headers.get("payment-required");
    if (challenge) seen.asked.push(JSON.parse(atob(challenge)).accepts[0].amount);
    return response;
  };
  return new FareboxClient({ url, apiKey, ...wallet, autoPayment: true, fetch: transport, ...options });
}

const failure = (promise) => promise.then(() => "none", (error) => `${error.name} ${error.code}`);
const messages = (content) => [{ role: "user", content }];
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

const scenarios = {
  async call() {
    const client = connect();
    const block = await client.call("eth", "mainnet", "eth_blockNumber");
    const error = await failure(client.call("eth", "mainnet", "eth_getBalance", ["nobody"]));
    return { block, error, credits: await client.credits(), receipts: (await client.receipts()).settlements };
  },

  async openai() {
    const client = connect();
    const openai = new OpenAI({ baseURL: `${url}/ai`, apiKey: "unused", fetch: client.fetch, maxRetries: 0 });
    const texts = [];
    for (let call = 0; call < 10; call++) {
      const request = { model: "small", messages: messages(`${500 + 37 * call} ${200 + 11 * call}`), stream: call % 3 === 1 };
      const answer = await openai.chat.completions.create(request);
      let text = request.stream ? "" : answer.choices[0].message.content;
      for await (const chunk of request.stream ? answer : []) text += chunk.choices[0].delta.content ?? "";
      texts.push(text);
    }
    return { texts, paid: await client.payDebts(), debts: (await client.debts()).debts, spent: client.spent };
  },

  async crowd() {
    const client = connect();
    await Promise.all(Array.from({ length: 30 }, () => client.call("eth", "mainnet", "eth_chainId")));
    await client.chat("small", { messages: messages("500 200") });
    await Promise.all([1, 2, 3, 4].map((size) => client.chat("small", { messages: messages(`${size}000 200`) })));
    await client.payDebts();
    return { credits: await client.credits(), debts: (await client.debts()).debts };
  },

  /** Each payment outlives its token, meets a 503, and then loses its answer. */
  async faults() {
    const client = connect({}, async (send) => {
      const tries = seen.payments.filter((payment) => payment === seen.payments.at(-1)).length;
      if (tries === 1) await sleep(3100);
      if (tries === 2) return new Response("{}", { status: 503 });
      const response = await send();
      if (tries !== 3) return response;
      await response.arrayBuffer();
      throw new TypeError("the connection broke");
    });
    const { balance } = await client.purchaseCredits();
    await client.chat("small", { messages: messages("500 200") });
    const { choices } = await client.chat("small", { messages: messages("600 200") });
    return { balance, text: choices[0].message.content };
  },

  async pending() {
    const client = connect({ maxResends: 0 }, async (send, number) => {
      const response = await send();
      return number < 3 ? new Response("", { status: [504, 429][number - 1] }) : response;
    });
    const first = await failure(client.purchaseCredits());
    await failure(client.purchaseCredits());
    return { first, balance: (await client.purchaseCredits()).balance };
  },

  async thrift() {
    return { error: await failure(connect({ maxPerPayment: "0.009" }).purchaseCredits()) };
  },

  async limits() {
    const [manual, thrifty] = [connect({ autoPayment: false }), connect({ budget: "0.025" })];
    const errors = [
      await failure(manual.call("eth", "mainnet", "eth_chainId")),
      await failure(connect({ maxPerPayment: "0.009" }).purchaseCredits()),
      await failure(connect({ apiKey: "wrong" }).credits()),
      await failure(connect({ paymentNetwork: "eip155:1" }).purchaseCredits()),
      await failure(manual.fetch("http://127.0.0.1:1/")),
      await failure(manual.chat("small", { messages: messages("500 200") })),
      await failure(manual.chat("small", { messages: messages("500 200") })),
    ];
    return { errors, purchases: await Promise.all([1, 2, 3, 4].map(() => failure(thrifty.purchaseCredits()))) };
  },
};

const result = await scenarios[process.argv[2]]();
console.log(JSON.stringify({ ...result, ...seen, payments: new Set(seen.payments).size, sent: seen.payments.length }));
