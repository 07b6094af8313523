//! Stores a signed transaction, and sends it until it is confirmed or can no longer land.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use farebox_chain::solana::{EXPIRED, InContext};
use farebox_wire::{SettlementId, solana::Transaction, x402::SETTLEMENT_PENDING};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use super::Solana;
use crate::{
    network::ADOPT_EVERY,
    store::{Change, Payment},
    verdict::{Refusal, Verdict},
};

const POLL: Duration = Duration::from_millis(400);
const POLLS_FOR_EACH_SEND: u32 = 5;

/// This is a stored format: a new field needs a default.
#[derive(Serialize, Deserialize)]
struct Flight {
    id: [u8; 32],
    digest: [u8; 32],
    /// The signed transaction in base64.
    raw: String,
    signed_ms: i64,
}

impl Solana {
    /// Takes up the undecided transactions whose owner has gone, and keeps its hold on its own.
    pub(super) async fn resume(self: &Arc<Self>) -> Result<(), Refusal> {
        for flight in self.site.adopt::<Flight>().await? {
            let solana = self.clone();
            self.run_once(SettlementId(flight.id), async move { solana.follow(flight).await });
        }
        Ok(())
    }

    pub(super) async fn keep_resuming(self: Arc<Self>) {
        loop {
            sleep(ADOPT_EVERY).await;
            if let Err(refusal) = self.resume().await {
                tracing::warn!(network = self.site.id(), cause = %refusal, "cannot renew the relayer's transactions");
            }
        }
    }

    /// Sends what `prepare` signs, unless `id` has been sent before.
    pub(super) async fn send_once(
        self: &Arc<Self>,
        id: SettlementId,
        digest: [u8; 32],
        prepare: BoxFuture<'static, Result<Transaction, Refusal>>,
    ) -> Verdict {
        let solana = self.clone();
        let mut outcome = self.run_once(id, async move {
            if let Some(known) = solana.site.payment(id).await? {
                return known.verdict(digest).unwrap_or(Err(Refusal::pending()));
            }
            let transaction = match prepare.await {
                // Another replica may be about to send it, so a refusal counts only once it is on record.
                Err(Refusal::Invalid { reason, transaction })
                    if solana.site.context.database.is_some()
                        && digest != id.0
                        && reason != SETTLEMENT_PENDING =>
                {
                    let payments =
                        vec![Payment::sent(id, digest, String::new()).ended(Some(&reason))];
                    let first = solana
                        .site
                        .try_write(Change { payments, fresh: true, ..Change::default() })
                        .await?;
                    return Err(if first {
                        Refusal::Invalid { reason, transaction }
                    } else {
                        Refusal::pending()
                    });
                }
                prepared => prepared?,
            };
            let (raw, signed_ms) =
                (STANDARD.encode(transaction.encode()), solana.site.context.clock.wall_ms());
            let flight = Flight { id: id.0, digest, raw, signed_ms };
            let kept = Some((transaction.name(), Some(json!(flight).to_string())));
            let payments = vec![Payment::sent(id, digest, transaction.name())];
            if !solana
                .site
                .try_write(Change { payments, flight: kept, fresh: true, ..Change::default() })
                .await?
            {
                return Err(Refusal::pending());
            }
            solana.follow(flight).await
        });
        let verdict =
            outcome.wait_for(Option::is_some).await.ok().and_then(|verdict| verdict.clone());
        verdict.unwrap_or(Err(Refusal::Unavailable("the facilitator is stopping".into())))
    }

    /// Runs `work` in a task of its own, unless some is running for `id`.
    fn run_once(
        self: &Arc<Self>,
        id: SettlementId,
        work: impl Future<Output = Verdict> + Send + 'static,
    ) -> watch::Receiver<Option<Verdict>> {
        let start = || {
            let (solana, (outcome, watched), context) =
                (self.clone(), watch::channel(None), &self.site.context);
            context.tasks.spawn(context.stopping.clone().run_until_cancelled_owned(async move {
                outcome.send_replace(Some(work.await));
                solana.sending.lock().remove(&id);
            }));
            watched
        };
        self.sending.lock().entry(id).or_insert_with(start).clone()
    }

    async fn follow(&self, flight: Flight) -> Verdict {
        let transaction =
            STANDARD.decode(&flight.raw).ok().and_then(|bytes| Transaction::decode(&bytes));
        let transaction = transaction
            .ok_or_else(|| Refusal::Unavailable("a stored transaction is corrupt".into()))?;
        for polls in 0.. {
            match self.poll(&flight, &transaction, polls % POLLS_FOR_EACH_SEND == 0).await {
                Ok(Some(verdict)) => return verdict,
                Err(Refusal::Unavailable(cause)) if polls % POLLS_FOR_EACH_SEND == 0 => {
                    tracing::warn!(network = self.site.id(), cause, "cannot follow a transaction");
                }
                _ => {}
            }
            sleep(POLL).await;
        }
        Err(Refusal::Unavailable("the transaction was never decided".into()))
    }

    async fn poll(
        &self,
        flight: &Flight,
        transaction: &Transaction,
        send: bool,
    ) -> Result<Option<Verdict>, Refusal> {
        let (rpc, name) = (self.site.chain.rpc().await?, transaction.name());
        // Asked first, so that it cannot land between the look at its status and the verdict.
        let expired = rpc
            .expired_by(transaction, flight.signed_ms, self.site.context.clock.wall_ms())
            .await?;
        if send && expired.is_none() {
            // Only its status counts: a send can fail and land, or succeed and be dropped.
            let _ = rpc
                .call::<Value>(
                    "sendTransaction",
                    json!([flight.raw, {"encoding": "base64", "skipPreflight": true}]),
                )
                .await;
        }
        let params = json!([[name], {"searchTransactionHistory": expired.is_some()}]);
        let InContext { context, value: [status] } =
            rpc.call::<InContext<[Value; 1]>>("getSignatureStatuses", params).await?;
        let failure = match status["confirmationStatus"].as_str() {
            Some("confirmed" | "finalized") => {
                (!status["err"].is_null()).then_some("invalid_transaction_state")
            }
            None if status.is_null() && expired.is_some_and(|slot| slot <= context.slot) => {
                Some(EXPIRED)
            }
            _ => return Ok(None),
        };
        let payment =
            Payment::sent(SettlementId(flight.id), flight.digest, name.clone()).ended(failure);
        let verdict = payment.verdict(flight.digest);
        // If another replica has taken it over, that one records the same verdict.
        self.site
            .try_write(Change {
                payments: vec![payment],
                flight: Some((name, None)),
                ..Change::default()
            })
            .await?;
        Ok(verdict)
    }
}
