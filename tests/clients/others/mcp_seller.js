// Someone else's MCP server: mcp_seller.js FACILITATOR PAYEE. It prints its URL.
// At /agents the `agents` package prices its tool. At /gated, @x402/express prices each call over HTTP.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddlewareFromConfig } from "@x402/express";
import { withX402 } from "agents/x402";
import express from "express";

const [url, payTo] = process.argv.slice(2);
const network = "eip155:84532";
const hello = () => ({ content: [{ type: "text", text: "hello" }] });

const serve = (addTool) => async (request, response) => {
  const server = new McpServer({ name: "other", version: "1" });
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  addTool(server);
  await server.connect(transport);
  await transport.handleRequest(request, response, request.body);
};

const routes = { "/gated": { accepts: { scheme: "exact", price: "$0.01", network, payTo } } };
const gate = paymentMiddlewareFromConfig(routes, new HTTPFacilitatorClient({ url }), [{ network, server: new ExactEvmScheme() }]);
const priced = (server) => withX402(server, { network, recipient: payTo, facilitator: { url } });

const app = express().use(express.json());
app.post("/agents", serve((server) => priced(server).paidTool("greet", "Greets.", 0.01, {}, {}, hello)));
app.post(
  "/gated",
  (request, response, next) => (request.body.method === "tools/call" ? gate(request, response, next) : next()),
  serve((server) => server.registerTool("greet", {}, hello)),
);
const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
