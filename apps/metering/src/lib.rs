//! Two ways to bill: credits that are bought ahead for calls to nodes, and calls to models that are
//! paid for afterwards, on credit or out of a signed maximum.
//!
//! It owns credits and debts, and sells top-ups of the ledger the same way. It calls `marketplace`
//! for prices and upstreams, the rail for every payment, and `iam` and `ledger` to credit a top-up.

mod ai;
mod api;
mod bills;
mod call;
mod credits;
mod debts;
mod recover;
mod rpc;
mod sql;
mod store;
mod top_up;

use std::sync::Arc;

use async_trait::async_trait;
use axum::{
    Router,
    body::Body,
    extract::{Path, Request},
    http::{HeaderMap, HeaderValue, Method, header},
    response::{IntoResponse, Response},
    routing::{MethodFilter, MethodRouter, on},
};
use farebox_kit::{
    ApiError, App, Context, Settle, StartError, Started,
    db::{Db, Schema},
    identity,
    limits::hold_until_sent,
    operation::{self, Spec},
    outbound::{self, Outbound},
    settle::Purchase,
};
use farebox_plane::{FindMeteredRequest, Metered};
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use self::store::Store;

/// The `metering` app.
pub struct MeteringApp;

struct Meter {
    store: Box<dyn Store>,
    settle: Settle,
    upstreams: Upstreams,
    context: Context,
}

/// Sends a request to a node or a model.
#[doc(hidden)]
pub type Upstreams =
    Box<dyn Fn(Request) -> BoxFuture<'static, Result<Response, ApiError>> + Send + Sync>;

#[async_trait]
impl App for MeteringApp {
    fn operations(&self) -> Vec<Spec> {
        operation::specs(api::operations())
    }

    fn schema(&self) -> Option<Schema> {
        Some(sql::SCHEMA)
    }

    async fn start(&self, context: &Context) -> Result<Started, StartError> {
        let timeout = context.config.metering.call_timeout_ms.duration();
        let outbound = Arc::new(Outbound::new(&context.config)?.head_timeout(timeout));
        let upstreams: Upstreams = Box::new(move |request| {
            let outbound = outbound.clone();
            Box::pin(async move { outbound.send(request).await })
        });
        Self::start_on(context.open(sql::SCHEMA).await?, upstreams, context).await
    }
}

impl MeteringApp {
    /// For the simulation, which has its own store and upstreams.
    #[doc(hidden)]
    pub async fn start_on(
        db: Db,
        upstreams: Upstreams,
        context: &Context,
    ) -> Result<Started, StartError> {
        let meter = Arc::new(Meter {
            store: Box::new(sql::Sql(db)),
            settle: Settle::for_app(context),
            upstreams,
            context: context.clone(),
        });
        meter.end_abandoned(|run| context.succeeds(run)).await?;
        context
            .tasks
            .spawn(context.stopping.clone().run_until_cancelled_owned(meter.clone().recover()));
        let paid = Router::new()
            .route("/credits/purchase/{bundle}", route(&meter, credits::purchase))
            .route(
                "/top-up/{name}",
                route_by(MethodFilter::GET.or(MethodFilter::POST), &meter, top_up::serve),
            )
            .route("/rpc/{*node}", route(&meter, rpc::call))
            .route("/ai/{*model}", ai::routes(&meter))
            .route("/v1/metering/debts/payment", route(&meter, ai::credit::pay_debt))
            .method_not_allowed_fallback(async || operation::wrong_method());
        Ok(Started::new(operation::routes(&meter, api::operations()).merge(paid), None))
    }
}

/// A request to one of the metered routes.
struct MeteredRequest {
    /// The bundle, node or model that its path names, in lower case.
    name: String,
    purchase: Purchase,
    buyer: Buyer,
}

/// Who is waiting for an answer, until it has been sent.
struct Buyer(Option<oneshot::Sender<Response>>);

/// Why a request is not served.
struct Refused(Box<Response>);

