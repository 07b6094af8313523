//! What handlers really did, which no store knows.

use std::collections::{BTreeMap, BTreeSet};

use farebox_audit::{Delivery, Served};
use farebox_plane::rail::Receipt;
use farebox_wire::{SettlementId, Usd};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::chaos::Life;

/// A handler's run that ended in success.
struct Run {
    id: SettlementId,
    served: Served,
    by: CancellationToken,
    /// An answer on credit goes out only when the rail lets it.
    held: bool,
    acknowledged: bool,
}

#[derive(Default)]
pub struct Witness {
    runs: Mutex<Vec<Run>>,
    /// The payment behind each id that a handler was shown in its place.
    payments: Mutex<BTreeMap<String, SettlementId>>,
    /// The payments whose last lease came with no money moved.
    on_credit: Mutex<BTreeSet<SettlementId>>,
    /// What handlers have meant to charge of each maximum.
    charges: Mutex<BTreeSet<(SettlementId, Usd)>>,
}

impl Witness {
    pub fn leased(&self, receipt: &Receipt) {
        let (id, mut on_credit) = (receipt.settlement_id.parse().unwrap(), self.on_credit.lock());
        self.payments.lock().extend(receipt.handler_id.clone().map(|shown| (shown, id)));
        if receipt.collect {
            on_credit.insert(id)
        } else {
            on_credit.remove(&id)
        };
    }

    /// The payment that a handler is serving, and whether it is on credit.
    pub fn payment(&self, shown: &str) -> (SettlementId, bool) {
        let id = self.payments.lock().get(shown).copied().unwrap_or(shown.parse().unwrap());
        (id, self.on_credit.lock().contains(&id))
    }

    /// Returns the run's number.
    pub fn served(&self, id: SettlementId, served: Served, held: bool, by: &Life) -> usize {
        let mut runs = self.runs.lock();
        runs.push(Run { id, served, by: by.death.clone(), held, acknowledged: false });
        runs.len() - 1
    }

    pub fn stated(&self, id: SettlementId, charge: Usd) {
        self.charges.lock().insert((id, charge));
    }

    pub fn charges(&self, id: SettlementId) -> Vec<u64> {
        self.charges.lock().iter().filter(|(of, _)| *of == id).map(|(_, it)| it.micros()).collect()
    }

    pub fn broke(&self, number: usize) {
        self.runs.lock()[number].served = Served::Broken;
    }

    pub fn released(&self, id: SettlementId, to: &Life) {
        self.change(id, to, |run| run.held = false);
    }

    pub fn acknowledged(&self, id: SettlementId, to: &Life) {
        self.change(id, to, |run| run.acknowledged = true);
    }

    fn change(&self, id: SettlementId, of: &Life, change: impl FnMut(&mut Run)) {
        self.runs
            .lock()
            .iter_mut()
            .filter(|run| run.id == id && run.by == of.death)
            .for_each(change);
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        let delivery = |run: &Run| Delivery {
            id: run.id.0,
            served: run.served,
            cut_off_by_crash: run.by.is_cancelled() && !run.acknowledged,
        };
        self.runs.lock().iter().filter(|run| !run.held).map(delivery).collect()
    }
}
