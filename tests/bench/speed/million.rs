//! A deployment with a million settlements whose books balance, and its move to PostgreSQL.

use std::time::Instant;

use crate::{
    compare::{CONNECTIONS, MOST_A_SECOND},
    harness::*,
    scale::copy,
    subject::Subject,
};

const SETTLEMENTS: u64 = 1_000_000;

/// Books the rail's rows past `?sold` as the ledger would have.
const BOOK: &str = "
    INSERT INTO transfers (id, state, payer, payee, amount, listing, created_ms)
        SELECT id, 'posted', payer, payee_org, amount, listing, created_ms FROM settlements WHERE seq > ?sold;
    UPDATE settlements SET transfer = seq WHERE seq > ?sold;
    INSERT INTO unswept SELECT seq FROM settlements WHERE seq > ?sold;
    INSERT INTO entries (cause, source, org, account, amount, at_ms)
        SELECT column1, seq, iif(column2, payer, payee), column3, column4 * amount, iif(column3 = 'available', created_ms, NULL) FROM transfers CROSS JOIN
        (VALUES ('hold', 1, 'available', -1), ('hold', 0, 'pending', 1), ('post', 0, 'pending', -1), ('post', 0, 'available', 1))
        WHERE seq > ?sold;
    INSERT INTO audit (type, ref, actor, beneficiary, amount, created_ms)
        SELECT 'x402.settlement', 'x402_' || lower(hex(id)), payer, payee, amount, created_ms FROM transfers WHERE seq > ?sold;
    UPDATE balance_slots SET available = total FROM
        (SELECT org AS owner, sum(amount) AS total FROM entries WHERE account = 'available' GROUP BY org) WHERE org = owner";

/// A stopped server. Its settlements are copies of real ones under new ids.
pub async fn deployment() -> Subject {
    let mut subject = Subject::farebox("Full", Mode::AsConfigured, "builtin:hello").await;
    subject.sell(CONNECTIONS, 2, MOST_A_SECOND).await;
    subject.reckon().await;
    let (sold, farebox) = (subject.sold, subject.farebox.as_mut().unwrap());
    farebox.terminate();
    farebox.process.exit().await;
    copy(
        &farebox.connect("ledger"),
        "settlements",
        sold,
        SETTLEMENTS - sold,
        &[("id", "randomblob(32)")],
    );
    let book = BOOK.replace("?sold", &sold.to_string());
    farebox.connect("ledger").execute_batch(&format!("BEGIN; {book}; COMMIT")).unwrap();
    subject.sold = SETTLEMENTS;
    subject
}

pub async fn migrate() {
    let (cluster, mut subject) = (Cluster::start().await, deployment().await);
    let (database, farebox) = (cluster.database(), subject.farebox.as_mut().unwrap());
    let balances = "SELECT org, available, pending FROM balance_slots ORDER BY org";
    let before = farebox.sql("ledger", balances);
    farebox.reconfigure(|config| database.setting() + &config);
    let started = Instant::now();
    let report: Value =
        succeeds(&mut farebox.on_stores(&["migrate", "--json"])).await.parse().unwrap();
    let seconds = started.elapsed().as_secs_f64();
    assert_eq!(
        (&report["payments"], &database.sql("ledger", balances)),
        (&json!({"delivered": SETTLEMENTS}), &before)
    );
    println!(
        "{SETTLEMENTS} settlements migrated in {seconds:.0} s, both audits included. All {} balances are equal.",
        before.len()
    );
    farebox.restart().await;
    subject.find_pids().await;
    let rate = subject.sell(CONNECTIONS, 4, MOST_A_SECOND / 2).await.0.rate(200);
    println!("It then serves {rate:.0} paid requests a second.");
}