fn route<F>(meter: &Arc<Meter>, handler: fn(Arc<Meter>, MeteredRequest) -> F) -> MethodRouter
where
    F: Future<Output = ()> + Send + 'static,
{
    route_by(MethodFilter::POST, meter, handler)
}

/// Runs each request in a task of its own, so that hanging up neither strands a payment nor makes
/// the upstream's work free.
fn route_by<F>(
    methods: MethodFilter,
    meter: &Arc<Meter>,
    handler: fn(Arc<Meter>, MeteredRequest) -> F,
) -> MethodRouter
where
    F: Future<Output = ()> + Send + 'static,
{
    let meter = meter.clone();
    on(methods, async move |name: Result<Path<String>, _>, request: Request| {
        request.extensions().get().map_or(Ok(()), identity::check_payer)?;
        let name =
            name.map(|Path(name)| name.trim_end_matches('/').to_lowercase()).unwrap_or_default();
        let (purchase, (buyer, answer)) = (meter.settle.read(request).await?, oneshot::channel());
        meter.context.tasks.spawn(handler(
            meter.clone(),
            MeteredRequest { name, purchase, buyer: Buyer(Some(buyer)) },
        ));
        answer.await.map_err(|_| outbound::failed())
    })
}

impl MeteredRequest {
    /// Whose credits and debts it is about, if the caller has signed in or sent a key.
    fn account(&self) -> Result<String, ApiError> {
        let caller = identity::account_holder(self.purchase.head());
        caller.map(|caller| caller.account().to_owned()).map_err(|_| {
            ApiError::unauthorized("send an API key, or a wallet's access token from POST /v1/iam/sessions, as `Authorization: Bearer`")
        })
    }

    fn answer(&mut self, answer: impl IntoResponse) {
        self.buyer.answer(answer);
    }
}

impl Buyer {
    /// Sends the answer, unless one has been sent.
    fn answer(&mut self, answer: impl IntoResponse) {
        if let Some(buyer) = self.0.take() {
            let mut response = answer.into_response();
            response
                .headers_mut()
                .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            let _ = buyer.send(response);
        }
    }
}

impl<E: Into<ApiError>> From<E> for Refused {
    fn from(error: E) -> Self {
        Self(error.into().into_response().into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        *self.0
    }
}

fn unlisted(kind: &str) -> ApiError {
    ApiError::not_found(&format!("{kind}; GET /v1/metering/prices lists them"))
}

impl Meter {
    async fn find(&self, kind: &str, name: &str) -> Result<Metered, ApiError> {
        let missing = || unlisted(kind);
        if name.contains(char::is_control) {
            return Err(missing());
        }
        let request = FindMeteredRequest { key: Some(format!("{kind}:{name}")) };
        self.context
            .peers
            .marketplace
            .find_metered(request)
            .await?
            .listings
            .pop()
            .ok_or_else(missing)
    }

    /// Posts JSON to a listing's upstream, with `headers`. Of those that the buyer `asked` with, it
    /// passes on only the hops so far.
    async fn post(
        &self,
        listing: &Metered,
        below: &str,
        asked: &HeaderMap,
        mut headers: HeaderMap,
        json: Body,
    ) -> Result<Response, ApiError> {
        let upstream = listing.upstream.clone().unwrap_or_default();
        headers.extend(asked.get_all(header::VIA).iter().map(|hop| (header::VIA, hop.clone())));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        outbound::vouch(&mut headers, &upstream, None)?;
        let url = match upstream.url.trim_end_matches('/') {
            _ if below.is_empty() => upstream.url.clone(),
            base => [ai::Api::split(base).0, below].concat(),
        };
        let mut request = Request::new(json);
        (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
        *request.uri_mut() = url.parse().map_err(|_| outbound::failed())?;
        // Each of the operator's listings stands as a publisher of its own.
        let publisher = if listing.lends { &listing.listing } else { &listing.org };
        let place =
            self.context.limits.caller(asked).call(publisher, &listing.listing).begin(false)?;
        Ok(hold_until_sent(place, (self.upstreams)(request).await?))
    }
}
