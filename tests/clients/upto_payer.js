// A stock paying `fetch` that knows `upto`. With RPC it can approve Permit2 by a signature.
import { UptoEvmScheme } from "@x402/evm/upto/client";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey } from "./order.js";

const ledger = { allowedAssets: [{ network: "eip155:36963", asset, maxAmountPerPayment: "500000" }] };
const options = process.env.RPC && { rpcUrl: process.env.RPC };

export const pay = () =>
  wrapFetchWithPaymentFromConfig(fetch, {
    schemes: [{ network: "eip155:*", client: new UptoEvmScheme(privateKeyToAccount(privateKey), options) }],
    ...(asset && { spendControls: ledger }),
  });
