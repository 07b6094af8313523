//! One request for a page: who is signed in, what they sent, and the calls made for them.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    extract::Request,
    http::{HeaderMap, Method, header},
};
use farebox_kit::{
    ApiError, Context, Principal,
    identity::{self, SESSION_COOKIE},
    limits::hold_body,
    operation::Spec,
};
use farebox_plane::{FindOrgRequest, ResolveRequest};
use serde_json::Value;
use url::form_urlencoded;

/// A listing of 256 KiB, with every byte escaped.
const MAX_FORM_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub struct Visit {
    pub context: Arc<Context>,
    pub caller: Option<Principal>,
    /// What its org is called.
    pub org_name: String,
    /// The secret in the cookie.
    pub token: String,
    pub path: String,
    pub headers: HeaderMap,
    /// Without the fields that are empty.
    pub query: BTreeMap<String, String>,
    /// What a form has posted.
    pub form: Option<BTreeMap<String, String>>,
    /// Why the form was not carried out.
    pub refusal: Option<ApiError>,
}

impl Visit {
    pub async fn read(context: Arc<Context>, request: Request) -> Result<Self, ApiError> {
        let (head, body) = request.into_parts();
        let form = match head.method {
            Method::POST => Some(
                form_urlencoded::parse(&hold_body(&head, body, MAX_FORM_BYTES).await?)
                    .into_owned()
                    .collect(),
            ),
            _ => None,
        };
        let query =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
        let query = query.filter(|(_, value)| !value.trim().is_empty()).collect();
        let (token, caller) = find_session(&context, &head.headers).await?;
        let org_name = match caller.as_ref().map(|caller| caller.org.clone()) {
            Some(org) => context.peers.iam.find_org(FindOrgRequest { org }).await?.name,
            None => String::new(),
        };
        Ok(Self {
            context,
            caller,
            org_name,
            token,
            path: head.uri.path().to_owned(),
            headers: head.headers,
            query,
            form,
            refusal: None,
        })
    }

    pub fn asked(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn posted(&self, name: &str) -> &str {
        self.form.as_ref().and_then(|form| form.get(name)).map_or("", String::as_str)
    }

    /// The last segment of the path.
    pub fn id(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_operator(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.super_admin)
    }

    /// The operator, acting for `org`. Anyone else stays as they are.
    pub fn for_org(&self, org: &str) -> Self {
        let mut visit = self.clone();
        if let Some(caller) = visit.caller.as_mut().filter(|it| it.super_admin && !org.is_empty()) {
            caller.inspecting = Some(org.to_owned());
        }
        visit
    }

    /// The visitor, known only by their network address.
    pub fn as_stranger(&self) -> Self {
        let client = Some(identity::client(&self.headers, true));
        Self { caller: Some(Principal { client, ..Principal::default() }), ..self.clone() }
    }

    /// This page's own path and query.
    pub fn here(&self) -> String {
        self.link(&self.path, "", "")
    }

    /// This page's query at `path`, with one field changed or, if `value` is empty, left out.
    pub fn link(&self, path: &str, name: &str, value: &str) -> String {
        let kept = self
            .query
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(other, _)| *other != name);
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(kept.chain((!value.is_empty()).then_some((name, value))))
            .finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }

    pub fn spec(&self, operation: &str) -> Result<&Spec, ApiError> {
        self.context.operations.find(operation).ok_or_else(|| ApiError::not_found("operation"))
    }

    pub async fn call(&self, operation: &str, input: Value) -> Result<Value, ApiError> {
        let input = input.as_object().cloned().unwrap_or_default();
        self.context.operations.call(self.spec(operation)?, self.caller.clone(), input).await
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The value of a cookie. If there is a second of its name, someone planted that.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let mut values = cookies.filter_map(|cookie| {
        str::from_utf8(cookie).ok()?.trim().strip_prefix(name)?.strip_prefix('=')
    });
    values.next().filter(|_| values.next().is_none())
}

/// The cookie's token, and whom it stands for.
async fn find_session(
    context: &Context,
    headers: &HeaderMap,
) -> Result<(String, Option<Principal>), ApiError> {
    let Some(token) = cookie(headers, SESSION_COOKIE) else { return Ok(Default::default()) };
    let found =
        context.peers.iam.find_session(ResolveRequest { api_key: token.to_owned() }).await?;
    Ok((token.to_owned(), found.principal))
}
