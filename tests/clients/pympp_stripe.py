"""Pays by card with the stock Python client. The token is one that the stand-in for Stripe accepts."""

import asyncio
import json
import os

from mpp import Receipt
from mpp.client import Mpp
from mpp.methods.stripe import client as stripe


async def create_token(asked):
    return f"spt_{asked.challenge.id}"


async def main():
    async with Mpp(methods=[stripe.charge(create_token=create_token, payment_method="pm_card_visa")]) as mpp:
        headers = {"X-Forwarded-Proto": "https"}
        response = await mpp.fetch(os.environ["URL"], method="POST", content=b"a question", headers=headers)
    receipt = Receipt.from_payment_receipt(response.headers["payment-receipt"])
    print(json.dumps({"status": response.status_code, "reference": receipt.reference}))


asyncio.run(main())
