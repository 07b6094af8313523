//! What is priced, and which wallet is paid. It calls `iam`, `ledger` and `wallets`, and reads the tools of
//! publishers' MCP servers.

mod advert;
mod api;
mod check;
mod edit;
mod facets;
mod input;
mod listing;
mod meter;
mod metered;
mod paths;
mod pattern;
mod plan;
mod rails;
mod scheme;
mod sites;
mod splits;
mod sql;
mod store;
mod takedown;
mod tools;
mod view;

use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use farebox_kit::{
    App, Context, Provides, StartError, Started,
    db::Schema,
    operation::{self, Spec},
    words,
};
use farebox_plane::{
    Empty, Entry, FindMeteredReply, FindMeteredRequest, FindNamesReply, FindNamesRequest,
    FindServerReply, FindServerRequest, FindSiteReply, FindSiteRequest, FindToolReply,
    FindToolRequest, FindUpstreamReply, FindUpstreamRequest, Marketplace, McpServer, OrgIds,
    PriceReply, PriceRequest, SearchReply, SearchRequest, Unavailable, price_reply::Price,
};

use self::store::Store;

/// How many bundles, nodes and models the price list shows.
const MAX_METERED: u32 = 1000;

/// The `marketplace` app.
pub struct MarketplaceApp;

struct Catalogue {
    store: Arc<dyn Store>,
    mcp: farebox_mcp::Client,
    /// Held while an import is stored, so that two at once list no tool twice.
    importing: tokio::sync::Mutex<()>,
    /// The org that fees go to.
    operator: tokio::sync::OnceCell<String>,
    context: Context,
}

#[async_trait]
impl App for MarketplaceApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let db = context.open(sql::SCHEMA).await?;
        context.retire(&db, sql::RETIRE);
        let store = Arc::new(sql::Sql::new(db));
        let (mcp, importing) = (farebox_mcp::Client::new(&context.config)?, Default::default());
        let catalogue = Arc::new(Catalogue {
            store,
            mcp,
            importing,
            operator: Default::default(),
            context: context.clone(),
        });
        context.tasks.spawn(
            context.stopping.clone().run_until_cancelled_owned(catalogue.clone().fill_facets()),
        );
        Ok(Started::new(
            operation::routes(&catalogue, api::operations()),
            Some(Provides::Marketplace(catalogue)),
        ))
    }
}

#[async_trait]
impl Marketplace for Catalogue {
    async fn price(&self, request: PriceRequest) -> Result<PriceReply, Unavailable> {
        let Some(listing) = self.store.for_sale(&request.listing).await? else {
            return Ok(PriceReply::default());
        };
        let Some(price) = listing.price(&request) else { return Ok(PriceReply::default()) };
        // A debt is for calls that have been served, and while it is due it keeps its payer from all others.
        let is_debt = listing.terms.kind == listing::Kind::Model && !request.is_maximum;
        let is_closed = !is_debt && self.is_closed(&listing).await?;
        let mut offer = match price {
            Price::Priced(offer) => offer,
            // Its free paths close too, except to the holders of its passes.
            Price::Free(_) if is_closed => listing.offer(listing.terms.price_range().1),
            free => return Ok(PriceReply { price: Some(free) }),
        };
        offer.is_closed = is_closed;
        self.confine(&mut offer).await?;
        self.add_fee(&mut offer).await?;
        Ok(PriceReply { price: Some(Price::Priced(offer)) })
    }

    async fn find_names(&self, request: FindNamesRequest) -> Result<FindNamesReply, Unavailable> {
        let mut reply = FindNamesReply::default();
        for (id, name, is_deleted) in self.store.names(request.listings).await? {
            reply.deleted.extend(is_deleted.then(|| id.clone()));
            reply.names.insert(id, name);
        }
        Ok(reply)
    }

    async fn find_metered(
        &self,
        request: FindMeteredRequest,
    ) -> Result<FindMeteredReply, Unavailable> {
        let url = &self.context.public_url;
        let listings = match &request.key {
            Some(key) => match self.store.tool(key).await?.filter(|it| !it.deleted) {
                Some(it) => it.metered(url, self.is_closed(&it).await?).into_iter().collect(),
                None => Vec::new(),
            },
            None => {
                let suspended = self.context.peers.iam.find_suspended(Empty {}).await?.orgs;
                let mut all = self.store.metered(MAX_METERED).await?;
                all.retain(|it| {
                    !(it.terms.private || it.takedown.is_some() || suspended.contains(&it.org))
                });
                all.iter().filter_map(|it| it.metered(url, false)).collect()
            }
        };
        Ok(FindMeteredReply { listings })
    }

