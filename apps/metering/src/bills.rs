//! Takes a payment through the rail, and records what it bought. The record is its delivery.

use axum::response::Response;
use farebox_kit::{
    ids,
    settle::{Admission, mark_paid, turned_away},
};
use farebox_plane::{
    Metered, TopUpRequest, Unavailable,
    rail::{Answer, BILL_PAID, Bill, CompleteRequest, Header, Receipt, Replay},
};
use farebox_wire::{STRIPE, Usd};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Meter, MeteredRequest, Refused, unlisted};

/// How often a request looks again for what is due, after another has paid that.
const MAX_LOOKS: usize = 3;

/// What a payment buys. The rail keeps it with the claim, so this is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(tag = "buys", rename_all = "snake_case")]
pub enum Record {
    /// With an empty `account` they are the signer's. `nonce` tells one purchase from the next.
    Credits {
        account: String,
        credits: u32,
        nonce: String,
    },
    Debt {
        call: String,
        /// It pays the debts that are joined to this one too.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        with_others: bool,
    },
    TopUp {
        org: String,
        nonce: String,
    },
}

/// What a request must pay.
pub struct Due {
    pub listing: String,
    pub amount: Usd,
    pub record: Record,
}

/// A payment whose record is durable.
pub struct Payment {
    pub settlement: String,
    response: String,
    headers: Vec<Header>,
    /// The buyer sent an idempotency key, so the answer should be kept.
    pub keep: bool,
    /// Set if it had been recorded before this request.
    pub replay: Option<Replay>,
}

impl Record {
    pub fn credits(account: &str, credits: u32) -> Self {
        Self::Credits { account: account.to_owned(), credits, nonce: ids::new_id("buy") }
    }
}

impl Payment {
    pub fn mark(&self, mut response: Response) -> Response {
        mark_paid(response.headers_mut(), &self.settlement, &self.response, &self.headers);
        response
    }
}

impl Meter {
    /// Collects what is `due` for the listing that the order names. A payment for one that has since
    /// been deleted is still answered.
    pub async fn sell(
        &self,
        kind: &str,
        account: &str,
        order: &MeteredRequest,
        due: impl Fn(&Metered) -> Due,
    ) -> Result<Payment, Refused> {
        let listing = match self.find(kind, &order.name).await {
            Err(error) if error.status.is_server_error() => return Err(error.into()),
            found => found.ok(),
        };
        let due = || std::future::ready(Ok(listing.as_ref().map(&due)));
        Ok(self.collect(account, order, due).await?.ok_or_else(|| unlisted(kind))?)
    }

    /// None means that nothing is due, and that the request brings no payment that the rail knows.
    pub async fn collect<F>(
        &self,
        account: &str,
        order: &MeteredRequest,
        find: impl Fn() -> F,
    ) -> Result<Option<Payment>, Refused>
    where
        F: Future<Output = Result<Option<Due>, Refused>>,
    {
        let mut looks = 1..;
        loop {
            let due = find().await?;
            let bill = Bill {
                amount_micros: due.as_ref().map_or(0, |due| due.amount.micros()),
                record: due.as_ref().map(|due| json!(due.record).to_string()).unwrap_or_default(),
                account: account.to_owned(),
                beneficiary: match due.as_ref().map(|due| &due.record) {
                    Some(Record::TopUp { org, .. }) => Some(org.clone()),
                    _ => None,
                },
            };
            let listing = due.as_ref().map_or("", |due| &due.listing);
            let turned = match self
                .settle
                .admit_bill(listing, bill, &order.purchase)
                .await
                .map_err(Refused)?
            {
                Admission::Free => return Ok(None),
                Admission::Paid(lease) => {
                    let receipt = lease.receipt().clone();
                    if let Err(outage) = self.record(&receipt).await {
                        lease.failed().await;
                        return Err(outage.into());
                    }
                    lease.delivered(None).await;
                    let Receipt { settlement_id, payment_response, headers, keep_answer, .. } =
                        receipt;
                    return Ok(Some(Payment {
                        settlement: settlement_id,
                        response: payment_response,
                        headers,
                        keep: keep_answer,
                        replay: None,
                    }));
                }
                Admission::Replay(replay) => {
                    let (settlement, response) =
                        (replay.settlement_id.clone(), replay.payment_response.clone());
                    return Ok(Some(Payment {
                        settlement,
                        response,
                        headers: replay.headers.clone(),
                        keep: true,
                        replay: Some(replay),
                    }));
                }
                Admission::Refused(refusal)
                    if refusal.reason == BILL_PAID && looks.next() < Some(MAX_LOOKS) =>
                {
                    self.record_paid_bills().await?;
                    continue;
                }
                other => other,
            };
            if let (
                Admission::Challenge(challenge),
                Some(Due { record: Record::Debt { call, .. }, .. }),
            ) = (&turned, due)
                && challenge.payment_response.is_some()
            {
                self.store.fail(call).await?;
            }
            return Err(Refused(turned_away(Ok(turned)).into()));
        }
    }

    /// Safe to repeat. It follows the claim's own record, whatever is due by now.
    async fn record(&self, receipt: &Receipt) -> Result<(), Unavailable> {
        let record = serde_json::from_str(receipt.record())
            .map_err(|error| Unavailable::new("metering", error))?;
        let settlement = receipt.settlement_id.clone();
        match record {
            Record::Credits { account, credits, .. } => {
                let account = if account.is_empty() { receipt.from.clone() } else { account };
                self.store
                    .grant(settlement, account, credits, self.context.clock.wall_ms())
                    .await?;
            }
            Record::Debt { call, with_others } => {
                self.store.clear(call, with_others, settlement).await?
            }
            // The rail has credited a card's money to the bill's beneficiary.
            Record::TopUp { .. } if receipt.network == STRIPE => {}
            Record::TopUp { org, .. } => {
                let top_up = TopUpRequest {
                    settlement_id: settlement,
                    org,
                    amount_micros: receipt.amount_micros,
                };
                self.context.peers.ledger.top_up(top_up).await?;
            }
        }
        Ok(())
    }

    /// Finishes the records that a crash, a doubt or a buyer who hung up has left.
    pub async fn record_paid_bills(&self) -> Result<(), Unavailable> {
        let (rail, mut result) = (&self.context.peers.rail, Ok(()));
        for receipt in rail.paid_bills().await?.receipts {
            if let Err(outage) = self.record(&receipt).await {
                tracing::warn!(
                    settlement = receipt.settlement_id,
                    cause = outage.cause,
                    "a paid bill is not recorded yet"
                );
                result = Err(outage);
                continue;
            }
            tracing::info!(settlement = receipt.settlement_id, "recorded a paid bill");
            rail.complete(CompleteRequest {
                settlement_id: receipt.settlement_id,
                recorded: true,
                ..CompleteRequest::default()
            })
            .await?;
        }
        result
    }

    /// Gives the rail an answer for retries under the payment's idempotency key.
    pub async fn keep(&self, payment: &Payment, answer: Answer) {
        let report = CompleteRequest {
            settlement_id: payment.settlement.clone(),
            delivered: true,
            recorded: true,
            answer: Some(answer),
            ..CompleteRequest::default()
        };
        if let Err(outage) = self.context.peers.rail.complete(report).await {
            tracing::warn!(
                settlement = payment.settlement,
                cause = outage.cause,
                "an answer was not kept"
            );
        }
    }
}
