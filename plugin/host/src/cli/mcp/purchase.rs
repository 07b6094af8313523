//! One call through `farebox mcp`: ask, pay if the answer is a challenge, and ask again.

use anyhow::{Context, Result};
use farebox_kit::ids;
use farebox_plane::rail::TOOL_CALL;
use farebox_wire::{
    LEDGER_NETWORK,
    x402::{self, mcp, v1},
};
use serde_json::{Value, json};

use super::{
    INTERNAL_ERROR,
    budget::Budget,
    error,
    remote::{Remote, Reply},
};
use crate::cli::{
    client::Client,
    payer::{MAX_SENDS, Payer, RESEND_AFTER},
    table::printable,
};

/// A server that asks for a longer wait has decided, for now.
const MAX_WAIT_SECS: u64 = 10;

pub struct Buyer {
    pub remote: Remote,
    pub client: Client,
    pub payer: Payer,
    pub budget: Budget,
    /// Whether the server is the Farebox that holds the buyer's balance.
    pub is_own: bool,
}

/// Where a server takes its payment.
#[derive(Clone, Copy)]
enum Carrier {
    Meta,
    MetaInBase64,
    Header,
}

impl Buyer {
    /// The answer for the agent.
    pub async fn call(&self, request: Value) -> Value {
        let id = &request["id"];
        match self.buy(&request).await.and_then(Reply::answer) {
            Ok(mut answer) => {
                answer["id"] = id.clone();
                answer
            }
            // As a result, so that the model reads it and can tell its user.
            Err(why) if request["method"] == TOOL_CALL => {
                let content = json!([{"type": "text", "text": format!("farebox mcp: {why:#}")}]);
                json!({"jsonrpc": "2.0", "id": id, "result": {"content": content, "isError": true}})
            }
            Err(why) => error(id, INTERNAL_ERROR, &format!("farebox mcp: {why:#}")),
        }
    }

    /// Passes on a message that has no answer.
    pub async fn notify(&self, message: &Value) {
        let sent = match message.pointer("/params/requestId") {
            // The server knows a paid call by another id. No cancellation is worth a payment.
            Some(cancelled) => {
                let mut as_paid = message.clone();
                as_paid["params"]["requestId"] = paid_id(cancelled, 1);
                self.remote.send(message, None).await.and(self.remote.send(&as_paid, None).await)
            }
            None => self.buy(message).await,
        };
        if let Err(why) = sent {
            eprintln!("farebox: {why:#}");
        }
    }

    async fn buy(&self, request: &Value) -> Result<Reply> {
        let unpaid = self.remote.send(request, None).await?;
        // An agent that pays for itself gets its own refusals.
        let pays_itself = !request["params"]["_meta"][mcp::PAYMENT].is_null();
        let asked = challenge_in(&unpaid).filter(|_| !pays_itself);
        let is_call = request["method"] == TOOL_CALL;
        let Some((challenge, carrier)) =
            asked.filter(|(_, carrier)| is_call || matches!(carrier, Carrier::Header))
        else {
            return Ok(unpaid);
        };
        let choice = self.payer.choose(&challenge)?;
        self.budget.reserve(choice.price).await?;
        let key = request["params"]["_meta"][mcp::IDEMPOTENCY_KEY].as_str();
        let key = key.map_or_else(|| ids::new_id("pay"), String::from);
        let payment = match self.payer.sign(&self.client, &choice, Some(&key)).await {
            Ok(payment) => payment,
            Err(unsigned) => return self.budget.give_back(choice.price).await.and(Err(unsigned)),
        };
        let paid = self.send_until_decided(request, &payment, carrier).await;
        let paid = paid.context("the call may have been charged; check your receipts")?;
        // Any other server could still collect what it says has failed. A price on the HTTP request
        // is paid whatever the tool's result.
        if self.is_own
            && !matches!(carrier, Carrier::Header)
            && choice.terms.network == LEDGER_NETWORK
            && paid.is_first
            && has_failed(&paid.reply)
        {
            self.budget.give_back(choice.price).await?;
        } else {
            let tool = printable(request["params"]["name"].as_str().unwrap_or("a request"));
            eprintln!("farebox: signed {} USD for {tool}", choice.price);
        }
        match challenge_in(&paid.reply) {
            Some((again, _)) => Err(refusal(&again, &paid.reply)),
            None => Ok(paid.reply),
        }
    }

