//! A stateful stand-in for the part of Stripe's API that Farebox calls. No faithful server installs.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use crate::harness::*;

pub type Form = BTreeMap<String, String>;
type Reply = (u16, Value);

/// What happens to the next POST whose path ends in some word.
#[derive(Clone, Copy)]
pub enum Fault {
    /// It takes effect, and the connection breaks.
    LoseReply,
    /// It takes effect, and Stripe keeps a 500 under its key.
    Keep500,
    /// It takes effect, and no answer comes.
    Hang,
}

#[derive(Default)]
pub struct State {
    pub intents: Vec<Value>,
    pub refunds: Vec<Value>,
    pub calls: Vec<(String, Form)>,
    pub fault: Option<(&'static str, Fault)>,
    /// Every POST fails validation, which comes before its key is looked up.
    pub outdated: bool,
    /// Every POST has no effect, and Stripe keeps a 500 under its key.
    pub failing: bool,
    /// New refunds are pending.
    pub slow: bool,
    keys: BTreeMap<String, (Form, Reply)>,
    used_tokens: Vec<String>,
}

#[derive(Clone)]
pub struct Stripe {
    pub url: String,
    pub state: Arc<Mutex<State>>,
}

fn error(status: u16, kind: &str, code: &str) -> Reply {
    (status, json!({"error": {"type": kind, "code": code}}))
}

fn invalid(code: &str) -> Reply {
    error(400, "invalid_request_error", code)
}

impl State {
    fn create(&mut self, form: &Form) -> Reply {
        let (id, amount): (_, u64) =
            (format!("pi_{}", self.intents.len()), form["amount"].parse().unwrap());
        let token = form
            .iter()
            .find(|(name, _)| name.contains("shared_payment_granted_token"))
            .map(|(_, token)| token.clone());
        if token.as_ref().is_some_and(|token| self.used_tokens.contains(token)) {
            return invalid("token_already_used");
        }
        let status = match token.as_deref() {
            None | Some("spt_declined") => "requires_payment_method",
            Some("spt_needs_action") => "requires_action",
            Some(_) => "succeeded",
        };
        assert_eq!(
            token.is_none(),
            form.get("capture_method").is_some_and(|method| method == "manual")
        );
        self.used_tokens.extend(token.clone());
        let intent = json!({
            "id": id, "status": status, "amount": amount, "currency": "usd", "client_secret": format!("{id}_secret_hush"),
            "amount_received": if status == "succeeded" { amount } else { 0 }, "metadata": {"settlement": form["metadata[settlement]"]},
        });
        self.intents.push(intent.clone());
        if token.is_some_and(|token| token == "spt_declined") {
            error(402, "card_error", "card_declined")
        } else {
            (200, intent)
        }
    }

    fn act(&mut self, path: &[&str], form: &Form) -> Reply {
        let id = path.get(1).map_or_else(
            || form.get("payment_intent").cloned().unwrap_or_default(),
            |id| id.to_string(),
        );
        if path == ["payment_intents"] {
            return self.create(form);
        }
        if path == ["payment_intents", "search"] {
            let found = self.intents.iter().filter(|intent| {
                form["query"]
                    == format!(
                        "metadata['settlement']:'{}'",
                        text(&intent["metadata"]["settlement"])
                    )
            });
            return (200, json!({"data": found.collect::<Vec<_>>()}));
        }
        let Some(intent) = self.intents.iter_mut().find(|intent| intent["id"] == id.as_str())
        else {
            return error(404, "invalid_request_error", "resource_missing");
        };
        match (path, text(&intent["status"]).as_str()) {
            ([_, _], _) => {}
            ([.., "capture"], "requires_capture") => {
                (intent["status"], intent["amount_received"]) =
                    ("succeeded".into(), intent["amount"].clone())
            }
            ([.., "cancel"], status) if status.starts_with("requires") => {
                intent["status"] = "canceled".into()
            }
            (["refunds"], "succeeded") if form.contains_key("limit") => {
                let made: Vec<_> =
                    self.refunds.iter().filter(|refund| refund["payment_intent"] == id).collect();
                return (200, json!({"data": made, "has_more": false}));
            }
            (["refunds"], "succeeded") if intent["refunded"] == true => {
                return invalid("charge_already_refunded");
            }
            (["refunds"], "succeeded") => {
                let earlier = self.refunds.iter().filter(|refund| refund["payment_intent"] == id);
                let left = intent["amount"].as_u64().unwrap()
                    - earlier.filter_map(|refund| refund["amount"].as_u64()).sum::<u64>();
                let amount = form.get("amount").map_or(left, |amount| amount.parse().unwrap());
                if amount > left {
                    return invalid("amount_too_large");
                }
                intent["refunded"] = (amount == left).into();
                let metadata = json!({"refund": form.get("metadata[refund]")});
                let refund = json!({"payment_intent": id, "amount": amount, "status": if self.slow { "pending" } else { "succeeded" }, "metadata": metadata});
                self.refunds.push(refund.clone());
                return (200, refund);
            }
            _ => return invalid("payment_intent_unexpected_state"),
        }
        (200, intent.clone())
    }

