//! Calls Stripe's API. No answer is logged or kept, since one can hold a client secret.

use std::time::Duration;

use farebox_chain::http;
use farebox_kit::{StartError, config::StripeConfig};
use reqwest::{
    Method, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
};
use serde_json::Value;

const API_BASE: &str = "https://api.stripe.com";
const MAX_ANSWER_BYTES: usize = 1024 * 1024;

pub struct Client {
    http: reqwest::Client,
    root: String,
    headers: HeaderMap,
    deadline: Duration,
}

/// How far an answer can be believed.
pub enum StripeReply {
    Done(Value),
    /// Stripe acted on the request, or checked it, and said no. This is its `error`.
    No(Value),
    /// This request had no effect.
    NotSent,
    Unclear,
}

impl Client {
    pub fn new(config: &StripeConfig, deadline: Duration) -> Result<Self, StartError> {
        let base = config.api_base.clone().map_or_else(|| Url::parse(API_BASE), Ok)?;
        let key = config
            .secret_key()
            .read()
            .map_err(|problem| format!("stripe.secret_key_env: {problem}"))?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {key}"))
            .map_err(|_| "stripe.secret_key_env: it holds no key")?;
        bearer.set_sensitive(true);
        let headers = HeaderMap::from_iter([
            (AUTHORIZATION, bearer),
            ("stripe-version".parse()?, config.api_version.parse()?),
        ]);
        let root = base.as_str().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        Ok(Self { http: http::client(&base)?, root, headers, deadline })
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        self.http
            .request(method, format!("{}/v1/{path}", self.root))
            .headers(self.headers.clone())
            .timeout(self.deadline)
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> StripeReply {
        send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn post(
        &self,
        path: &str,
        idempotency_key: &str,
        form: &[(&str, &str)],
    ) -> StripeReply {
        send(self.request(Method::POST, path).header("idempotency-key", idempotency_key).form(form))
            .await
    }
}

async fn send(request: reqwest::RequestBuilder) -> StripeReply {
    let (status, mut answer) = match http::exchange(request, MAX_ANSWER_BYTES).await {
        Ok((status, body)) => (
            status,
            serde_json::from_slice(&body).ok().filter(Value::is_object).unwrap_or_default(),
        ),
        Err(silence) => {
            tracing::warn!(cause = silence.cause, "Stripe did not answer");
            return if silence.sent { StripeReply::Unclear } else { StripeReply::NotSent };
        }
    };
    let word = |name: &str| {
        answer["error"][name].as_str().unwrap_or_default().chars().take(64).collect::<String>()
    };
    let (kind, code) = (word("type"), word("code"));
    if status != 200 && kind != "card_error" {
        tracing::warn!(status, kind, code, "Stripe did not do as it was asked");
    }
    match (status, kind.as_str()) {
        (200, _) if answer.is_object() => StripeReply::Done(answer),
        (400, _) if code == "rate_limit" => StripeReply::NotSent,
        (400 | 402 | 404, "card_error" | "invalid_request_error")
            if code != "idempotency_key_in_use" =>
        {
            StripeReply::No(answer["error"].take())
        }
        (401 | 403 | 429, "invalid_request_error" | "rate_limit_error")
            if code != "lock_timeout" =>
        {
            StripeReply::NotSent
        }
        _ => StripeReply::Unclear,
    }
}
