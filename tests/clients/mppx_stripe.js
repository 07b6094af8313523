// Pays by card with the stock client. The token is one that the stand-in for Stripe accepts.

import { Receipt } from "mppx";
import { Mppx, stripe } from "mppx/client";

import { request, url } from "./order.js";

const card = stripe.charge({ createToken: async ({ challenge }) => `spt_${challenge.id}`, paymentMethod: "pm_card_visa" });
const mppx = Mppx.create({ methods: [card], polyfill: false });
const response = await mppx.fetch(url, { ...request, headers: { "X-Forwarded-Proto": "https" } });

console.log(JSON.stringify({ status: response.status, reference: Receipt.fromResponse(response).reference }));
