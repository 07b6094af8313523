//! `TransferChecked` on Solana, with our key as the fee payer. The scheme's rules on the
//! transaction itself are in `farebox_wire::solana`; this adds those that need the chain.

mod send;

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_chain::{RpcError, solana::InContext};
use farebox_kit::{StartError, clock::DAY_MS};
use farebox_plane::FindLinkRequest;
use farebox_wire::{
    SettlementId,
    solana::{Keypair, Payment, TokenTransfer, Transaction},
    transfer::Transfer,
    x402::{Reason, SETTLEMENT_PENDING},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{
    network::{Network, NetworkSetup, Submission},
    store::{Change, State},
    verdict::{Refusal, Verdict},
};

const MAX_CREATED_A_DAY: u32 = 100;
const NO_ACCOUNT: &str = "invalid_exact_svm_payload_recipient_account_missing";

pub struct Solana {
    site: NetworkSetup,
    keypair: Keypair,
    /// A day, and how many token accounts this process has set out to create in it.
    created: Mutex<(i64, u32)>,
    sending: Mutex<HashMap<SettlementId, watch::Receiver<Option<Verdict>>>>,
}

impl Solana {
    pub async fn start(site: NetworkSetup) -> Result<Arc<Self>, StartError> {
        let solana = Arc::new(Self {
            keypair: site.key()?,
            created: Mutex::default(),
            sending: Mutex::default(),
            site,
        });
        solana.resume().await?;
        let context = &solana.site.context;
        context.tasks.spawn(
            context.stopping.clone().run_until_cancelled_owned(solana.clone().keep_resuming()),
        );
        Ok(solana)
    }

    /// Checks the fee and both accounts. False means that the payee's is missing, and that we would
    /// create it.
    async fn check_accounts(&self, order: &Submission) -> Result<bool, Refusal> {
        let (payment, transfer) = parts(order)?;
        if payment.priority_lamports() > self.site.settings.max_priority_lamports.into() {
            return Err(Refusal::invalid(
                "invalid_exact_svm_payload_transaction_instructions_compute_price_instruction_too_high",
            ));
        }
        let rpc = self.site.chain.rpc().await?;
        let (source, destination) =
            tokio::try_join!(rpc.account(transfer.source), rpc.account(transfer.destination))?;
        if source.as_ref().and_then(|source| source.tokens()) < Some(transfer.amount) {
            return Err(Reason::InsufficientFunds.into());
        }
        if destination.is_some_and(|destination| destination.tokens().is_some()) {
            return Ok(true);
        }
        // Only once: its owner can close it, and keep the rent that we paid.
        let earlier = self.site.payment(creation_id(&transfer)).await?;
        let payee = FindLinkRequest { address: order.terms.pay_to.clone() };
        let created = earlier.is_some_and(|earlier| earlier.state == State::Settled);
        // The transfer cannot be simulated yet, so its source is checked by hand.
        let sound = source.is_some_and(|source| source.is_source_of(&transfer));
        if !created && sound && self.site.context.peers.wallets.find_payee(payee).await?.known {
            return Ok(false);
        }
        // It may have been created since the first look.
        let made = created
            && rpc
                .account(transfer.destination)
                .await?
                .is_some_and(|account| account.tokens().is_some());
        made.then_some(true).ok_or_else(|| Refusal::invalid(NO_ACCOUNT))
    }

    /// The node is shown no signature of ours, so it cannot broadcast what it simulates.
    async fn simulate(&self, payment: &Payment) -> Result<(), Refusal> {
        let options = json!({"encoding": "base64", "sigVerify": false, "commitment": "confirmed"});
        let params = json!([STANDARD.encode(payment.0.encode()), options]);
        match self
            .site
            .chain
            .rpc()
            .await?
            .call::<InContext<Value>>("simulateTransaction", params)
            .await
        {
            Ok(simulated) if simulated.value.get("err") == Some(&Value::Null) => Ok(()),
            Err(error) if !error.says(&["-32602"]) => Err(error.into()),
            _ => Err(Refusal::invalid("invalid_exact_svm_transaction_simulation_failed")),
        }
    }

    fn count_creation(&self) -> Result<(), Refusal> {
        let (today, mut created) =
            (self.site.context.clock.wall_ms() / DAY_MS, self.created.lock());
        *created = (today, if created.0 == today { created.1 + 1 } else { 1 });
        let too_many = || Refusal::Unavailable("the day's token accounts have been created".into());
        (created.1 <= MAX_CREATED_A_DAY).then_some(()).ok_or_else(too_many)
    }

    async fn create_account(self: &Arc<Self>, order: &Submission) -> Result<(), Refusal> {
        let (solana, (_, transfer)) = (self.clone(), parts(order)?);
        let (id, owner) = (
            creation_id(&transfer),
            order.terms.pay_to.parse().map_err(|_| Reason::InvalidRequirements)?,
        );
        let create = async move {
            solana.count_creation()?;
            let latest = solana
                .site
                .chain
                .rpc()
                .await?
                .call::<InContext<Value>>(
                    "getLatestBlockhash",
                    json!([{"commitment": "confirmed"}]),
                )
                .await?;
            let blockhash = latest.value["blockhash"].as_str().and_then(|hash| hash.parse().ok());
            let blockhash = blockhash
                .ok_or_else(|| Refusal::Unavailable("the node gave no blockhash".into()))?;
            Ok(Transaction::creating_account(
                &solana.keypair,
                owner,
                transfer.mint,
                transfer.program,
                blockhash,
            ))
        };
        match self.send_once(id, id.0, Box::pin(create)).await {
            Err(Refusal::Invalid { reason, .. }) if reason != SETTLEMENT_PENDING => {
                // One that never landed cost nothing, and may be tried again.
                if reason == farebox_chain::solana::EXPIRED {
                    self.site.write(Change { forget: vec![id], ..Change::default() }).await?;
                }
                Err(Refusal::invalid(NO_ACCOUNT))
            }
            created => created.map(drop),
        }
    }
}

fn parts(order: &Submission) -> Result<(&Payment, TokenTransfer), Refusal> {
    match &order.transfer {
        Transfer::Solana(payment) => {
            Ok((payment, payment.transfer().ok_or(Reason::InvalidPayload)?))
        }
        _ => Err(Reason::InvalidNetwork.into()),
    }
}

/// The creation of an account is recorded like a payment, under the account's address.
fn creation_id(transfer: &TokenTransfer) -> SettlementId {
    SettlementId(transfer.destination.0)
}

#[async_trait]
impl Network for Solana {
    fn site(&self) -> &NetworkSetup {
        &self.site
    }

    fn relayer(&self) -> String {
        self.keypair.key().to_string()
    }

    async fn gas(&self) -> Result<f64, RpcError> {
        let lamports: InContext<u64> =
            self.site.chain.rpc().await?.call("getBalance", json!([self.relayer()])).await?;
        Ok(lamports.value as f64 / 1e9)
    }

    async fn verify(&self, order: &Submission) -> Result<(), Refusal> {
        match self.check_accounts(order).await? {
            true => self.simulate(parts(order)?.0).await,
            false => Ok(()),
        }
    }

    async fn settle(self: Arc<Self>, order: Submission) -> Verdict {
        let (solana, id, digest) =
            (self.clone(), order.transfer.settlement_id(), order.transfer.digest());
        let prepare = async move {
            if !solana.check_accounts(&order).await? {
                solana.create_account(&order).await?;
            }
            let (payment, _) = parts(&order)?;
            solana.simulate(payment).await?;
            Ok(payment.0.clone().signed_by(&solana.keypair))
        };
        self.send_once(id, digest, Box::pin(prepare)).await
    }
}