    fn answer(&mut self, path: &str, key: Option<String>, form: Form) -> (Reply, Option<Fault>) {
        self.calls.push((path.to_owned(), form.clone()));
        if self.outdated && key.is_some() && self.fault.is_none() {
            return (invalid("parameter_unknown"), None);
        }
        if let Some((first, reply)) = key.as_ref().and_then(|key| self.keys.get(key)) {
            return (
                if *first == form { reply.clone() } else { error(400, "idempotency_error", "") },
                None,
            );
        }
        if let Some(key) = key.clone().filter(|_| self.failing) {
            self.keys.insert(key, (form, error(500, "api_error", "")));
            return (error(500, "api_error", ""), None);
        }
        let fault = self
            .fault
            .take_if(|(ending, _)| key.is_some() && path.ends_with(*ending))
            .map(|(_, fault)| fault);
        let mut reply = self.act(&path.split('/').collect::<Vec<_>>(), &form);
        if let Some(Fault::Keep500) = fault {
            reply = error(500, "api_error", "");
        }
        self.keys.extend(key.map(|key| (key, (form, reply.clone()))));
        (reply, fault)
    }
}

impl Stripe {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stripe = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let serving = stripe.clone();
        tokio::spawn(
            axum::serve(
                listener,
                Router::new().fallback(async move |request| serving.serve(request).await),
            )
            .into_future(),
        );
        stripe
    }

    async fn serve(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        assert!(
            head.headers["authorization"] == "Bearer sk_test_hush"
                && head.headers.contains_key("stripe-version")
        );
        let key = (head.method == Method::POST)
            .then(|| head.headers["idempotency-key"].to_str().unwrap().to_owned());
        let body = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into())
            .unwrap();
        let form = reqwest::Url::parse(&format!("http://a/?{}", head.uri.query().unwrap_or(&body)))
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect();
        let ((status, answer), fault) =
            self.state.lock().answer(head.uri.path().strip_prefix("/v1/").unwrap(), key, form);
        match fault {
            Some(Fault::LoseReply) => {
                Body::from_stream(futures_util::stream::iter([Err::<String, _>("lost")]))
                    .into_response()
            }
            Some(Fault::Hang) => std::future::pending().await,
            _ => (StatusCode::from_u16(status).unwrap(), Json(answer)).into_response(),
        }
    }

    /// What the buyer does with a client secret.
    pub fn confirm(&self, client_secret: &Value) {
        let mut state = self.state.lock();
        let intent = state
            .intents
            .iter_mut()
            .find(|intent| intent["client_secret"] == *client_secret)
            .unwrap();
        (intent["status"], intent["amount_capturable"]) =
            ("requires_capture".into(), intent["amount"].clone());
    }

    /// Each intent's status, or `refunded`.
    pub fn statuses(&self) -> Vec<String> {
        let status = |intent: &Value| {
            if intent["refunded"] == true { "refunded".into() } else { text(&intent["status"]) }
        };
        self.state.lock().intents.iter().map(status).collect()
    }
}
