//! The priced reverse proxy: it serves each listing at `/r/{id}` and `/r/{slug}`, as `Enforce` would.
//!
//! It keeps nothing. It calls `marketplace` for the upstream, and the rail through `Settle`.

mod confine;
mod cors;
mod forward;
mod relocate;
mod route;
mod spool;
mod target;
mod websocket;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Json,
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderMap, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use farebox_kit::{
    ApiError, App, Context, Paid, Settle, StartError, Started,
    cors::preflight,
    identity,
    limits::{Call, hold_until_sent},
    outbound::{HELLO, Outbound, hello},
    settle::{Opening, Purchase, Sale},
};

use self::route::Route;

/// The `gateway` app.
pub struct GatewayApp;

struct Gateway {
    context: Context,
    settle: Settle,
    outbound: Outbound,
}

#[async_trait]
impl App for GatewayApp {
    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let (settle, outbound) = (Settle::for_app(context), Outbound::new(&context.config)?);
        let gateway = Arc::new(Gateway { context: context.clone(), settle, outbound });
        Ok(Started::direct(move |request| Box::pin(gateway.clone().answer(request))))
    }
}

impl Gateway {
    async fn answer(self: Arc<Self>, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let mut head = Box::new(head);
        let route = self.route(&mut head).await.map(Arc::new);
        let open_preflight = preflight(&head.method, &head.headers);
        let has_foreign_token = head.headers.contains_key(identity::FOREIGN_TOKEN);
        match (route, open_preflight) {
            (Ok(route), Some(_)) if route.pass_cors => cors::answer_preflight(
                Box::pin(self.policy(&route, cors::preflight_for(&head))).await,
            ),
            (_, Some(answer)) => answer,
            (Err(error), _) => error.into_response(),
            (Ok(route), _) if has_foreign_token && !route.pass_authorization => {
                identity::bad_key().into_response()
            }
            (Ok(route), _) if route.pass_cors => {
                Box::pin(self.sell_by_its_policy(route, head, body)).await
            }
            (Ok(route), _) => self.sell(route, head, body).await,
        }
    }

    async fn sell_by_its_policy(
        self: Arc<Self>,
        route: Arc<Route>,
        head: Box<Parts>,
        body: Body,
    ) -> Response {
        let preflight = cors::preflight_for(&head);
        let mut answer = self.clone().sell(route.clone(), head, body).await;
        if answer.extensions().get::<cors::FromUpstream>().is_none() {
            cors::adopt(&mut answer, &self.policy(&route, preflight).await);
        }
        cors::finish(answer)
    }

    /// Asks the upstream for its CORS policy. One that does not answer allows nothing.
    async fn policy(&self, route: &Route, preflight: Option<Request>) -> HeaderMap {
        let Some(preflight) = preflight else { return HeaderMap::new() };
        let answer = self.serve(route, &self.call(route, preflight.headers()), preflight).await;
        answer.map(|answer| cors::policy_of(&answer)).unwrap_or_default()
    }

    async fn sell(
        self: Arc<Self>,
        route: Arc<Route>,
        head: Box<Parts>,
        mut body: Body,
    ) -> Response {
        let from_buyer =
            head.headers.contains_key(identity::UPGRADE).then(|| std::mem::take(&mut body));
        let purchase = if body.is_end_stream() {
            Purchase::empty(head)
        } else {
            // Boxed to keep the future of a request with no body small.
            match Box::pin(self.read(&route, head, body)).await {
                Ok(purchase) => purchase,
                Err(answer) => return *answer,
            }
        };
        let answer = match self.settle.open(&route.listing, purchase).await {
            Opening::Answered(answer) => return answer,
            // Boxed to keep the future of a request with no payment small.
            Opening::Free(request) => {
                let call = self.call(&route, request.headers());
                Box::pin(self.serve(&route, &call, *request)).await.into_response()
            }
            Opening::Paying(sale) => Box::pin(self.sell_with_a_place(route, sale)).await,
        };
        match from_buyer.filter(|_| answer.status() == StatusCode::SWITCHING_PROTOCOLS) {
            Some(from_buyer) => websocket::open(
                answer,
                from_buyer,
                self.context.config.gateway.websocket_life_ms.duration(),
            ),
            None => answer,
        }
    }

    async fn sell_with_a_place(self: &Arc<Self>, route: Arc<Route>, sale: Sale) -> Response {
        let reserved = Arc::new(self.call(&route, sale.headers()));
        let (gateway, call) = (self.clone(), reserved.clone());
        let handler = async move |request: Request| gateway.serve(&route, &call, request).await;
        reserved.reserve_for(self.settle.sell(sale, handler)).await.into_response()
    }

    /// A body that may be larger than those that are held in memory goes to disk.
    async fn read(
        &self,
        route: &Route,
        head: Box<Parts>,
        body: Body,
    ) -> Result<Purchase, Box<Response>> {
        let upload = self.settle.screen(&route.listing, &head, body, route.max_body_bytes).await?;
        let purchase = if upload.most_bytes() > self.context.config.max_body_bytes {
            let (folder, share) =
                (self.context.data_dir.clone(), self.context.limits.caller(&head.headers).disk());
            Box::pin(spool::spool(folder, head, upload, share)).await
        } else {
            self.settle.hold(head, upload).await
        };
        purchase.map_err(|error| error.into_response().into())
    }

    fn call(&self, route: &Route, headers: &HeaderMap) -> Call {
        self.context.limits.caller(headers).call(&route.org, &route.listing)
    }

    async fn serve(
        &self,
        route: &Route,
        call: &Call,
        request: Request,
    ) -> Result<Response, ApiError> {
        let paid = request.extensions().get::<Paid>();
        let place = call.begin(paid.is_some())?;
        if route.upstream.url == HELLO {
            return Ok(Json(hello(paid)).into_response());
        }
        let mut answer = Box::pin(forward::forward(&self.outbound, route, request)).await?;
        if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(hold_until_sent(place, answer));
        }
        answer.extensions_mut().insert(websocket::Place(place.into()));
        Ok(answer)
    }
}
