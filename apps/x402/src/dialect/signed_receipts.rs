//! The `offer-receipt` extension, for a listing that has `signedReceipts`.

use std::{borrow::Cow, sync::Arc};

use farebox_kit::Clock;
use farebox_wire::x402::offer_receipt::{self, Issuer, Purchase};
use serde_json::{Map, Value, json};

use super::{Draft, Supplement, keys::Live};
use crate::claim::{
    Claim,
    request::{PaymentRequest, is_on_marketplace},
};

pub struct SignedReceipts {
    pub issuer: Arc<Issuer>,
    pub public_url: String,
    pub clock: Clock,
}

impl SignedReceipts {
    /// A publisher can claim any URL elsewhere, so those are signed with a key for that publisher.
    fn issuer(&self, url: &str, publisher: &str) -> Cow<'_, Issuer> {
        match is_on_marketplace(&self.public_url, url) {
            true => Cow::Borrowed(&self.issuer),
            false => Cow::Owned(self.issuer.derive(publisher)),
        }
    }
}

impl Supplement for SignedReceipts {
    /// It signs the first entries of `accepts`, as many as there is room for.
    fn add_to_challenge(&self, draft: &mut Draft<'_>, _: &Live) {
        let Draft { quote, .. } = *draft;
        if !quote.signs_receipts {
            return;
        }
        let now_secs = self.clock.wall_ms() / 1000;
        let issuer = self.issuer(&quote.resource.url, &quote.payee.org);
        let sign = |(index, terms)| issuer.offer(index, terms, &quote.resource.url, now_secs);
        let mut offers: Vec<_> = quote.accepts.terms.iter().enumerate().map(sign).collect();
        while !offers.is_empty()
            && !draft.extend(offer_receipt::NAME, &offer_receipt::declaration(&offers))
        {
            offers.pop();
        }
    }

    fn add_to_receipt(&self, request: &PaymentRequest, claim: &Claim, response: &mut String) {
        let Some(settled_ms) = claim.progress.settled_ms.filter(|_| claim.signs_receipt) else {
            return;
        };
        let Ok(mut settled) = serde_json::from_str::<Map<String, Value>>(response) else { return };
        let receipt = self.issuer(request.quoted_url(), &claim.payee_org).receipt(&Purchase {
            network: &claim.network,
            resource_url: request.quoted_url(),
            payer: &claim.signer,
            transaction: &claim.transaction(),
            issued_secs: settled_ms / 1000,
        });
        let theirs = settled.get("extensions").and_then(Value::as_object);
        let mut extensions = theirs.cloned().unwrap_or_default();
        extensions.insert(offer_receipt::NAME.into(), receipt);
        settled.insert("extensions".into(), extensions.into());
        *response = json!(settled).to_string();
    }
}
