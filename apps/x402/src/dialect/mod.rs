//! Dialects read a credential into the flow, and render its outcome. They move no money.

pub mod card;
pub mod crawler;
pub mod page;
mod signed_quote;
pub mod x402;

use farebox_plane::rail::{Dialect, Header, Refusal, Rendering};
use farebox_wire::{
    LEDGER_NETWORK, STRIPE, SettlementId,
    payment_auth::{self, PAYMENT_RECEIPT, Problem},
    transfer::Transfer,
    x402::PaymentPayload,
};

use crate::{claim::Claim, stop::Stop};

/// A credential, read but not yet verified.
pub enum Credential {
    /// It has no transfer when the scheme or the network is of a kind that the rail cannot read.
    X402(Box<PaymentPayload>, Option<Transfer>),
    PaymentAuth(Result<Box<payment_auth::Credential>, Problem>),
    /// A quote that names a PaymentIntent.
    Intent(String),
    Crawler(crawler::Credential),
}

/// What tells one payment from another.
#[derive(Clone, Copy)]
pub struct Proof {
    pub id: SettlementId,
    /// A hash of what only its buyer has.
    pub digest: [u8; 32],
}

/// What verifying a credential adds to its claim.
#[derive(Default)]
pub struct Proved {
    pub signer: String,
    pub nonce: String,
    pub payer: Option<String>,
    /// It is sound, and the payer lacks the funds.
    pub short: bool,
    pub evidence: Option<String>,
    pub expires_ms: i64,
    /// The nonce of its signed quote.
    pub quote: Option<String>,
}

impl Credential {
    pub fn read(dialect: Dialect, text: &str) -> Result<Self, Stop> {
        Ok(match dialect {
            Dialect::X402 => x402::read(text)?,
            Dialect::PaymentAuth => card::read(text)?,
            Dialect::StripeIntent => Self::Intent(text.to_owned()),
            Dialect::CrawlerToken => {
                Self::Crawler(crawler::Credential::Token(text.trim().to_owned()))
            }
            Dialect::CrawlerSignature => Self::Crawler(crawler::Credential::signature(text)),
        })
    }

    /// The error says why it can never be a payment.
    pub fn proof(&self) -> Result<Proof, Stop> {
        match self {
            Self::X402(envelope, transfer) => x402::transfer(envelope, transfer)
                .map(|transfer| Proof { id: transfer.settlement_id(), digest: transfer.digest() }),
            Self::PaymentAuth(credential) => {
                Ok(card::proof(credential.as_ref().map_err(|problem| Stop::from(*problem))?))
            }
            Self::Intent(quote) => card::intent_proof(quote),
            Self::Crawler(credential) => credential.proof(),
        }
    }

    /// The network whose backend would move its money.
    pub fn network(&self) -> &str {
        match self {
            Self::X402(envelope, _) => &envelope.accepted.network,
            Self::PaymentAuth(_) | Self::Intent(_) => STRIPE,
            Self::Crawler(_) => LEDGER_NETWORK,
        }
    }
}

/// The JSON for `PAYMENT-RESPONSE`, or else the headers that stand for it.
pub fn receipt(dialect: Dialect, claim: &Claim) -> (String, Vec<Header>) {
    let header = match (dialect, claim.progress.settled_ms) {
        (Dialect::X402, _) | (_, None) => return (claim.payment_response(), Vec::new()),
        (Dialect::PaymentAuth | Dialect::StripeIntent, Some(settled_ms)) => Header::new(
            PAYMENT_RECEIPT,
            payment_auth::receipt(
                claim.progress.tx_hash.as_deref().unwrap_or_default(),
                settled_ms / 1000,
            ),
        ),
        (Dialect::CrawlerToken | Dialect::CrawlerSignature, _) => {
            Header::new("crawler-charged", format!("USD {}", claim.amount))
        }
    };
    (String::new(), vec![header])
}

/// Puts a refusal in the words of the dialect that it answers.
pub fn reword(dialect: Dialect, mut refusal: Refusal) -> Refusal {
    let rendering = match dialect {
        Dialect::PaymentAuth => card::problem(refusal.status as u16, &refusal.reason),
        _ => crawler::error(&refusal.reason)
            .map(|error| Rendering { headers: vec![error], body: None }),
    };
    refusal.rendering = refusal.rendering.take().or(rendering);
    refusal
}
