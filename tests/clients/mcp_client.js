// Lists tools and calls `describe` and a priced tool, with both major versions of the official TypeScript client.
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const about = { name: "test", version: "1" };
const call = JSON.parse(process.env.CALL ?? '{"name": "lookup", "arguments": {}}');
const seen = [];
for (const [client, Transport] of [
  [new Client(about), StreamableHTTPClientTransport],
  [new v2.Client(about), v2.StreamableHTTPClientTransport],
  [new v2.Client(about, { versionNegotiation: { mode: "auto" } }), v2.StreamableHTTPClientTransport],
]) {
  await client.connect(new Transport(new URL(process.env.URL)));
  const { tools } = await client.listTools();
  const described = await client.callTool({ name: "describe", arguments: { op: "get_x402_settlement" } });
  const challenged = await client.callTool(call);
  seen.push({ tools, described: described.structuredContent, challenge: challenged.structuredContent });
  await client.close();
}
console.log(JSON.stringify(seen));
