//! Payments whose delivery is a record that the metering app keeps: credits, or a debt cleared.

use farebox_plane::{
    Unavailable,
    rail::{PaidBillsReply, Receipt},
};
use parking_lot::Mutex;

use super::Flow;
use crate::{
    backend::pace::Inquirer,
    claim::{
        Claim,
        error::FlowError,
        state::{ClaimStatus, Event},
    },
};

const MAX_LISTED: usize = 256;

impl Flow {
    /// Stops a new payment for a bill that another has paid, or may yet.
    pub async fn check_bill(&self, new: &Claim) -> Result<(), FlowError> {
        let Some(record) = &new.bill else { return Ok(()) };
        let Some(holder) = self.store.bill_holder(record).await? else { return Ok(()) };
        if holder.id == new.id {
            return Err(FlowError::Raced);
        }
        let holder = self.await_lease(holder).await?;
        match self.status(&holder) {
            ClaimStatus::InFlight => Err(FlowError::in_flight().naming(holder.id)),
            ClaimStatus::InDoubt => {
                self.resolve_doubt(holder, Inquirer::Buyer).await.and(Err(FlowError::Raced))
            }
            ClaimStatus::Unsent => self.advance(holder, Event::Abandon).await.map(drop),
            _ if holder.progress.settled_ms.is_none() => Ok(()),
            _ => Err(FlowError::bill_paid(holder.id)),
        }
    }

    pub async fn paid_bills(&self) -> Result<PaidBillsReply, Unavailable> {
        let receipts = Mutex::new(Vec::new());
        let visit = |claim: Claim| {
            let mut receipts = receipts.lock();
            let idle =
                matches!(self.status(&claim), ClaimStatus::Redeemable | ClaimStatus::Exhausted);
            if claim.bill.is_some() && idle && receipts.len() < MAX_LISTED {
                receipts.push(Receipt {
                    settlement_id: claim.id.to_string(),
                    from: claim.signer.clone(),
                    amount_micros: claim.charge().micros(),
                    record: claim.bill.clone(),
                    network: claim.network.clone(),
                    ..Receipt::default()
                });
            }
            std::future::ready(Ok(()))
        };
        self.for_each_open(visit).await?;
        Ok(PaidBillsReply { receipts: receipts.into_inner() })
    }
}
