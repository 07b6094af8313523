//! The operator's view of any payment. Each look is put in the audit trail before it is answered.

use std::sync::Arc;

use axum::http::Method;
use farebox_kit::{
    ApiError, Principal,
    clock::rfc3339,
    operation::{Access, Operation},
};
use farebox_plane::{FindNamesRequest, NoteRequest, OrgIds};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::lookup::{self, Pasted};
use crate::{
    claim::{
        Claim,
        receipt::ReceiptView,
        refund::Refund,
        remark::{Remark, RemarkKind},
        state::{DeliveryState, PaymentState},
    },
    flow::Flow,
};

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
    /// A settlement id, a transaction hash or a PaymentIntent's id, or a URL that holds one.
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

/// What a payment's parties and its listing are called.
struct Names {
    payer: String,
    payee: String,
    listing: String,
}

impl Names {
    async fn of(flow: &Flow, claim: &Claim) -> Result<Self, ApiError> {
        let peers = &flow.context.peers;
        let orgs = claim.payer.iter().chain([&claim.payee_org]).cloned().collect();
        let (orgs, listings) = tokio::try_join!(
            peers.iam.find_org_names(OrgIds { orgs }),
            peers
                .marketplace
                .find_names(FindNamesRequest { listings: vec![claim.listing.clone()] }),
        )?;
        let org = |id: &String| orgs.names.get(id).unwrap_or(id).clone();
        Ok(Self {
            payer: org(claim.payer.as_ref().unwrap_or(&claim.signer)),
            payee: org(&claim.payee_org),
            listing: listings.names.get(&claim.listing).unwrap_or(&claim.listing).clone(),
        })
    }
}

fn decision(remark: &Remark) -> Option<String> {
    let found = match remark.kind {
        RemarkKind::Failed => return None,
        RemarkKind::Settled => "found that the money had moved",
        RemarkKind::Refused => "found that the money never moved",
        RemarkKind::Closed => "took it off the queue",
    };
    Some(
        format!("The operator's key {} {found}. {}", remark.actor, remark.detail)
            .trim_end()
            .to_owned(),
    )
}

fn events(
    claim: &Claim,
    names: &Names,
    remarks: &[Remark],
    refunds: &[Refund],
) -> Vec<TimelineEvent> {
    let (progress, mut events) = (&claim.progress, Vec::new());
    let mut add = |event, at_ms: Option<i64>, detail: String| {
        events.push(TimelineEvent { event, detail, at: at_ms.map(rfc3339) })
    };
    let (Names { payer, payee, listing }, up_to) =
        (names, if claim.upto.is_some() { "up to " } else { "" });
    add(
        "claimed",
        Some(claim.created_ms),
        format!(
            "{payer} offered {up_to}{} USD for “{listing}”, which {payee} sells.",
            claim.amount
        ),
    );
    if progress.settled_ms.is_some() {
        add(
            "settled",
            progress.settled_ms,
            format!("{payer} was charged {} USD, on the {} rail.", claim.charge(), claim.backend),
        );
    }
    let failures = remarks.iter().filter(|remark| remark.kind == RemarkKind::Failed);
    failures
        .clone()
        .for_each(|failure| add("failed", Some(failure.created_ms), failure.detail.clone()));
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
        DeliveryState::Failed
            if failures.clone().all(|it| !it.detail.starts_with(&format!("{attempt} "))) =>
        {
            add(
                "failed",
                progress.delivery_ms,
                format!("{attempt} failed, and its service gave no cause."),
            )
        }
        DeliveryState::Lapsed => add(
            "lapsed",
            progress.delivery_ms,
            format!("{attempt} ran out of time, and its service never said how it went."),
        ),
        DeliveryState::Leased | DeliveryState::Waiting | DeliveryState::Failed => {}
    }
    let (event, detail) = match progress.payment {
        PaymentState::Unsent => ("unsent", "The money has not been asked for.".into()),
        PaymentState::Dispatched => {
            let named = progress.tx_hash.iter().map(|hash| format!(" It may be in {hash}."));
            let named: String = named.collect();
            ("in doubt", format!("The money was asked for, and the outcome is not known.{named}"))
        }
        PaymentState::Settled => ("open", "It is yet to be closed, redeemed or given back.".into()),
        PaymentState::Cleared => ("cleared", format!("The money went to {payee}.")),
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
        PaymentState::Voiding => ("voiding", format!("The money is on its way back to {payer}.")),
        PaymentState::Voided => ("voided", format!("The money went back to {payer}.")),
        PaymentState::Owed => {
            ("owed", format!("It was never served, and only {payee} can send the money back."))
        }
    };
    add(event, progress.closed_ms, detail);
    for remark in remarks {
        decision(remark)
            .into_iter()
            .for_each(|detail| add("decided", Some(remark.created_ms), detail));
    }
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
    let Pasted { id, transaction } = lookup::read("query", &input.query)?;
    let mut claims = Vec::new();
    if let Some(id) = id {
        claims.extend(flow.store.get(id).await?);
    }
    if let Some(transaction) = transaction {
        claims.extend(flow.store.by_transaction(transaction).await?);
    }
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
        let (names, remarks) =
            (Names::of(&flow, &claim).await?, flow.store.remarks(claim.id).await?);
        let (payment, events) =
            (claim.progress.payment.as_str(), events(&claim, &names, &remarks, &refunds));
        timelines.push(Timeline {
            receipt: ReceiptView::in_full(claim, refunds, true),
            payment,
            events,
        });
    }
    Ok(Timelines { timelines })
}
