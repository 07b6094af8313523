import { createSigner, wrapFetchWithPayment } from "x402-fetch";

import { privateKey, report, request, url } from "../order.js";

await report(await wrapFetchWithPayment(fetch, await createSigner("base-sepolia", privateKey))(url, request));
