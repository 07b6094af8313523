//! The rule of a refund: each org that a payment was shared with gives its part back.

use farebox_kit::stored_enum;
use farebox_wire::{
    SettlementId, Usd,
    shares::{self, Share},
};

use crate::rules::{Account, AuditRecord, Movement, Transfer};

stored_enum! {
    pub enum RefundState {
        Done = "done",
        Refused = "refused",
        /// Its money has gone back to those who gave it.
        Undone = "undone",
    }
}

pub struct Refund {
    pub id: String,
    pub settlement: SettlementId,
    pub amount: Usd,
    pub created_ms: i64,
}

impl Refund {
    /// What each org gives, or none if the refund is refused. The payee covers what another lacks, so
    /// that nobody can block a refund by spending their share.
    pub fn parts(
        &self,
        transfer: &Transfer,
        earlier: Usd,
        available: impl Fn(&str) -> Usd,
    ) -> Option<Vec<Share>> {
        if earlier.micros().saturating_add(self.amount.micros()) > transfer.amount.micros() {
            return None;
        }
        let mut parts = Vec::<Share>::new();
        let left = |org: &str, parts: &[Share]| {
            available(org).micros()
                - parts.iter().filter(|part| part.org == org).map(|part| part.micros).sum::<u64>()
        };
        for part in shares::give_back(transfer.amount, &transfer.shares, earlier, self.amount) {
            parts.push(Share { micros: part.micros.min(left(&part.org, &parts)), ..part });
        }
        let own = Share {
            org: transfer.payee.clone(),
            micros: shares::rest(self.amount, &parts).micros(),
            fee: false,
        };
        (own.micros <= left(&own.org, &parts))
            .then(|| parts.into_iter().chain([own]).filter(|part| part.micros > 0).collect())
    }

    pub fn movements(&self, transfer: &Transfer, parts: &[Share], undo: bool) -> Vec<Movement> {
        let mut audit = Some(AuditRecord {
            kind: if undo { "x402.refund.undone" } else { "x402.refund" }.into(),
            reference: self.settlement.to_string(),
            actor: transfer.payee.clone(),
            beneficiary: transfer.payer.clone(),
            amount: self.amount,
            detail: None,
            created_ms: self.created_ms,
        });
        let movement = |part: &Share| {
            let (giver, payer) = ((part.org.clone(), Account::Available), transfer.source());
            let (cause, from, to) =
                if undo { ("unrefund", payer, giver) } else { ("refund", giver, payer) };
            Movement { cause, from, to, amount: Usd::from_micros(part.micros), audit: audit.take() }
        };
        parts.iter().map(movement).collect()
    }
}
