import { ExactEvmScheme } from "@x402/evm";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey, report, request, url } from "./order.js";

// With no ASSET, this is a client with its default settings.
const ledger = { allowedAssets: [{ network: "eip155:36963", asset, maxAmountPerPayment: "500000" }] };
const pay = wrapFetchWithPaymentFromConfig(fetch, {
  schemes: [{ network: "eip155:*", client: new ExactEvmScheme(privateKeyToAccount(privateKey)) }],
  ...(asset && { spendControls: ledger }),
});

await report(await pay(url, request));
