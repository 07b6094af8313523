//! The apps' stores as a whole: auditing them, backing them up and moving them.
//!
//! A folder of SQLite files is the common form. A backup is one, whatever the engine, and the
//! auditor reads one.

mod export;
mod import;
mod intact;
mod snapshot;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use farebox_audit::Report;
use farebox_kit::{
    Context,
    db::{Conn, Db, MARK_TABLE, MARKS_FOLDER, Postgres, Schema},
    params,
};
use farebox_manifest::APPS;
use rusqlite::{Connection, OpenFlags};

use crate::data_dir;

/// A file in a data folder whose stores must not be served. It says why.
const NOT_SERVED: &str = "not-served";
const MOVED: &str = "its stores were moved to PostgreSQL; set `database` in the config";
const RESTORING: &str = "a restore into it has not finished; run it again";
/// Written last, so a backup without it was cut short.
const COMPLETE: &str = "backup.json";
const ADMIN_KEY: &str = "admin.key";

fn schemas() -> impl Iterator<Item = Schema> {
    APPS.iter().filter_map(|row| row.app.schema())
}

/// Today's stores, and those of earlier releases that they absorb.
fn every_schema() -> impl Iterator<Item = Schema> {
    schemas().chain(schemas().filter_map(|schema| Some(schema.absorbs?.schema)))
}

/// The schemas that have a file in `folder`.
fn kept_in(folder: &Path) -> Vec<Schema> {
    every_schema().filter(|schema| schema.path(folder).exists()).collect()
}

/// Those that refer to others come last. An `index_` table is SQLite's alone, and fills itself again.
fn tables(db: &Connection) -> rusqlite::Result<Vec<String>> {
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite_%'
        AND name NOT GLOB 'index_*' AND name != ? ORDER BY (SELECT count(*) FROM pragma_foreign_key_list(name)), name";
    db.prepare(sql)?.query_map([MARK_TABLE], |row| row.get(0))?.collect()
}

/// A copy of a store is not the one that a server had open.
fn unmark(copy: &Connection) -> rusqlite::Result<()> {
    copy.execute_batch(&format!("DROP TABLE IF EXISTS {MARK_TABLE}"))
}

/// Changes what ledger payments sign over. The time differs even if one backup is restored twice.
fn note_restore(ledger: Conn<'_>) -> Result<()> {
    let sql = "UPDATE identity SET restored_ms = CASE WHEN restored_ms < $1 THEN $1 ELSE restored_ms + 1 END";
    Ok(ledger.run(sql, params![farebox_kit::Clock::system().wall_ms()]).map(drop)?)
}

fn note_restore_in(folder: &Path) -> Result<()> {
    note_restore(Conn::Sqlite(&Connection::open(folder.join("ledger.db"))?))
}

fn why_not_served(data_dir: &Path) -> Option<String> {
    fs::read_to_string(data_dir.join(NOT_SERVED)).ok()
}

fn write_durably(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text)?;
    path.ancestors().take(2).try_for_each(|path| Ok(File::open(path)?.sync_all()?))
}

/// Refuses to start on stores that are not the deployment's, or have lost records. It blocks.
pub(crate) fn check_served(context: &Context) -> Result<()> {
    let (folder, why) = (context.data_dir.display(), why_not_served(&context.data_dir));
    match (&context.database, why) {
        (None, Some(why)) => bail!("{folder} cannot be served: {why}"),
        (Some(_), None) if !kept_in(&context.data_dir).is_empty() => {
            bail!(
                "{folder} has SQLite stores, and the config names a database; run `farebox migrate`, or use another folder"
            )
        }
        (Some(server), _) => intact::check_database(server),
        (None, None) => {
            let folder = &context.data_dir;
            intact::check_folder(folder)?;
            // To serve a backup's own folder is to restore it.
            if folder.join(COMPLETE).exists() && !folder.join(MARKS_FOLDER).exists() {
                upgrade(folder).and_then(|()| note_restore_in(folder))?;
            }
            Ok(())
        }
    }
}

