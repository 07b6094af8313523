//! Grants a lease to serve, and takes the report of how it ended.

use std::sync::Arc;

use farebox_kit::clock::DAY_MS;
use farebox_plane::{
    Unavailable,
    rail::{CompleteReply, CompleteRequest, MAX_ANSWER_BYTES, Outcome, Receipt, Redirect, Stage},
};
use farebox_wire::SettlementId;
use prost::Message;

use super::{Flow, MAX_RACES, measure};
use crate::{
    claim::{
        Claim,
        budget::is_by_key,
        error::FlowError,
        fingerprint::{EMPTY_DIGEST, as_target},
        redirect::{NextRequest, next_request},
        remark::{Remark, RemarkKind},
        request::PaymentRequest,
        state::{DeliveryState, Event, MAX_HOPS, PaymentState},
    },
    store::Change,
};

const MAX_CAUSE_BYTES: usize = 200;
const KEEP_ANSWER_MS: i64 = DAY_MS;
const MAX_ANSWER_HEAD_BYTES: usize = 128 * 1024;

impl Flow {
    /// Tells the caller to serve a claim that has just been leased to it.
    pub fn grant(&self, request: &PaymentRequest, claim: &Claim) -> Outcome {
        let (payment_response, headers) = self.ways.dialects.receipt(request, claim);
        let receipt = Receipt {
            settlement_id: claim.id.to_string(),
            handler_id: claim.progress.served.handler_id.map(|id| id.to_string()),
            payer: claim.payer.clone(),
            from: claim.signer.clone(),
            amount_micros: claim.charge().micros(),
            payment_response,
            headers,
            attempt: claim.progress.attempts,
            record: claim.bill.clone(),
            network: claim.network.clone(),
            timeout_ms: match request.max_micros {
                Some(_) => self.context.config.metering.call_timeout_ms.0,
                None => self.context.config.x402.handler_timeout_ms.0,
            },
            keep_answer: request.holder.key.is_some() && self.kept.has_room_for(claim),
            collect: claim.progress.settled_ms.is_none() && request.stage != Stage::Collect,
            lease_ms: (claim.progress.lease_until_ms - request.arrived_ms).max(0) as u64,
            charge_within_ms: self.charge_within_ms(claim),
        };
        Outcome::Receipt(match claim.pass_ends_ms() {
            Some(ends_ms) => self.under_pass(claim, ends_ms, receipt),
            None => receipt,
        })
    }

    /// Records a report. Once that is durable the call succeeds, even if the backend is down.
    pub async fn complete(
        self: &Arc<Self>,
        payee: Option<&str>,
        report: CompleteRequest,
    ) -> Result<CompleteReply, Unavailable> {
        let announced = report.redirect.as_ref().filter(|it| report.renew && !it.url.is_empty());
        if announced.is_some_and(|redirect| next_request(redirect).is_none()) {
            return Ok(CompleteReply { leads_away: true, ..CompleteReply::default() });
        }
        for _ in 0..MAX_RACES {
            let claim = match self.record_report(payee, &report).await {
                Ok(Some(claim)) => claim,
                Ok(None) => return Ok(CompleteReply::default()),
                Err(FlowError::Down(outage)) => return Err(outage),
                Err(_) => continue,
            };
            if report.renew {
                let lease_ms = self.context.config.x402.lease_ms.0;
                return Ok(CompleteReply { lease_ms, ..CompleteReply::default() });
            }
            if claim.upto.is_some()
                && claim.progress.payment == PaymentState::Unsent
                && claim.progress.delivery == DeliveryState::Delivered
            {
                // The reporter need not wait for a chain. If this fails, reconcile tries again.
                let (flow, debt) = (self.clone(), claim.clone());
                self.context.tasks.spawn(async move { flow.collect_debt(debt).await });
            }
            let closed = self.close(claim).await;
            let voided = closed.is_ok_and(|claim| claim.progress.payment == PaymentState::Voided);
            return Ok(CompleteReply { voided, ..CompleteReply::default() });
        }
        Err(Unavailable::new("x402", "the claim keeps changing"))
    }

