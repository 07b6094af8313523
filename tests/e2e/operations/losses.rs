//! Stores that have lost records, and what a restore does about the payments that it forgets.

use std::{fs, path::Path};

use super::{
    backups::{config, in_folder},
    *,
};

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

/// A new data folder, with what `pattern` matches in another.
async fn copy_of(data_dir: &Path, pattern: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut copy = tokio::process::Command::new("sh");
    copy.args(["-c", &format!("mkdir $0 && cp -r {pattern} $0")]).arg(folder.path().join("data"));
    succeeds(copy.current_dir(data_dir)).await;
    folder
}

/// Twice, since a start that is refused must change nothing.
async fn is_refused(folder: &tempfile::TempDir, config: &str, cause: &str) {
    for _ in 0..2 {
        let refusal = exits(1, &mut in_folder(folder, config, &SERVE)).await;
        assert!(refusal.contains(cause) && refusal.contains("farebox restore"), "{refusal}");
    }
}

#[tokio::test]
async fn a_copy_without_its_logs_is_refused_and_a_whole_one_serves() {
    let mut m = Market::run("", Mode::AsConfigured).await;
    let (payment, config) = (m.buyer.sign(&m.url).await, config(None));
    m.buyer.pay(&m.url, &payment).await.paid();
    m.has_sold(1).await;
    m.farebox.kill().await;
    let data_dir = m.farebox.data_dir();
    for pattern in ["*.db admin.key", "*.db marks"] {
        is_refused(&copy_of(&data_dir, pattern).await, &config, "ledger.db-wal").await;
    }
    let is_whole = async |m: &Market, pattern| {
        let copy =
            Farebox::start_in(copy_of(&data_dir, pattern).await, &config, Mode::AsConfigured).await;
        m.seller
            .api
            .at(Method::GET, &format!("{}/v1/x402/settlements/{}", copy.admin.base, payment.id()))
            .answer()
            .await
            .ok();
    };
    is_whole(&m, "*.db *.db-wal").await;
    // Any program that opens a store and closes it again folds the log into it.
    for app in ["iam", "ledger", "wallets", "marketplace", "metering"] {
        m.farebox.sql(app, "SELECT count(*) FROM sqlite_schema");
    }
    assert!(!data_dir.join("ledger.db-wal").exists());
    m.farebox.restart().await;
    m.farebox.terminate();
    m.farebox.process.exit().await;
    is_whole(&m, "*.db").await;
}

#[tokio::test]
async fn a_store_that_is_deleted_or_older_is_refused_until_the_loss_is_accepted() {
    let mut m = Market::run("", Mode::AsConfigured).await;
    let (config, data_dir) = (config(None), m.farebox.data_dir());
    m.farebox.terminate();
    m.farebox.process.exit().await;
    let older = fs::read(data_dir.join("ledger.db")).unwrap();
    m.farebox.restart().await;
    let payment = m.buyer.sign(&m.url).await;
    m.buyer.pay(&m.url, &payment).await.paid();
    m.farebox.terminate();
    m.farebox.process.exit().await;

    for (app, pattern) in
        [("iam", "*.db"), ("ledger", "*.db"), ("marketplace", "*.db"), ("metering", "*.db marks")]
    {
        let copy = copy_of(&data_dir, pattern).await;
        fs::remove_file(copy.path().join(format!("data/{app}.db"))).unwrap();
        is_refused(&copy, &config, &format!("{app}.db is missing")).await;
    }
    let stale = copy_of(&data_dir, "*.db marks").await;
    fs::write(stale.path().join("data/ledger.db"), older).unwrap();
    is_refused(&stale, &config, "ledger.db is an older copy").await;

    let (backup, folder) = (stale.path().join("backup"), tempfile::tempdir().unwrap());
    succeeds(&mut in_folder(&stale, &config, &["backup", backup.to_str().unwrap()])).await;
    succeeds(&mut in_folder(&folder, &config, &["restore", backup.to_str().unwrap()])).await;
    let restored = Farebox::start_in(folder, &config, Mode::AsConfigured).await;
    let unnamed = payment.edited(|it| drop(it.as_object_mut().unwrap().remove("resource")));
    m.buyer.pay(&at(&m, &restored), &unnamed).await.challenge();
    m.buyer.buy(&at(&m, &restored)).await.paid();
}

#[tokio::test]
async fn a_database_that_has_lost_a_schema_is_refused() {
    let cluster = Cluster::start().await;
    let database = cluster.database();
    Market::on(&database, "").await.farebox.kill().await;
    for app in ["marketplace", "ledger"] {
        database.sql("", &format!("DROP SCHEMA farebox_{app} CASCADE"));
        let cause = format!("farebox_{app} is missing");
        is_refused(&tempfile::tempdir().unwrap(), &config(Some(&database)), &cause).await;
    }
}

#[tokio::test]
async fn no_payment_from_before_a_restore_pays_after_it_even_if_one_backup_is_restored_twice() {
    let origin = format!("public_url = {ORIGIN:?}");
    let (cluster, m) = tokio::join!(Cluster::start(), Market::run(&origin, Mode::AsConfigured));
    let (backup, url) = (m.farebox.folder.path().join("backup"), at(&m, &m.farebox));
    let backup = backup.to_str().unwrap();
    succeeds(&mut m.farebox.on_stores(&["backup", backup])).await;
    let mut spent = vec![m.buyer.sign(&url).await];
    m.buyer.pay(&url, &spent[0]).await.paid();

    for (database, is_copied) in
        [(None, false), (None, false), (Some(cluster.database()), false), (None, true)]
    {
        let config = format!("{origin}\n{}", config(database.as_ref()));
        let folder = if is_copied {
            copy_of(backup.as_ref(), "*").await
        } else {
            tempfile::tempdir().unwrap()
        };
        if !is_copied {
            succeeds(&mut in_folder(&folder, &config, &["restore", backup])).await;
        }
        let mut restored = Farebox::start_in(folder, &config, Mode::AsConfigured).await;
        let url = at(&m, &restored);
        let fresh = m.buyer.sign(&url).await;
        for payment in &spent {
            let reworded = payment.edited(|it| it["accepted"] = fresh.0["accepted"].clone());
            for payment in [payment, &reworded] {
                m.buyer.pay(&url, payment).await.challenge();
            }
        }
        // A restart is no restore.
        restored.kill().await;
        restored.restart().await;
        m.buyer.pay(&url, &fresh).await.paid();
        spent.push(fresh);
    }
    assert_eq!(m.upstream.count(), spent.len());
}
