//! Quote tokens. One binds a method, an amount and a request to a nonce, which only a claim spends.

use std::sync::Arc;

use farebox_kit::{Context, ids};
use farebox_wire::{
    accept_payment::PaymentMethod,
    quote_token::{Claims, PAYMENT_QUOTE},
};
use sha2::{Digest, Sha256};

use super::{Keyring, Quoted};
use crate::{
    claim::{error::FlowError, quote::Quote, request::PaymentRequest},
    store::Quotes,
};

const KIND: &str = "quote+jwt";

/// Makes and checks quote tokens, for every dialect.
pub struct QuoteTokens {
    pub keys: Keyring,
    context: Context,
}

impl QuoteTokens {
    pub fn new(store: Arc<dyn Quotes>, context: &Context) -> Arc<Self> {
        Arc::new(Self { keys: Keyring::new(store, context), context: context.clone() })
    }

    /// A new quote, which has a nonce of its own.
    pub fn draft(&self, request: &PaymentRequest, quote: &Quote, method: PaymentMethod) -> Quoted {
        let now_ms = self.context.clock.wall_ms();
        let claims = Claims {
            iss: self.context.public_url.clone(),
            jti: ids::new_secret("q_")[..34].to_owned(),
            iat: now_ms / 1000,
            exp: (now_ms + self.context.config.quotes.life_ms.0 as i64 + 999) / 1000,
            rail: method,
            amount_micros: quote.amount.micros(),
            currency: "USD".into(),
            listing: request.listing.clone(),
            route: request.route(),
            intent: None,
        };
        Quoted { claims, client_secret: None }
    }

    pub async fn sign(&self, claims: &Claims) -> Result<String, FlowError> {
        Ok(self.keys.live().await?.signing().quotes.sign(KIND, claims))
    }

    /// Checks that we made `token` for this method, request and price, and that it can still be spent.
    pub async fn check(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
        method: PaymentMethod,
        token: &str,
    ) -> Result<Claims, FlowError> {
        let keys = &self.keys;
        let claims: Option<Claims> =
            keys.live().await?.all.iter().find_map(|key| key.quotes.verify(KIND, token));
        let claims = claims
            .ok_or_else(|| FlowError::bad_quote("the quote is not signed by a current key"))?;
        for (holds, otherwise) in [
            (self.context.clock.wall_ms() < claims.exp * 1000, "the quote has expired"),
            (claims.rail == method, "the quote is for another rail"),
            (claims.route == request.route(), "the quote is for another request"),
            (
                claims.amount_micros == quote.amount.micros(),
                "the price has changed since the quote",
            ),
        ] {
            holds.then_some(()).ok_or_else(|| FlowError::bad_quote(otherwise))?;
        }
        match keys.store.is_spent(Sha256::digest(&claims.jti).into()).await? {
            true => Err(FlowError::bad_quote("another payment has spent the quote")),
            false => Ok(claims),
        }
    }

    /// The nonce of the quote that came beside a credential, if one did.
    pub async fn check_beside(
        &self,
        request: &PaymentRequest,
        quote: &Quote,
        method: PaymentMethod,
    ) -> Result<Option<String>, FlowError> {
        match request.field(PAYMENT_QUOTE) {
            Some(token) => {
                Ok(Some(Box::pin(self.check(request, quote, method, &token)).await?.jti))
            }
            None => Ok(None),
        }
    }
}
