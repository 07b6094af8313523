import axios from "axios";
import { createSigner, withPaymentInterceptor } from "x402-axios";

import { privateKey, reportAxios, request, url } from "../order.js";

const client = withPaymentInterceptor(axios.create(), await createSigner("base-sepolia", privateKey));
await reportAxios(await client.post(url, request.body));
