//! The client's side of Streamable HTTP: the session, the headers and the streams of events.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use axum::body::Bytes;
use farebox_kit::outbound::root_cause;
use farebox_wire::x402;
use futures_util::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use reqwest::{
    Method, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::sync::mpsc;

use super::MAX_MESSAGE_BYTES;
use crate::cli::{client, payer};

pub const INITIALIZED: &str = "notifications/initialized";
const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const EVENTS: &str = "text/event-stream";
const LISTEN_AGAIN_AFTER: Duration = Duration::from_secs(5);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Remote {
    http: reqwest::Client,
    headers: HeaderMap,
    session: Mutex<Session>,
    /// Held while a session that the server forgot is opened again.
    reopening: tokio::sync::Mutex<()>,
    /// Takes what the server says besides its answers.
    agent: mpsc::Sender<Value>,
}

struct Session {
    url: Url,
    /// Its id and its protocol version.
    headers: HeaderMap,
    /// The agent's `initialize`.
    opening: Value,
}

pub enum Reply {
    /// Null, for a message that has none.
    Answer(Value),
    /// The challenge of an HTTP 402.
    PaymentRequired(Value),
}

impl Reply {
    pub fn answer(self) -> Result<Value> {
        match self {
            Self::Answer(answer @ Value::Object(_)) => Ok(answer),
            Self::Answer(_) => bail!("the server gave no answer"),
            Self::PaymentRequired(_) => bail!("the server asks for a payment"),
        }
    }
}

impl Remote {
    pub fn new(
        http: reqwest::Client,
        url: Url,
        headers: HeaderMap,
        agent: mpsc::Sender<Value>,
    ) -> Self {
        let session = Session { url, headers: HeaderMap::new(), opening: Value::Null };
        Self { http, headers, session: session.into(), reopening: Default::default(), agent }
    }

    /// Posts a message, with a `payment` header if there is one.
    pub async fn send(&self, message: &Value, payment: Option<(&str, &str)>) -> Result<Reply> {
        let session = self.session_id();
        let mut response = self.post(message, payment).await?;
        if response.status() == StatusCode::NOT_FOUND && session.is_some() {
            self.reopen(session).await?;
            response = self.post(message, payment).await?;
        }
        self.read(message, response).await
    }

    /// Passes on what the server says unasked, for as long as it offers a stream for that.
    pub async fn listen(&self) {
        loop {
            match self.request(Method::GET).header(ACCEPT, EVENTS).send().await {
                Ok(response) if is_stream(&response) => drop(self.pass_on(response, None).await),
                Ok(response)
                    if response.status() == StatusCode::METHOD_NOT_ALLOWED
                        || self.session_id().is_none() =>
                {
                    return;
                }
                _ => {}
            }
            tokio::time::sleep(LISTEN_AGAIN_AFTER).await;
        }
    }

    pub async fn close(&self) {
        if self.session_id().is_some() {
            let _ = self.request(Method::DELETE).timeout(CLOSE_TIMEOUT).send().await;
        }
    }

    fn session_id(&self) -> Option<HeaderValue> {
        self.session.lock().headers.get(SESSION).cloned()
    }

    fn request(&self, method: Method) -> RequestBuilder {
        let session = self.session.lock();
        self.http
            .request(method, session.url.clone())
            .headers(self.headers.clone())
            .headers(session.headers.clone())
    }

    async fn reopen(&self, forgotten: Option<HeaderValue>) -> Result<()> {
        let _alone = self.reopening.lock().await;
        if self.session_id() == forgotten {
            let opening = self.session.lock().opening.clone();
            self.read(&opening, self.post(&opening, None).await?).await?;
            self.post(&json!({"jsonrpc": "2.0", "method": INITIALIZED}), None).await?;
        }
        Ok(())
    }

    /// Follows one redirect within the origin, such as to a last slash.
    async fn post(&self, message: &Value, payment: Option<(&str, &str)>) -> Result<Response> {
        let response = self.post_once(message, payment).await?;
        let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
        let moved = location.and_then(|to| response.url().join(to).ok());
        match moved.filter(|to| {
            matches!(response.status().as_u16(), 307 | 308)
                && to.origin() == response.url().origin()
        }) {
            Some(url) => self.session.lock().url = url,
            None => return Ok(response),
        }
        self.post_once(message, payment).await
    }

    async fn post_once(&self, message: &Value, payment: Option<(&str, &str)>) -> Result<Response> {
        let request =
            self.request(Method::POST).header(ACCEPT, "application/json, text/event-stream");
        let request =
            payment.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut request = request.headers(mirrored(message)).json(message).build()?;
        if message["method"] == "initialize" {
            request.headers_mut().remove(SESSION);
        }
        self.http.execute(request).await.map_err(no_answer)
    }

    async fn read(&self, message: &Value, response: Response) -> Result<Reply> {
        let (status, headers) = (response.status(), response.headers().clone());
        let answer = if is_stream(&response) {
            self.pass_on(response, Some(&message["id"])).await?
        } else {
            let body = bounded(response).map_ok(Vec::from).try_concat().await?;
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            if status == StatusCode::PAYMENT_REQUIRED {
                return Ok(Reply::PaymentRequired(
                    payer::message(&headers, x402::PAYMENT_REQUIRED)?.unwrap_or(answer),
                ));
            }
            if !status.is_success() && answer["jsonrpc"].is_null() {
                return Err(client::explain(status, &body).into());
            }
            answer
        };
        if message["method"] == "initialize" {
            let version = answer["result"]["protocolVersion"]
                .as_str()
                .and_then(|version| version.parse().ok());
            let named = [(SESSION, headers.get(SESSION).cloned()), (VERSION, version)];
            let mut session = self.session.lock();
            session.headers = named
                .into_iter()
                .filter_map(|(name, value)| Some((name.parse().ok()?, value?)))
                .collect();
            session.opening = message.clone();
        }
        Ok(Reply::Answer(answer))
    }

    /// Gives the agent each message of a stream, up to the answer to `id`.
    async fn pass_on(&self, response: Response, id: Option<&Value>) -> Result<Value> {
        let mut events = SseStream::from_bytes_stream(bounded(response)).boxed();
        while let Some(event) = events.next().await {
            let data = event.context("the answer broke off")?.data.unwrap_or_default();
            match serde_json::from_str::<Value>(&data) {
                Ok(message) if message["method"].is_string() => self.agent.send(message).await?,
                Ok(message) if message.get("id") == id => return Ok(message),
                _ => {}
            }
        }
        bail!("the answer broke off")
    }
}

/// The headers that repeat parts of a message, which servers without sessions ask for.
fn mirrored(message: &Value) -> HeaderMap {
    let params = &message["params"];
    let name = params["name"].as_str().or(params["uri"].as_str()).map(|name| {
        match name.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => name.to_owned(),
            false => format!("=?base64?{}?=", x402::encode_header(name)),
        }
    });
    let Some(version) = params["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str() else {
        return HeaderMap::new();
    };
    let named = [
        (VERSION, Some(version)),
        ("mcp-method", message["method"].as_str()),
        ("mcp-name", name.as_deref()),
    ];
    named
        .into_iter()
        .filter_map(|(name, value)| Some((name.parse().ok()?, value?.parse().ok()?)))
        .collect()
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_lowercase().starts_with(EVENTS))
}

fn bounded(response: Response) -> impl Stream<Item = std::io::Result<Bytes>> + Send {
    let mut read_bytes = 0;
    response.bytes_stream().map(move |chunk| {
        let chunk = chunk
            .map_err(|error| std::io::Error::other(root_cause(&error.without_url()).to_string()))?;
        read_bytes += chunk.len();
        (read_bytes <= MAX_MESSAGE_BYTES)
            .then_some(chunk)
            .ok_or_else(|| std::io::Error::other("the answer is over 32 MiB"))
    })
}

/// The URL can hold a key, so the message does not repeat it.
fn no_answer(error: reqwest::Error) -> anyhow::Error {
    anyhow!("no answer from the server: {}", root_cause(&error.without_url()))
}
