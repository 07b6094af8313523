// Someone else's server, on @x402/express: express_seller.js FACILITATOR PAYEE...
// It sells /0, /1 and so on, and prints its URL.
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddlewareFromConfig } from "@x402/express";
import express from "express";

const [url, ...payees] = process.argv.slice(2);

const network = "eip155:84532";
const route = (payTo, index) => [`/${index}`, { accepts: { scheme: "exact", price: "$0.01", network, payTo } }];
const routes = Object.fromEntries(payees.map(route));
const app = express();
app.use(paymentMiddlewareFromConfig(routes, new HTTPFacilitatorClient({ url }), [{ network, server: new ExactEvmScheme() }]));
app.all("/:index", (_, response) => response.json({ message: "hello" }));
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
