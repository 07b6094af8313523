//! The messages of `x402.proto`, and the rail's trait.

use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};

pub use self::settle_reply::Outcome;
use crate::{Absent, Principal, Remote, Unavailable, serve::unary};

include!("generated/x402.rs");

/// The largest body that is kept for an idempotent retry.
pub const MAX_ANSWER_BYTES: usize = 1024 * 1024;

/// The reason for refusing a payment whose bill is in [`Rail::paid_bills`], or has left it.
pub const BILL_PAID: &str = "bill_paid";

/// The `method` of a call to an MCP tool.
pub const TOOL_CALL: &str = "tools/call";

impl Header {
    /// A header with this name and value.
    pub fn new(name: &str, value: impl Into<Vec<u8>>) -> Self {
        Self { name: name.to_owned(), value: value.into() }
    }
}

impl Redirect {
    /// Whether the work is still to be done at the target, so that the redirect alone gave the buyer
    /// nothing. Only a 302 or a 303 can follow work that is done.
    pub fn repeats(&self) -> bool {
        self.method == "GET" || !matches!(self.status, 302 | 303)
    }
}

impl Http {
    /// A header's lines, joined by a comma and a space.
    pub fn field(&self, name: &str) -> Option<String> {
        let lines = self.headers.iter().filter(|header| header.name == name);
        lines
            .map(|line| String::from_utf8_lossy(&line.value).into_owned())
            .reduce(|all, line| all + ", " + &line)
    }
}

/// The buyer's identity. It travels beside a request, never in it.
#[derive(Clone, Default)]
pub enum Caller {
    /// The request had no API key.
    #[default]
    Anonymous,
    /// Resolved at the edge.
    Known(Principal),
    /// An API key that the rail has yet to resolve, from a service outside the host.
    Key(String),
}

/// The payment flow.
#[async_trait]
pub trait Rail: Send + Sync {
    /// Quotes, or verifies and settles, one request.
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable>;
    /// Reports how a delivery ended. It is safe to repeat.
    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable>;

    /// Some of the bills that are paid, and that nobody is recording.
    async fn paid_bills(&self) -> Result<PaidBillsReply, Unavailable> {
        Err(Absent::error("x402"))
    }
}

#[async_trait]
impl Rail for Absent {
    async fn settle(&self, _: Caller, _: SettleRequest) -> Result<Outcome, Unavailable> {
        Err(Self::error("x402"))
    }

    async fn complete(&self, _: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        Err(Self::error("x402"))
    }
}

const SETTLE: &str = "/x402/settle";
const COMPLETE: &str = "/x402/complete";
const PAID_BILLS: &str = "/x402/paid_bills";
const PRINCIPAL: &str = "farebox-principal-bin";

#[async_trait]
impl Rail for Remote {
    async fn settle(&self, caller: Caller, request: SettleRequest) -> Result<Outcome, Unavailable> {
        let mut request = tonic::Request::new(request);
        let metadata = request.metadata_mut();
        match caller {
            Caller::Anonymous => {}
            Caller::Known(principal) => drop(
                metadata
                    .insert_bin(PRINCIPAL, MetadataValue::from_bytes(&principal.encode_to_vec())),
            ),
            Caller::Key(key) => {
                // A key that cannot travel is still a bad key, not a missing one.
                let bearer = format!("Bearer {key}")
                    .parse()
                    .unwrap_or(MetadataValue::from_static("Bearer ?"));
                metadata.insert("authorization", bearer);
            }
        }
        let reply: SettleReply = self.call(SETTLE, request).await?;
        reply.outcome.ok_or_else(|| {
            Unavailable::new("x402", "its reply has no outcome that this version knows")
        })
    }

    async fn complete(&self, report: CompleteRequest) -> Result<CompleteReply, Unavailable> {
        self.call(COMPLETE, tonic::Request::new(report)).await
    }

    async fn paid_bills(&self) -> Result<PaidBillsReply, Unavailable> {
        self.call(PAID_BILLS, tonic::Request::new(PaidBillsRequest {})).await
    }
}

/// Who can reach a socket that serves the rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callers {
    /// The host's own processes, which pass on the principal that the edge resolved.
    Apps,
    /// Other services. They must show the buyer's API key.
    Outside,
}

/// Serves [`Rail`] over gRPC.
pub fn rail_routes(rail: Arc<dyn Rail>, callers: Callers) -> Router {
    let settle = unary(&rail, move |rail, request: tonic::Request<SettleRequest>| async move {
        let (metadata, _, mut request) = request.into_parts();
        if callers == Callers::Outside {
            request.host_run.clear();
            (request.bill, request.max_micros) = (None, None);
        }
        Ok(SettleReply { outcome: Some(rail.settle(caller(&metadata, callers), request).await?) })
    });
    let complete = unary(&rail, move |rail, report: tonic::Request<CompleteRequest>| async move {
        let mut report = report.into_inner();
        report.recorded &= callers == Callers::Apps;
        rail.complete(report).await
    });
    let routes = Router::new().route(SETTLE, settle).route(COMPLETE, complete);
    let paid_bills =
        unary(
            &rail,
            |rail, _: tonic::Request<PaidBillsRequest>| async move { rail.paid_bills().await },
        );
    if callers == Callers::Apps { routes.route(PAID_BILLS, paid_bills) } else { routes }
}

/// An identity that is offered but cannot be believed becomes a bad key, so it never falls through.
fn caller(metadata: &MetadataMap, callers: Callers) -> Caller {
    let bad_key = Caller::Key(String::new());
    if let Some(principal) = metadata.get_bin(PRINCIPAL) {
        let principal = principal.to_bytes().ok().and_then(|bytes| Principal::decode(bytes).ok());
        return principal.filter(|_| callers == Callers::Apps).map_or(bad_key, Caller::Known);
    }
    let Some(authorization) = metadata.get("authorization") else { return Caller::Anonymous };
    match authorization.to_str().unwrap_or("").split_once(' ') {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case("bearer") => {
            Caller::Key(key.trim().to_owned())
        }
        _ => bad_key,
    }
}