/// Where a deployment's stores are. Every method blocks.
#[derive(Clone, Debug, clap::Args)]
pub struct Stores {
    /// The data folder
    #[arg(long = "data", value_name = "DIR", default_value = "farebox-data")]
    data_dir: PathBuf,
    /// The config file, which may name a database [default: DIR/farebox.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Stores {
    fn server(&self) -> Result<Option<Postgres>> {
        let own = Some(self.data_dir.join("farebox.toml")).filter(|own| own.exists());
        let Some(path) = self.config.clone().or(own) else { return Ok(None) };
        data_dir::read_config(&path)?.0.postgres().map_err(|problem| anyhow!(problem))
    }

    fn files(&self) -> Result<Vec<Schema>> {
        let (kept, folder) = (kept_in(&self.data_dir), self.data_dir.display());
        ensure!(
            kept.iter().any(|schema| schema.app == "ledger"),
            "{folder} holds no ledger; name the data folder with --data, or the config of its database with --config"
        );
        Ok(kept)
    }

    fn live_files(&self) -> Result<Vec<Schema>> {
        match why_not_served(&self.data_dir) {
            Some(why) => bail!("{} is not in use: {why}", self.data_dir.display()),
            None => self.files(),
        }
    }

    /// Audits the stores, running or stopped.
    pub fn verify(&self) -> Result<Report> {
        match self.server()? {
            Some(server) => audit_server(&server, false),
            None => self.live_files().and_then(|_| audit(&self.data_dir)),
        }
    }

    /// Copies the stores, as they are at one instant, into the new folder `to`, and audits the copy.
    pub fn backup(&self, to: &Path) -> Result<Report> {
        let (server, taken_at) = (self.server()?, farebox_kit::Clock::system().wall_ms());
        let files = if server.is_some() { Vec::new() } else { self.live_files()? };
        ensure!(
            !to.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
            "{} is not empty; name a new folder",
            to.display()
        );
        data_dir::create(to).with_context(|| format!("cannot create {}", to.display()))?;
        match server {
            Some(server) => export::export(&server, schemas(), to, false)?,
            None => snapshot::take(&self.data_dir, &files, to)?,
        }
        copy_admin_key(&self.data_dir, to)?;
        let about = serde_json::json!({"version": env!("CARGO_PKG_VERSION"), "takenAt": farebox_kit::clock::rfc3339(taken_at)});
        write_durably(&std::path::absolute(to.join(COMPLETE))?, &about.to_string())?;
        audit(to)
    }

    /// Fills empty stores from the backup in `from`.
    pub fn restore(&self, from: &Path, progress: &mut dyn FnMut(&str, u64, u64)) -> Result<Report> {
        ensure!(
            from.join(COMPLETE).exists(),
            "{} is not a whole backup: it has no {COMPLETE}",
            from.display()
        );
        let _lock = data_dir::lock(&self.data_dir)?;
        let report = match self.server()? {
            Some(server) => {
                let staged = tempfile::tempdir()?;
                stage(from, staged.path())?;
                let note = || note_restore(Conn::Postgres(&server.connect("ledger")?));
                fill(staged.path(), &server, progress, note)?
            }
            None => self.restore_files(from)?,
        };
        copy_admin_key(from, &self.data_dir).map(|()| report)
    }

