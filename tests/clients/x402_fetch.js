import { ExactEvmScheme } from "@x402/evm";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey, report, request, url } from "./order.js";

const network = "eip155:36963";
const pay = wrapFetchWithPaymentFromConfig(fetch, {
  schemes: [{ network, client: new ExactEvmScheme(privateKeyToAccount(privateKey)) }],
  spendControls: { allowedAssets: [{ network, asset, maxAmountPerPayment: "10000" }] },
});

await report(await pay(url, request));
