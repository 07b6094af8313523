//! A store with ten million settlements and 100,000 listings, against an empty one.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::{
    compare::{CONNECTIONS, MOST_A_SECOND, SECONDS},
    figures::Sample,
    harness::*,
    load,
    subject::Subject,
};

const SETTLEMENTS: u64 = 10_000_000;
const LISTINGS: u64 = 100_000;
const ROUNDS: usize = 7;
const LOOK_UPS: u64 = 5_000;

/// Does for the rows past `?sold` what the sweep does.
const LIST_BY_PARTY: &str = "INSERT INTO parties
    SELECT payer, 'payer', seq FROM settlements WHERE seq > ?sold
    UNION ALL SELECT payee_org, 'payee', seq FROM settlements WHERE seq > ?sold
    UNION ALL SELECT signer, 'wallet', seq FROM settlements WHERE seq > ?sold ORDER BY 1, 2, 3";

/// Appends `count` rows to `table`: copies of its first `originals` rows in turn, with the columns
/// in `changed` replaced. There, `n` counts the copies.
pub fn copy(db: &Connection, table: &str, originals: u64, count: u64, changed: &[(&str, &str)]) {
    let mut columns =
        db.prepare("SELECT name FROM pragma_table_info(?) WHERE name != 'seq'").unwrap();
    let value = |name: String| {
        changed
            .iter()
            .find(|(column, _)| *column == name)
            .map_or(format!("t.{name}"), |(_, sql)| sql.to_string())
    };
    let values: Vec<_> = columns
        .query_map([table], |row| row.get(0).map(value))
        .unwrap()
        .map(Result::unwrap)
        .collect();
    let sql = format!(
        "CREATE TEMP TABLE originals AS SELECT * FROM {table} WHERE seq <= {originals};
         WITH RECURSIVE copies (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {count})
         INSERT INTO {table} SELECT NULL, {} FROM copies CROSS JOIN originals AS t ON t.rowid = n % {originals} + 1;
         DROP TABLE originals",
        values.join(", ")
    );
    db.execute_batch(&sql).unwrap();
}

const INDEX_ENTRIES: &str = "INSERT OR IGNORE INTO index_entries
    SELECT org, at_ms, seq, amount FROM entries WHERE at_ms IS NOT NULL ORDER BY 1, 2, 3;
    UPDATE index_end SET seq = (SELECT max(seq) FROM entries)";

/// Copies real sales under new ids, with their entries and audit records. The copies' money is not
/// booked, so the audit is left to the other parts.
fn fill(farebox: &Farebox, sales: u64) {
    let [money, marketplace] = ["ledger", "marketplace"].map(|app| farebox.connect(app));
    for db in [&money, &marketplace] {
        db.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000",
        )
        .unwrap();
    }
    let fresh_id = [("id", "randomblob(32)")];
    copy(&money, "settlements", sales, SETTLEMENTS, &fresh_id);
    copy(&money, "transfers", sales, SETTLEMENTS, &fresh_id);
    copy(&money, "entries", sales, 4 * SETTLEMENTS, &[]);
    money.execute_batch(INDEX_ENTRIES).unwrap();
    copy(&money, "audit", sales, SETTLEMENTS, &[]);
    money.execute_batch(&LIST_BY_PARTY.replace("?sold", &sales.to_string())).unwrap();
    copy(&marketplace, "listings", 10, LISTINGS, &[("id", "'lst_' || lower(hex(randomblob(10)))")]);
    for entry in std::fs::read_dir(farebox.data_dir())
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        std::fs::File::open(entry.path()).unwrap().sync_all().unwrap();
    }
}

/// Seconds from starting the process until it listens.
async fn restart(farebox: &mut Farebox) -> f64 {
    let started = Instant::now();
    farebox.restart().await;
    started.elapsed().as_secs_f64()
}

async fn look_up_ms(subject: &Subject) -> f64 {
    let farebox = subject.farebox.as_ref().unwrap();
    let rail = farebox.connect("ledger");
    let request = |_| {
        let sql = "SELECT 'x402_' || lower(hex(id)), payee_org FROM settlements WHERE seq = ?";
        let (id, org): (String, String) = rail
            .query_row(sql, [rand::random_range(1..=SETTLEMENTS)], |row| row.try_into())
            .unwrap();
        let key = subject
            .sellers
            .iter()
            .find(|seller| seller.id == org)
            .unwrap()
            .api
            .key
            .as_ref()
            .unwrap();
        load::request(
            &format!("{}/v1/x402/settlements/{id}", farebox.admin.base),
            &format!("Authorization: Bearer {key}\r\n"),
        )
    };
    let requests: Vec<_> = (0..LOOK_UPS).map(request).collect();
    let (address, duration) = (subject.address(), Duration::from_secs(30));
    let run = load::run(load::Plan {
        address,
        requests: &requests,
        connections: 1,
        duration,
        once: true,
        rest: Duration::ZERO,
    })
    .await;
    assert_eq!(run.count(200), LOOK_UPS);
    run.latencies_ms.median()
}

pub async fn run() {
    let mut empty = Subject::farebox("Empty", Mode::Suite, "builtin:hello").await;
    let mut full = Subject::farebox("Full", Mode::Suite, "builtin:hello").await;
    for subject in [&mut empty, &mut full] {
        subject.sell(CONNECTIONS, 2, MOST_A_SECOND).await;
    }
    full.reckon().await;
    let farebox = full.farebox.as_mut().unwrap();
    farebox.terminate();
    farebox.process.exit().await;
    fill(farebox, full.sold);
    farebox.restart().await;
    full.find_pids().await;
    let cold = full.sell(CONNECTIONS, SECONDS, MOST_A_SECOND).await.0.rate(200);
    println!("Paid a second, just after starting: {cold:.0}.");

    let (mut rates, mut rss) = ([Sample::default(), Sample::default()], Sample::default());
    for _ in 0..ROUNDS {
        for (subject, rates) in [&mut empty, &mut full].into_iter().zip(&mut rates) {
            rates.0.push(subject.sell(CONNECTIONS, SECONDS, MOST_A_SECOND).await.0.rate(200));
        }
        rss.0.push(full.rss_mb());
    }
    let look_up_ms = look_up_ms(&full).await;
    let farebox = full.farebox.as_mut().unwrap();
    farebox.kill().await;
    let [empty, full] = &rates;
    let share = 100.0 * full.0.iter().sum::<f64>() / empty.0.iter().sum::<f64>();
    println!("Paid a second: {full} full and {empty} empty; over all rounds, {share:.0}%.");
    println!(
        "Receipt look-up: {look_up_ms:.2} ms. RSS: {rss} MB. Start-up after kill -9: {:.2} s.",
        restart(farebox).await
    );
}
