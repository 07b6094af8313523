//! An operation is defined once. Its HTTP route, OpenAPI entry, MCP description and command are
//! derived from that definition.

mod call;
mod describe;
mod route;
mod schema;

use std::{pin::Pin, sync::Arc};

use axum::http::Method;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use utoipa::ToSchema;

pub use self::{
    call::Operations,
    route::{routes, wrong_method},
    schema::{Field, Kind, Place, Shape},
};
use crate::{ApiError, Principal, identity};

/// The limit on an operation's body, unless it has one of its own.
const MAX_BODY_BYTES: usize = 256 * 1024;

/// Who may call an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Anyone. Without a key the handler gets an empty principal.
    Public,
    /// Any API key.
    Org,
    SuperAdmin,
}

/// Everything about an operation except its handler.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spec {
    pub method: Method,
    /// Path parameters are written `{name}`, and are fields of the input.
    pub path: &'static str,
    /// The words after `farebox`.
    pub command: &'static str,
    pub summary: &'static str,
    pub access: Access,
    pub input: Shape,
    pub output: Shape,
    /// The fields that a table of its items shows. Empty means all.
    pub columns: &'static [&'static str],
    /// A second name for it over MCP.
    pub alias: Option<&'static str>,
    /// Whether it is also an MCP tool.
    pub for_agents: bool,
    /// Whether a signed-in wallet may call it too.
    pub for_wallets: bool,
    /// Whether it answers for the key's own org even while a SuperAdmin inspects another.
    pub own_org_only: bool,
    /// Whether it is a costly read, which payments outrank.
    pub is_browsing: bool,
    /// Whether it only pays, so that a key which can change nothing else may call it.
    pub is_paying: bool,
    /// The statuses that only it answers, and when.
    own_errors: Vec<(u16, &'static str)>,
}

/// The input of an operation that takes none.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NoInput {}

/// The input of an operation on one thing.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ById {
    /// Its id.
    pub id: String,
}

type Running = Pin<Box<dyn Future<Output = Result<Value, ApiError>> + Send>>;
type Handler<S> = Arc<dyn Fn(Arc<S>, Principal, Value) -> Running + Send + Sync>;

/// An operation of an app whose state is `S`.
pub struct Operation<S> {
    pub spec: Spec,
    handler: Handler<S>,
    max_body_bytes: usize,
}

impl<S: Send + Sync + 'static> Operation<S> {
    /// Defines an operation that any API key may call.
    pub fn new<I, O, F>(
        method: Method,
        path: &'static str,
        handler: fn(Arc<S>, Principal, I) -> F,
    ) -> Self
    where
        I: DeserializeOwned + ToSchema + Send + 'static,
        O: Serialize + ToSchema,
        F: Future<Output = Result<O, ApiError>> + Send + 'static,
    {
        let handler: Handler<S> = Arc::new(move |state, principal, input| {
            Box::pin(async move {
                let output = handler(state, principal, read_input(input)?).await?;
                serde_json::to_value(output)
                    .map_err(|error| ApiError::unavailable(error.to_string()))
            })
        });
        let (input, output) = (Shape::of::<I>(), Shape::of::<O>());
        let spec = Spec {
            method,
            path,
            command: "",
            summary: "",
            access: Access::Org,
            input,
            output,
            columns: &[],
            alias: None,
            for_agents: false,
            for_wallets: false,
            own_org_only: false,
            is_browsing: false,
            is_paying: false,
            own_errors: Vec::new(),
        };
        Self { spec, handler, max_body_bytes: MAX_BODY_BYTES }
    }

    /// Names the operation's command, and says in one line what it does.
    pub fn command(mut self, words: &'static str, summary: &'static str) -> Self {
        (self.spec.command, self.spec.summary) = (words, summary);
        self
    }

    pub fn columns(mut self, columns: &'static [&'static str]) -> Self {
        self.spec.columns = columns;
        self
    }

    pub fn access(mut self, access: Access) -> Self {
        self.spec.access = access;
        self
    }

    /// Offers the operation as an MCP tool too.
    pub fn for_agents(mut self) -> Self {
        self.spec.for_agents = true;
        self
    }

    /// Admits a signed-in wallet, as a principal with a `wallet` and no org.
    pub fn for_wallets(mut self) -> Self {
        self.spec.for_wallets = true;
        self
    }

    /// Marks it as blind to `X-Org-Id`, so that its command refuses `--as-org`.
    pub fn own_org_only(mut self) -> Self {
        self.spec.own_org_only = true;
        self
    }

    /// Marks it as a costly read that payments outrank.
    pub fn browsing(mut self) -> Self {
        self.spec.is_browsing = true;
        self
    }

    /// Opens it to a key that can only pay and read.
    pub fn paying(mut self) -> Self {
        self.spec.is_paying = true;
        self
    }

    /// Raises the limit on its body from 256 KiB, and documents the 413 as `when`.
    pub fn max_body_bytes(self, max_body_bytes: usize, when: &'static str) -> Self {
        Self { max_body_bytes, ..self }.fails(413, when)
    }

    pub fn alias(mut self, alias: &'static str) -> Self {
        self.spec.alias = Some(alias);
        self
    }

    /// Documents an error beyond those that its access, path and body imply.
    pub fn fails(mut self, status: u16, when: &'static str) -> Self {
        self.spec.own_errors.push((status, when));
        self
    }

    fn authorize(&self, principal: Option<Principal>) -> Result<Principal, ApiError> {
        match (self.spec.access, principal) {
            (Access::Public, principal) => Ok(principal.unwrap_or_default()),
            (_, None) => Err(identity::no_key()),
            (Access::SuperAdmin, Some(principal)) if !principal.super_admin => {
                Err(ApiError::forbidden(
                    "this needs the SuperAdmin's key, from admin.key in the data folder",
                ))
            }
            (_, Some(principal)) if self.spec.method == Method::GET => Ok(principal),
            (_, Some(principal)) if self.spec.is_paying || principal.read_only => {
                identity::check_payer(&principal).map(|()| principal)
            }
            (_, Some(principal)) if principal.pay_only => {
                Err(ApiError::forbidden("this API key can only pay and read"))
            }
            (_, Some(principal)) => Ok(principal),
        }
    }
}

/// The definitions of `operations`, without their handlers.
pub fn specs<S>(operations: Vec<Operation<S>>) -> Vec<Spec> {
    operations.into_iter().map(|operation| operation.spec).collect()
}

/// Reads a query whose fields are all text, for a route that answers something other than JSON.
pub fn read_query<I: DeserializeOwned>(query: &str) -> Result<I, ApiError> {
    read_input(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
}

fn read_input<I: DeserializeOwned>(input: Value) -> Result<I, ApiError> {
    serde_path_to_error::deserialize(input).map_err(|error| match error.path().iter().len() {
        0 => ApiError::invalid(error.inner().to_string()),
        _ => ApiError::invalid(error.to_string()),
    })
}
