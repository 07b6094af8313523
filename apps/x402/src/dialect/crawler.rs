//! Crawlers: single-use tokens, Cloudflare's price headers, and Web Bot Auth. They pay on the ledger.

use farebox_plane::{
    CrawlerKey, FindCrawlerRequest, TransferRequest, find_crawler_request::By, rail::Header,
};
use farebox_wire::{
    CRAWLER, SettlementId, Usd,
    accept_payment::Rail,
    bot_auth::{Message, Signed},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Proof, Proved};
use crate::{ask::Ask, backend::BY_TOKEN, flow::Flow, quote::Quote, stop::Stop};

const EXACT_PRICE: &str = "crawler-exact-price";
const MAX_PRICE: &str = "crawler-max-price";

pub enum Credential {
    Token(String),
    /// With no token, a signature over a price pays from its org's balance.
    Signature(Signed),
    /// A price with no signature, or with one that cannot be read.
    Unsigned {
        tried: bool,
    },
}

/// Cloudflare's codes are the only reasons in its style.
pub fn error(reason: &str) -> Option<Header> {
    reason.starts_with(char::is_uppercase).then(|| Header::new("crawler-error", reason))
}

fn unsigned() -> Stop {
    Stop::refused(
        400,
        "StrongAuthRequired",
        "sign the request with Web Bot Auth, by a key of the org that pays",
    )
}

fn bad_signature(message: &str) -> Stop {
    Stop::refused(400, "InvalidSignature", message)
}

fn unreadable() -> Stop {
    bad_signature("Signature-Input and Signature hold no web-bot-auth signature")
}

impl Credential {
    pub fn signature(fields: &str) -> Self {
        let signed = fields
            .split_once('\n')
            .and_then(|(inputs, signatures)| Signed::parse(inputs, signatures));
        signed.map_or(Self::Unsigned { tried: !fields.trim().is_empty() }, Self::Signature)
    }

    pub fn proof(&self) -> Result<Proof, Stop> {
        let (id, secret) = match self {
            Self::Token(token) => (SettlementId::of_crawler_token(token), token.as_bytes()),
            Self::Signature(signed) => (
                SettlementId::of_kind("crawler signature", &signed.signature),
                &signed.signature[..],
            ),
            Self::Unsigned { tried } => return Err(if *tried { unreadable() } else { unsigned() }),
        };
        Ok(Proof { id, digest: Sha256::digest(secret).into() })
    }
}

pub fn challenge(quote: &Quote) -> [Header; 2] {
    let price = quote.amount;
    [
        Header::new(
            "crawler-payment",
            format!("realm=\"ai-crawl\" currency=\"USD\" price=\"{price}\""),
        ),
        Header::new("crawler-price", format!("USD {price}")),
    ]
}

pub fn body(ask: &Ask, quote: &Quote, header: &str) -> Value {
    json!({"error": "payment_required", "price": quote.amount, "currency": "USD", "target": ask.target(), "header": header})
}

/// Checks the price that the crawler agrees to, and returns the header that it is in.
fn agreed_price(ask: &Ask, price: Usd) -> Result<Option<&'static str>, Stop> {
    let (name, typed) = match (ask.field(EXACT_PRICE), ask.field(MAX_PRICE)) {
        (None, None) => return Ok(None),
        (Some(exact), None) => (EXACT_PRICE, exact),
        (None, Some(most)) => (MAX_PRICE, most),
        _ => {
            return Err(Stop::refused(
                400,
                "ConflictingPriceHeaders",
                "send one price header, not both",
            ));
        }
    };
    let agreed = typed
        .strip_prefix("USD ")
        .filter(|amount| amount.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'));
    match (name, agreed.and_then(|amount| amount.parse::<Usd>().ok())) {
        (_, None) => {
            Err(Stop::refused(400, "InvalidCrawlerPriceValue", "write the price as `USD 0.01`"))
        }
        (EXACT_PRICE, Some(exact)) if exact != price => {
            Err(Stop::rejected("InvalidCrawlerExactPrice", "that is not the price"))
        }
        (MAX_PRICE, Some(most)) if most < price => {
            Err(Stop::rejected("InvalidCrawlerMaxPrice", "the price is higher than that"))
        }
        _ => Ok(Some(name)),
    }
}

impl Flow {
    pub async fn verify_crawler(
        &self,
        ask: &Ask,
        credential: &Credential,
        quote: &Quote,
    ) -> Result<Proved, Stop> {
        if !quote.rails.contains(&Rail::Crawler) {
            return Err(Stop::rejected("invalid_scheme", "this listing takes no crawler payments"));
        }
        let (id, price_header) = (credential.proof()?.id, agreed_price(ask, quote.amount)?);
        let (org, mut proved) = match credential {
            Credential::Signature(signed) => {
                let org = self.signing_org(ask, signed, price_header).await?;
                (org, Proved { expires_ms: signed.expires_secs * 1000, ..Proved::default() })
            }
            _ => (
                self.token_org(ask, id, quote.amount).await?,
                Proved {
                    evidence: Some(BY_TOKEN.into()),
                    expires_ms: i64::MAX,
                    ..Proved::default()
                },
            ),
        };
        if ask.principal.as_ref().is_some_and(|caller| caller.org != org) {
            return Err(Stop::refused(
                403,
                "CrawlerForbidden",
                "the API key and the credential belong to different orgs",
            ));
        }
        proved.quote = self.check_quote_beside(ask, quote, Rail::Crawler).await?;
        Ok(Proved {
            signer: format!("{CRAWLER}:{org}"),
            nonce: id.to_string(),
            payer: Some(org),
            ..proved
        })
    }

    async fn crawler_key(&self, by: By) -> Result<Option<CrawlerKey>, Stop> {
        Ok(self.context.peers.wallets.find_crawler(FindCrawlerRequest { by: Some(by) }).await?.key)
    }

    /// The org whose key signed the request, over its own required components and `also`.
    async fn signing_org(
        &self,
        ask: &Ask,
        signed: &Signed,
        also: Option<&str>,
    ) -> Result<String, Stop> {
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
        let message =
            Message { method: &ask.method, url: &ask.url, field: &|name| ask.field(name) };
        match signed.verify(&key.public_key, &message, self.now().wall_ms / 1000) {
            true => Ok(key.org),
            false => Err(bad_signature("the signature is not valid for this request now")),
        }
    }

    /// The org that bought a token. If it has a crawler's key, the token is no use without it.
    async fn token_org(&self, ask: &Ask, id: SettlementId, price: Usd) -> Result<String, Stop> {
        let signer = match ask.field("signature-input") {
            Some(inputs) => {
                let signed = Signed::parse(&inputs, &ask.field("signature").unwrap_or_default())
                    .ok_or_else(unreadable)?;
                Some(self.signing_org(ask, &signed, None).await?)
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
            Stop::rejected(
                "PaymentFailed",
                "the token is unknown, returned, or worth less than the price",
            )
        })?;
        match signer {
            Some(signer) if signer != org => {
                Err(Stop::refused(403, "CrawlerForbidden", "the token belongs to another org"))
            }
            None if self.crawler_key(By::Org(org.clone())).await?.is_some() => Err(unsigned()),
            _ => Ok(org),
        }
    }
}
