//! The priced reverse proxy: it serves each listing at `/r/{id}`, as `Enforce` would.
//!
//! It keeps nothing. It calls `marketplace` for the upstream, and the rail through `Settle`.

mod confine;
mod forward;
mod relocate;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Json,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode},
    response::{IntoResponse, Response},
};
use farebox_kit::{
    ApiError, App, Context, Paid, Settle, StartError, Started, identity,
    limits::{Call, Limits, hold_until_sent},
    outbound::{HELLO, Outbound, hello},
};
use farebox_plane::{FindUpstreamRequest, Marketplace, Upstream, listing_path};

/// The `gateway` app.
pub struct GatewayApp;

struct Gateway {
    marketplace: Arc<dyn Marketplace>,
    settle: Settle,
    limits: Arc<Limits>,
    outbound: Outbound,
    public_url: String,
}

/// Where the listing that a request names is served from.
struct Route {
    listing: String,
    /// Its publisher.
    org: String,
    upstream: Upstream,
    /// The listing's public URL.
    url: String,
    /// The path below it, exactly as it was sent.
    rest: String,
    /// It was asked for by a host name of its own.
    on_site: bool,
}

#[async_trait]
impl App for GatewayApp {
    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let gateway = Arc::new(Gateway {
            marketplace: context.peers.marketplace.clone(),
            settle: Settle::for_app(context),
            limits: context.limits.clone(),
            outbound: Outbound::new(&context.config)?,
            public_url: context.public_url.clone(),
        });
        Ok(Started::direct(move |request| {
            let gateway = gateway.clone();
            Box::pin(async move { gateway.sell(request).await.into_response() })
        }))
    }
}

impl Gateway {
    async fn sell(self: Arc<Self>, request: Request) -> Result<Response, ApiError> {
        let site = request.headers().get(identity::SITE);
        let route = Arc::new(self.route(request.method(), request.uri().path(), site).await?);
        let purchase = match self.settle.read_for(&route.listing, request).await {
            Ok(purchase) => purchase,
            Err(answer) => return Ok(*answer),
        };
        let (gateway, served) = (self.clone(), route.clone());
        let reserved = self.settle.has_payment(purchase.head());
        let reserved = reserved.then(|| Arc::new(self.call(&route, &purchase.head().headers)));
        let call = reserved.clone();
        let sale = self.settle.serve(&route.listing, purchase, async move |request: Request| {
            let call = call.unwrap_or_else(|| gateway.call(&served, request.headers()).into());
            let place = call.begin(request.extensions().get::<Paid>().is_some())?;
            Ok::<_, ApiError>(hold_until_sent(place, gateway.serve(&served, request).await))
        });
        match reserved {
            // Boxed to keep the future of a request with no payment small.
            Some(call) => Box::pin(call.reserve_for(sale)).await,
            None => Ok(sale.await),
        }
    }

    fn call(&self, route: &Route, headers: &HeaderMap) -> Call {
        self.limits.caller(headers).call(&route.org, &route.listing)
    }

    async fn serve(&self, route: &Route, request: Request) -> Response {
        if route.upstream.url == HELLO {
            return Json(hello(request.extensions().get::<Paid>())).into_response();
        }
        Box::pin(forward::forward(&self.outbound, route, request)).await.into_response()
    }

    async fn route(
        &self,
        method: &Method,
        path: &str,
        site: Option<&HeaderValue>,
    ) -> Result<Route, ApiError> {
        // TRACE would echo the publisher's secret header to the buyer.
        if ["TRACE", "TRACK", "CONNECT"]
            .iter()
            .any(|name| method.as_str().eq_ignore_ascii_case(name))
        {
            return Err(ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "this method is not forwarded",
            ));
        }
        let (listing, rest) = target::split(path)?;
        let found = self
            .marketplace
            .find_upstream(FindUpstreamRequest { listing: listing.to_owned() })
            .await?;
        Ok(Route {
            listing: listing.to_owned(),
            org: found.org,
            upstream: found.upstream.ok_or_else(|| ApiError::not_found("listing"))?,
            url: match site.and_then(|site| site.to_str().ok()) {
                Some(site) => site.to_owned(),
                None => self.public_url.clone() + &listing_path(listing),
            },
            rest: rest.to_owned(),
            on_site: site.is_some(),
        })
    }
}

#[cfg(test)]
impl Route {
    fn between(public: &str, upstream: &str) -> Self {
        let upstream = Upstream { url: upstream.into(), ..Upstream::default() };
        let (listing, org, rest) = Default::default();
        Self { listing, org, upstream, url: public.into(), rest, on_site: !public.contains("/r/") }
    }
}