    async fn record_report(
        &self,
        payee: Option<&str>,
        report: &CompleteRequest,
    ) -> Result<Option<Claim>, FlowError> {
        let unheard = report.unheard.as_ref();
        let id = unheard.map_or(report.settlement_id.parse().ok(), |call| {
            let (header, text) = (call.payment_header.clone(), Some(call.payment.as_str()));
            let carrier = self.ways.dialects.carrier(call.dialect(), header, text);
            Some(self.ways.read(&carrier, &call.payment).ok()?.identity.ok()?.id)
        });
        let Some(id) = id else { return Ok(None) };
        if unheard.is_some() && self.context.has_replicas() {
            // The commit that the call gave up on may still land. This waits behind it.
            self.write(Change::default()).await?;
        }
        let claim = self
            .store
            .get(id)
            .await?
            .filter(|claim| payee.is_none_or(|org| org == claim.payee_org));
        let Some(claim) = claim else { return Ok(None) };
        if let Some(unheard) = unheard {
            return Box::pin(self.release(self.paying_claim(claim).await?, unheard.call_id)).await;
        }
        if claim.pass.is_some() {
            return Box::pin(self.report_on_pass(claim, report)).await.map(Some);
        }
        let (now, attempt) = (self.now(), report.attempt);
        if report.renew {
            return self.renew(claim, report).await;
        }
        let event = match report.delivered {
            _ if report.recorded && claim.bill.is_some() => {
                Event::Record { key: claim.idempotency_key }
            }
            // Only the app that keeps a bill's record can say that it has.
            true if claim.bill.is_some() => return Ok(None),
            true if report.redirect.is_some() => Event::Redirect { attempt },
            true => Event::Deliver { attempt },
            false => self.failure(&claim, attempt),
        };
        // The payment may have gone on to another request since that attempt.
        let is_current =
            attempt == claim.progress.attempts || claim.progress.served.request.is_none();
        let answer = report.answer.as_ref().filter(|answer| {
            report.delivered
                && is_current
                && answer.body.len() <= MAX_ANSWER_BYTES
                && answer.encoded_len() <= MAX_ANSWER_BYTES + MAX_ANSWER_HEAD_BYTES
                && self.kept.admit(&claim, answer.encoded_len())
        });
        let keep = answer.map(|answer| (id, answer.clone(), now.wall_ms + KEEP_ANSWER_MS));
        let cause = report.cause.as_deref().filter(|_| matches!(event, Event::Fail { .. }));
        let remark = cause.map(|cause| failure_remark(id, attempt, cause, now.wall_ms).into());
        let keep = Change { keep, remark, ..Change::default() };
        if claim.progress.after(event.clone(), now).is_some() {
            let is_delivery = matches!(event, Event::Deliver { .. });
            let charged =
                is_delivery.then(|| self.charged(&claim, attempt, report.charge.as_deref()));
            let claim = match charged.flatten() {
                Some(charged) => {
                    Box::pin(self.deliver_charged(claim.progress.version, charged, keep)).await?
                }
                None => self.advance_with(claim, event, keep).await?,
            };
            measure::delivery(report.delivered || report.recorded);
            return Ok(Some(claim));
        }
        let was_served =
            matches!(claim.progress.delivery, DeliveryState::Delivered | DeliveryState::Redirected);
        if was_served && answer.is_some() {
            self.write(keep).await?;
        } else if report.delivered && report.redirect.is_none() && !was_served {
            tracing::warn!(settlement = %id, "a delivery was reported too late to be paid for");
        }
        Ok(Some(claim))
    }

    /// None if the reporter has lost its lease.
    async fn renew(
        &self,
        claim: Claim,
        report: &CompleteRequest,
    ) -> Result<Option<Claim>, FlowError> {
        let attempt = report.attempt;
        let redirect = report.redirect.as_ref();
        let event = match redirect.and_then(|it| Some((targets(&claim, it)?, it.repeats()))) {
            // A key would pay again for the next hop, and so for each turn of a loop.
            Some(_) if is_by_key(&claim) && claim.progress.served.hops >= MAX_HOPS => {
                return Ok(None);
            }
            Some(((target, get_target), _)) if claim.awaits_charge() => {
                Event::Carry { attempt, target, get_target }
            }
            Some(((target, get_target), repeats)) => {
                Event::Point { attempt, target, get_target, repeats }
            }
            None => Event::Extend { attempt },
        };
        if claim.bill.is_some() || claim.progress.after(event.clone(), self.now()).is_none() {
            return Ok(None);
        }
        self.advance(claim, event).await.map(Some)
    }

    /// Ends a lease whose caller left while it was being written. The payment stays redeemable,
    /// since a buyer who got 503 sends it again.
    pub async fn take_back(&self, receipt: &Receipt) -> Result<(), FlowError> {
        let Ok(id) = receipt.settlement_id.parse() else { return Ok(()) };
        let Some(claim) = self.store.get(id).await? else { return Ok(()) };
        let event = Event::Fail { attempt: receipt.attempt, voidable: false };
        if claim.progress.after(event.clone(), self.now()).is_some() {
            self.advance(claim, event).await?;
            measure::delivery(false);
        }
        Ok(())
    }

    /// Ends the lease of a call whose caller never heard of it.
    async fn release(&self, claim: Claim, call: i64) -> Result<Option<Claim>, FlowError> {
        let event = match (claim.progress.payment, claim.progress.delivery) {
            _ if call == 0 || claim.progress.call != call => return Ok(None),
            (PaymentState::Dispatched, DeliveryState::Leased) => Event::Doubt { tx_hash: None },
            (
                PaymentState::Settled | PaymentState::Unsent,
                DeliveryState::Leased | DeliveryState::Lapsed,
            ) => self.failure(&claim, claim.progress.attempts),
            _ => return Ok(None),
        };
        self.advance(claim, event).await.map(Some)
    }

    fn failure(&self, claim: &Claim, attempt: u32) -> Event {
        Event::Fail { attempt, voidable: self.can_void(claim) && claim.bill.is_none() }
    }
}

/// A publisher's own service words the cause, so it is cut to one short line.
fn failure_remark(settlement: SettlementId, attempt: u32, cause: &str, created_ms: i64) -> Remark {
    let cause = cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)].replace(char::is_control, " ");
    let detail = format!("Attempt {attempt} failed: {cause}.");
    Remark { settlement, kind: RemarkKind::Failed, actor: String::new(), detail, created_ms }
}

/// The fingerprint of the request that a redirect leads to, and that of a GET if some clients would
/// send that instead. None if it leads away.
pub fn targets(claim: &Claim, redirect: &Redirect) -> Option<([u8; 32], Option<[u8; 32]>)> {
    let NextRequest { method, url, digest, or_get } = next_request(redirect)?;
    let get_target = or_get.then(|| as_target(&claim.listing, "GET", &url, &*EMPTY_DIGEST));
    Some((as_target(&claim.listing, method, &url, digest), get_target))
}
