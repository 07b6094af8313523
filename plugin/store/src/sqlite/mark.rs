//! Tells a store that has lost commits from one that is whole.
//!
//! A served store counts its commits in a table, and repeats the count in a file under `marks` once
//! it is on disk. The file can lag behind the store, and is ahead of it only if commits are gone.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rusqlite::{Connection, OpenFlags};

use crate::{Conn, Schema, SqlError, SqlResult, params};

/// The folder of marks in a data folder, and the table in a store.
pub const MARKS_FOLDER: &str = "marks";
pub const MARK_TABLE: &str = "mark";
/// Counting costs a page, so commits that come closer together than this share a count.
const COUNT_EVERY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Mark {
    /// Differs for each store, so that another deployment's is noticed too.
    id: u32,
    count: u64,
}

fn path(folder: &Path, schema: Schema) -> PathBuf {
    folder.join(MARKS_FOLDER).join(schema.app)
}

/// None also for a file that a power cut has left empty.
fn noted(folder: &Path, schema: Schema) -> Option<Mark> {
    let text = fs::read_to_string(path(folder, schema)).ok()?;
    let (id, count) = text.trim().split_once(' ')?;
    Some(Mark { id: id.parse().ok()?, count: count.parse().ok()? })
}

/// The store's own mark, and whether a server had it open.
fn stored(db: Conn<'_>) -> SqlResult<Option<(Mark, bool)>> {
    if db.one("SELECT 1 FROM sqlite_schema WHERE name = 'mark'", [], |_| Ok(()))?.is_none() {
        return Ok(None);
    }
    db.one("SELECT id, count, is_open FROM mark", [], |row| {
        Ok((Mark { id: row.get(0)?, count: row.get(1)? }, row.get(2)?))
    })
}

/// Says what has become of a store that is not as a server left it. It changes no record.
pub fn loss(folder: &Path, schema: Schema) -> SqlResult<Option<String>> {
    let (file, noted, app) = (schema.path(folder), noted(folder, schema), schema.app);
    if !file.exists() {
        return Ok(noted.map(|_| format!("{app}.db is missing")));
    }
    let has_log = fs::metadata(file.with_extension("db-wal")).is_ok_and(|log| log.len() > 0);
    // A crash as the file was first opened leaves a journal, which only a writer can roll back.
    let access = match file.with_extension("db-journal").exists() {
        true => OpenFlags::SQLITE_OPEN_READ_WRITE,
        false => OpenFlags::SQLITE_OPEN_READ_ONLY,
    };
    let connection = Connection::open_with_flags(&file, access)?;
    let stored = stored(Conn::Sqlite(&connection))?;
    let lacks_log = !has_log && stored.is_some_and(|(_, is_open)| is_open);
    let is_whole = match (noted, stored) {
        (Some(noted), Some((stored, _))) => noted.id == stored.id && noted.count <= stored.count,
        (Some(_), None) => false,
        (None, _) => !lacks_log,
    };
    Ok((!is_whole).then(|| match lacks_log {
        true => format!("{app}.db lacks its newest changes, which were in {app}.db-wal"),
        false => format!("{app}.db is an older copy, or another deployment's"),
    }))
}

/// Keeps the mark of a store that is being served. Its calls are for the writer's connection.
pub struct Marker {
    file: File,
    mark: Mark,
    counted_at: Instant,
    is_noted: bool,
}

impl Marker {
    pub fn start(folder: &Path, schema: Schema, db: Conn<'_>) -> SqlResult<Self> {
        let first = Mark { id: rand::random(), count: 0 };
        let Mark { id, count } = stored(db)?.map_or(first, |(mark, _)| mark);
        let mark = Mark { id, count: count + 1 };
        // The checkpoint puts `is_open` in the main file, where a copy without the log has it too.
        db.script(&format!(
            "BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS mark (id, count, is_open); DELETE FROM mark;
             INSERT INTO mark VALUES ({id}, {}, TRUE); COMMIT; PRAGMA wal_checkpoint(PASSIVE)",
            mark.count
        ))?;
        let create = || {
            fs::create_dir_all(folder.join(MARKS_FOLDER))?;
            File::options().write(true).create(true).truncate(false).open(path(folder, schema))
        };
        let file = create().map_err(SqlError::failed)?;
        let mut marker = Self { file, mark, counted_at: Instant::now(), is_noted: false };
        marker.after_commit();
        Ok(marker)
    }

    pub fn before_commit(&mut self, db: Conn<'_>) -> SqlResult<()> {
        // A count whose commit failed must be stored again before it is noted.
        if self.is_noted && self.counted_at.elapsed() < COUNT_EVERY {
            return Ok(());
        }
        (self.mark.count, self.counted_at) = (self.mark.count + 1, Instant::now());
        self.is_noted = false;
        db.run("UPDATE mark SET count = $1", params![self.mark.count as i64]).map(drop)
    }

    /// Call it only if the commit succeeded.
    pub fn after_commit(&mut self) {
        if !std::mem::replace(&mut self.is_noted, true) {
            // It is never synced, and may fail: a mark that lags only detects less.
            let line = format!("{:010} {:020}\n", self.mark.id, self.mark.count);
            let _ = self.file.write_all_at(line.as_bytes(), 0);
        }
    }

    pub fn close(mut self, db: Conn<'_>) {
        (self.mark.count, self.is_noted) = (self.mark.count + 1, false);
        let close = "UPDATE mark SET count = $1, is_open = FALSE";
        if db.run(close, params![self.mark.count as i64]).is_ok() {
            self.after_commit();
        }
    }
}

#[test]
fn a_crash_with_a_journal_open_is_no_loss() {
    let (live, crashed) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let schema = Schema::new("app", &[]);
    let db = Connection::open(schema.path(live.path())).unwrap();
    let spill = "PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT randomblob(1000000)";
    db.execute_batch(spill).unwrap();
    for file in ["app.db", "app.db-journal"] {
        fs::copy(live.path().join(file), crashed.path().join(file)).unwrap();
    }
    assert_eq!(loss(crashed.path(), schema).unwrap(), None);
}
