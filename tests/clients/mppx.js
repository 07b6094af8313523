import { Mppx } from "mppx/client";

import { methods } from "./mppx_wallet.js";
import { report, request, url } from "./order.js";

await report(await Mppx.create({ methods, polyfill: false }).fetch(url, request));
