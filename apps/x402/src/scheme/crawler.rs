//! A crawler pays from its org's balance, with a single-use token or with a Web Bot Auth signature
//! over the price.
//!
//! The payload has `token`, or else `signature`: `Signature-Input`, a line feed and `Signature`.

use async_trait::async_trait;
use farebox_kit::Context;
use farebox_plane::{
    CrawlerKey, Empty, FindCrawlerRequest, TransferRequest, find_crawler_request::By,
};
use farebox_wire::{
    CRAWLER, SettlementId, Usd,
    bot_auth::{Message, Signed},
    headers::{CRAWLER_EXACT_PRICE, CRAWLER_MAX_PRICE},
};
use sha2::{Digest, Sha256};

use super::Scheme;
use crate::claim::{
    credential::{Authorization, Credential, Identity},
    error::FlowError,
    evidence::BY_TOKEN,
    request::{NewPayment, PaymentRequest},
};

pub struct CrawlerProof {
    pub context: Context,
}

fn unsigned() -> FlowError {
    FlowError::refused(
        400,
        "StrongAuthRequired",
        "sign the request with Web Bot Auth, by a key of the org that pays",
    )
}

fn bad_signature(message: &str) -> FlowError {
    FlowError::refused(400, "InvalidSignature", message)
}

fn unreadable() -> FlowError {
    bad_signature("Signature-Input and Signature hold no web-bot-auth signature")
}

fn signature(credential: &Credential) -> Result<Signed, FlowError> {
    let fields = credential.text("signature").unwrap_or_default();
    let signed = fields.split_once('\n').and_then(|(inputs, values)| Signed::parse(inputs, values));
    signed.ok_or_else(|| if fields.trim().is_empty() { unsigned() } else { unreadable() })
}

#[async_trait]
impl Scheme for CrawlerProof {
    fn name(&self) -> &'static str {
        CRAWLER
    }

    fn identify(&self, credential: &Credential) -> Result<Identity, FlowError> {
        let (id, digest) = match credential.text("token") {
            Some(token) => (SettlementId::of_crawler_token(token), Sha256::digest(token)),
            None => {
                let bytes = signature(credential)?.signature;
                (SettlementId::of_kind("crawler signature", &bytes), Sha256::digest(bytes))
            }
        };
        Ok(Identity { id, digest: digest.into() })
    }

    async fn authorize(&self, payment: &NewPayment<'_>) -> Result<Authorization, FlowError> {
        let NewPayment { request, quote, credential, id, .. } = payment;
        let (org, expires_ms, evidence) = if credential.text("token").is_some() {
            (self.token_org(request, *id, quote.amount).await?, i64::MAX, Some(BY_TOKEN.into()))
        } else {
            let signed = signature(credential)?;
            self.check_since_restore(&signed).await?;
            let mut prices = [CRAWLER_EXACT_PRICE, CRAWLER_MAX_PRICE].into_iter();
            let price = prices.find(|name| request.field(name).is_some());
            (self.signing_org(request, &signed, price).await?, signed.expires_secs * 1000, None)
        };
        if request.principal.as_ref().is_some_and(|caller| caller.org != org) {
            let message = "the API key and the credential belong to different orgs";
            return Err(FlowError::refused(403, "CrawlerForbidden", message));
        }
        Ok(Authorization {
            signer: format!("{CRAWLER}:{org}"),
            nonce: id.to_string(),
            max_amount: quote.amount,
            expires_ms,
            payer: Some(org),
            evidence,
            ..Authorization::default()
        })
    }
}

impl CrawlerProof {
    /// A restore forgets which signatures are spent.
    async fn check_since_restore(&self, signed: &Signed) -> Result<(), FlowError> {
        let restored_ms = self.context.peers.ledger.asset(Empty {}).await?.restored_ms;
        // A restore by a clock that was fast must not shut out the signatures of today.
        if restored_ms <= self.context.clock.wall_ms() && signed.created_secs < restored_ms / 1000 {
            return Err(bad_signature("the signature is too old; sign the request again"));
        }
        Ok(())
    }

    async fn crawler_key(&self, by: By) -> Result<Option<CrawlerKey>, FlowError> {
        Ok(self.context.peers.wallets.find_crawler(FindCrawlerRequest { by: Some(by) }).await?.key)
    }

    /// The org whose key signed the request, over its own required components and `also`.
    async fn signing_org(
        &self,
        request: &PaymentRequest,
        signed: &Signed,
        also: Option<&str>,
    ) -> Result<String, FlowError> {
        let key = self.crawler_key(By::KeyId(signed.key_id.clone())).await?.ok_or_else(unsigned)?;
        if let Some(missing) = key
            .required_components
            .iter()
            .map(String::as_str)
            .chain(also)
            .find(|name| !signed.covers(name))
        {
            return Err(bad_signature(&format!("the signature must cover {missing}")));
        }
        let message = Message {
            method: &request.method,
            url: &request.url,
            field: &|name| request.field(name),
        };
        match signed.verify(&key.public_key, &message, self.context.clock.wall_ms() / 1000) {
            true => Ok(key.org),
            false => Err(bad_signature("the signature is not valid for this request now")),
        }
    }

    /// The org that bought a token. If it has a crawler's key, the token is no use without it.
    async fn token_org(
        &self,
        request: &PaymentRequest,
        id: SettlementId,
        price: Usd,
    ) -> Result<String, FlowError> {
        let signer = match request.field("signature-input") {
            Some(inputs) => {
                let signed =
                    Signed::parse(&inputs, &request.field("signature").unwrap_or_default())
                        .ok_or_else(unreadable)?;
                Some(self.signing_org(request, &signed, None).await?)
            }
            None => None,
        };
        let token = self
            .context
            .peers
            .ledger
            .find_token(TransferRequest { settlement_id: id.to_string() })
            .await?;
        let org = token.org.filter(|_| token.value_micros >= price.micros());
        let org = org.ok_or_else(|| {
            FlowError::rejected(
                "PaymentFailed",
                "the token is unknown, returned, or worth less than the price",
            )
        })?;
        match signer {
            Some(signer) if signer != org => {
                Err(FlowError::refused(403, "CrawlerForbidden", "the token belongs to another org"))
            }
            None if self.crawler_key(By::Org(org.clone())).await?.is_some() => Err(unsigned()),
            _ => Ok(org),
        }
    }
}
