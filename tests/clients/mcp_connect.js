// The official TypeScript client, connected to URL or else to the stdio server that COMMAND starts.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

import { request, url } from "./order.js";

export const client = new Client({ name: "test", version: "1" });
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: request.headers } })
    : new StdioClientTransport(JSON.parse(process.env.COMMAND)),
);
