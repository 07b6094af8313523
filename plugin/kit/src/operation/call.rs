//! Calls an operation: as a client would, or from one app on a user's behalf.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use farebox_plane::Unavailable;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};
use tower::ServiceExt;

use super::{Place, Spec};
use crate::{ApiError, Principal, server::read_body};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;

impl Spec {
    /// The path with its query, and the body, that carry `input` over HTTP.
    pub fn request(
        &self,
        mut input: Map<String, Value>,
    ) -> Result<(String, Option<Value>), ApiError> {
        let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let plain =
            |value: &Value| value.as_str().map_or_else(|| escape(&value.to_string()), escape);
        input.retain(|_, value| !value.is_null());
        let mut target = self.path.to_owned();
        for field in self.fields().into_iter().filter(|field| field.place == Place::Path) {
            let value = input.shift_remove(&field.name).filter(|value| value != "");
            let value =
                value.ok_or_else(|| ApiError::invalid(format!("{}: is needed", field.name)))?;
            target = target.replace(&format!("{{{}}}", field.name), &plain(&value));
        }
        if self.has_body() {
            return Ok((target, Some(input.into())));
        }
        for (index, (name, value)) in input.iter().enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            target += &format!("{separator}{}={}", escape(name), plain(value));
        }
        Ok((target, None))
    }
}

/// Every operation of the host. An app can call those of its peers.
#[derive(Clone, Default)]
pub struct Operations {
    all: Arc<[Spec]>,
    peers: Vec<(Vec<&'static str>, Router)>,
}

impl Operations {
    pub fn new(all: Vec<Spec>) -> Self {
        Self { all: all.into(), peers: Vec::new() }
    }

    /// Makes a peer's `operations` callable through its `routes`.
    pub fn join(&mut self, operations: &[Spec], routes: Router) {
        self.peers.push((operations.iter().map(|spec| spec.path).collect(), routes));
    }

    pub fn all(&self) -> &[Spec] {
        &self.all
    }

    /// The operation with this id or alias.
    pub fn find(&self, name: &str) -> Option<&Spec> {
        self.all.iter().find(|spec| spec.alias == Some(name) || spec.id() == name)
    }

    /// Goes through the operation's own route, so `caller` sees just what it would over HTTP.
    pub async fn call(
        &self,
        spec: &Spec,
        caller: Option<Principal>,
        input: Map<String, Value>,
    ) -> Result<Value, ApiError> {
        let down = |cause: &str| ApiError::from(Unavailable::new(spec.tag(), cause));
        let (target, body) = spec.request(input)?;
        let mut request =
            Request::new(body.map_or_else(Body::empty, |body| body.to_string().into()));
        *request.method_mut() = spec.method.clone();
        let response = self.send(spec, caller, &target, request).await?;
        let status = response.status();
        let body = read_body(response.into_body(), MAX_ANSWER_BYTES).await;
        let body = body.map_err(|_| down("its answer was cut short"))?;
        let answer = match status.is_success() {
            true => serde_json::from_slice(&body).map(Ok),
            false => {
                serde_json::from_slice(&body).map(|body| Err(ApiError::with_body(status, body)))
            }
        };
        answer.map_err(|_| down("its answer is not JSON"))?
    }

    /// Sends `request` to `target`, on the app that has the operation `beside`, and streams the answer.
    pub async fn send(
        &self,
        beside: &Spec,
        caller: Option<Principal>,
        target: &str,
        mut request: Request,
    ) -> Result<Response, ApiError> {
        let down = |cause: &str| ApiError::from(Unavailable::new(beside.tag(), cause));
        let peer = self.peers.iter().find(|(paths, _)| paths.contains(&beside.path));
        let (_, routes) = peer.ok_or_else(|| down("it is not running"))?;
        *request.uri_mut() =
            target.parse().map_err(|_| ApiError::invalid("the input is too long"))?;
        if let Some(caller) = caller {
            request.extensions_mut().insert(caller);
        }
        let response = tokio::time::timeout(DEADLINE, routes.clone().oneshot(request)).await;
        Ok(response.map_err(|_| down("it did not answer in time"))?.into_response())
    }
}
