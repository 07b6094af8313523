// A stock client with the sign-in-with-x extension reads URL three times, and prints what each try
// carried and got. With RPC its wallet is on Solana.
import { createKeyPairSignerFromPrivateKeyBytes } from "@solana/kit";
import { ExactEvmScheme } from "@x402/evm";
import { createSIWxClientExtension } from "@x402/extensions/sign-in-with-x";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { ExactSvmScheme } from "@x402/svm";
import { hexToBytes } from "viem";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey, request, url } from "./order.js";

const rpcUrl = process.env.RPC;
const signer = rpcUrl ? await createKeyPairSignerFromPrivateKeyBytes(hexToBytes(privateKey)) : privateKeyToAccount(privateKey);
const scheme = rpcUrl
  ? { network: "solana:*", client: new ExactSvmScheme(signer, { rpcUrl }) }
  : { network: "eip155:*", client: new ExactEvmScheme(signer) };
const ledger = { allowedAssets: [{ network: "eip155:36963", asset, maxAmountPerPayment: "500000" }] };
const client = x402Client.fromConfig({ schemes: [scheme], ...(asset && { spendControls: ledger }) });
client.registerExtension(createSIWxClientExtension({ signers: [signer] }));

const seen = { tries: [], proofs: [] };
const pay = wrapFetchWithPayment(async (asked) => {
  const [proof, isPaying] = [asked.headers.get("sign-in-with-x"), asked.headers.has("payment-signature")];
  const answer = await fetch(asked);
  if (proof) seen.proofs.push(proof);
  if (proof || isPaying) seen.tries.push(`${isPaying ? "payment" : "proof"} ${answer.status}`);
  return answer;
}, client);
for (let reads = 0; reads < 3; reads++) await (await pay(url, request)).text();
console.log(JSON.stringify(seen));
