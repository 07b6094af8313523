"""Pays by `evm`/`charge` with the stock Python client, and prints what came back."""

import asyncio
import json
import os

from eth_account import Account
from mpp import Receipt
from mpp.client import Mpp
from mpp.methods.evm import BASE_SEPOLIA_USDC
from mpp.methods.evm import client as evm

token = {"currency": BASE_SEPOLIA_USDC}
if asset := os.environ.get("ASSET"):
    token = {"currency": asset, "chain_id": 36963, "decimals": 6, "authorization": json.loads(os.environ["DOMAIN"])}


async def main():
    headers = {"Farebox-Key": key} if (key := os.environ.get("API_KEY")) else {}
    async with Mpp(methods=[evm.charge(account=Account.from_key(os.environ["PRIVATE_KEY"]), **token)]) as mpp:
        response = await mpp.fetch(os.environ["URL"], method="POST", content=b"a question", headers=headers)
    receipt = {"transaction": Receipt.from_payment_receipt(response.headers["payment-receipt"]).reference}
    print(json.dumps({"status": response.status_code, "body": response.text, "receipt": receipt}))


asyncio.run(main())
