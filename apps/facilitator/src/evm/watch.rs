//! Follows each transaction until it is final: sends it again, raises its fee, and decides its
//! payments by their logs. Since no nonce is ever given up, none can block those behind it.

use std::{collections::HashMap, time::Duration};

use alloy_primitives::{Address, Bytes, U64};
use farebox_chain::{Fate, Rpc};
use farebox_wire::eip1559::Call;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    flight::{Flight, Trying},
    job::Job,
    launch::Fees,
    objection::Objection,
    relayer::Relayer,
};
use crate::{store::Change, verdict::Refusal};

/// A decided transaction is kept for this many blocks, to be sent again after a reorganisation.
const FINAL_DEPTH: u64 = 128;
const RESEND_ACCEPTED: Duration = Duration::from_secs(3);
const RESEND_FAILED: Duration = Duration::from_millis(250);
/// Each of these raises the fee by a quarter.
const RESEND_DEARER: Duration = Duration::from_secs(1);
/// A node that refuses a transaction for this long is taken to object to what it holds.
const UNKNOWN_OBJECTION_LASTS: Duration = Duration::from_secs(5);
const EMPTY_CALL_GAS: u64 = 100_000;

impl Relayer {
    pub async fn watch(&mut self) -> Result<(), Refusal> {
        let site = self.site.clone();
        let rpc = site.chain.rpc().await?;
        let head: U64 = rpc.call("eth_blockNumber", json!([])).await?;
        // After a change of key, the old one's transactions are still followed.
        let mut counts = HashMap::<Address, U64>::new();
        for Flight { relayer, .. } in &self.flights {
            if !counts.contains_key(relayer) {
                counts.insert(
                    *relayer,
                    rpc.call("eth_getTransactionCount", json!([relayer, head])).await?,
                );
            }
        }
        let mut result = Ok(());
        for mut flight in std::mem::take(&mut self.flights) {
            let mined = U64::from(flight.call.nonce) < counts[&flight.relayer];
            let step = match flight.decided_at {
                _ if !mined => self.push(rpc, &mut flight).await,
                None => self.decide(rpc, &mut flight, head.to()).await,
                Some(at) if head.to::<u64>() < at + FINAL_DEPTH => Ok(()),
                Some(_) => match site.write(flight.closed()).await {
                    Ok(()) => continue,
                    failed => failed,
                },
            };
            (flight.trying.mined, result) = (mined, result.and(step));
            self.flights.push(flight);
        }
        result
    }

    /// Works on a transaction that is in no block.
    async fn push(&self, rpc: &Rpc, flight: &mut Flight) -> Result<(), Refusal> {
        if flight.decided_at.take().is_some() {
            tracing::warn!(
                network = self.site.id(),
                transaction = flight.hash(),
                "a reorganisation dropped a transaction; sending it again"
            );
            flight.trying = Trying::default();
        }
        let (objection, said_since) = flight.trying.objection;
        let unwanted = !flight.call.data.is_empty()
            && (objection == Objection::Content
                || objection == Objection::Unknown
                    && said_since.elapsed() >= UNKNOWN_OBJECTION_LASTS);
        let stuck = flight.trying.since.elapsed() >= self.site.settings.stuck_after_ms.duration()
            || objection == Objection::FeeTooLow && flight.trying.send_at <= Instant::now();
        if (stuck || unwanted) && flight.relayer == self.signer.address() {
            let mut call = self.raised(&flight.call, &Fees::read(rpc).await?);
            if unwanted {
                // This uses the nonce up, and its payments are then tried one by one.
                call = Call { to: flight.relayer, data: Bytes::new(), gas: EMPTY_CALL_GAS, ..call };
            }
            if call == flight.call {
                tracing::warn!(
                    network = self.site.id(),
                    transaction = flight.hash(),
                    "a transaction is stuck at max_fee_gwei"
                );
                flight.trying.since = Instant::now();
            } else {
                let replacement = flight.clone().replaced(&self.signer, call);
                self.site.write(replacement.kept()).await?;
                *flight = replacement;
            }
        }
        if flight.trying.send_at <= Instant::now() {
            self.send(rpc, flight).await;
        }
        Ok(())
    }

