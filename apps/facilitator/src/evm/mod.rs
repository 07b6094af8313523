//! EIP-3009 and Permit2 on an EVM chain. The contracts' own code judges each payment, in a simulation.

mod flight;
mod job;
mod launch;
mod objection;
mod relayer;
mod watch;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use alloy_primitives::{Address, Bytes, U256};
use async_trait::async_trait;
use farebox_chain::{NONCE_USED, RpcError, abi};
use farebox_kit::StartError;
use farebox_wire::{
    evm::Signer,
    permit2::{self, PERMIT2, PROXY},
    transfer::Transfer,
    x402::Reason,
};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use self::{
    job::Job,
    relayer::{Relayer, Ticket},
};
use crate::{
    network::{Network, NetworkSetup, Submission},
    verdict::{Refusal, Verdict},
};

const SIMULATION_FAILED: &str = "invalid_exact_evm_transaction_simulation_failed";
/// The most that one payment may burn, with the deployment of its wallet.
const MAX_GAS: u64 = 1_500_000;

pub struct Evm {
    site: Arc<NetworkSetup>,
    address: Address,
    relayer: mpsc::Sender<Ticket>,
    /// Set once the chain has been seen to have the `upto` proxy.
    has_proxy: AtomicBool,
}

impl Evm {
    pub async fn start(site: NetworkSetup) -> Result<Arc<Self>, StartError> {
        let (signer, site): (Signer, _) = (site.key()?, Arc::new(site));
        let address = signer.address();
        let relayer = Relayer::start(site.clone(), signer).await?;
        Ok(Arc::new(Self { relayer, address, site, has_proxy: false.into() }))
    }

    /// Unwraps an ERC-6492 signature, and keeps its factory only if the wallet still needs one.
    async fn plan(&self, transfer: &Transfer) -> Result<Job, Refusal> {
        let (mut job, is_permit) =
            (Job::new(transfer.clone()), matches!(transfer, Transfer::Permit(_)));
        // A call to an address with no code would succeed, and move nothing.
        if is_permit && !self.draws_permits().await? {
            return Err(Refusal::invalid("permit2_proxy_not_deployed"));
        }
        if let Some(factory) = job.factory() {
            job.deploys = !self.site.chain.rpc().await?.has_code(job.payer()).await?;
            // The proxy takes a call only from the relayer itself, which leaves no room for a factory's.
            if job.deploys
                && (is_permit || !self.site.settings.allowed_factories.contains(&factory))
            {
                return Err(Refusal::invalid("eip6492_factory_not_allowed"));
            }
        }
        Ok(job)
    }

    async fn simulate(&self, job: &Job) -> Result<(), Refusal> {
        let (to, data) = job::calldata(self.site.chain.token(), std::slice::from_ref(job), false);
        let call =
            json!({"from": self.address, "to": to, "data": data, "gas": format!("{MAX_GAS:#x}")});
        match self.site.chain.rpc().await?.call::<Bytes>("eth_call", json!([call, "latest"])).await
        {
            // A call to an address with no code succeeds, and returns nothing.
            Ok(returned) if to == abi::MULTICALL && returned.is_empty() => {
                Err(Refusal::invalid(SIMULATION_FAILED))
            }
            Ok(_) => Ok(()),
            Err(revert) if revert.is_revert() => Err(self.diagnose(job, &revert).await?),
            Err(error) => Err(error.into()),
        }
    }

    async fn diagnose(&self, job: &Job, revert: &RpcError) -> Result<Refusal, RpcError> {
        let (chain, owner) = (&self.site.chain, job.payer());
        let (rpc, token, latest) = (chain.rpc().await?, chain.token(), || json!("latest"));
        let balance = rpc.view(token, abi::balanceOfCall { owner }, latest());
        let (balance, spent) = tokio::try_join!(balance, chain.is_spent(&job.transfer, latest()))?;
        Ok(match &job.transfer {
            _ if spent => Refusal::invalid(NONCE_USED),
            Transfer::Permit(it) if balance < it.drawn => Reason::InsufficientFunds.into(),
            Transfer::Permit(it)
                if !it.is_signed_by_key(self.site.id()) && !rpc.has_code(owner).await? =>
            {
                Refusal::invalid(permit2::BAD_SIGNATURE)
            }
            Transfer::Permit(it) => {
                let allowed =
                    rpc.view(token, abi::allowanceCall { owner, spender: PERMIT2 }, latest());
                let is_allowed = allowed.await? >= it.drawn;
                Refusal::invalid(if is_allowed {
                    SIMULATION_FAILED
                } else {
                    permit2::ALLOWANCE_REQUIRED
                })
            }
            _ if revert.says(&["signature"]) => Reason::BadSignature.into(),
            _ if revert.says(&["not yet valid"]) => Reason::NotYetValid.into(),
            _ if revert.says(&["expired"]) => Reason::Expired.into(),
            Transfer::Evm(it) if balance < it.authorization.value => {
                Reason::InsufficientFunds.into()
            }
            _ => Refusal::invalid(SIMULATION_FAILED),
        })
    }
}

#[async_trait]
impl Network for Evm {
    fn site(&self) -> &NetworkSetup {
        &self.site
    }

    fn relayer(&self) -> String {
        self.address.to_string()
    }

    async fn gas(&self) -> Result<f64, RpcError> {
        let wei: U256 = self
            .site
            .chain
            .rpc()
            .await?
            .call("eth_getBalance", json!([self.address, "latest"]))
            .await?;
        Ok(f64::from(wei) / 1e18)
    }

    async fn draws_permits(&self) -> Result<bool, RpcError> {
        if !self.has_proxy.load(Relaxed) {
            self.has_proxy.store(self.site.chain.rpc().await?.has_code(PROXY).await?, Relaxed);
        }
        Ok(self.has_proxy.load(Relaxed))
    }

    async fn verify(&self, order: &Submission) -> Result<(), Refusal> {
        self.simulate(&self.plan(&order.transfer).await?).await
    }

    async fn settle(self: Arc<Self>, order: Submission) -> Verdict {
        let mut job = self.plan(&order.transfer).await?;
        let is_contract = job.deploys || self.site.chain.rpc().await?.has_code(job.payer()).await?;
        if !is_contract && !order.transfer.is_signed_by_key(&order.terms) {
            return Err(Reason::BadSignature.into());
        }
        if let Transfer::Permit(permit) = &order.transfer
            && permit.drawn.is_zero()
        {
            return Ok(String::new());
        }
        // A contract could burn the gas of the payments beside it, and the proxy refuses Multicall3.
        job.alone = is_contract || matches!(order.transfer, Transfer::Permit(_));
        let (reply, verdict) = oneshot::channel();
        let gone = || Refusal::Unavailable("the relayer is full or has stopped".into());
        self.relayer.try_send(Ticket { job: job.clone(), reply }).map_err(|_| gone())?;
        match verdict.await.map_err(|_| gone())? {
            // The relayer learns only that it would fail. Finding out why is left to us.
            Err(Refusal::Invalid { reason, transaction }) if reason == SIMULATION_FAILED => {
                Err(self
                    .simulate(&job)
                    .await
                    .err()
                    .unwrap_or(Refusal::Invalid { reason, transaction }))
            }
            verdict => verdict,
        }
    }
}
