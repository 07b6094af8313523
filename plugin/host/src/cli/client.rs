//! Talks to a running Farebox.

use std::time::Duration;

use anyhow::Result;
use farebox_kit::{ErrorBody, identity, outbound};
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::Value;

use super::{exit::Failure, table::printable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// The flags of every client command. The API key comes only from `FAREBOX_API_KEY`, since other
/// users of the machine can read a command line.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server
    #[arg(long, env = "FAREBOX_URL", default_value = farebox::DEFAULT_URL, value_parser = outbound::base_url)]
    pub server: Url,
    /// For the SuperAdmin: the org to inspect
    #[arg(long, value_name = "ORG")]
    pub as_org: Option<String>,
}

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub server: Url,
    pub api_key: Option<String>,
    as_org: Option<String>,
}

impl Client {
    pub fn new(connection: &Connection) -> Result<Self> {
        let api_key = std::env::var("FAREBOX_API_KEY").ok();
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(farebox_kit::tls::client()?)
            // A redirect would carry a payment to somewhere else.
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT);
        let http =
            if outbound::is_local(&connection.server) { http.no_proxy() } else { http }.build()?;
        let client = Self {
            http,
            server: connection.server.clone(),
            api_key: None,
            as_org: connection.as_org.clone(),
        };
        Ok(client.with_key(api_key.as_deref().unwrap_or("")))
    }

    pub fn with_key(&self, api_key: &str) -> Self {
        Self {
            api_key: Some(api_key.trim().to_owned()).filter(|key| !key.is_empty()),
            ..self.clone()
        }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self
            .http
            .request(method, format!("{}{path}", self.server.as_str().trim_end_matches('/')));
        if let Some(api_key) = &self.api_key {
            request = request.bearer_auth(api_key);
        }
        if let Some(org) = &self.as_org {
            request = request.header(identity::ORG_ID, org);
        }
        request
    }

    /// Sends a request, and reads a JSON answer.
    pub async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let response = request.send().await.map_err(|error| {
            let server = &self.server;
            Failure::new(
                503,
                format!(
                    "no answer from {server} ({}); start `farebox serve`, or set FAREBOX_URL",
                    outbound::root_cause(&error)
                ),
            )
        })?;
        if !response.status().is_success() {
            return Err(failure(response).await.into());
        }
        Ok(response.json().await?)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        self.send(self.request(Method::POST, path).json(&body)).await
    }
}

/// Explains an error answer.
pub async fn failure(response: Response) -> Failure {
    let status = response.status();
    explain(status, &response.bytes().await.unwrap_or_default())
}

pub fn explain(status: reqwest::StatusCode, body: &[u8]) -> Failure {
    let message = match serde_json::from_slice::<ErrorBody>(body) {
        Ok(body) if status == 401 => format!("{}; set FAREBOX_API_KEY", body.message),
        Ok(ErrorBody { message, error, settlement: Some(id), tx_hash, .. }) => {
            let named = tx_hash.map(|hash| format!(", transaction {hash}")).unwrap_or_default();
            format!("{message} ({error}; settlement {id}{named})")
        }
        Ok(body) => format!("{} ({})", body.message, body.error),
        Err(_) => format!("the server answered {status}"),
    };
    Failure::new(status.as_u16(), printable(&message))
}

/// A string member of an answer.
pub fn text(answer: &Value, name: &str) -> String {
    answer[name].as_str().unwrap_or_default().to_owned()
}
