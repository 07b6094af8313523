use std::fs;

use super::*;

pub fn config(database: Option<&Database>) -> String {
    config_with("[x402]\nreconcile_interval_ms = 100\n", database)
}

pub fn config_with(timers: &str, database: Option<&Database>) -> String {
    let setting = database.map(Database::setting).unwrap_or_default();
    format!("{setting}beta = ['x402']\n{timers}[gateway]\nallow_upstreams = ['127.0.0.1']")
}

/// The command, for a data folder and config in `folder`.
pub fn in_folder(
    folder: &tempfile::TempDir,
    config: &str,
    arguments: &[&str],
) -> tokio::process::Command {
    fs::write(folder.path().join("config.toml"), config).unwrap();
    let mut command = farebox();
    command.args(arguments).args(["--data", "data", "--config", "config.toml"]).current_dir(folder);
    command
}

#[tokio::test]
async fn a_backup_under_load_restores_to_either_engine_with_every_earlier_receipt() {
    let cluster = Cluster::start().await;
    for m in [Market::run("", Mode::AsConfigured).await, Market::on(&cluster.database(), "").await]
    {
        let (load, backup) = (Load::new(&m).await, m.farebox.folder.path().join("backup"));
        let (backup, mut earlier) = (backup.to_str().unwrap(), Vec::new());
        let take = async {
            load.gets(60, 200).await;
            earlier = load.receipts.borrow().clone();
            succeeds(&mut m.farebox.on_stores(&["backup", backup])).await;
            load.gets(20, 200).await;
        };
        load.during(&[&m.url], take).await;
        assert_eq!(load.statuses.borrow().keys().collect::<Vec<_>>(), [&200]);
        assert!(
            exits(1, &mut m.farebox.on_stores(&["backup", backup])).await.contains("not empty")
        );

        for config in [config(None), config(Some(&cluster.database()))] {
            let folder = tempfile::tempdir().unwrap();
            succeeds(&mut in_folder(&folder, &config, &["restore", backup])).await;
            assert!(
                exits(1, &mut in_folder(&folder, &config, &["restore", backup]))
                    .await
                    .contains("already")
            );
            let restored = Farebox::start_in(folder, &config, Mode::AsConfigured).await;
            let seller = restored.admin.with_key(m.seller.api.key.as_ref().unwrap());
            for id in &earlier {
                seller.get(&format!("/v1/x402/settlements/{id}")).await.ok();
            }
            restored.admin.get("/v1/iam/orgs").await.ok();
            m.buyer.buy(&at(&m, &restored)).await.paid();
            restored.books_balance().await;
        }
    }
}

#[tokio::test]
async fn a_migration_that_is_cut_short_resumes_and_neither_side_serves_out_of_turn() {
    let (cluster, mut m) = tokio::join!(Cluster::start(), Market::run("", Mode::AsConfigured));
    let (database, payment) = (cluster.database(), m.buyer.sign(&m.url).await);
    m.buyer.pay(&m.url, &payment).await.paid();
    m.has_sold(1).await;
    m.farebox.reconfigure(|config| database.setting() + &config);
    assert!(exits(1, &mut m.farebox.on_stores(&["migrate"])).await.contains("stop the server"));
    m.farebox.kill().await;
    let serve = |m: &Market| m.farebox.on_stores(&["serve", "--listen", "127.0.0.1:0"]);
    assert!(exits(1, &mut serve(&m)).await.contains("farebox migrate"));

    // The copy fails at the rail's table, after other rows have been committed.
    let trap = "CREATE FUNCTION trap() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF to_regclass('farebox_ledger.answers') IS NOT NULL AND tg_tag = 'CREATE TABLE'
        AND NOT EXISTS (SELECT FROM pg_constraint WHERE conname = 'trap') THEN
        ALTER TABLE farebox_ledger.settlements ADD CONSTRAINT trap CHECK (seq < 0); END IF; END $$;
        CREATE EVENT TRIGGER trap ON ddl_command_end EXECUTE FUNCTION trap()";
    database.sql("", &format!("SET search_path = public; {trap}"));
    assert!(
        exits(1, &mut m.farebox.on_stores(&["migrate"]))
            .await
            .contains("ledger.entries: 6 of 6 rows")
    );
    let elsewhere = tempfile::tempdir().unwrap();
    let refusal = exits(
        1,
        &mut in_folder(&elsewhere, &config(Some(&database)), &["serve", "--listen", "127.0.0.1:0"]),
    )
    .await;
    assert!(refusal.contains("has not finished"), "{refusal}");
    assert!(exits(1, &mut m.farebox.verify()).await.contains("has not finished"));
    database.sql("ledger", "DROP EVENT TRIGGER trap; ALTER TABLE settlements DROP CONSTRAINT trap");

    let progress = exits(0, &mut m.farebox.on_stores(&["migrate"])).await;
    assert!(
        progress.contains("ledger.settlements: 1 of 1") && !progress.contains("ledger.entries"),
        "{progress}"
    );
    assert!(exits(1, &mut m.farebox.on_stores(&["migrate"])).await.contains("already"));
    m.farebox.restart().await;
    m.buyer.pay(&m.url, &payment).await.is_spent(&payment.id());
    m.buyer.buy(&m.url).await.paid();
    m.has_sold(2).await;
    m.farebox.books_balance().await;

    m.farebox.kill().await;
    m.farebox.reconfigure(|config| config.replace(&database.setting(), ""));
    assert!(exits(1, &mut serve(&m)).await.contains("moved to PostgreSQL"));
}

#[tokio::test]
async fn a_second_server_on_a_folder_and_a_store_from_a_newer_version_are_refused() {
    let cluster = Cluster::start().await;
    for mut m in
        [Market::run("", Mode::AsConfigured).await, Market::on(&cluster.database(), "").await]
    {
        let mut serve = m.farebox.on_stores(&["serve", "--listen", "127.0.0.1:0"]);
        assert!(exits(1, &mut serve).await.contains("another `farebox serve` is using"));
        m.farebox.kill().await;
        m.farebox.set_format("ledger", "999");
        assert!(exits(1, &mut serve).await.contains("a newer Farebox wrote this store"));
    }
}
