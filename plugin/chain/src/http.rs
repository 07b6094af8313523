//! Requests to the services that the operator names: nodes and facilitators.

use std::time::Duration;

use farebox_kit::{
    StartError,
    outbound::{POOL_IDLE_TIMEOUT, is_local, root_cause},
};
use reqwest::{Client, RequestBuilder, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request that got no whole answer. It holds no URL, since one can hold a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NoAnswer {
    /// Whether the request may have reached the service.
    pub sent: bool,
    pub cause: String,
}

/// A client for `url` that follows no redirect and repeats nothing.
pub fn client(url: &Url) -> Result<Client, StartError> {
    let client = Client::builder()
        .tls_backend_preconfigured(farebox_kit::tls::client()?)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT);
    Ok(if is_local(url) { client.no_proxy() } else { client }.build()?)
}

/// The status and the body of the answer.
pub async fn exchange(
    request: RequestBuilder,
    max_bytes: usize,
) -> Result<(u16, Vec<u8>), NoAnswer> {
    let failed = |error: reqwest::Error| NoAnswer {
        sent: !error.is_connect(),
        cause: root_cause(&error.without_url()).to_string(),
    };
    let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend(chunk);
        if body.len() > max_bytes {
            return Err(NoAnswer {
                sent: true,
                cause: format!("the answer is over {max_bytes} bytes"),
            });
        }
    }
    Ok((response.status().as_u16(), body))
}
