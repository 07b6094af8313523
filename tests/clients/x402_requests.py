"""Pays for one request with the stock Python client, and prints what came back."""

import base64
import json
import os

from eth_account import Account
from x402 import x402ClientSync
from x402.http.clients import x402_requests
from x402.mechanisms.evm.exact import ExactEvmScheme
from x402.mechanisms.evm.signers import EthAccountSignerWithRPC
from x402.mechanisms.evm.upto import UptoEvmScheme

account = Account.from_key(os.environ["PRIVATE_KEY"])
client = x402ClientSync().register("eip155:*", ExactEvmScheme(account))
# With RPC it can approve Permit2 by a signature.
rpc = os.environ.get("RPC")
client.register("eip155:*", UptoEvmScheme(EthAccountSignerWithRPC(account, rpc) if rpc else account))
# With no ASSET, this is a client with its default settings.
if asset := os.environ.get("ASSET"):
    allowed = {"network": "eip155:36963", "asset": asset, "max_amount_per_payment": "500000"}
    client.set_spend_controls({"allowed_assets": [allowed]})
session = x402_requests(client)

if api_key := os.environ.get("API_KEY"):
    session.headers["Authorization"] = f"Bearer {api_key}"
response = session.post(os.environ["URL"], data="a question", timeout=60)
header = response.headers.get("payment-response")
receipt = header and json.loads(base64.b64decode(header))
print(json.dumps({"status": response.status_code, "body": response.text, "receipt": receipt}))
