//! `farebox pay`.

use std::io::{Write, stdout};

use anyhow::{Context, Result};
use farebox_kit::{identity, ids, outbound::root_cause};
use farebox_wire::{Usd, x402};
use reqwest::{
    Method, Request, Response, StatusCode, Url,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION, RETRY_AFTER},
};

use super::{
    client::{self, Client},
    exit::Failure,
    payer::{self, MAX_SENDS, Paying, RESEND_AFTER},
    table::printable,
};

const MAX_REDIRECTS: u32 = 10;
const IDEMPOTENCY_KEY: &str = "idempotency-key";

#[derive(clap::Args)]
pub struct Pay {
    url: Url,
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
    paying: Paying,
}

pub fn header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as `Name: value`")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

impl Pay {
    pub async fn run(self) -> Result<()> {
        let (client, payer) = self.paying.open(&self.url)?;
        let mut call =
            Call { http: client.http.clone(), request: self.request(&client)?, charge: None };
        let mut response = call.follow().await?;
        if response.status() == 402
            && let Some(challenge) = payer::message(response.headers(), x402::PAYMENT_REQUIRED)?
        {
            let payment = payer?.pay(&client, &challenge).await?;
            let headers = call.request.headers_mut();
            headers.insert(x402::PAYMENT_SIGNATURE, payment.parse()?);
            headers.entry(IDEMPOTENCY_KEY).or_insert(ids::new_id("pay").parse()?);
            let answered = call.follow().await;
            call.charge.iter().for_each(|charge| eprintln!("{charge}"));
            response =
                answered.context("the payment may have been charged; check your receipts")?;
        }
        self.print(response).await
    }

    fn request(&self, client: &Client) -> Result<Request> {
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
        let mut headers = payer::headers(client, &self.headers)?;
        let mut request = client.http.request(method, self.url.clone());
        if let Some(body) = body {
            let is_json = serde_json::from_slice::<serde_json::Value>(&body).is_ok();
            let kind =
                if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
            request = request.body(body);
        }
        request.headers(headers).build().context("the request is not valid; check its headers")
    }

    /// Fails unless what it printed is the whole of what was asked for.
    async fn print(&self, mut response: Response) -> Result<()> {
        let (status, mut out) = (response.status(), stdout());
        if self.include {
            writeln!(out, "{:?} {status}", response.version())?;
            for (name, value) in response.headers() {
                writeln!(out, "{name}: {}", String::from_utf8_lossy(value.as_bytes()))?;
            }
            writeln!(out)?;
        }
        if response.headers().get("x-farebox-replayed").is_some_and(|kind| kind == "receipt") {
            let message = "this was paid for and served before, and its answer was not kept; \
                           to buy it again, use another Idempotency-Key";
            return Err(Failure::new(409, message).into());
        }
        let (mut first, target) = (None, response.headers().get(LOCATION).cloned());
        while let Some(chunk) = response.chunk().await.map_err(broken_off)? {
            out.write_all(&chunk)?;
            out.flush()?;
            first.get_or_insert(chunk);
        }
        if let Some(target) = target.filter(|_| status.is_redirection()) {
            let target = printable(&String::from_utf8_lossy(target.as_bytes()));
            let message = format!("the answer is a redirect that was not followed: {target}");
            return Err(Failure::new(status.as_u16(), message).into());
        }
        if status.as_u16() < 400 {
            return Ok(());
        }
        eprintln!();
        Err(client::explain(status, &first.unwrap_or_default()).into())
    }
}

fn broken_off(error: reqwest::Error) -> Failure {
    eprintln!();
    let advice = "Farebox gives such a payment back, or lets it cover your next request";
    Failure::new(502, format!("the answer broke off ({}); {advice}", root_cause(&error)))
}

/// A request on its way through redirects, and what it has cost so far.
struct Call {
    http: reqwest::Client,
    request: Request,
    charge: Option<String>,
}

impl Call {
    /// Follows redirects within the origin, since another must see neither the key nor the payment.
    async fn follow(&mut self) -> Result<Response> {
        let mut redirects = 0;
        loop {
            let response = self.send_until_decided().await?;
            self.note_charge(response.headers())?;
            let location = response.headers().get(LOCATION).and_then(|to| to.to_str().ok());
            let (from, status) = (self.request.url(), response.status());
            let to = location
                .and_then(|to| from.join(to).ok())
                .filter(|to| to.origin() == from.origin());
            let is_followed =
                matches!(status.as_u16(), 301..=303 | 307 | 308) && redirects < MAX_REDIRECTS;
            let Some(to) = to.filter(|_| is_followed) else { return Ok(response) };
            let was_post = self.request.method() == Method::POST;
            if status == StatusCode::SEE_OTHER || status.as_u16() < 303 && was_post {
                (*self.request.method_mut(), *self.request.body_mut()) = (Method::GET, None);
                self.request.headers_mut().remove(CONTENT_TYPE);
            }
            *self.request.url_mut() = to;
            redirects += 1;
        }
    }

    fn note_charge(&mut self, headers: &HeaderMap) -> Result<()> {
        let receipt = payer::message(headers, x402::PAYMENT_RESPONSE)?;
        let Some(receipt) = receipt.filter(|receipt| receipt["success"] == true) else {
            // A failed delivery that names no charge has been given back.
            self.charge.take_if(|_| headers.contains_key(identity::DELIVERY));
            return Ok(());
        };
        let amount = client::text(&receipt, "amount").parse().map(Usd::from_micros);
        let amount = amount.map(|amount| format!(" {amount} USD")).unwrap_or_default();
        let transaction = printable(&client::text(&receipt, "transaction"));
        self.charge = Some(format!("paid{amount}: {transaction}"));
        Ok(())
    }

    async fn send(&self) -> Result<Response> {
        let sent =
            self.http.execute(self.request.try_clone().context("the body is a stream")?).await;
        Ok(sent.map_err(|error| Failure::new(503, format!("no answer: {}", root_cause(&error))))?)
    }

    async fn send_until_decided(&self) -> Result<Response> {
        let is_paying = self.request.headers().contains_key(x402::PAYMENT_SIGNATURE);
        for _ in 1..if is_paying { MAX_SENDS } else { 1 } {
            match self.send().await {
                Ok(response) if !is_undecided(&response) => return Ok(response),
                _ => tokio::time::sleep(RESEND_AFTER).await,
            }
        }
        self.send().await
    }
}

fn is_undecided(response: &Response) -> bool {
    matches!(response.status().as_u16(), 409 | 429 | 503)
        && response.headers().contains_key(RETRY_AFTER)
        && !response.headers().contains_key(identity::DELIVERY)
}
