use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use super::{Api, Exchange, Value};

/// What a [`Relay`] does with a request.
#[derive(Clone)]
pub enum Reaction {
    Pass,
    /// Answers without passing it on.
    Say(u16, String),
    /// Passes it on, and answers this instead.
    Replace(u16, String),
    /// Passes it on, and breaks the connection.
    Drop,
    /// Passes it on after this is released.
    After(tokio_util::sync::CancellationToken),
}

type Rule = dyn FnMut(&str, &Value) -> Reaction + Send;

/// A proxy in front of a real facilitator or node. A call is named by its JSON-RPC method, or else
/// by the end of its path.
#[derive(Clone)]
pub struct Relay {
    pub url: String,
    rule: Arc<Mutex<Box<Rule>>>,
    pub calls: Arc<Mutex<Vec<(String, HeaderMap, String)>>>,
}

impl Relay {
    pub async fn to(target: &str) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self {
            url,
            rule: Arc::new(Mutex::new(Box::new(|_, _| Reaction::Pass))),
            calls: Arc::default(),
        };
        let (serving, target) = (relay.clone(), Api::new(target));
        let app =
            Router::new().fallback(async move |request| serving.relay(&target, request).await);
        tokio::spawn(axum::serve(listener, app).into_future());
        relay
    }

    pub fn rule(&self, rule: impl FnMut(&str, &Value) -> Reaction + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    /// Reacts so to every call of one name, and passes the others.
    pub fn on(&self, name: &'static str, reaction: Reaction) {
        self.rule(move |call, _| if call == name { reaction.clone() } else { Reaction::Pass });
    }

    pub fn mend(&self) {
        self.on("", Reaction::Pass);
    }

    pub fn count(&self, name: &str) -> usize {
        self.calls.lock().iter().filter(|(call, ..)| call.ends_with(name)).count()
    }

    async fn relay(&self, target: &Api, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let body = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into())
            .unwrap();
        let (json, last) = (
            body.parse::<Value>().unwrap_or_default(),
            head.uri.path().rsplit('/').next().unwrap(),
        );
        self.calls.lock().push((
            json["method"].as_str().unwrap_or(head.uri.path()).into(),
            head.headers,
            body.clone(),
        ));
        let reaction = self.rule.lock()(json["method"].as_str().unwrap_or(last), &json);
        let answer = |status, body: String| {
            (StatusCode::from_u16(status).unwrap(), [("content-type", "application/json")], body)
                .into_response()
        };
        match &reaction {
            Reaction::Say(status, body) => return answer(*status, body.clone()),
            Reaction::After(release) => release.cancelled().await,
            _ => {}
        }
        let passed = target
            .request(head.method, &format!("/{last}"))
            .header("content-type", "application/json")
            .body(body)
            .answer()
            .await;
        match reaction {
            Reaction::Replace(status, body) => answer(status, body),
            Reaction::Drop => {
                Body::from_stream(futures_util::stream::iter([Err::<String, _>("dropped")]))
                    .into_response()
            }
            _ => answer(passed.status, passed.body),
        }
    }
}
