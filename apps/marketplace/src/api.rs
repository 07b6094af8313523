//! The operations under `/v1/marketplace`.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal, ids,
    operation::{ById, Operation},
    page::PageQuery,
};
use farebox_plane::FindWalletRequest;
use farebox_wire::{CRAWLER, LEDGER_NETWORK, STRIPE, networks::Family};

use crate::{
    Catalogue,
    edit::{ListingEdit, ListingInput},
    listing::{Kind, Listing, Terms},
    store::Added,
    tools,
    view::View,
};

const MAX_LISTINGS: u32 = 20_000;
const MAX_EDIT_RACES: usize = 16;

pub fn operations() -> Vec<Operation<Catalogue>> {
    const ALL: &str = "/v1/marketplace/listings";
    const ONE: &str = "/v1/marketplace/listings/{id}";
    const FULL: &str = "The org has 20,000 listings.";
    const METERED: &str =
        "The API key can only pay and read, or only the SuperAdmin manages this kind.";
    const RACED: &str = "Other edits keep winning the race. Try again.";
    let listings = [
        Operation::new(Method::POST, ALL, create)
            .command("marketplace listings create", "Put a price on an API or a tool")
            .fails(403, METERED)
            .fails(409, "The org has 20,000 listings, or the name is taken."),
        Operation::new(Method::POST, "/v1/marketplace/imports", tools::import)
            .command(
                "marketplace imports create",
                "List all the tools of an MCP server at one price",
            )
            .columns(&["id", "tool", "price"])
            .fails(409, FULL),
        Operation::new(Method::GET, ALL, list)
            .command("marketplace listings list", "List your listings")
            .columns(&["id", "name", "price", "url"])
            .browsing(),
        Operation::new(Method::GET, ONE, get)
            .command("marketplace listings get", "Show one of your listings"),
        Operation::new(Method::PATCH, ONE, update)
            .command("marketplace listings update", "Reprice or edit a listing")
            .fails(403, METERED)
            .fails(409, RACED),
        Operation::new(Method::DELETE, ONE, delete)
            .command("marketplace listings delete", "Stop selling a listing")
            .fails(403, METERED)
            .fails(409, RACED),
    ];
    listings.into_iter().chain(crate::sites::operations()).collect()
}

farebox_kit::page_of!(ListingPage { listings: View });

impl Catalogue {
    pub fn view(&self, listing: Listing) -> View {
        View::of(listing, &self.context.public_url)
    }

    /// Stores a new listing. A tool gets its own name if that is free, and else one with a suffix.
    pub async fn publish(&self, org: &str, terms: Terms) -> Result<View, ApiError> {
        let (id, now_ms) = (ids::new_id("lst"), self.context.clock.wall_ms());
        let org = org.to_owned();
        let mut listing = Listing {
            id,
            org,
            version: 1,
            deleted: false,
            created_ms: now_ms,
            updated_ms: now_ms,
            terms,
        };
        for name in self.tool_names(&listing) {
            if let Some(tool) = &mut listing.terms.tool {
                tool.name = name;
            }
            match self.store.add(listing.clone(), MAX_LISTINGS).await? {
                Added::Listing => return Ok(self.view(listing)),
                Added::TooMany => {
                    return Err(ApiError::conflict(format!(
                        "an org can hold {MAX_LISTINGS} listings"
                    )));
                }
                Added::NameTaken => {}
            }
        }
        Err(ApiError::conflict("name: another listing of this kind has it"))
    }

    async fn owned(&self, caller: &Principal, id: &str) -> Result<Listing, ApiError> {
        let listing = self.store.get(id).await?;
        let listing = listing.filter(|listing| listing.org == caller.scope() && !listing.deleted);
        listing.ok_or_else(|| ApiError::not_found("listing"))
    }

