//! The priced reverse proxy: it serves each listing at `/r/{id}`, behind `Enforce`.
//!
//! It keeps nothing. It calls `marketplace` for the upstream, and the rail through `Enforce`.

mod confine;
mod forward;
mod relocate;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Json,
    extract::Request,
    http::{HeaderValue, Method, StatusCode},
    response::{IntoResponse, Response},
};
use farebox_kit::{
    ApiError, App, Context, Enforce, Paid, Settle, StartError, Started, identity,
    outbound::{HELLO, Outbound, hello},
};
use farebox_plane::{FindUpstreamRequest, Marketplace, Upstream, listing_path};
use futures_util::FutureExt;
use tower::{Layer, Service, service_fn};

/// The `gateway` app.
pub struct GatewayApp;

struct Gateway {
    marketplace: Arc<dyn Marketplace>,
    outbound: Outbound,
    public_url: String,
}

/// Where the listing that a request names is served from.
struct Route {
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
            outbound: Outbound::new(&context.config)?,
            public_url: context.public_url.clone(),
        });
        let enforce = Enforce::by(Settle::for_app(context), |head| {
            Some(target::listing(head.uri.path())?.to_owned())
        });
        Ok(Started::direct(move |request| {
            let (gateway, enforce) = (gateway.clone(), enforce.clone());
            Box::pin(async move {
                let route = match gateway
                    .route(
                        request.method(),
                        request.uri().path(),
                        request.headers().get(identity::SITE),
                    )
                    .await
                {
                    Ok(route) => Arc::new(route),
                    Err(error) => return error.into_response(),
                };
                let paid = service_fn(move |request| {
                    serve(gateway.clone(), route.clone(), request).map(Ok)
                });
                enforce.layer(paid).call(request).await.into_response()
            })
        }))
    }
}

impl Gateway {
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

async fn serve(gateway: Arc<Gateway>, route: Arc<Route>, request: Request) -> Response {
    if route.upstream.url == HELLO {
        return Json(hello(request.extensions().get::<Paid>())).into_response();
    }
    Box::pin(forward::forward(&gateway.outbound, &route, request)).await.into_response()
}

#[cfg(test)]
impl Route {
    fn between(public: &str, upstream: &str) -> Self {
        let upstream = Upstream { url: upstream.into(), ..Upstream::default() };
        Self { upstream, url: public.into(), rest: String::new(), on_site: !public.contains("/r/") }
    }
}
