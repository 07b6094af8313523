// A client with no payment code. It makes all of CALLS at once, and prints what it saw.
import { client } from "./mcp_connect.js";

const progress = [];
const { tools } = process.env.UNLISTED ? { tools: [] } : await client.listTools();
const call = (params) => client.callTool(params, undefined, { onprogress: (report) => progress.push(report) });
const results = await Promise.all(JSON.parse(process.env.CALLS).map(call));
console.log(JSON.stringify({ instructions: client.getInstructions(), tools: tools.map((tool) => tool.name), results, progress }));
await client.close();
