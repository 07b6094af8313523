//! The operator's view of any payment. Each look is put in the audit trail before it is answered.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, Operation},
    text,
};
use farebox_plane::NoteRequest;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    claim::{
        Claim,
        receipt::ReceiptView,
        refund::Refund,
        state::{DeliveryState, PaymentState},
    },
    flow::Flow,
};

const MAX_QUERY_BYTES: usize = 128;

pub fn operation() -> Operation<Flow> {
    Operation::new(Method::GET, "/v1/x402/timelines", find)
        .command("x402 timelines find", "Show what happened to any payment; the look is audited")
        .columns(&["receipt.id", "receipt.amount", "payment", "receipt.delivery"])
        .access(Access::SuperAdmin)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"query": "x402_6b1f0c5e9a7d4382b0e4c19f7a25d86e3c90b7a41f5e28d6c3a9f0174be85d2c"}))]
struct TimelineQuery {
    /// A settlement id, a transaction hash or a PaymentIntent's id.
    query: String,
}

#[derive(Serialize, ToSchema)]
struct Timelines {
    /// One transaction can hold several payments.
    timelines: Vec<Timeline>,
}

#[derive(Serialize, ToSchema)]
struct Timeline {
    /// Its `status` is `unpaid` if the money has not moved.
    receipt: ReceiptView,
    /// The state of the money, as the rail keeps it.
    #[schema(example = "cleared")]
    payment: &'static str,
    events: Vec<TimelineEvent>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"event": "claimed", "detail": "The signature was verified.", "at": "2026-01-15T09:30:00Z"}))]
struct TimelineEvent {
    event: &'static str,
    detail: String,
    /// Absent where the time is not on record.
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<String>,
}

fn events(claim: &Claim, refunds: &[Refund]) -> Vec<TimelineEvent> {
    let (progress, mut events) = (&claim.progress, Vec::new());
    let mut add = |event, at_ms: Option<i64>, detail: String| {
        events.push(TimelineEvent { event, detail, at: at_ms.map(rfc3339) })
    };
    let up_to = if claim.upto.is_some() { "up to " } else { "" };
    add(
        "claimed",
        Some(claim.created_ms),
        format!("A payment of {up_to}{} USD was verified and stored.", claim.amount),
    );
    if progress.settled_ms.is_some() {
        add(
            "settled",
            progress.settled_ms,
            format!("The payer was charged {} USD, on the {} rail.", claim.charge(), claim.backend),
        );
    }
    let attempt = format!("Attempt {}", progress.attempts);
    match progress.delivery {
        DeliveryState::Leased if progress.attempts > 0 => {
            add("serving", progress.delivery_ms, format!("{attempt} is running."))
        }
        DeliveryState::Delivered => {
            add("delivered", progress.delivery_ms, format!("{attempt} served the buyer."))
        }
        DeliveryState::Redirected => {
            add("redirected", progress.delivery_ms, format!("{attempt} sent a redirect to follow."))
        }
        DeliveryState::Failed => {
            add("failed", progress.delivery_ms, format!("{attempt} did not serve the buyer."))
        }
        DeliveryState::Lapsed => {
            add("lapsed", progress.delivery_ms, format!("{attempt} ended with no report."))
        }
        DeliveryState::Leased | DeliveryState::Waiting => {}
    }
    let (event, detail) = match progress.payment {
        PaymentState::Unsent => ("unsent", "The money has not been asked for.".into()),
        PaymentState::Dispatched => {
            let named = progress.tx_hash.iter().map(|hash| format!(" It may be in {hash}."));
            let named: String = named.collect();
            ("in doubt", format!("The money was asked for, and the outcome is not known.{named}"))
        }
        PaymentState::Settled => ("open", "It is yet to be closed, redeemed or given back.".into()),
        PaymentState::Cleared => ("cleared", "The money is the payee's.".into()),
        PaymentState::Refused => (
            "refused",
            format!(
                "Nothing was charged: {}.",
                progress.reason.as_deref().unwrap_or("it was given up")
            ),
        ),
        PaymentState::Covered => (
            "covered",
            format!(
                "Nothing was charged: {} had paid for it.",
                claim.covered_by.unwrap_or(claim.id)
            ),
        ),
        PaymentState::Voiding => ("voiding", "The money is on its way back to the payer.".into()),
        PaymentState::Voided => ("voided", "The money went back to the payer.".into()),
        PaymentState::Owed => {
            ("owed", "It was never served, and only its payee can send the money back.".into())
        }
    };
    add(event, progress.closed_ms, detail);
    for refund in refunds {
        add(
            "refund",
            Some(refund.created_ms),
            format!(
                "A refund of {} USD is {}. Its ref is {}.",
                refund.amount,
                refund.state.as_str(),
                refund.reference
            ),
        );
    }
    events
}

async fn find(
    flow: Arc<Flow>,
    caller: Principal,
    input: TimelineQuery,
) -> Result<Timelines, ApiError> {
    let query = text::line("query", &input.query, MAX_QUERY_BYTES)?;
    let query = if query.starts_with("0x") || query.starts_with("x402_") {
        query.to_lowercase()
    } else {
        query
    };
    let claims = match query.parse() {
        Ok(id) => flow.store.get(id).await?.into_iter().collect(),
        Err(_) => flow.store.by_transaction(query.clone()).await?,
    };
    let mut timelines = Vec::new();
    for claim in claims {
        let look = NoteRequest {
            kind: "x402.lookup".into(),
            reference: claim.id.to_string(),
            actor: caller.key_id.clone(),
            ..NoteRequest::default()
        };
        flow.context.peers.ledger.note(look).await?;
        let refunds = flow.store.refunds(claim.id).await?;
        let (payment, events) = (claim.progress.payment.as_str(), events(&claim, &refunds));
        timelines.push(Timeline {
            receipt: ReceiptView::in_full(claim, refunds, true),
            payment,
            events,
        });
    }
    Ok(Timelines { timelines })
}
