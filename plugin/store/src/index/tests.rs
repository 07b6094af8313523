use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{Index, Page};

const SCHEMA: Schema = Schema {
    app: "test",
    migrations: &["CREATE TABLE t (seq INTEGER PRIMARY KEY, id BLOB NOT NULL, owner TEXT)"],
};
const INDEXED: Indexed = Indexed { table: "t", columns: &["id", "owner"] };

async fn insert(index: &Arc<Index>, id: String, owner: Option<String>, undone: bool) {
    let adding = index.clone();
    let insert = move |db: Conn<'_>| {
        let seq = INDEXED.newest(db)? + 1;
        db.run("INSERT INTO t VALUES (?, ?, ?)", params![seq, id.as_bytes(), owner.as_ref()])?;
        adding.add(seq, &[Some(id.as_bytes()), owner.as_ref().map(String::as_bytes)])?;
        if undone { Err(SqlError("undone".into())) } else { Ok(()) }
    };
    assert_eq!(index.store.write(insert).await.is_err(), undone);
}

fn has(index: &Index, id: &str) -> bool {
    index.store.read_here(|db| index.find(db, [id.as_bytes()], |_| Ok(()))).unwrap().len() == 1
}

#[tokio::test]
async fn it_agrees_with_the_table_through_merges_restarts_restores_and_undone_writes() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(7));
    let db = Db::open(folder.path(), SCHEMA).unwrap();
    let mut index = Index::open(&db, INDEXED).await.unwrap();
    for step in 0..400 {
        match rng.random_range(0..40) {
            0..=3 => index.merged.as_ref().unwrap().merge().await.unwrap(),
            4 => index = Index::open(&db, INDEXED).await.unwrap(),
            5 => {
                // An older copy of the table comes back, and grows past the mark unseen.
                let sql = format!(
                    "UPDATE t SET id = CAST(id || '-{step}' AS BLOB) WHERE seq > (SELECT max(seq) - 9 FROM t)"
                );
                db.write(move |db| db.run(&sql, [])).await.unwrap();
                index = Index::open(&db, INDEXED).await.unwrap();
            }
            choice => {
                insert(
                    &index,
                    step.to_string(),
                    (choice % 3 > 0).then(|| (choice % 2).to_string()),
                    choice < 10,
                )
                .await
            }
        }
        let rows = db
            .read_here(|db| {
                db.all("SELECT seq, CAST(id AS TEXT), owner FROM t ORDER BY seq DESC", [], |row| {
                    Ok((row.get::<i64>(0)?, row.get::<String>(1)?, row.get::<Option<String>>(2)?))
                })
            })
            .unwrap();
        assert!(rows.iter().step_by(1 + step % 7).all(|(_, id, _)| has(&index, id)), "step {step}");
        assert_eq!(
            has(&index, &step.to_string()),
            rows.first().is_some_and(|(_, id, _)| *id == step.to_string())
        );

        let page = Page::new(rng.random_range(1..300), 5);

        let paged = index.page((1, "1".into()), "seq % 3", page, |_| Ok(())).await.unwrap();
        let wanted = rows.iter().filter(|(seq, _, owner)| {
            *seq < page.before && seq % 3 > 0 && owner.as_deref() == Some("1")
        });
        assert!(
            paged.iter().map(|(seq, ())| seq).take(6).eq(wanted.map(|(seq, ..)| seq).take(6)),
            "step {step}"
        );
    }
}

#[tokio::test]
async fn a_row_that_it_was_not_told_of_stops_further_inserts() {
    let db = Db::in_memory(SCHEMA).unwrap();
    let index = Index::open(&db, INDEXED).await.unwrap();
    db.write(|db| db.run("INSERT INTO t VALUES (NULL, 'a', NULL)", [])).await.unwrap();
    assert!(index.add(2, &[Some(b"a")]).unwrap_err().to_string().contains("restart"));
}
