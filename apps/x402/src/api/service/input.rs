//! What a service sends. The fields are those of `x402.proto`, with bytes in base64.

use axum::{
    extract::Request,
    http::{HeaderName, HeaderValue, request::Parts},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_kit::settle::paying_parts;
use farebox_plane::rail::{self, CompleteRequest, SettleRequest, Stage};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use utoipa::ToSchema;

use crate::claim::fingerprint::EMPTY_DIGEST;

/// Bytes, in base64.
#[derive(Default, ToSchema)]
#[schema(value_type = String, example = "")]
pub struct Base64(pub Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        STANDARD
            .decode(String::deserialize(reader)?)
            .map(Self)
            .map_err(|_| D::Error::custom("must be in base64"))
    }
}

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_str(&STANDARD.encode(&self.0))
    }
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "accept", "value": "application/json"}))]
pub struct HttpHeader {
    pub name: String,
    pub value: String,
}

/// An HTTP answer.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"status": 200, "headers": [], "body": "U3Vubnk="}))]
pub struct HttpAnswer {
    pub status: u16,
    pub headers: Vec<HttpHeader>,
    pub body: Base64,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
enum SettleStage {
    Upfront,
    MayCollect,
    Collect,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"resource": "lst_8f3a61c2d04b97e5a1f0", "url": "https://api.example.com/forecast"}))]
pub struct SettleInput {
    /// The id or the slug of your listing.
    resource: String,
    /// The request's method; `GET` by default.
    method: Option<String>,
    /// The absolute URL that the buyer asked for; the listing's own by default.
    url: Option<String>,
    /// The path that the listing's prices apply to; that of `url` by default.
    path: Option<String>,
    /// The request's headers that bear on paying. Farebox finds the credential and the idempotency key in them.
    headers: Option<Vec<HttpHeader>>,
    /// In place of `headers`: the value of `PAYMENT-SIGNATURE`.
    payment: Option<String>,
    /// In place of `headers`: the value of `Idempotency-Key`.
    idempotency_key: Option<String>,
    /// The SHA-256 of the request's body; that of an empty one by default.
    body_digest: Option<Base64>,
    /// For a multipart body: a SHA-256 that leaves out the boundary.
    content_digest: Option<Base64>,
    /// In place of the digests: there is a body, and it is unread. The answer may be `needsBody`.
    body_unread: Option<bool>,
    /// A promise to call `complete`. Without it a settled payment counts as delivered.
    will_complete: Option<bool>,
    /// A random number other than 0, by which `complete` can name this call if its answer is lost.
    call_id: Option<i64>,
    /// `mayCollect` lets a listing serve first, and `collect` then takes its money; `upfront` by default.
    stage: Option<SettleStage>,
    /// With `collect`, if the receipt had `chargeWithinMs`: what to take of its amount, in US dollars.
    charge: Option<String>,
    /// The buyer's network address, by which bad payments are limited.
    client: Option<String>,
}

/// A head with these headers. One that HTTP cannot carry is left out.
fn head(method: &str, headers: Vec<HttpHeader>, single: [(&str, Option<String>); 2]) -> Parts {
    let mut head = Request::new(()).into_parts().0;
    head.method = method.parse().unwrap_or_default();
    let single = single.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    for (name, value) in headers.into_iter().map(|it| (it.name, it.value)).chain(single) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            let _ = head.headers.try_append(name, value);
        }
    }
    head
}

