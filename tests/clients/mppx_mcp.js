import { McpClient } from "mppx/mcp/client";

import { client } from "./mcp_connect.js";
import { methods } from "./mppx_wallet.js";
import { reportTool, toolCall } from "./order.js";

const result = await McpClient.wrap(client, { methods }).callTool(toolCall);
reportTool(result, result.receipt.reference);
await client.close();
