//! `tests/fixtures` holds a deployment in each storage format, as the release that had it wrote it.

use std::fs;

use super::{
    backups::{config, in_folder},
    *,
};

/// Turns a fixture's SQL into a backup.
pub fn backup_of(fixture: &std::path::Path) -> tempfile::TempDir {
    let backup = tempfile::tempdir().unwrap();
    for path in fs::read_dir(fixture)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "sql")
    {
        let db = rusqlite::Connection::open(
            backup.path().join(path.file_name().unwrap()).with_extension("db"),
        )
        .unwrap();
        db.execute_batch(&format!(
            "PRAGMA foreign_keys = OFF; {}",
            fs::read_to_string(path).unwrap()
        ))
        .unwrap();
    }
    fs::write(backup.path().join("backup.json"), "{}").unwrap();
    fs::write(backup.path().join("admin.key"), "a".repeat(32)).unwrap();
    backup
}

/// Whether `now` has all that `then` had. A later release may add fields.
fn covers(now: &Value, then: &Value) -> bool {
    match then {
        Value::Object(members) => members.iter().all(|(key, then)| covers(&now[key], then)),
        Value::Array(items) => {
            now.as_array().is_some_and(|now| now.len() == items.len())
                && items.iter().enumerate().all(|(at, then)| covers(&now[at], then))
        }
        _ => now == then,
    }
}

#[tokio::test]
async fn every_stored_format_opens_whole_on_both_engines_and_goes_on_selling() {
    let cluster = Cluster::start().await;
    let fixtures: Vec<_> = fs::read_dir(in_repo("tests/fixtures"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.join("answers.json").exists())
        .collect();
    let mut formats = std::collections::BTreeSet::new();
    for fixture in &fixtures {
        let (backup, then) = (
            backup_of(fixture),
            fs::read_to_string(fixture.join("answers.json")).unwrap().parse::<Value>().unwrap(),
        );
        formats.extend(format_of(backup.path()));
        for config in [config(None), config(Some(&cluster.database()))] {
            let (folder, config) = (
                tempfile::tempdir().unwrap(),
                config.replace(
                    "beta",
                    &format!("public_url = {ORIGIN:?}\nretention_days = 65535\nbeta"),
                ),
            );
            succeeds(&mut in_folder(
                &folder,
                &config,
                &["restore", backup.path().to_str().unwrap()],
            ))
            .await;
            let farebox = Farebox::start_in(folder, &config, Mode::AsConfigured).await;
            for asked in then["answers"].as_array().unwrap() {
                let now = farebox
                    .admin
                    .with_key(&text(&asked["key"]))
                    .get(&text(&asked["path"]))
                    .await
                    .ok();
                assert!(covers(&now, &asked["answer"]), "{now} lacks some of {asked}");
                if asked["path"] == "/v1/ledger/balance" {
                    let org = farebox.admin.with_key(&text(&asked["key"]));
                    let statement = org.get("/v1/ledger/statement?from=2020-01-01").await.ok();
                    let last = statement["entries"].as_array().unwrap().last().unwrap();
                    assert_eq!(
                        [&statement["opening"], &last["balance"], &statement["closing"]],
                        [&json!("0.00"), &now["available"], &now["available"]]
                    );
                }
            }
            let buyer = Org::create(&farebox.admin, "1").await;
            buyer.buy(&format!("{}/r/{}", farebox.admin.base, text(&then["listing"]))).await.paid();
            farebox.books_balance().await;
        }
    }
    let today = Farebox::start("beta = ['x402']", Mode::AsConfigured).await;
    let missing: Vec<_> = format_of(&today.data_dir())
        .into_iter()
        .filter(|format| !formats.contains(format))
        .collect();
    assert!(missing.is_empty(), "no fixture has {missing:?}; run tests/fixtures/record.py");
}

/// Each store's file and its format.
fn format_of(folder: &std::path::Path) -> Vec<(String, u32)> {
    let stores = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "db"));
    let read = |path: std::path::PathBuf| {
        let format = rusqlite::Connection::open(&path).unwrap().pragma_query_value(
            None,
            "user_version",
            |row| row.get(0),
        );
        (path.file_name().unwrap().to_string_lossy().into_owned(), format.unwrap())
    };
    stores.map(read).collect()
}
