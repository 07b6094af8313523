//! JSON-RPC over HTTP.

use std::time::Duration;

use farebox_kit::StartError;
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::http;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RpcError {
    #[error("the node gave no usable answer: {0}")]
    NoAnswer(String),
    /// The message is in lower case, and is never logged: a node may quote a signed transaction.
    #[error("the node answered with the error {code}")]
    Refused { code: i64, message: String },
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

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        params: Value,
    ) -> Result<T, RpcError> {
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = self.http.post(self.url.clone()).timeout(TIMEOUT).json(&call);
        let answer = http::exchange(request, MAX_ANSWER_BYTES).await;
        let (status, body) = answer.map_err(|error| RpcError::NoAnswer(error.cause))?;
        let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if let Some(code) = answer["error"]["code"].as_i64() {
            return Err(RpcError::Refused {
                code,
                message: answer["error"].to_string().to_lowercase(),
            });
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