    /// Sends the one payment until the server says what became of it.
    async fn send_until_decided(
        &self,
        request: &Value,
        payment: &Value,
        carrier: Carrier,
    ) -> Result<Decided> {
        let (mut request, id) = (request.clone(), &request["id"]);
        let in_base64 = x402::encode_header(&payment.to_string());
        let is_v1 = payment["x402Version"] == v1::VERSION;
        let (mut header, name) =
            (None, if is_v1 { v1::X_PAYMENT } else { x402::PAYMENT_SIGNATURE });
        match carrier {
            Carrier::Header => header = Some((name, in_base64.as_str())),
            Carrier::Meta => set_payment(&mut request, payment.clone())?,
            Carrier::MetaInBase64 => set_payment(&mut request, in_base64.clone().into())?,
        }
        let mut sends = 1;
        loop {
            // A payment in a header is tied to the body, and its 402 kept the id from the session.
            if header.is_none() {
                request["id"] = paid_id(id, sends);
            }
            match self.remote.send(&request, header).await {
                Ok(reply) if !is_undecided(&reply) => {
                    return Ok(Decided { reply, is_first: sends == 1 });
                }
                Ok(_) if sends == MAX_SENDS => {
                    anyhow::bail!("the server has not decided on the payment")
                }
                Err(why) if sends == MAX_SENDS => return Err(why),
                _ => tokio::time::sleep(RESEND_AFTER).await,
            }
            sends += 1;
        }
    }
}

struct Decided {
    reply: Reply,
    /// Whether it answers the first sending, so that no earlier one can have been charged.
    is_first: bool,
}

/// A session must not use one id twice.
fn paid_id(id: &Value, sends: u32) -> Value {
    format!("paid-{sends}-{id}").into()
}

fn set_payment(request: &mut Value, payment: Value) -> Result<()> {
    let params = request["params"].as_object_mut().context("`params` is not an object")?;
    let meta = params.entry("_meta").or_insert(json!({}));
    meta.as_object_mut().context("`_meta` is not an object")?.insert(mcp::PAYMENT.into(), payment);
    Ok(())
}

/// The challenge in a reply, in any of the places where servers put it.
fn challenge_in(reply: &Reply) -> Option<(Value, Carrier)> {
    let answer = match reply {
        Reply::PaymentRequired(challenge) => return Some((challenge.clone(), Carrier::Header)),
        Reply::Answer(answer) => answer,
    };
    let result =
        Some(&answer["result"]).filter(|result| result["isError"] == true).unwrap_or(&Value::Null);
    let text = result["content"][0]["text"].as_str().and_then(|text| text.parse().ok());
    let places = [
        (&result["structuredContent"], Carrier::Meta),
        (&result["_meta"][mcp::ERROR], Carrier::MetaInBase64),
        (&text.unwrap_or(Value::Null), Carrier::Meta),
        (&answer["error"]["data"], Carrier::Meta),
    ];
    let found =
        places.into_iter().find(|(it, _)| it["x402Version"].is_u64() && it["accepts"].is_array());
    found.map(|(challenge, carrier)| (challenge.clone(), carrier))
}

fn result(reply: &Reply) -> &Value {
    match reply {
        Reply::Answer(answer) => &answer["result"],
        Reply::PaymentRequired(_) => &Value::Null,
    }
}

fn is_undecided(reply: &Reply) -> bool {
    let wait_secs = result(reply)["structuredContent"]["retryAfterSeconds"].as_u64();
    result(reply)["_meta"][mcp::OWN_ERROR] == true
        && wait_secs.is_some_and(|secs| secs <= MAX_WAIT_SECS)
}

fn has_failed(reply: &Reply) -> bool {
    result(reply)["isError"] == true
        && result(reply)["_meta"][mcp::PAYMENT_RESPONSE]["success"] != true
}

/// A second challenge is never paid.
fn refusal(challenge: &Value, reply: &Reply) -> anyhow::Error {
    let why = result(reply)["_meta"]["farebox/message"].as_str().or(challenge["error"].as_str());
    anyhow::anyhow!("the server refused the payment: {}", why.unwrap_or("it gave no reason"))
}
