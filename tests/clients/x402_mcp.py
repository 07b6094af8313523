"""Pays for one tool call with the stock Python client, and prints what came back."""

import asyncio
import json
import os

from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402 import x402Client
from x402.mcp import x402MCPSession
from x402.mechanisms.evm.exact import ExactEvmScheme

url = os.environ["URL"]
payer = x402Client().register("eip155:*", ExactEvmScheme(Account.from_key(os.environ["PRIVATE_KEY"])))
# With no ASSET, this is a client with its default settings.
if asset := os.environ.get("ASSET"):
    allowed = {"network": "eip155:36963", "asset": asset, "max_amount_per_payment": "10000"}
    payer.set_spend_controls({"allowed_assets": [allowed]})


async def main():
    async with streamable_http_client(url) as (read, write, _), ClientSession(read, write) as mcp:
        session = x402MCPSession(mcp, payer)
        await session.initialize()
        result = await session.call_tool("forecast", {"city": "Oslo"})
    receipt = result.payment_response.transaction
    print(json.dumps({"answer": result.raw_result.structuredContent, "receipt": receipt}))


asyncio.run(main())
