//! `farebox pay`.

use std::{
    io::{Write, stdout},
    time::Duration,
};

use anyhow::{Context, Result};
use farebox_kit::{identity, ids, outbound::root_cause};
use farebox_wire::{LEDGER_NETWORK, Usd, networks, x402};
use reqwest::{
    Method, RequestBuilder, Response, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};

use super::{
    client::{self, Client, Connection},
    exit::Failure,
    payer,
    signer::{self, KeySource},
    table::printable,
};

/// A payment with no outcome is sent again this often, and never signed again.
const MAX_SENDS: u32 = 6;
const RESEND_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Pay {
    url: Url,
    /// The most to pay, in US dollars
    #[arg(long, value_name = "USD", allow_negative_numbers = true)]
    max: Usd,
    /// Pay only on this network, such as `ledger` or `base` [default: the first that is offered]
    #[arg(long, value_parser = networks::typed_id)]
    network: Option<String>,
    /// The HTTP method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<String>,
    /// A header, as `Name: value`
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The request body, or @FILE
    #[arg(short, long)]
    data: Option<String>,
    /// Print the status and headers too
    #[arg(short, long)]
    include: bool,
    #[command(flatten)]
    key: KeySource,
    #[command(flatten)]
    connection: Connection,
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as `Name: value`")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

impl Pay {
    pub async fn run(self) -> Result<()> {
        let mut client = Client::new(&self.connection)?;
        // The API key is for our own server only.
        let withheld =
            client.api_key.take_if(|_| self.url.origin() != client.server.origin()).is_some();
        let signer = self.key.load()?;
        let request = self.request(&client)?;
        let mut response = send(&request).await?;
        if response.status() == 402
            && let Some(challenge) = payer::message(response.headers(), x402::PAYMENT_REQUIRED)?
        {
            let network = self.network.as_deref().or(signer.is_none().then_some(LEDGER_NETWORK));
            let signer = match signer {
                Some(signer) => signer,
                // On the ledger the API key says who pays, so any signer will do.
                None if client.api_key.is_some() && network == Some(LEDGER_NETWORK) => {
                    signer::throwaway()?
                }
                None if withheld => {
                    let message = format!(
                        "FAREBOX_API_KEY is sent only to FAREBOX_URL ({}); set that, or pass --key-file",
                        client.server
                    );
                    return Err(Failure::new(400, message).into());
                }
                None => return Err(signer::no_key().into()),
            };
            let mut request = request.header(
                x402::PAYMENT_SIGNATURE,
                payer::sign(challenge, &signer, self.max, network)?,
            );
            if !self.headers.iter().any(|(name, _)| name == "idempotency-key") {
                request = request.header("idempotency-key", ids::new_id("pay"));
            }
            response = send_until_decided(&request).await?;
        }
        self.print(response).await
    }

    fn request(&self, client: &Client) -> Result<RequestBuilder> {
        let body = self.data.as_ref().map(|data| match data.strip_prefix('@') {
            Some(file) => std::fs::read(file).with_context(|| format!("cannot read {file}")),
            None => Ok(data.clone().into_bytes()),
        });
        let body = body.transpose()?;
        let method = self.method.as_deref().unwrap_or(if body.is_some() { "POST" } else { "GET" });
        let method: Method = method
            .to_uppercase()
            .parse()
            .map_err(|_| Failure::new(400, "-X: not an HTTP method"))?;
        let mut headers: HeaderMap = self.headers.iter().cloned().collect();
        let mut request = client.http.request(method, self.url.clone());
        if let Some(api_key) = &client.api_key {
            request = request.bearer_auth(api_key);
        }
        if let Some(body) = body {
            let is_json = serde_json::from_slice::<serde_json::Value>(&body).is_ok();
            let kind =
                if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
            request = request.body(body);
        }
        Ok(request.headers(headers))
    }

    async fn print(&self, mut response: Response) -> Result<()> {
        let (status, mut out) = (response.status(), stdout());
        if let Some(receipt) = payer::message(response.headers(), x402::PAYMENT_RESPONSE)?
            .filter(|receipt| receipt["success"] == true)
        {
            let amount = client::text(&receipt, "amount")
                .parse()
                .map(|micros| format!(" {} USD", Usd::from_micros(micros)));
            eprintln!(
                "paid{}: {}",
                amount.unwrap_or_default(),
                printable(&client::text(&receipt, "transaction"))
            );
        }
        if self.include {
            writeln!(out, "{:?} {status}", response.version())?;
            for (name, value) in response.headers() {
                writeln!(out, "{name}: {}", String::from_utf8_lossy(value.as_bytes()))?;
            }
            writeln!(out)?;
        }
        let mut first = None;
        while let Some(chunk) = response.chunk().await? {
            out.write_all(&chunk)?;
            out.flush()?;
            first.get_or_insert(chunk);
        }
        if status.as_u16() < 400 {
            return Ok(());
        }
        eprintln!();
        Err(client::explain(status, &first.unwrap_or_default()).into())
    }
}

async fn send(request: &RequestBuilder) -> Result<Response> {
    let sent =
        request.try_clone().context("the request is not valid; check its headers")?.send().await;
    Ok(sent.map_err(|error| Failure::new(503, format!("no answer: {}", root_cause(&error))))?)
}

async fn send_until_decided(request: &RequestBuilder) -> Result<Response> {
    for _ in 1..MAX_SENDS {
        match send(request).await {
            Ok(response) if !is_undecided(&response) => return Ok(response),
            _ => tokio::time::sleep(RESEND_AFTER).await,
        }
    }
    send(request).await
}

fn is_undecided(response: &Response) -> bool {
    matches!(response.status().as_u16(), 409 | 429 | 503)
        && response.headers().contains_key(RETRY_AFTER)
        && !response.headers().contains_key(identity::DELIVERY)
}
