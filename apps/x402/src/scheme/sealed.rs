//! The two credentials that the rail itself has sealed for a browser. Each payload has the text in
//! `sealed`.

use async_trait::async_trait;
use farebox_kit::{Clock, Context};
use farebox_plane::FindKeyRequest;
use farebox_wire::{LEDGER_NETWORK, SettlementId};
use sha2::{Digest, Sha256};

use super::Scheme;
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    request::NewPayment,
    seal::{PASS_COOKIE, PassHolder, Seal, Sealable, VOUCHER, Voucher, url_digest},
};

fn open<T: Sealable>(seal: &Seal, credential: &Credential) -> Result<T, FlowError> {
    let content = credential.text("sealed").and_then(|sealed| seal.open(sealed));
    content.ok_or_else(|| FlowError::rejected("invalid_cookie", "this cookie is not one of ours"))
}

/// Pays from the balance of someone who has approved that in the console. Its signer is the id of
/// the key that they signed in with, so that key's budget counts.
pub struct ByVoucher {
    pub seal: Seal,
    pub context: Context,
}

#[async_trait]
impl Scheme for ByVoucher {
    fn name(&self) -> &'static str {
        VOUCHER
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let Voucher { nonce, .. } = open(&self.seal, credential)?;
        Ok(Identity {
            id: SettlementId::of_kind(VOUCHER, nonce.as_bytes()),
            digest: Sha256::digest(nonce).into(),
        })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let (NewPayment { request, quote, .. }, voucher) =
            (payment, open::<Voucher>(&self.seal, payment.credential)?);
        let refused = |message| Err(FlowError::rejected("invalid_voucher", message));
        if (&voucher.listing, &voucher.url) != (&request.listing, &url_digest(&request.url))
            || request.method != "GET"
        {
            return refused("this was approved for another page; nothing was charged");
        }
        if quote.amount > voucher.max || quote.accepts.on(LEDGER_NETWORK).is_none() {
            return refused("the terms have changed since this was approved; nothing was charged");
        }
        let key = FindKeyRequest { org: voucher.org.clone(), key_id: voucher.key_id.clone() };
        if self.context.clock.wall_ms() >= voucher.expires_ms
            || !self.context.peers.iam.find_key(key).await?.exists
        {
            return refused("the approval has expired; nothing was charged");
        }
        Ok(Authorization {
            signer: voucher.key_id,
            // Receipts show it, so it must not be the credential.
            nonce: payment.id.to_string(),
            max_amount: quote.amount,
            is_maximum: quote.is_maximum,
            expires_ms: voucher.expires_ms,
            payer: Some(voucher.org),
            can_serve_first: true,
            ..Authorization::default()
        })
    }
}

/// Says whose browser this is, so that their pass serves it. It pays nothing.
pub struct PassCookie {
    pub seal: Seal,
    pub clock: Clock,
}

#[async_trait]
impl Scheme for PassCookie {
    fn name(&self) -> &'static str {
        PASS_COOKIE
    }

    fn only_identifies(&self) -> bool {
        true
    }

    /// The same cookie comes with many requests, and each is one of its own.
    fn identify(&self, _: &Credential) -> Result<Identity, FlowError> {
        let nonce: [u8; 32] = rand::random();
        Ok(Identity {
            id: SettlementId::of_kind(PASS_COOKIE, &nonce),
            digest: Sha256::digest(nonce).into(),
        })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let (holder, now_ms) =
            (open::<PassHolder>(&self.seal, payment.credential)?, self.clock.wall_ms());
        if holder.listing != payment.request.listing || now_ms >= holder.ends_ms {
            return Err(FlowError::rejected(
                "no_pass",
                "this pass is for another listing, or has ended",
            ));
        }
        Ok(Authorization {
            signer: holder.signer,
            nonce: payment.id.to_string(),
            max_amount: payment.quote.amount,
            expires_ms: now_ms,
            ..Authorization::default()
        })
    }
}
