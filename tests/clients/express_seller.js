// Someone else's server, on @x402/express. It prints the URL that it sells.
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddlewareFromConfig } from "@x402/express";
import express from "express";

const { FACILITATOR: url, PAY_TO: payTo } = process.env;

const network = "eip155:84532";
const routes = { "/hello": { accepts: { scheme: "exact", price: "$0.01", network, payTo } } };
const app = express();
app.use(paymentMiddlewareFromConfig(routes, new HTTPFacilitatorClient({ url }), [{ network, server: new ExactEvmScheme() }]));
app.all("/hello", (_, response) => response.json({ message: "hello" }));
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}/hello`));
