//! Quote tokens. One binds a rail, an amount and a request to a nonce, which only a claim spends.

use farebox_kit::ids;
use farebox_wire::{accept_payment::Rail, quote_token::Claims};
use sha2::{Digest, Sha256};

use crate::{ask::Ask, flow::Flow, quote::Quote, stop::Stop};

const KIND: &str = "quote+jwt";

pub fn invalid(message: &'static str) -> Stop {
    Stop::rejected("invalid_quote", message)
}

impl Flow {
    /// The claims of a new quote, which has a nonce of its own.
    pub fn new_quote(&self, ask: &Ask, quote: &Quote, rail: Rail) -> Claims {
        let now_ms = self.now().wall_ms;
        Claims {
            iss: self.context.public_url.clone(),
            jti: ids::new_secret("q_")[..34].to_owned(),
            iat: now_ms / 1000,
            exp: (now_ms + self.context.config.quotes.life_ms.0 as i64 + 999) / 1000,
            rail,
            amount_micros: quote.amount.micros(),
            currency: "USD".into(),
            listing: ask.listing.clone(),
            route: ask.route(),
            intent: None,
        }
    }

    pub async fn sign_quote(&self, claims: &Claims) -> Result<String, Stop> {
        Ok(self.keys()?.live().await?.signing().quotes.sign(KIND, claims))
    }

    /// Checks that we made `token` for this rail, request and price, and that it can still be spent.
    pub async fn check_quote(
        &self,
        ask: &Ask,
        quote: &Quote,
        rail: Rail,
        token: &str,
    ) -> Result<Claims, Stop> {
        let keys = self.keys()?;
        let claims: Option<Claims> =
            keys.live().await?.all.iter().find_map(|key| key.quotes.verify(KIND, token));
        let claims = claims.ok_or_else(|| invalid("the quote is not signed by a current key"))?;
        for (holds, otherwise) in [
            (self.now().wall_ms < claims.exp * 1000, "the quote has expired"),
            (claims.rail == rail, "the quote is for another rail"),
            (claims.route == ask.route(), "the quote is for another request"),
            (
                claims.amount_micros == quote.amount.micros(),
                "the price has changed since the quote",
            ),
        ] {
            holds.then_some(()).ok_or_else(|| invalid(otherwise))?;
        }
        match keys.store.is_spent(Sha256::digest(&claims.jti).into()).await? {
            true => Err(invalid("another payment has spent the quote")),
            false => Ok(claims),
        }
    }

    /// The nonce of the quote that came beside a credential, if one did.
    pub async fn check_quote_beside(
        &self,
        ask: &Ask,
        quote: &Quote,
        rail: Rail,
    ) -> Result<Option<String>, Stop> {
        match ask.field(farebox_wire::quote_token::PAYMENT_QUOTE) {
            Some(token) => {
                Ok(Some(Box::pin(self.check_quote(ask, quote, rail, &token)).await?.jti))
            }
            None => Ok(None),
        }
    }
}
