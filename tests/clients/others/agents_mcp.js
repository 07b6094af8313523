import { withX402Client } from "agents/x402";
import { privateKeyToAccount } from "viem/accounts";

import { client } from "../mcp_connect.js";
import { privateKey, reportTool, toolCall } from "../order.js";

const result = await withX402Client(client, { account: privateKeyToAccount(privateKey) }).callTool(null, toolCall);
reportTool(result, result._meta["x402/payment-response"].transaction);
await client.close();
