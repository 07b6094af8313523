//! How payments travel over MCP. One result serves the clients of x402 and of Payment authentication.

use farebox_kit::ApiError;
use farebox_plane::rail::{Challenge, Dialect, Header};
use farebox_wire::{
    payment_auth::{self, PAYMENT_RECEIPT},
    x402::{bazaar, encode_header, mcp},
};
use rmcp::model::{CallToolResult, ContentBlock, MetaObject};
use serde_json::{Value, json};

const CREDENTIAL: &str = "org.paymentauth/credential";
const CHALLENGES: &str = "org.paymentauth/payment-required";
const RECEIPT: &str = "org.paymentauth/receipt";
/// For a person whose client has no payment code.
const HOW_TO_PAY: &str = "If your MCP client cannot pay, connect it through `farebox mcp`, or give it \
    a Farebox API key whose budget has autoPay.";

/// A call's credential, as it would be in an HTTP header.
pub fn credential(meta: &MetaObject) -> Result<Option<(Dialect, String)>, ApiError> {
    let [payment, credential] =
        [mcp::PAYMENT, CREDENTIAL].map(|key| meta.0.get(key).filter(|it| !it.is_null()));
    Ok(match (payment, credential) {
        (None, None) => None,
        (Some(Value::String(in_base64)), None) => Some((Dialect::X402, in_base64.clone())),
        (Some(payment), None) => Some((Dialect::X402, encode_header(&payment.to_string()))),
        (None, Some(credential)) => {
            let mut credential = credential.clone();
            if let Some(request) =
                credential.pointer_mut("/challenge/request").filter(|it| it.is_object())
            {
                *request = payment_auth::encode(request).into();
            }
            Some((Dialect::PaymentAuth, payment_auth::encode(&credential)))
        }
        (Some(_), Some(_)) => return Err(ApiError::invalid("_meta: send one payment, not two")),
    })
}

pub fn challenged(challenge: Challenge) -> CallToolResult {
    let terms: Value = challenge.payment_required.parse().unwrap_or_default();
    let mut result = CallToolResult::structured_error(terms.clone());
    let why = match challenge.reason.as_str() {
        "payment_required" => format!("This tool must be paid for. {HOW_TO_PAY}"),
        _ => format!("The payment was refused: {}.", challenge.message),
    };
    result.content.push(ContentBlock::text(why));
    set_meta(&mut result, mcp::ERROR, in_ascii(terms));
    let headers = challenge.rendering.unwrap_or_default().headers;
    let challenges: Vec<_> = texts(&headers, "www-authenticate").filter_map(as_object).collect();
    if !challenges.is_empty() {
        set_meta(&mut result, CHALLENGES, json!({"httpStatus": 402, "challenges": challenges}));
    }
    if let Some(refused) = challenge.payment_response {
        set_meta(&mut result, mcp::PAYMENT_RESPONSE, refused.parse().unwrap_or_default());
    }
    set_meta(&mut result, "farebox/message", challenge.message.into());
    result
}

/// The terms without the publisher's own words. The client that reads this copy echoes it through
/// `btoa`, which cannot write UTF-8.
fn in_ascii(mut terms: Value) -> Value {
    terms["resource"] = json!({"url": terms["resource"]["url"]});
    terms["extensions"]
        .as_object_mut()
        .and_then(|extensions| extensions.shift_remove(bazaar::NAME));
    terms
}

/// Over MCP a challenge's `request` is not encoded.
fn as_object(field: &str) -> Option<Value> {
    let challenge = payment_auth::Challenge::parse(field)?;
    let mut object = json!(challenge);
    object["request"] = payment_auth::decode(&challenge.request)?;
    object.as_object_mut()?.retain(|_, value| !value.is_null());
    Some(object)
}

/// Adds the receipt, in each form that the rail gave.
pub fn marked(
    mut result: CallToolResult,
    settlement_id: &str,
    payment_response: &str,
    headers: &[Header],
) -> CallToolResult {
    if let Ok(settled) = payment_response.parse() {
        set_meta(&mut result, mcp::PAYMENT_RESPONSE, settled);
    }
    if let Some(receipt) = texts(headers, PAYMENT_RECEIPT).find_map(payment_auth::decode) {
        set_meta(&mut result, RECEIPT, receipt);
    }
    set_meta(&mut result, "farebox/settlement", settlement_id.into());
    result
}

fn texts<'a>(headers: &'a [Header], name: &'a str) -> impl Iterator<Item = &'a str> {
    let named = headers.iter().filter(move |header| header.name == name);
    named.filter_map(|header| str::from_utf8(&header.value).ok())
}

pub fn set_meta(result: &mut CallToolResult, key: &str, value: Value) {
    result.meta.get_or_insert_default().0.insert(key.into(), value);
}