    fn restore_files(&self, from: &Path) -> Result<Report> {
        let (folder, mark) = (&self.data_dir, std::path::absolute(self.data_dir.join(NOT_SERVED))?);
        let resuming = why_not_served(folder).is_some_and(|why| why == RESTORING);
        ensure!(
            resuming || kept_in(folder).is_empty(),
            "{} has stores already; restore into a new folder",
            folder.display()
        );
        write_durably(&mark, RESTORING)?;
        for (schema, ending) in every_schema()
            .flat_map(|schema| ["db", "db-wal", "db-shm"].map(|ending| (schema, ending)))
        {
            let _ = fs::remove_file(schema.path(folder).with_extension(ending));
        }
        let _ = fs::remove_dir_all(folder.join(MARKS_FOLDER));
        stage(from, folder)?;
        note_restore_in(folder)?;
        let report = audit(folder)?;
        Ok(fs::remove_file(mark).map(|()| report)?)
    }

    /// Moves the folder's stores to the database that the config names.
    pub fn migrate(&self, progress: &mut dyn FnMut(&str, u64, u64)) -> Result<Report> {
        let server =
            self.server()?.context("set `database` or `database_env` in the config first")?;
        self.files()?;
        let _lock = data_dir::lock(&self.data_dir).context("stop the server first")?;
        ensure!(why_not_served(&self.data_dir).is_none_or(|why| why == MOVED), "{RESTORING}");
        intact::check_folder(&self.data_dir)?;
        upgrade(&self.data_dir)?;
        // Before the database opens, so that the two are never both in use.
        let retire = || write_durably(&std::path::absolute(self.data_dir.join(NOT_SERVED))?, MOVED);
        fill(&self.data_dir, &server, progress, retire)
    }
}

/// The auditor reads only this version's format, so older stores are audited as an upgraded copy.
fn audit(folder: &Path) -> Result<Report> {
    let format = |schema: &Schema| {
        Connection::open_with_flags(schema.path(folder), OpenFlags::SQLITE_OPEN_READ_ONLY)?
            .pragma_query_value(None, "user_version", |row| row.get(0))
    };
    if kept_in(folder)
        .iter()
        .any(|schema| format(schema).is_ok_and(|found: usize| found != schema.migrations.len()))
    {
        let copy = tempfile::tempdir()?;
        snapshot::take(folder, &kept_in(folder), copy.path())?;
        return upgrade(copy.path()).and_then(|()| audit(copy.path()));
    }
    farebox_audit::audit_folder(folder)
        .with_context(|| format!("cannot read the stores in {}", folder.display()))
}

fn audit_server(server: &Postgres, filling: bool) -> Result<Report> {
    let copy = tempfile::tempdir()?;
    export::export(
        server,
        schemas().filter(|schema| farebox_audit::STORES.contains(&schema.app)),
        copy.path(),
        filling,
    )?;
    audit(copy.path())
}

/// Copies a backup's files, and brings them to this version's format.
fn stage(from: &Path, to: &Path) -> Result<()> {
    for schema in kept_in(from) {
        fs::copy(schema.path(from), schema.path(to))
            .and_then(|_| File::open(schema.path(to))?.sync_all())?;
        unmark(&Connection::open(schema.path(to))?)?;
    }
    upgrade(to)
}

fn upgrade(folder: &Path) -> Result<()> {
    schemas().try_for_each(|schema| Ok(Db::open(folder, schema).map(drop)?))
}

/// Imports a folder, and opens the database for use only if its audit is the folder's.
fn fill(
    folder: &Path,
    server: &Postgres,
    progress: &mut dyn FnMut(&str, u64, u64),
    checked: impl FnOnce() -> Result<()>,
) -> Result<Report> {
    let import = import::Import::run(folder, server, progress)?;
    let report = audit_server(server, true)?;
    ensure!(
        report == audit(folder)?,
        "the copy's audit differs from the original's; the database stays closed"
    );
    checked()?;
    import.finish().map(|()| report)
}

fn copy_admin_key(from: &Path, to: &Path) -> Result<()> {
    if let (Ok(key), false) =
        (fs::read_to_string(from.join(ADMIN_KEY)), to.join(ADMIN_KEY).exists())
    {
        farebox_kit::secret_file::create(&to.join(ADMIN_KEY), key.trim())?;
    }
    Ok(())
}
