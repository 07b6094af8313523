//! Cards: Payment authentication with a shared payment token, and PaymentIntents that the buyer
//! confirms with Stripe.

use axum::http::{StatusCode, Uri};
use farebox_plane::rail::{Header, Rendering};
use farebox_wire::{
    STRIPE, SettlementId,
    accept_payment::Rail,
    payment_auth::{self, Challenge, PROBLEM_JSON, Problem},
    quote_token::{self, Claims},
};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Credential, Proof, Proved, signed_quote};
use crate::{ask::Ask, backend::Order, flow::Flow, quote::Quote, stop::Stop};

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::MethodUnsupported => Self::refused(400, problem.code(), problem.title()),
            _ => Self::rejected(problem.code(), problem.title()),
        }
    }
}

pub fn needs_tls() -> Stop {
    Stop::refused(421, "tls_required", "a card is taken only over TLS")
}

pub fn read(token: &str) -> Result<Credential, Stop> {
    match payment_auth::Credential::parse(token) {
        Err(Problem::MethodUnsupported) => Err(Problem::MethodUnsupported.into()),
        parsed => Ok(Credential::PaymentAuth(parsed.map(Box::new))),
    }
}

/// The token is left out, so that one challenge is one payment whichever token comes with it.
pub fn proof(credential: &payment_auth::Credential) -> Proof {
    let challenge = &credential.challenge;
    let digest =
        Sha256::new().chain_update(&challenge.id).chain_update(challenge.slots()).finalize().into();
    Proof { id: SettlementId::of_kind("stripe charge", challenge.id.as_bytes()), digest }
}

fn intent_id(nonce: &str) -> SettlementId {
    SettlementId::of_kind("stripe intent", nonce.as_bytes())
}

pub fn intent_proof(token: &str) -> Result<Proof, Stop> {
    let claims: Claims = quote_token::unverified(token)
        .ok_or_else(|| signed_quote::invalid("Payment-Quote is not a quote token"))?;
    Ok(Proof { id: intent_id(&claims.jti), digest: Sha256::digest(token).into() })
}

/// The problem document for one of the flow's reasons, if that status has one.
pub fn problem(status: u16, reason: &str) -> Option<Rendering> {
    let body = match (Problem::of_code(reason), status) {
        (_, 413 | 421 | 500) => return None,
        (Some(problem), _) => problem.document(status),
        (None, 402) if reason == "payment_required" => Problem::PaymentRequired.document(status),
        (None, 402) if ["payment_spent", "invalid_transaction_state", "invalid_quote"].contains(&reason) => Problem::InvalidChallenge.document(status),
        (None, 402) => Problem::VerificationFailed.document(status),
        (None, _) => json!({"type": "about:blank", "title": StatusCode::from_u16(status).ok()?.canonical_reason(), "status": status}).to_string(),
    };
    Some(Rendering { headers: vec![Header::new("content-type", PROBLEM_JSON)], body: Some(body) })
}

fn realm(ask: &Ask) -> String {
    ask.url
        .split('/')
        .take(3)
        .collect::<Vec<_>>()
        .join("/")
        .parse::<Uri>()
        .ok()
        .and_then(|url| url.host().map(String::from))
        .unwrap_or_default()
}

/// No address signs for a card, so each payment stands alone, and none covers another.
fn proved(ask: &Ask, nonce: String, order: &Order, expires_secs: i64) -> Proved {
    Proved {
        signer: format!("{STRIPE}:{nonce}"),
        payer: ask.principal.as_ref().map(|principal| principal.org.clone()),
        evidence: Some(json!(order).to_string()),
        expires_ms: expires_secs * 1000,
        nonce,
        ..Proved::default()
    }
}

impl Flow {
    /// The value of `WWW-Authenticate`, which shares its nonce and its expiry with `claims`.
    pub async fn charge_challenge(
        &self,
        ask: &Ask,
        quote: &Quote,
        claims: &Claims,
    ) -> Result<String, Stop> {
        let request = payment_auth::charge_request(
            quote.cents()?,
            &claims.jti,
            &self.stripe()?.config.network_id,
        );
        let opaque = json!({"intent_id": claims.jti, "provider": STRIPE, "route": claims.route});
        let keys = self.keys()?.live().await?;
        let challenge = Challenge::new(
            &keys.signing().binding,
            &realm(ask),
            &request,
            claims.exp,
            ask.digest(),
            Some(&opaque),
        );
        challenge.render().ok_or_else(|| {
            Stop::refused(500, "challenge_too_large", "the challenge would be over 8 KiB")
        })
    }

    pub async fn verify_charge(
        &self,
        ask: &Ask,
        credential: &payment_auth::Credential,
        quote: &Quote,
    ) -> Result<Proved, Stop> {
        if !quote.rails.contains(&Rail::Mpp) {
            return Err(Problem::MethodUnsupported.into());
        }
        let keys: Vec<_> =
            self.keys()?.live().await?.all.iter().map(|key| key.binding.clone()).collect();
        let charge = credential.verify(
            &keys,
            &realm(ask),
            self.now().wall_ms / 1000,
            ask.digest().as_deref(),
        )?;
        let nonce = charge.opaque["intent_id"]
            .as_str()
            .filter(|_| charge.opaque["route"] == ask.route().as_str())
            .ok_or(Problem::InvalidChallenge)?;
        match charge.cents.cmp(&quote.cents()?) {
            std::cmp::Ordering::Less => return Err(Problem::PaymentInsufficient.into()),
            std::cmp::Ordering::Greater => return Err(Problem::InvalidChallenge.into()),
            std::cmp::Ordering::Equal => {}
        }
        let spends = self.check_quote_beside(ask, quote, Rail::Mpp).await?;
        let order = Order::Charge {
            token: credential.spt.clone(),
            field: self.stripe()?.token_field().into(),
        };
        Ok(Proved { quote: spends, ..proved(ask, nonce.into(), &order, charge.expires_secs) })
    }

    /// Makes the PaymentIntent for `claims`, and returns its client secret, which is not kept.
    pub async fn open_intent(
        &self,
        ask: &Ask,
        quote: &Quote,
        claims: &mut Claims,
    ) -> Result<String, Stop> {
        self.limits.admit_intent(ask, self.now().steady_ms)?;
        let settlement = intent_id(&claims.jti);
        let (id, client_secret) = self.stripe()?.open_intent(settlement, quote.cents()?).await?;
        self.keys()?.store.add_intent(id.clone(), settlement, claims.exp * 1000).await?;
        claims.intent = Some(id);
        Ok(client_secret)
    }

    pub async fn verify_intent(
        &self,
        ask: &Ask,
        token: &str,
        quote: &Quote,
    ) -> Result<Proved, Stop> {
        let claims = self.check_quote(ask, quote, Rail::Stripe, token).await?;
        let intent = claims.intent.filter(|_| quote.rails.contains(&Rail::Stripe));
        let intent = intent.ok_or_else(|| signed_quote::invalid("the quote has no PaymentIntent; ask with Accept-Payment: stripe;intent=payment_intent"))?;
        self.stripe()?.check_authorised(&intent, quote.cents()?).await?;
        Ok(proved(ask, claims.jti, &Order::Capture { intent }, claims.exp))
    }
}
