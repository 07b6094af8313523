//! Copies SQLite files into PostgreSQL. No server opens the copy until it is finished, and a run
//! that is cut short goes on from the rows that it had committed.

use std::{fs::File, io::Read, path::Path};

use alloy_primitives::hex;
use anyhow::{Context, Result, ensure};
use farebox_kit::{
    db::{Conn, Postgres, Schema, Session, Value},
    params,
};
use rusqlite::{Connection, OpenFlags};
use sha2::{Digest, Sha256};

use super::{schemas, tables};

const ROWS_AT_ONCE: usize = 10_000;
const BYTES_AT_ONCE: usize = 16 * 1024 * 1024;

pub struct Import(Vec<Store>);

struct Store {
    schema: Schema,
    from: Connection,
    to: Session,
    /// What an earlier run was copying, if one did not finish.
    filling: Option<String>,
}

impl Import {
    /// `folder` has every store, in this version's format. `progress` hears a table's name, the
    /// rows that are done, and how many it has.
    pub fn run(
        folder: &Path,
        server: &Postgres,
        progress: &mut dyn FnMut(&str, u64, u64),
    ) -> Result<Self> {
        let source = fingerprint(folder)?;
        let stores = schemas()
            .map(|schema| Store::open(folder, server, schema))
            .collect::<Result<Vec<_>>>()?;
        stores.iter().try_for_each(|store| store.reserve(&source))?;
        for store in &stores {
            tables(&store.from)?.iter().try_for_each(|table| store.copy(table, progress))?;
        }
        Ok(Self(stores))
    }

    pub fn finish(self) -> Result<()> {
        let open: String = self
            .0
            .iter()
            .map(|store| format!("UPDATE farebox_{}.format SET filling = NULL;", store.schema.app))
            .collect();
        Ok(Conn::Postgres(&self.0.first().context("no stores")?.to).script(&open)?)
    }
}

fn fingerprint(folder: &Path) -> Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    for schema in schemas() {
        let mut file = File::open(schema.path(folder))?;
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
    }
    Ok(hex::encode(hash.finalize()))
}

impl Store {
    fn open(folder: &Path, server: &Postgres, schema: Schema) -> Result<Self> {
        let from =
            Connection::open_with_flags(schema.path(folder), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let (to, filling) = server.migrate(schema)?;
        let db = Conn::Postgres(&to);
        // Held until this ends. The last run's server process may take a moment to notice its end.
        db.script(&format!("SET lock_timeout = '10s'; SELECT pg_advisory_lock(hashtext('fill {}')); RESET lock_timeout", schema.app))
            .context("another migrate or restore is filling this database")?;
        for table in tables(&from)?.iter().filter(|_| filling.is_none()) {
            let empty =
                db.one(&format!("SELECT 1 FROM {table} LIMIT 1"), [], |_| Ok(()))?.is_none();
            ensure!(empty, "the database has a deployment in it already; name an empty one");
        }
        Ok(Self { schema, from, to, filling })
    }

    /// Closes the store to servers. What an earlier run copied from another source goes.
    fn reserve(&self, source: &str) -> Result<()> {
        let db = Conn::Postgres(&self.to);
        if self.filling.as_ref().is_some_and(|earlier| earlier != source) {
            db.script(&format!("TRUNCATE {}", tables(&self.from)?.join(", ")))?;
        }
        Ok(db.run("UPDATE format SET filling = $1", params![source]).map(drop)?)
    }

    fn copy(&self, table: &str, progress: &mut dyn FnMut(&str, u64, u64)) -> Result<()> {
        let (db, name, count) = (
            Conn::Postgres(&self.to),
            format!("{}.{table}", self.schema.app),
            format!("SELECT count(*) FROM {table}"),
        );
        let total = self.from.query_row(&count, [], |row| row.get(0))?;
        let mut done: u64 = db.one(&count, [], |row| row.get(0))?.unwrap_or_default();
        let sql = "SELECT atttypid::regtype::text, attidentity != '' FROM pg_attribute
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
        let columns: Vec<(String, bool)> =
            db.all(sql, params![table], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let mut select = self
            .from
            .prepare(&format!("SELECT * FROM {table} NOT INDEXED LIMIT -1 OFFSET {done}"))?;
        let mut rows = select.query([])?;
        while done < total {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < ROWS_AT_ONCE
                && bytes < BYTES_AT_ONCE
                && let Some(row) = rows.next()?
            {
                bytes += (0..columns.len())
                    .filter_map(|at| Some(row.get_ref(at).ok()?.as_bytes().ok()?.len()))
                    .sum::<usize>();
                batch.push(
                    columns
                        .iter()
                        .enumerate()
                        .map(|(at, (kind, _))| typed(row, at, kind))
                        .collect::<Result<Vec<_>, _>>()?,
                );
            }
            ensure!(!batch.is_empty(), "{name} changed while it was being copied");
            done += self.to.copy_into(table, &batch)?;
            progress(&name, done, total);
        }
        ensure!(done == total, "{name} has {done} rows in the database, and {total} in the folder");
        if columns.first().is_some_and(|(_, numbered)| *numbered) {
            db.script(&format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'seq'), max(seq)) FROM {table}"
            ))?;
        }
        Ok(db.script(&format!("ANALYZE {table}"))?)
    }
}

fn typed(row: &rusqlite::Row<'_>, at: usize, kind: &str) -> rusqlite::Result<Value<'static>> {
    Ok(match kind {
        "boolean" => Value::Flag(row.get(at)?),
        "bigint" => Value::Number(row.get(at)?),
        "bytea" => Value::Bytes(row.get::<_, Option<Vec<u8>>>(at)?.map(Into::into)),
        _ => Value::Text(row.get::<_, Option<String>>(at)?.map(Into::into)),
    })
}
