import { evm, Mppx } from "mppx/client";
import { privateKeyToAccount } from "viem/accounts";

import { asset, privateKey, report, request, url } from "./order.js";

const account = privateKeyToAccount(privateKey);
const mppx = Mppx.create({
  methods: [evm.charge({ account, networks: [36963], currencies: [asset], maxAtomicAmount: "500000" })],
  polyfill: false,
});

await report(await mppx.fetch(url, request));
