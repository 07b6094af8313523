//! `tests/fixtures/in-flight` is a deployment of format 2 that was killed with six payments of a cent
//! under way: one after each commit that a ledger payment then made.

use std::{fs, path::Path, time::Duration};

use tempfile::TempDir;

use super::{
    backups::{config_with, in_folder},
    formats::backup_of,
    *,
};

/// Its clock may have been ahead of this machine's.
const END_LEASES: &str = "UPDATE settlements SET lease_until_ms = 0, refund_at_ms = 0";
/// Enough claims that never cost anything for the migration to take a while.
const PADDING: u64 = 30_000;

fn config(database: Option<&Database>) -> String {
    config_with(QUICK, database)
}

fn old_backup() -> TempDir {
    let backup = backup_of(&in_repo("tests/fixtures/in-flight/sqlite"));
    in_rail_store(backup.path(), END_LEASES);
    backup
}

fn old_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::rename(old_backup().keep(), folder.path().join("data")).unwrap();
    fs::write(folder.path().join("data/x402.index"), "").unwrap();
    folder
}

fn old_database(cluster: &Cluster) -> Database {
    let database = cluster.database();
    database.load(&in_repo("tests/fixtures/in-flight/postgres.sql"));
    database.sql("x402", END_LEASES);
    database
}

fn in_rail_store(folder: &Path, sql: &str) {
    rusqlite::Connection::open(folder.join("x402.db")).unwrap().execute_batch(sql).unwrap();
}

/// The two that were served are paid for, and the other four go back to their buyers.
async fn ends_each_payment(folder: TempDir, config: &str, padding: u64) -> Farebox {
    let farebox = Farebox::start_in(folder, config, Mode::AsConfigured).await;
    until("their ends", || farebox.count("ledger", "settlements WHERE open") == 0).await;
    let payments = farebox.books_balance().await["payments"].take();
    assert_eq!((&payments["delivered"], &payments["refunded"]), (&json!(2), &json!(4)));
    assert_eq!(payments["refused"].as_u64().unwrap_or(0), padding);
    let balances = "SELECT sum(available), sum(pending) FROM balance_slots GROUP BY org ORDER BY 1";
    assert_eq!(
        farebox.sql("ledger", balances),
        ["20000|0", "990000|0", "990000|0", "1000000|0", "1000000|0", "1000000|0", "1000000|0"]
    );
    farebox
}

#[tokio::test]
async fn a_folder_with_payments_in_flight_opens_by_itself_and_keeps_only_the_money_store() {
    let folder = old_folder();
    succeeds(&mut in_folder(&folder, &config(None), &["verify"])).await;
    let farebox = ends_each_payment(folder, &config(None), 0).await;
    assert!(["x402.db", "x402.index"].iter().all(|name| !farebox.data_dir().join(name).exists()));
}

#[tokio::test]
async fn a_backup_with_payments_in_flight_restores_to_either_engine() {
    let (cluster, backup) = (Cluster::start().await, old_backup());
    for config in [config(None), config(Some(&cluster.database()))] {
        let folder = tempfile::tempdir().unwrap();
        succeeds(&mut in_folder(&folder, &config, &["restore", backup.path().to_str().unwrap()]))
            .await;
        ends_each_payment(folder, &config, 0).await;
    }
}

#[tokio::test]
async fn a_database_with_payments_in_flight_opens_by_itself_and_shuts_out_older_replicas() {
    let (cluster, folder) = (Cluster::start().await, tempfile::tempdir().unwrap());
    let database = old_database(&cluster);
    let config = config(Some(&database));
    let before = succeeds(&mut in_folder(&folder, &config, &["verify", "--json"])).await;
    assert_eq!(before.parse::<Value>().unwrap()["payments"], json!({"open": 6}));
    ends_each_payment(folder, &config, 0).await;
    // An older replica reads one of these before it claims a payment or moves any money.
    for table in ["farebox_x402.settlements", "farebox_ledger.balances"] {
        assert!(
            database
                .try_sql("", &format!("SELECT FROM {table}"))
                .unwrap_err()
                .contains("does not exist")
        );
    }
    assert_eq!(database.sql("x402", "SELECT version FROM format"), ["1000000"]);
}

#[tokio::test]
async fn a_kill_at_any_point_of_the_migration_loses_nothing() {
    let pad = |id: &str| {
        format!(
            "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {PADDING})
            INSERT INTO settlements (seq, id, credential, fingerprint, signer, nonce, payee, payee_org, amount, network,
                backend, listing, resource, created_ms, version, payment, delivery, attempts, holder, lease_until_ms,
                refund_at_ms, call, on_credit, open, expires_ms)
            SELECT 100 + n, {id}, credential, fingerprint, signer, nonce, payee, payee_org, amount, network, backend,
                listing, resource, created_ms, 2, 'refused', 'waiting', 0, '', 0, 0, 0, FALSE, FALSE, 99000000000000
            FROM copies, settlements WHERE seq = 1"
        )
    };
    let (cluster, on_disk) = (Cluster::start().await, old_folder());
    in_rail_store(&on_disk.path().join("data"), &pad("randomblob(32)"));
    let database = old_database(&cluster);
    database.sql("x402", &pad("sha256(int8send(n))"));
    for (folder, config) in
        [(on_disk, config(None)), (tempfile::tempdir().unwrap(), config(Some(&database)))]
    {
        let (log, mut cut_short) = (folder.path().join("killed"), 0);
        let has = |line| fs::read_to_string(&log).unwrap().contains(line);
        // Each run gets further, until one has no merge left to do.
        for delay_ms in (0..).map(|run| run * run * 4) {
            let mut serve = in_folder(&folder, &config, &["serve", "--listen", "127.0.0.1:0"]);
            serve.stdout(std::process::Stdio::null()).stderr(fs::File::create(&log).unwrap());
            let mut server = serve.kill_on_drop(true).spawn().unwrap();
            until("a start", || has("merging two stores") || has("listening")).await;
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            server.kill().await.unwrap();
            if has("listening") {
                break;
            }
            cut_short += 1;
        }
        assert!(cut_short > 0);
        ends_each_payment(folder, &config, PADDING).await;
    }
}
