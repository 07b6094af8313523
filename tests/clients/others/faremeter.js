import { wrap } from "@faremeter/fetch";
import { createPaymentHandler } from "@faremeter/payment-evm/exact";
import { createLocalWallet } from "@faremeter/wallet-evm";
import { baseSepolia } from "viem/chains";

import { privateKey, report, request, url } from "../order.js";

const handlers = [createPaymentHandler(await createLocalWallet(baseSepolia, privateKey))];
await report(await wrap(fetch, { handlers })(url, request));