impl SettleInput {
    /// The error is the answer for the buyer.
    pub fn read(self, token_header: &str) -> Result<SettleRequest, Box<Response>> {
        let (method, url) = (self.method.unwrap_or_default(), self.url.unwrap_or_default());
        let single =
            [("payment-signature", self.payment), ("idempotency-key", self.idempotency_key)];
        let head = head(&method, self.headers.unwrap_or_default(), single);
        let mut request = paying_parts(&head, token_header).map_err(IntoResponse::into_response)?;
        // With no path known, the dearest applies.
        request.http.take_if(|_| self.path.is_none() && url.is_empty());
        if let Some(http) = &mut request.http {
            let in_url = || url.parse::<axum::http::Uri>().ok().map(|url| url.path().to_owned());
            (http.path, http.secure) =
                (self.path.or_else(in_url).unwrap_or_default(), url.starts_with("https:"));
        }
        let body_unread = self.body_unread == Some(true);
        let unstated = if body_unread { vec![0; 32] } else { EMPTY_DIGEST.to_vec() };
        let stage = match self.stage {
            None | Some(SettleStage::Upfront) => Stage::Upfront,
            Some(SettleStage::MayCollect) => Stage::MayCollect,
            Some(SettleStage::Collect) => Stage::Collect,
        };
        Ok(SettleRequest {
            resource: self.resource,
            method,
            url,
            body_digest: self.body_digest.map_or(unstated, |digest| digest.0),
            content_digest: self.content_digest.map(|digest| digest.0),
            body_unread,
            will_complete: self.will_complete == Some(true),
            call_id: self.call_id.unwrap_or(0),
            stage: stage.into(),
            charge: self.charge,
            client: self.client.unwrap_or_default(),
            ..request
        })
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(example = json!({"settlementId": "x402_5f1c", "attempt": 1, "delivered": true}))]
pub struct CompleteInput {
    /// From the receipt.
    settlement_id: Option<String>,
    /// From the receipt.
    attempt: Option<u32>,
    /// Whether the buyer was served. A failure voids the payment.
    delivered: Option<bool>,
    /// The answer, of up to 1 MiB, if the receipt said `keepAnswer`.
    answer: Option<HttpAnswer>,
    /// With `delivered`: the answer has begun and not ended, so grant a whole lease again.
    renew: Option<bool>,
    /// With `delivered`: the answer is a redirect. Report it with `renew` before it is sent, and without after.
    redirect: Option<RedirectAnswer>,
    /// With `delivered`, for a maximum that has not been collected: what to take of it, in US dollars.
    charge: Option<String>,
    /// Without `delivered`: what went wrong, in up to 200 bytes, for the operator's timeline.
    cause: Option<String>,
    /// In place of the rest: a `settle` that failed, and may have taken a lease.
    unheard: Option<UnheardCall>,
}

/// A redirect, with the method, URL and digest of the request that it answers.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RedirectAnswer {
    method: String,
    url: String,
    digest: Base64,
    status: u32,
    location: String,
}

/// The `callId` of a `settle`, and its `headers` or its `payment`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct UnheardCall {
    call_id: i64,
    headers: Option<Vec<HttpHeader>>,
    payment: Option<String>,
}

impl CompleteInput {
    pub fn read(self, token_header: &str) -> CompleteRequest {
        let answer = self.answer.map(|HttpAnswer { status, headers, body }| rail::Answer {
            status: status.into(),
            headers: headers.into_iter().map(|it| rail::Header::new(&it.name, it.value)).collect(),
            body: body.0,
        });
        let redirect =
            self.redirect.map(|RedirectAnswer { method, url, digest, status, location }| {
                rail::Redirect { method, url, digest: digest.0, status, location }
            });
        let unheard = self.unheard.map(|UnheardCall { call_id, headers, payment }| {
            let head = head(
                "GET",
                headers.unwrap_or_default(),
                [("payment-signature", payment), ("", None)],
            );
            let SettleRequest { payment, dialect, payment_header, .. } =
                paying_parts(&head, token_header).unwrap_or_default();
            rail::Unheard { payment: payment.unwrap_or_default(), call_id, dialect, payment_header }
        });
        CompleteRequest {
            settlement_id: self.settlement_id.unwrap_or_default(),
            attempt: self.attempt.unwrap_or(0),
            delivered: self.delivered == Some(true),
            renew: self.renew == Some(true),
            charge: self.charge,
            cause: self.cause,
            answer,
            redirect,
            unheard,
            ..CompleteRequest::default()
        }
    }
}