    pub async fn check_payees(&self, org: &str, terms: &Terms) -> Result<(), ApiError> {
        self.check_splits(org, terms).await?;
        let found = self
            .context
            .peers
            .wallets
            .find_wallet(FindWalletRequest { id: terms.wallet.clone() })
            .await?;
        match found.wallet {
            Some(wallet) if wallet.org == org => self.check_rails(&terms.rails, &wallet.address),
            _ => Err(ApiError::invalid(
                "wallet: must be the id of one of your own wallets, from POST /v1/wallets",
            )),
        }
    }

    fn check_rails(&self, rails: &[String], address: &str) -> Result<(), ApiError> {
        let chains = self
            .context
            .config
            .networks
            .iter()
            .filter(|chain| chain.family == Family::of_address(address));
        let choice: Vec<_> = [LEDGER_NETWORK, CRAWLER]
            .into_iter()
            .chain(chains.map(|chain| chain.id.as_str()))
            .chain(self.context.config.stripe.as_ref().map(|_| STRIPE))
            .collect();
        rails.iter().find(|rail| !choice.contains(&rail.as_str())).map_or(Ok(()), |rail| {
            Err(ApiError::invalid(format!(
                "rails: {rail} is not set up here, or the wallet cannot receive on it; the choice is {}",
                choice.join(", ")
            )))
        })
    }

    /// Applies `change` to the current version of a listing, again if another edit wins the race.
    pub async fn revise(
        &self,
        caller: &Principal,
        id: &str,
        change: impl Fn(&mut Listing) -> Result<(), ApiError>,
    ) -> Result<View, ApiError> {
        for _ in 0..MAX_EDIT_RACES {
            let mut listing = self.owned(caller, id).await?;
            check_manager(caller, &listing.terms)?;
            change(&mut listing)?;
            if !listing.deleted {
                self.check_payees(&listing.org, &listing.terms).await?;
            }
            (listing.version, listing.updated_ms) =
                (listing.version + 1, self.context.clock.wall_ms());
            if self.store.replace(listing.clone()).await? {
                return Ok(self.view(listing));
            }
        }
        Err(ApiError::conflict("the listing keeps changing; try again"))
    }
}

fn check_manager(caller: &Principal, terms: &Terms) -> Result<(), ApiError> {
    match terms.metered.is_none() || caller.super_admin {
        true => Ok(()),
        false => Err(ApiError::forbidden(format!(
            "only the SuperAdmin manages a listing of kind `{}`",
            terms.kind.as_str()
        ))),
    }
}

async fn create(
    app: Arc<Catalogue>,
    caller: Principal,
    input: ListingInput,
) -> Result<View, ApiError> {
    let (org, mut terms) = (caller.scope(), input.into_terms()?);
    check_manager(&caller, &terms)?;
    if terms.kind == Kind::TopUp && org != caller.org {
        return Err(ApiError::invalid(
            "kind: a top-up is paid to the operator's own wallet, so list it without X-Org-Id",
        ));
    }
    app.check_payees(org, &terms).await?;
    app.read_missing_schema(&mut terms).await?;
    app.publish(org, terms).await
}

async fn list(
    app: Arc<Catalogue>,
    caller: Principal,
    query: PageQuery,
) -> Result<ListingPage, ApiError> {
    let page = query.page()?;
    let rows = app.store.list(caller.scope().to_owned(), page).await?;
    Ok(page
        .finish(rows.into_iter().map(|(seq, listing)| (seq, app.view(listing))).collect())
        .into())
}

async fn get(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    Ok(app.view(app.owned(&caller, &input.id).await?))
}

async fn update(
    app: Arc<Catalogue>,
    caller: Principal,
    edit: ListingEdit,
) -> Result<View, ApiError> {
    app.revise(&caller, &edit.id, |listing| edit.clone().apply(&mut listing.terms)).await
}

async fn delete(app: Arc<Catalogue>, caller: Principal, input: ById) -> Result<View, ApiError> {
    let delete = |listing: &mut Listing| {
        listing.deleted = true;
        Ok(())
    };
    app.revise(&caller, &input.id, delete).await
}
