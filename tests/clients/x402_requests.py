"""Pays for one request with the stock Python client, and prints what came back."""

import base64
import json
import os

from eth_account import Account
from x402 import x402ClientSync
from x402.http.clients import x402_requests
from x402.mechanisms.evm.exact import ExactEvmScheme

asset, private_key = os.environ["ASSET"], os.environ["PRIVATE_KEY"]

network = "eip155:36963"
client = x402ClientSync().register(network, ExactEvmScheme(Account.from_key(private_key)))
allowed = {"network": network, "asset": asset, "max_amount_per_payment": "10000"}
session = x402_requests(client.set_spend_controls({"allowed_assets": [allowed]}))

if api_key := os.environ.get("API_KEY"):
    session.headers["Authorization"] = f"Bearer {api_key}"
response = session.post(os.environ["URL"], data="a question", timeout=60)
header = response.headers.get("payment-response")
receipt = header and json.loads(base64.b64decode(header))
print(json.dumps({"status": response.status_code, "body": response.text, "receipt": receipt}))