    async fn find_upstream(
        &self,
        request: FindUpstreamRequest,
    ) -> Result<FindUpstreamReply, Unavailable> {
        let id = match request.listing.contains('_') {
            true => Some(request.listing),
            false => self.store.by_slug(&request.listing.to_ascii_lowercase()).await?,
        };
        let listing = self.store.for_sale(&id.unwrap_or_default()).await?;
        // A tool is reached only over MCP, and a node or a model only where it is metered.
        let route = listing.filter(|listing| listing.terms.kind == listing::Kind::Route);
        let reply = |listing: Arc<listing::Listing>| FindUpstreamReply {
            upstream: listing.terms.upstream(),
            org: listing.org.clone(),
            listing: listing.id.clone(),
            pass_authorization: listing.terms.pass_authorization,
            pass_cors: listing.terms.pass_cors,
            max_body_bytes: listing.terms.max_body_bytes.map(u64::from),
            service_url: listing.terms.service_url.clone(),
        };
        Ok(route.map(reply).unwrap_or_default())
    }

    async fn find_site(&self, request: FindSiteRequest) -> Result<FindSiteReply, Unavailable> {
        Ok(FindSiteReply { listing: self.store.site(&request.host).await? })
    }

    async fn find_server(
        &self,
        request: FindServerRequest,
    ) -> Result<FindServerReply, Unavailable> {
        let found = self.store.server(&request.name).await?;
        Ok(FindServerReply {
            server: found.map(|it| McpServer { title: it.title, instructions: it.instructions }),
        })
    }

    async fn find_tool(&self, request: FindToolRequest) -> Result<FindToolReply, Unavailable> {
        let found = match &request.server {
            Some(server) => self.store.server_tool(server, &request.name).await?,
            None => self.store.tool(&request.name).await?,
        };
        let Some(listing) = found.filter(|listing| listing.terms.tool.is_some()) else {
            return Ok(FindToolReply::default());
        };
        Ok(FindToolReply {
            entry: Some(listing.entry(&self.context.public_url)),
            upstream: listing.terms.upstream(),
            upstream_tool: listing.terms.tool.and_then(|tool| tool.upstream_name),
            deleted: listing.deleted,
        })
    }

    async fn search(&self, mut request: SearchRequest) -> Result<SearchReply, Unavailable> {
        request.words.iter_mut().for_each(|word| *word = words::wanted(word));
        let (iam, network) = (&self.context.peers.iam, request.network.clone());
        let suspended = iam.find_suspended(Empty {}).await?.orgs;
        let (store, public_url) = (self.store.clone(), self.context.public_url.clone());
        let search = async move {
            let is_one = request.listing.is_some();
            let (listings, total) = match request.server.take() {
                Some(server) => store.server_tools(server, request.limit, request.offset).await?,
                None => store.search(request, suspended).await?,
            };
            let entries = listings.iter().map(|listing| {
                let routes = (is_one && listing.terms.tool.is_none()).then(|| listing.routes());
                Entry { routes: routes.unwrap_or_default(), ..listing.entry(&public_url) }
            });
            Ok::<_, Unavailable>(SearchReply { entries: entries.collect(), total })
        };
        // With a process for each app, the caller's lane is not this one's.
        let found = self.context.limits.caller(&HeaderMap::new()).browse(search).await;
        let mut found = found.map_err(|refusal| Unavailable::new("marketplace", refusal))??;
        let orgs = found.entries.iter().filter_map(|entry| Some(entry.offer.as_ref()?.org.clone()));
        let names = iam.find_org_names(OrgIds { orgs: orgs.collect() }).await?.names;
        for Entry { offer, publisher, .. } in &mut found.entries {
            let Some(offer) = offer else { continue };
            *publisher = names.get(&offer.org).cloned().unwrap_or_default();
            self.confine(offer).await?;
            // The stored facets know nothing of which rails the operator allows.
            let is_left_out = |id: &String| !offer.rails.is_empty() && !offer.rails.contains(id);
            offer.is_closed |= network.as_ref().is_some_and(is_left_out);
        }
        Ok(found)
    }
}
