//! JSON-RPC over HTTP.

use std::time::Duration;

use farebox_kit::StartError;
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::http;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses after which a call is repeated while the node limits our rate.
const THROTTLE_PAUSES_MS: [u64; 5] = [100, 200, 400, 800, 1_000];
const TOO_MANY_REQUESTS: u16 = 429;
/// What providers use for a rate limit, even under HTTP status 200.
const THROTTLE_CODES: [i64; 4] = [429, -32007, -32012, -32016];
const THROTTLE_WORDS: [&str; 6] = [
    "rate limit",
    "rate-limit",
    "too many requests",
    "request limit",
    "request rate",
    "per second",
];
const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RpcError {
    #[error("the node gave no usable answer: {0}")]
    NoAnswer(String),
    /// The message is in lower case, and is never logged: a node may quote a signed transaction.
    #[error("the node answered with the error {code}")]
    Refused { code: i64, message: String },
    #[error("the node is limiting our rate of requests")]
    Throttled,
    /// The node is not of the configured chain, or the token is not the configured one.
    #[error("{0}")]
    Mismatch(String),
}

impl RpcError {
    /// Whether the node refused with any of these words.
    pub fn says(&self, words: &[&str]) -> bool {
        matches!(self, Self::Refused { message, .. } if words.iter().any(|word| message.contains(word)))
    }

    /// Whether an EVM call ran and failed, as opposed to the node failing to run it.
    pub fn is_revert(&self) -> bool {
        self.says(&[
            "revert",
            "out of gas",
            "outofgas",
            "gas required exceeds",
            "invalid opcode",
            "invalid jump",
            "evm error",
        ])
    }
}

pub struct Rpc {
    http: Client,
    url: Url,
}

impl Rpc {
    pub fn new(url: Url) -> Result<Self, StartError> {
        Ok(Self { http: http::client(&url)?, url })
    }

    /// Every call that we make is safe to repeat, so it waits out a short rate limit.
    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, RpcError> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        for pause_ms in THROTTLE_PAUSES_MS {
            match self.call_once(method, &call).await {
                Err(RpcError::Throttled) => sleep(Duration::from_millis(pause_ms)).await,
                answer => return answer,
            }
        }
        self.call_once(method, &call).await
    }

    async fn call_once<T: DeserializeOwned>(
        &self,
        method: &str,
        call: &Value,
    ) -> Result<T, RpcError> {
        let request = self.http.post(self.url.clone()).timeout(TIMEOUT).json(call);
        let answer = http::exchange(request, MAX_ANSWER_BYTES).await;
        let (status, body) = answer.map_err(|error| RpcError::NoAnswer(error.cause))?;
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status == TOO_MANY_REQUESTS {
            return Err(RpcError::Throttled);
        }
        if let Some(code) = answer["error"]["code"].as_i64() {
            let error =
                RpcError::Refused { code, message: answer["error"].to_string().to_lowercase() };
            // Solana's nodes give those codes other meanings, and its methods have no underscore.
            let by_code = THROTTLE_CODES.contains(&code) && (code > 0 || method.contains('_'));
            let throttled = !error.is_revert() && (by_code || error.says(&THROTTLE_WORDS));
            return Err(if throttled { RpcError::Throttled } else { error });
        }
        let result =
            answer.get_mut("result").and_then(|result| serde_json::from_value(result.take()).ok());
        result.ok_or_else(|| {
            RpcError::NoAnswer(format!(
                "{method} got status {status} and no result of the right shape"
            ))
        })
    }
}
