// Buys URL with @x402/fetch, and verifies the signed offers and the receipt with @x402/extensions.
import { ExactEvmScheme } from "@x402/evm";
import * as proofs from "@x402/extensions";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

import { privateKey, request, url } from "../order.js";

const account = privateKeyToAccount(privateKey);
const required = JSON.parse(atob((await fetch(url, request)).headers.get("payment-required")));
const signed = proofs.extractOffersFromPaymentRequired(required);
const offers = await Promise.all(signed.map((offer) => proofs.verifyOfferSignatureJWS(offer)));

const pay = wrapFetchWithPaymentFromConfig(fetch, { schemes: [{ network: "eip155:*", client: new ExactEvmScheme(account) }] });
const receipt = proofs.extractReceiptFromResponse(await pay(url, request));

console.log(JSON.stringify({
  offers,
  accepted: signed.map((offer) => proofs.findAcceptsObjectFromSignedOffer(offer, required.accepts).network),
  receipt: await proofs.verifyReceiptSignatureJWS(receipt),
  matches: offers.map((offer) => proofs.verifyReceiptMatchesOffer(receipt, offer, [account.address])),
  signer: proofs.extractJWSHeader(receipt.signature).kid,
}));
