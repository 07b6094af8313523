use futures_util::future::join_all;

use super::*;

const fn step(sqlite: &'static str) -> Migration {
    Migration { sqlite, postgres: "" }
}

const FIRST: Migration = step("CREATE TABLE t (n INTEGER PRIMARY KEY)");
const SCHEMA: Schema = Schema::new("test", &[FIRST]);

#[tokio::test]
async fn writes_are_fully_synchronous_in_wal_mode() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path(), SCHEMA).unwrap();
    let sql = "SELECT journal_mode || synchronous FROM pragma_journal_mode, pragma_synchronous";
    let modes = db.write([], |c| c.one(sql, [], |row| row.get::<String>(0))).await;
    assert_eq!(modes.unwrap().unwrap(), "wal2");
}

#[tokio::test]
async fn a_failed_write_is_undone_and_spares_the_rest_of_its_group() {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(folder.path(), SCHEMA).unwrap();
    let writes = (0..200_i64).map(|n| {
        db.write([], move |c| {
            c.run("INSERT INTO t VALUES ($1)", params![n])?;
            c.run("INSERT INTO t VALUES ($1)", params![if n % 2 == 0 { n + 1000 } else { n }])
        })
    });
    assert_eq!(join_all(writes).await.iter().flatten().count(), 100);
    let kept = db.read(|c| c.all("SELECT n FROM t", [], |row| row.get::<i64>(0))).await.unwrap();
    assert!(kept.len() == 200 && kept.iter().all(|n| n % 2 == 0));
}

#[tokio::test]
async fn an_old_store_migrates_and_a_newer_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let old = Db::open(folder.path(), SCHEMA).unwrap();
    old.write([], |c| c.run("INSERT INTO t VALUES (7)", [])).await.unwrap();
    const NEWER: Schema = Schema::new("test", &[FIRST, step("ALTER TABLE t ADD m DEFAULT 1")]);
    let db = Db::open(folder.path(), NEWER).unwrap();
    assert_eq!(db.one("SELECT n + m FROM t", [], |row| row.get(0)).await.unwrap(), Some(8));
    let refusal = Db::open(folder.path(), SCHEMA).err().unwrap();
    assert!(refusal.cause.contains("newer Farebox"), "{refusal}");
}

#[tokio::test]
async fn a_parameter_goes_by_its_number_wherever_it_stands() {
    let db = Db::in_memory(SCHEMA).unwrap();
    let text = |row: Row<'_>| row.get::<String>(0);
    let joined = db.one("SELECT $3 || $1 || $3", params!["a", "b", "c"], text).await;
    assert_eq!(joined.unwrap().unwrap(), "cac");
    for sql in ["SELECT ?", "SELECT $2", "SELECT $0"] {
        assert!(db.one(sql, params!["a"], text).await.is_err(), "{sql}");
    }
}

const FORMER: Schema = Schema::new("former", &[FIRST]);
const MERGED: Schema = Schema {
    absorbs: Some(&Absorbed {
        schema: FORMER,
        into_format: 2,
        copy: step("INSERT INTO t SELECT * FROM farebox_former.t"),
        is_needed: "SELECT 1 FROM t",
    }),
    ..Schema::new("test", &[FIRST, step("")])
};

#[tokio::test]
async fn a_store_is_not_upgraded_without_a_former_one_that_it_needs() {
    let folder = tempfile::tempdir().unwrap();
    let old = Db::open(folder.path(), SCHEMA).unwrap();
    old.write([], |c| c.run("INSERT INTO t VALUES (1)", [])).await.unwrap();
    let refusal = Db::open(folder.path(), MERGED).err().unwrap();
    assert!(refusal.cause.contains("the former store is missing"), "{refusal}");
}

#[test]
fn a_former_store_that_turns_up_after_the_upgrade_is_not_deleted() {
    let folder = tempfile::tempdir().unwrap();
    for schema in [MERGED, FORMER] {
        Db::open(folder.path(), schema).unwrap();
    }
    let refusal = Db::open(folder.path(), MERGED).err().unwrap();
    assert!(refusal.cause.contains("upgraded without") && FORMER.path(folder.path()).exists());
}

#[tokio::test]
async fn a_former_store_is_deleted_only_once_its_rows_have_been_copied() {
    const BROKEN: Schema = Schema { migrations: &[FIRST, step(""), step("not SQL")], ..MERGED };
    let folder = tempfile::tempdir().unwrap();
    let former = Db::open(folder.path(), FORMER).unwrap();
    former.write([], |c| c.run("INSERT INTO t VALUES (7)", [])).await.unwrap();
    drop(former);
    assert!(Db::open(folder.path(), BROKEN).is_err() && FORMER.path(folder.path()).exists());
    let db = Db::open(folder.path(), MERGED).unwrap();
    assert_eq!(db.one("SELECT n FROM t", [], |row| row.get(0)).await.unwrap(), Some(7));
    assert!(!FORMER.path(folder.path()).exists());
}

#[tokio::test]
async fn a_stuck_batch_holds_up_later_calls_only_until_the_lanes_are_full() {
    let db = Db::in_memory(SCHEMA).unwrap();
    for lanes in 1..=3 {
        let gate = std::sync::Arc::new(tokio::sync::Semaphore::new(0));
        let (started, mut batches) = tokio::sync::mpsc::unbounded_channel();
        let waits = gate.clone();
        let batcher = Batcher::new(&db, "test", lanes, move |_, inputs: Vec<usize>| {
            started.send(inputs.clone()).unwrap();
            let waits = waits.clone();
            async move { Ok(waits.acquire().await.map(|_| inputs).unwrap()) }
        });
        let mut calls: Vec<_> = (0..lanes + 2).map(|n| Box::pin(batcher.call(n))).collect();
        for (n, call) in calls.iter_mut().enumerate() {
            assert!(futures_util::future::poll_immediate(call).await.is_none());
            if n < lanes {
                assert_eq!(batches.recv().await.unwrap(), [n]);
            }
        }
        gate.add_permits(1);
        let answers: Vec<_> = join_all(calls).await.into_iter().flatten().collect();
        assert_eq!(answers, Vec::from_iter(0..lanes + 2));
        assert_eq!(batches.recv().await.unwrap(), [lanes, lanes + 1]);
    }
}
