use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::{process::Command, time::sleep};

use super::*;

pub const TIMERS: &str = "[x402]\nhandler_timeout_ms = 2000\nlease_ms = 8000\nrefund_window_ms = 9000\nreconcile_interval_ms = 200\n";
pub const BUYERS: usize = 4;
const MAX_REQUESTS_EACH: usize = 20_000;

/// Buyers who pay without pause, and keep the receipts that they get.
pub struct Load {
    pub buyer: Org,
    terms: Payment,
    pub receipts: RefCell<Vec<String>>,
    pub statuses: RefCell<BTreeMap<u16, u64>>,
    slowest: Cell<Duration>,
}

impl Load {
    pub async fn new(m: &Market) -> Self {
        let buyer = Org::create(&m.farebox.admin, "10000").await;
        let (receipts, statuses, slowest) = Default::default();
        Self { terms: buyer.sign(&m.url).await, buyer, receipts, statuses, slowest }
    }

    /// Pays for as long as `faults` runs.
    pub async fn during(&self, urls: &[&str], faults: impl Future<Output = ()>) {
        let over = Cell::new(false);
        let buy = async |url| {
            for _ in (0..MAX_REQUESTS_EACH).take_while(|_| !over.get()) {
                let started = Instant::now();
                let answer = self
                    .buyer
                    .paying(url, &self.terms.another(&self.buyer.signer))
                    .try_answer()
                    .await;
                self.slowest.set(self.slowest.get().max(started.elapsed()));
                *self
                    .statuses
                    .borrow_mut()
                    .entry(answer.as_ref().map_or(0, |answer| answer.status))
                    .or_default() += 1;
                match answer {
                    Ok(answer) if answer.status == 200 => {
                        self.receipts.borrow_mut().push(answer.paid())
                    }
                    _ => sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::join!(join_all((0..BUYERS).map(|buyer| buy(urls[buyer % urls.len()]))), async {
            faults.await;
            over.set(true);
        });
    }

    /// Waits for `more` answers of `status`.
    pub async fn gets(&self, more: u64, status: u16) {
        let seen = || self.statuses.borrow().get(&status).copied().unwrap_or(0);
        let wanted = seen() + more;
        until(&format!("{more} more of {status}"), || seen() >= wanted).await;
    }

    /// Waits for every payment to end. Then each receipt must resolve, and each call to the upstream
    /// must have been paid for. Returns how many answers were served and then refunded.
    pub async fn reckon(&self, m: &Market, verify: &mut Command) -> usize {
        m.farebox.ready().await;
        let report = eventually(async || {
            let report: Value = serde_json::from_str(&succeeds(verify).await).unwrap();
            let ended =
                report["payments"]["open"].is_null() && report["payments"]["redeemable"].is_null();
            if ended { Ok(report) } else { Err(report.to_string()) }
        })
        .await;
        let (served, mut refunded) = (BTreeSet::from_iter(self.receipts.take()), 0);
        for id in served.union(&m.upstream.settlements().into_iter().collect()) {
            let receipt = m.seller.receipt(id).await.ok();
            refunded += usize::from(served.contains(id) && receipt["status"] != "settled");
        }
        let cents = report["payments"]["delivered"].as_u64().unwrap();
        m.seller.has(&format!("{}.{:02}", cents / 100, cents % 100), "0.00").await;
        let (statuses, slowest) = (self.statuses.borrow(), self.slowest.get());
        println!(
            "{report}; answers {statuses:?}; slowest {slowest:?}; served and refunded {refunded}"
        );
        refunded
    }
}
