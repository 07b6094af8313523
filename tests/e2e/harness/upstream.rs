use std::{collections::HashMap, future::ready, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Request,
    http::{HeaderMap, StatusCode, header::TRAILER},
    response::{IntoResponse, Response},
};
use farebox_kit::identity::CHARGE;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// A real HTTP server that records its calls.
///
/// A request steers it: `x-status` sets the status, `x-set-NAME` sets a header of the answer, and
/// `x-size` its length, and `x-header-size` that of a header.
/// `x-stream` sends one chunk, and a second once the upstream is released;
/// `x-break` breaks the connection in place of the second, and `x-charge-last` sends a charge in a trailer.
#[derive(Clone)]
pub struct Upstream {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    held: watch::Sender<bool>,
    steering: Arc<Mutex<HashMap<String, HeaderMap>>>,
}

impl Upstream {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let upstream = Self {
            url,
            calls: Arc::default(),
            held: watch::Sender::new(false),
            steering: Arc::default(),
        };
        let serving = upstream.clone();
        let app = Router::new().fallback(async move |request| serving.answer(request).await);
        tokio::spawn(axum::serve(listener, app).into_future());
        upstream
    }

    pub fn count(&self) -> usize {
        self.calls.lock().len()
    }

    /// The settlement id of each call; empty for a call without one.
    pub fn settlements(&self) -> Vec<String> {
        let id =
            |call: &Call| Some(call.headers.get("x-farebox-settlement")?.to_str().ok()?.to_owned());
        self.calls.lock().iter().map(|call| id(call).unwrap_or_default()).collect()
    }

    pub fn last(&self) -> Call {
        self.calls.lock().last().unwrap().clone()
    }

    /// Answers `path` as if its requests had these headers.
    pub fn steer(&self, path: &str, headers: &[(&str, &str)]) {
        let read = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        self.steering.lock().insert(path.into(), headers.iter().map(read).collect());
    }

    pub fn redirect(&self, path: &str, status: &str, to: &str) {
        self.steer(path, &[("x-status", status), ("x-set-location", to)]);
    }

    /// Makes calls hang until `release`.
    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    pub fn release(&self) {
        self.held.send_replace(false);
    }

    pub async fn called(&self, times: usize) {
        super::until("a call to the upstream", || self.count() >= times).await;
    }

    async fn answer(&self, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let call = Call {
            method: head.method.to_string(),
            target: head.uri.to_string(),
            headers: head.headers.clone(),
            body,
        };
        let number = {
            let mut calls = self.calls.lock();
            calls.push(call);
            calls.len()
        };
        head.headers.extend(self.steering.lock().get(head.uri.path()).cloned().unwrap_or_default());
        let steering = |name: &str| {
            head.headers.get(name).map(|value| value.to_str().unwrap().parse::<usize>().unwrap())
        };
        let mut held = self.held.subscribe();
        let released = async move { drop(held.wait_for(|held| !held).await) };
        let text = steering("x-size").map_or(format!("call {number}"), |size| "x".repeat(size));
        let breaks = steering("x-break").is_some();
        let charge = head.headers.get("x-charge-last").cloned();
        let body = if breaks || charge.is_some() || steering("x-stream").is_some() {
            let last = stream::once(async move {
                released.await;
                // The server sends the head and the first chunk only when the body has to wait.
                tokio::task::yield_now().await;
                if breaks { Err("broken off") } else { Ok(" and the rest".to_owned()) }
            });
            let trailers = charge.clone().map(|it| Ok(HeaderMap::from_iter([(CHARGE, it)])));
            Body::new(
                Body::from_stream(stream::iter([Ok(text)]).chain(last))
                    .with_trailers(ready(trailers)),
            )
        } else {
            released.await;
            Body::from(text)
        };
        let asked = head.headers.iter();
        let mut headers: HeaderMap = asked
            .filter_map(|(name, value)| {
                Some((name.as_str().strip_prefix("x-set-")?.parse().ok()?, value.clone()))
            })
            .collect();
        headers.extend(charge.map(|_| (TRAILER, CHARGE.into())));
        if let Some(size) = steering("x-header-size") {
            headers.insert("x-large", "x".repeat(size).parse().unwrap());
        }
        (StatusCode::from_u16(steering("x-status").unwrap_or(200) as u16).unwrap(), headers, body)
            .into_response()
    }
}
