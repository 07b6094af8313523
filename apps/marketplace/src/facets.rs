//! What discovery's filters match. A listing's facets are stored as one text, each between spaces.

use std::{sync::Arc, time::Duration};

use farebox_plane::{FindWalletRequest, SearchRequest, Unavailable};
use farebox_wire::{
    LEDGER_NETWORK, Usd,
    networks::{self, Family},
    quote_token,
    x402::{EXACT, UPTO, bazaar, identifier, offer_receipt, sign_in_with_x},
};

use crate::{
    Catalogue,
    listing::{Kind, Scheme, Terms},
};

const FILL_AT_ONCE: u32 = 200;
const FILL_EVERY: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(5);

fn facet(kind: &str, value: &str) -> String {
    format!(" {kind}={value} ")
}

/// A listing that names no rails takes every network that its wallet can receive on.
fn any_network(family: Family) -> String {
    facet("family", if family == Family::Evm { "evm" } else { "solana" })
}

/// The case of an EVM address does not count.
fn pay_to(address: &str) -> String {
    match Family::of_address(address) {
        Family::Evm => facet("payTo", &address.to_lowercase()),
        _ => facet("payTo", address),
    }
}

fn of(terms: &Terms, address: &str) -> String {
    if terms.sample_maximum().unwrap_or(terms.price_range().1) == Usd::ZERO {
        return String::new();
    }
    let extensions = [
        (identifier::NAME, true),
        (bazaar::NAME, terms.advert().is_some()),
        (offer_receipt::NAME, terms.signed_receipts),
        (sign_in_with_x::NAME, terms.access_seconds > 0),
        (quote_token::EXTENSION, terms.signed_quotes),
    ];
    let mut facets = vec![
        facet(
            "scheme",
            if terms.scheme == Scheme::Upto || terms.kind == Kind::Model { UPTO } else { EXACT },
        ),
        pay_to(address),
        pay_to(&networks::on_ledger(address)),
    ];
    facets.extend(
        extensions.iter().filter(|(_, has)| *has).map(|(name, _)| facet("extension", name)),
    );
    facets.extend(terms.rails.iter().map(|rail| facet("network", rail)));
    if terms.rails.is_empty() {
        facets.extend([facet("network", LEDGER_NETWORK), any_network(Family::of_address(address))]);
    }
    facets.dedup();
    facets.concat()
}

/// What a search asks for: from each pair, one or the other.
pub fn wanted(search: &SearchRequest) -> Vec<[String; 2]> {
    let network = search.network.as_ref().map(|id| {
        let named = facet("network", id);
        [Family::of_network(id).map_or(named.clone(), any_network), named]
    });
    let single = [
        search.pay_to.as_deref().map(pay_to),
        search.scheme.as_ref().map(|name| facet("scheme", name)),
        search.extension.as_ref().map(|name| facet("extension", name)),
    ];
    single.into_iter().flatten().map(|it| [it.clone(), it]).chain(network).collect()
}

impl Catalogue {
    /// A listing whose wallet is gone has none.
    pub async fn facets(&self, terms: &Terms) -> Result<String, Unavailable> {
        let found =
            self.context.peers.wallets.find_wallet(FindWalletRequest { id: terms.wallet.clone() });
        Ok(found.await?.wallet.map(|wallet| of(terms, &wallet.address)).unwrap_or_default())
    }

    /// Gives facets to the listings that an earlier release stored.
    pub async fn fill_facets(self: Arc<Self>) {
        loop {
            match self.fill_some_facets().await {
                Ok(0) => return,
                Ok(_) => tokio::time::sleep(FILL_EVERY).await,
                Err(_) => tokio::time::sleep(RETRY_AFTER).await,
            }
        }
    }

    async fn fill_some_facets(&self) -> Result<usize, Unavailable> {
        let mut filled = Vec::new();
        for listing in self.store.without_facets(FILL_AT_ONCE).await? {
            filled.push((self.facets(&listing.terms).await?, listing));
        }
        let count = filled.len();
        if count > 0 {
            self.store.add_facets(filled).await?;
        }
        Ok(count)
    }
}
