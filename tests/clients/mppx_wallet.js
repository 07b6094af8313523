import { evm } from "mppx/client";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey } from "./order.js";

const assets = asset ? { networks: [36963], currencies: [asset] } : { currencies: [evm.assets.baseSepolia.USDC] };

export const methods = [evm.charge({ account: privateKeyToAccount(privateKey), ...assets, maxAtomicAmount: "500000" })];
