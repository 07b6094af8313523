//! EIP-3009 on an EVM chain. The token's own code judges each payment, in a simulation.

mod flight;
mod job;
mod launch;
mod objection;
mod relayer;
mod watch;

use std::sync::Arc;

use alloy_primitives::{Address, Bytes, U256};
use async_trait::async_trait;
use farebox_chain::{NONCE_USED, RpcError, abi};
use farebox_kit::StartError;
use farebox_wire::{eip3009::SignedTransfer, evm::Signer, transfer::Transfer, x402::Reason};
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
}

impl Evm {
    pub async fn start(site: NetworkSetup) -> Result<Arc<Self>, StartError> {
        let (signer, site): (Signer, _) = (site.key()?, Arc::new(site));
        let address = signer.address();
        Ok(Arc::new(Self { relayer: Relayer::start(site.clone(), signer).await?, address, site }))
    }

    /// Unwraps an ERC-6492 signature, and keeps its factory only if the wallet still needs one.
    async fn plan(&self, transfer: &SignedTransfer) -> Result<Job, Refusal> {
        let mut job = Job::new(transfer.clone());
        if let Some(factory) = job.factory() {
            job.deploys =
                !self.site.chain.rpc().await?.has_code(transfer.authorization.from).await?;
            if job.deploys && !self.site.settings.allowed_factories.contains(&factory) {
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
        let (chain, signed) = (&self.site.chain, &job.transfer.authorization);
        let balance = chain.rpc().await?.view(
            chain.token(),
            abi::balanceOfCall { owner: signed.from },
            json!("latest"),
        );
        let (balance, spent) = tokio::try_join!(balance, chain.is_spent(signed, json!("latest")))?;
        Ok(match () {
            () if spent => Refusal::invalid(NONCE_USED),
            () if revert.says(&["signature"]) => Reason::BadSignature.into(),
            () if revert.says(&["not yet valid"]) => Reason::NotYetValid.into(),
            () if revert.says(&["expired"]) => Reason::Expired.into(),
            () if balance < signed.value => Reason::InsufficientFunds.into(),
            () => Refusal::invalid(SIMULATION_FAILED),
        })
    }
}

fn signed(order: &Submission) -> Result<&SignedTransfer, Refusal> {
    match &order.transfer {
        Transfer::Evm(transfer) => Ok(transfer),
        Transfer::Solana(_) => Err(Reason::InvalidNetwork.into()),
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

    async fn verify(&self, order: &Submission) -> Result<(), Refusal> {
        self.simulate(&self.plan(signed(order)?).await?).await
    }

    async fn settle(self: Arc<Self>, order: Submission) -> Verdict {
        let mut job = self.plan(signed(&order)?).await?;
        let from = job.transfer.authorization.from;
        // A contract could burn the gas of the payments beside it.
        job.alone = job.deploys || self.site.chain.rpc().await?.has_code(from).await?;
        if !job.alone && !order.transfer.is_signed_by_key(&order.terms) {
            return Err(Reason::BadSignature.into());
        }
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
