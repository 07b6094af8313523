import { report, request, url } from "./order.js";
import { pay } from "./upto_payer.js";

await report(await pay()(url, request));