    /// `call` with higher fees, or unchanged if the cap leaves no room: a node takes a replacement
    /// only if it offers a tenth more.
    fn raised(&self, call: &Call, now: &Fees) -> Call {
        let more = |fee: u64, part: u64| fee.saturating_add(fee / part + 1);
        let max_fee = more(call.max_fee, 4).max(now.max_fee()).min(self.site.settings.max_fee_wei);
        let tip = more(call.tip, 4).max(now.tip).min(max_fee);
        if max_fee < more(call.max_fee, 10) {
            call.clone()
        } else {
            Call { max_fee, tip, ..call.clone() }
        }
    }

    pub async fn send(&self, rpc: &Rpc, flight: &mut Flight) {
        let sent = rpc.call::<Value>("eth_sendRawTransaction", json!([flight.raw])).await;
        let objection = sent.as_ref().map_or_else(Objection::of, |_| Objection::None);
        if flight.trying.objection.0 != objection {
            flight.trying.objection = (objection, Instant::now());
        }
        flight.trying.send_at = Instant::now()
            + match objection {
                Objection::None | Objection::NoGas => RESEND_ACCEPTED,
                Objection::FeeTooLow => RESEND_DEARER,
                _ => RESEND_FAILED,
            };
        let (network, transaction) = (self.site.id(), flight.hash());
        match (objection, sent) {
            (Objection::None, _) | (_, Ok(_)) => {}
            (Objection::NoGas, _) => {
                tracing::error!(network, relayer = %flight.relayer, "the relayer cannot pay for gas")
            }
            (_, Err(cause)) => {
                tracing::warn!(network, transaction, %cause, ?objection, "a transaction was not accepted")
            }
        }
    }

    /// Decides the payments of a nonce that is used up, by our transaction or by another.
    async fn decide(&mut self, rpc: &Rpc, flight: &mut Flight, head: u64) -> Result<(), Refusal> {
        let (site, mut receipt) = (self.site.clone(), None);
        for hash in flight.hashes.iter().rev() {
            receipt = rpc.receipt(*hash).await?;
            if receipt.is_some() {
                break;
            }
        }
        let depth = site.chain.config.confirmations;
        if receipt
            .as_ref()
            .is_some_and(|receipt| receipt.block_number.to::<u64>() + depth > head + 1)
        {
            return Ok(());
        }
        let ours = receipt
            .as_ref()
            .map_or_else(|| flight.hash(), |receipt| receipt.transaction_hash.to_string());
        let (mut next, mut payments, mut again) = (
            Flight { decided_at: Some(head), jobs: Vec::new(), ..flight.clone() },
            Vec::new(),
            Vec::new(),
        );
        for job in &flight.jobs {
            let signed = &job.transfer;
            let fate = match &receipt {
                Some(receipt) if site.chain.pays(receipt, signed).await.unwrap_or(false) => {
                    Fate::Paid { transaction: ours.clone() }
                }
                // One that cannot be looked up must not hold back the others.
                _ => site
                    .chain
                    .evm_fate(signed, flight.seen, json!(U64::from(head)))
                    .await
                    .unwrap_or(Fate::Unconfirmed),
            };
            let failed = |reason| job.record(ours.clone()).ended(Some(reason));
            match fate {
                Fate::Paid { transaction } => payments.push(job.record(transaction).ended(None)),
                Fate::Dead { reason } => payments.push(failed(reason)),
                Fate::Unconfirmed => next.decided_at = None,
                Fate::Unspent if job.first_seen.is_some() => {
                    payments.push(failed("invalid_transaction_state"))
                }
                Fate::Unspent => {
                    again.push(Job { alone: true, first_seen: Some(flight.seen), ..job.clone() });
                    continue;
                }
            }
            next.jobs.push(job.clone());
        }
        let forget = again.iter().map(|job| job.transfer.settlement_id()).collect();
        site.write(Change { payments: payments.clone(), forget, ..next.kept() }).await?;
        *flight = next;
        again.into_iter().for_each(|job| self.requeue(job));
        for payment in payments {
            payment.verdict(payment.digest).inspect(|verdict| self.answer(payment.digest, verdict));
        }
        Ok(())
    }
}
