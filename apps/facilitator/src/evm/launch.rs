//! Turns queued payments into a transaction: simulate, sign, store, and only then send.

use alloy_primitives::{Bytes, U64};
use alloy_sol_types::SolCall;
use farebox_chain::{Fate, Rpc, RpcError, abi};
use farebox_wire::{eip1559::Call, evm};
use serde_json::{Value, json};

use super::{
    MAX_GAS, SIMULATION_FAILED,
    flight::Flight,
    job::{Job, calldata},
    relayer::{FIRST_POLL, MAX_BATCH, Relayer},
};
use crate::{
    store::Change,
    verdict::{Refusal, Verdict},
};

/// Covers a balance that is zero by the time of the block, and so dearer to write.
const SPARE_GAS: u64 = 20_000;
/// Nodes commonly refuse a transaction that could cost more than one coin.
const MAX_TRANSACTION_WEI: u64 = 1_000_000_000_000_000_000;
const MAX_TRANSACTION_GAS: u64 = 12_000_000;

/// What a transaction should offer now, in wei for each unit of gas.
pub struct Fees {
    pub block: u64,
    pub base: u64,
    pub tip: u64,
}

impl Fees {
    pub async fn read(rpc: &Rpc) -> Result<Self, RpcError> {
        let tip = rpc.call::<U64>("eth_maxPriorityFeePerGas", json!([]));
        let (head, tip) = tokio::try_join!(rpc.block(json!("latest")), tip)?;
        Ok(Self { block: head.number.to(), base: head.base_fee_per_gas.to(), tip: tip.to() })
    }

    pub fn max_fee(&self) -> u64 {
        self.base.saturating_mul(2).saturating_add(self.tip)
    }
}

impl Relayer {
    pub async fn launch(&mut self) {
        let mut jobs = self.next_batch();
        if let Err(refusal) = self.try_launch(&mut jobs).await {
            let verdict = Err(refusal);
            jobs.iter().for_each(|job| self.answer(job.transfer.digest(), &verdict));
        }
    }

    fn next_batch(&mut self) -> Vec<Job> {
        let mut jobs: Vec<_> = self.queue.pop_front().into_iter().collect();
        let limit = if self.can_batch == Some(true) && !jobs.iter().any(|job| job.alone) {
            MAX_BATCH
        } else {
            1
        };
        self.queue.retain(|job| {
            let joins = !job.alone && jobs.len() < limit;
            jobs.extend(joins.then(|| job.clone()));
            !joins
        });
        jobs
    }

    /// Answers and removes the jobs that it leaves out. An error is the answer for the rest.
    async fn try_launch(&mut self, jobs: &mut Vec<Job>) -> Result<(), Refusal> {
        let (site, from) = (self.site.clone(), self.signer.address());
        let rpc = site.chain.rpc().await?;
        if self.can_batch.is_none() {
            self.can_batch = Some(rpc.has_code(abi::MULTICALL).await?);
        }
        for index in (0..jobs.len()).rev() {
            if let Some(verdict) =
                self.decided(&jobs[index]).await.unwrap_or_else(|refusal| Some(Err(refusal)))
            {
                self.answer(jobs.remove(index).transfer.digest(), &verdict);
            }
        }
        let count = rpc.call::<U64>("eth_getTransactionCount", json!([from, "pending"]));
        let (fees, count) = tokio::try_join!(Fees::read(rpc), count)?;
        let cap = site.settings.max_fee_wei;
        if fees.base > cap {
            return Err(Refusal::Unavailable(format!(
                "gas on {} costs more than max_fee_gwei",
                site.id()
            )));
        }
        let Some(gas_each) = self.drop_failures(rpc, jobs).await? else { return Ok(()) };
        let max_fee = fees.max_fee().clamp(1, cap);
        let room = (MAX_TRANSACTION_WEI / max_fee).min(MAX_TRANSACTION_GAS) / gas_each;
        for job in jobs.split_off(jobs.len().min(room.max(1) as usize)) {
            self.queue.push_front(job);
        }

        // Replicas share the key, so the store says which nonces are taken.
        let taken = site.store.flights(site.id()).await?;
        let nonce = taken
            .iter()
            .filter_map(|kept| Flight::nonce_in(&kept.name, from))
            .map(|nonce| nonce + 1)
            .fold(count.to(), u64::max);
        let (to, data) = calldata(site.chain.token(), jobs, jobs.len() > 1);
        let (chain_id, gas) =
            (evm::chain_id(site.id()).unwrap_or_default(), gas_each * jobs.len() as u64);
        let call = Call { chain_id, nonce, tip: fees.tip.min(max_fee), max_fee, gas, to, data };
        let mut flight = Flight::new(&self.signer, call, jobs.clone(), fees.block);
        let hash = flight.hash();
        let payments = jobs.iter().map(|job| job.record(hash.clone())).collect();
        if !site.try_write(Change { payments, fresh: true, ..flight.kept() }).await? {
            jobs.drain(..).rev().for_each(|job| self.queue.push_front(job));
            return Ok(());
        }
        self.send(rpc, &mut flight).await;
        self.flights.push(flight);
        self.poll = FIRST_POLL;
        Ok(())
    }

    /// The answer for a job that must not be sent.
    async fn decided(&self, job: &Job) -> Result<Option<Verdict>, Refusal> {
        if let Some(known) = self.site.payment(job.transfer.settlement_id()).await? {
            return known.verdict(job.transfer.digest()).map(Some).ok_or_else(Refusal::pending);
        }
        // Its first transaction made it public, so someone else may have sent it since.
        if let Some(seen) = job.first_seen
            && let Fate::Paid { transaction } =
                self.site.chain.evm_fate(&job.transfer, seen, json!("latest")).await?
        {
            let payments = vec![job.record(transaction.clone()).ended(None)];
            self.site.write(Change { payments, fresh: true, ..Change::default() }).await?;
            return Ok(Some(Ok(transaction)));
        }
        self.site.check_time(&job.transfer).map(|()| None)
    }

    /// Refuses the jobs that would revert, and gives gas enough for any one of the rest.
    async fn drop_failures(
        &mut self,
        rpc: &Rpc,
        jobs: &mut Vec<Job>,
    ) -> Result<Option<u64>, Refusal> {
        let failed = Err(Refusal::invalid(SIMULATION_FAILED));
        if jobs.len() > 1 {
            let returned: Bytes = rpc.call("eth_call", self.simulation(jobs, true)).await?;
            let mut outcomes =
                abi::aggregate3Call::abi_decode_returns(&returned).unwrap_or_default().into_iter();
            for job in
                jobs.extract_if(.., |_| outcomes.next().is_some_and(|outcome| !outcome.success))
            {
                self.answer(job.transfer.digest(), &failed);
            }
        }
        // One stands for all: they are alike, and each costs less in a batch than alone.
        while !jobs.is_empty() {
            match rpc.call::<U64>("eth_estimateGas", self.simulation(&jobs[..1], false)).await {
                Ok(gas) if gas <= U64::from(MAX_GAS) => {
                    return Ok(Some(gas.to::<u64>() * 11 / 10 + SPARE_GAS));
                }
                Err(error) if !error.is_revert() => return Err(error.into()),
                _ => self.answer(jobs.remove(0).transfer.digest(), &failed),
            }
        }
        Ok(None)
    }

    fn simulation(&self, jobs: &[Job], each_may_fail: bool) -> Value {
        let (to, data) = calldata(self.site.chain.token(), jobs, each_may_fail);
        json!([{"from": self.signer.address(), "to": to, "data": data}, "latest"])
    }
}
