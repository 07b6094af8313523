// Someone else's server, on @x402/express: upto_seller.js FACILITATOR PAYEE
// It sells /N for N millionths of a dollar, out of a maximum of five cents, and prints its URL.
import { HTTPFacilitatorClient } from "@x402/core/server";
import { UptoEvmScheme } from "@x402/evm/upto/server";
import { paymentMiddlewareFromConfig, setSettlementOverrides } from "@x402/express";
import { declareEip2612GasSponsoringExtension } from "@x402/extensions";
import express from "express";

const [url, payTo] = process.argv.slice(2);

const network = "eip155:84532";
const route = { accepts: { scheme: "upto", price: "$0.05", network, payTo }, extensions: declareEip2612GasSponsoringExtension() };
const app = express();
app.use(paymentMiddlewareFromConfig({ "/*": route }, new HTTPFacilitatorClient({ url }), [{ network, server: new UptoEvmScheme() }]));
app.all("/:amount", (request, response) => {
  setSettlementOverrides(response, { amount: request.params.amount });
  response.json({ message: "hello" });
});
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
