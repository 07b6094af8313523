//! Which rails a listing may use: those that are set up, and that the operator allows publishers.

use farebox_kit::ApiError;
use farebox_plane::{Offer, Unavailable};
use farebox_wire::{CRAWLER, LEDGER_NETWORK, STRIPE, networks::Family};

use crate::Catalogue;

/// A listing that names no rails takes every network, and neither of these.
pub fn is_network(rail: &str) -> bool {
    rail != STRIPE && rail != CRAWLER
}

impl Catalogue {
    /// None if `org` may use any. The operator may, since its top-ups are paid on chains.
    async fn allowed_rails(&self, org: &str) -> Result<Option<&[String]>, Unavailable> {
        let allowed = &self.context.config.marketplace.rails[..];
        Ok((!allowed.is_empty() && self.operator().await? != org).then_some(allowed))
    }

    /// The rails on which `org` can be paid at `address`.
    pub async fn usable_rails(&self, org: &str, address: &str) -> Result<Vec<&str>, Unavailable> {
        let (config, allowed) = (&self.context.config, self.allowed_rails(org).await?);
        let chains =
            config.networks.iter().filter(|chain| chain.family == Family::of_address(address));
        let set_up = [LEDGER_NETWORK, CRAWLER]
            .into_iter()
            .chain(chains.map(|chain| chain.id.as_str()))
            .chain(config.stripe.as_ref().map(|_| STRIPE));
        Ok(set_up
            .filter(|rail| allowed.is_none_or(|all| all.iter().any(|it| it == rail)))
            .collect())
    }

    pub async fn check_rails(
        &self,
        org: &str,
        rails: &[String],
        address: &str,
    ) -> Result<(), ApiError> {
        let choice = self.usable_rails(org, address).await?;
        let Some(rail) = rails.iter().find(|rail| !choice.contains(&rail.as_str())) else {
            return Ok(());
        };
        let why = match self.allowed_rails(org).await?.is_some_and(|all| !all.contains(rail)) {
            true => "is not among those that the operator allows",
            false => "is not set up here, or the wallet cannot receive on it",
        };
        Err(ApiError::invalid(format!("rails: {rail} {why}; the choice is {}", choice.join(", "))))
    }

    /// Keeps an offer to the rails that are allowed now. With none left, it is closed.
    pub async fn confine(&self, offer: &mut Offer) -> Result<(), Unavailable> {
        let Some(allowed) = self.allowed_rails(&offer.org).await? else { return Ok(()) };
        let kept: Vec<_> = match offer.rails.is_empty() {
            true => allowed.iter().filter(|rail| is_network(rail)).cloned().collect(),
            false => offer.rails.iter().filter(|rail| allowed.contains(rail)).cloned().collect(),
        };
        match kept.is_empty() {
            true => offer.is_closed = true,
            false => offer.rails = kept,
        }
        Ok(())
    }
}
