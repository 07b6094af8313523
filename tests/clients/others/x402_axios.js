import { wrapAxiosWithPaymentFromConfig } from "@x402/axios";
import { ExactEvmScheme } from "@x402/evm";
import axios from "axios";
import { privateKeyToAccount } from "viem/accounts";

import { privateKey, reportAxios, request, url } from "../order.js";

const schemes = [{ network: "eip155:*", client: new ExactEvmScheme(privateKeyToAccount(privateKey)) }];
await reportAxios(await wrapAxiosWithPaymentFromConfig(axios.create(), { schemes }).post(url, request.body));
