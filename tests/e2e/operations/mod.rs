//! Running for real: replicas on a PostgreSQL of each test's own, backups, telemetry and TLS.

mod backups;
mod clocks;
mod compose;
mod formats;
mod losses;
mod pooler;
mod replicas;
mod retention;
mod telemetry;
mod tls;
mod upgrades;

use crate::harness::*;

const ORIGIN: &str = "http://pay.test";

/// A market on `database`, and two more replicas. Its `url` is on the first.
async fn three(database: &Database, config: &str) -> (Market, [Farebox; 2]) {
    let mut m = Market::on(database, &format!("public_url = {ORIGIN:?}\n{config}")).await;
    m.url = at(&m, &m.farebox);
    let others = tokio::join!(m.farebox.replica(), m.farebox.replica());
    (m, others.into())
}

/// The market's listing, on one replica.
fn at(m: &Market, replica: &Farebox) -> String {
    format!("{}/r/{}", replica.admin.base, m.listing_id())
}
