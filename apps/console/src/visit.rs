//! One request for a page: who is signed in, what they sent, and the calls made for them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use axum::{
    extract::Request,
    http::{HeaderMap, Method, header},
};
use farebox_kit::{
    ApiError, Context, Principal, identity::SESSION_COOKIE, limits::hold_body, operation::Spec,
};
use farebox_plane::{FindNamesRequest, ResolveRequest};
use serde_json::Value;
use url::form_urlencoded;

const MAX_FORM_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct Visit {
    pub context: Arc<Context>,
    pub caller: Option<Principal>,
    /// The secret in the cookie.
    pub token: String,
    pub path: String,
    pub headers: HeaderMap,
    /// Without the fields that are empty.
    pub query: BTreeMap<String, String>,
    /// What a form has posted.
    pub form: Option<BTreeMap<String, String>>,
    /// What became of the form, if the page is shown in place of a redirect.
    pub outcome: Option<Result<Value, ApiError>>,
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
        Ok(Self {
            context,
            caller,
            token,
            path: head.uri.path().to_owned(),
            headers: head.headers,
            query,
            form,
            outcome: None,
        })
    }

    pub fn asked(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn posted(&self, name: &str) -> &str {
        self.form.as_ref().and_then(|form| form.get(name)).map_or("", String::as_str)
    }

    /// This page's query at `path`, with one field changed or, if `value` is empty, left out.
    pub fn link(&self, path: &str, name: &str, value: &str) -> String {
        let kept = self
            .query
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(other, _)| ![name, "done"].contains(other));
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

    /// The names of the listings whose ids are in `field` of `rows`.
    pub async fn names(&self, rows: &[Value], field: &str) -> Result<Names, ApiError> {
        let listings = rows.iter().map(|row| text(&row[field]).to_owned()).collect();
        Ok(Names(
            self.context.peers.marketplace.find_names(FindNamesRequest { listings }).await?.names,
        ))
    }
}

pub struct Names(HashMap<String, String>);

impl Names {
    pub fn of<'a>(&'a self, id: &'a Value) -> &'a str {
        self.0.get(text(id)).map_or(text(id), String::as_str)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The cookie's token, and whom it stands for. A second cookie of its name was planted by someone.
async fn find_session(
    context: &Context,
    headers: &HeaderMap,
) -> Result<(String, Option<Principal>), ApiError> {
    let cookies = headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let tokens = cookies.filter_map(|cookie| {
        str::from_utf8(cookie).ok()?.trim().strip_prefix(SESSION_COOKIE)?.strip_prefix('=')
    });
    let [token] = tokens.collect::<Vec<_>>()[..] else { return Ok(Default::default()) };
    let found =
        context.peers.iam.find_session(ResolveRequest { api_key: token.to_owned() }).await?;
    Ok((token.to_owned(), found.principal))
}
