import { createKeyPairSignerFromPrivateKeyBytes } from "@solana/kit";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { ExactSvmScheme } from "@x402/svm";
import { hexToBytes } from "viem";

import { privateKey, report, request, url } from "./order.js";

const signer = await createKeyPairSignerFromPrivateKeyBytes(hexToBytes(privateKey));
const client = new ExactSvmScheme(signer, { rpcUrl: process.env.RPC });
const pay = wrapFetchWithPaymentFromConfig(fetch, { schemes: [{ network: "solana:*", client }] });

await report(await pay(url, request));
