//! The priced reverse proxy: it serves each listing at `/r/{id}`, behind `Enforce`.
//!
//! It keeps nothing. It calls `marketplace` for the upstream, and the rail through `Enforce`.

mod forward;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use farebox_kit::{
    ApiError, App, Context, Enforce, Paid, Settle, StartError, Started,
    outbound::{HELLO, Outbound, hello},
};
use farebox_plane::{FindUpstreamRequest, Marketplace, Upstream, listing_path};
use tower::{Layer, ServiceExt};

/// The `gateway` app.
pub struct GatewayApp;

struct Gateway {
    marketplace: Arc<dyn Marketplace>,
    outbound: Outbound,
    public_url: String,
}

/// The listing that a request names. The price and the forwarding both follow from this one value.
#[derive(Clone)]
struct Route {
    listing: String,
    upstream: Upstream,
    /// The listing's public URL.
    url: String,
    /// The path below it, exactly as it was sent.
    rest: String,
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
            Some(head.extensions.get::<Route>()?.listing.clone())
        });
        let paid = enforce.layer(axum::handler::Handler::with_state(serve, gateway.clone()));
        let route_then_serve = async move |mut request: Request| -> Result<Response, ApiError> {
            let route = gateway.route(request.method(), request.uri().path()).await?;
            request.extensions_mut().insert(route);
            Ok(paid.oneshot(request).await.into_response())
        };
        Ok(Started::new(Router::new().fallback(route_then_serve), None))
    }
}

impl Gateway {
    async fn route(&self, method: &Method, path: &str) -> Result<Route, ApiError> {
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
            url: self.public_url.clone() + &listing_path(listing),
            listing: listing.to_owned(),
            rest: rest.to_owned(),
        })
    }
}

async fn serve(
    State(gateway): State<Arc<Gateway>>,
    Extension(route): Extension<Route>,
    request: Request,
) -> Response {
    if route.upstream.url == HELLO {
        return Json(hello(request.extensions().get::<Paid>())).into_response();
    }
    Box::pin(forward::forward(&gateway.outbound, &route, request)).await.into_response()
}
