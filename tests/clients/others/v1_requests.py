"""Pays for one request with version 1 of the stock Python client, which PYTHONPATH must lead to."""

import base64
import json
import os

from eth_account import Account
from x402.clients.requests import x402_requests

session = x402_requests(Account.from_key(os.environ["PRIVATE_KEY"]))
response = session.post(os.environ["URL"], data="a question", timeout=60)
receipt = json.loads(base64.b64decode(response.headers["x-payment-response"]))
print(json.dumps({"status": response.status_code, "body": response.text, "receipt": receipt}))
