//! Looking into a server's stores from outside, on either engine.

use std::time::Duration;

use rusqlite::{Connection, types::ValueRef};
use tokio::process::Command;

use super::{Api, Farebox, Value, eventually, farebox, succeeds};

/// A store's write lock.
pub enum Stall {
    Sqlite { _connection: Connection },
    Postgres(std::process::Child),
}

impl Drop for Stall {
    fn drop(&mut self) {
        if let Self::Postgres(psql) = self {
            psql.wait().unwrap();
        }
    }
}

impl Farebox {
    pub fn connect(&self, app: &str) -> Connection {
        let connection = Connection::open(self.data_dir().join(format!("{app}.db"))).unwrap();
        connection.busy_timeout(Duration::from_secs(10)).unwrap();
        connection
    }

    /// Holds an app's write lock, which stops the flow at its next write there.
    pub fn stall(&self, app: &str) -> Stall {
        if let Some(database) = &self.database {
            return Stall::Postgres(database.hold(app, "LOCK format IN EXCLUSIVE MODE"));
        }
        let connection = self.connect(app);
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        Stall::Sqlite { _connection: connection }
    }

    /// A sample from `/metrics`, summed over the processes. The market must be `watched`.
    pub async fn metric(&self, name: &str) -> f64 {
        let config = std::fs::read_to_string(self.folder.path().join("config.toml")).unwrap();
        let config: toml::Table = config.parse().unwrap();
        let address = config["telemetry"]["metrics_listen"].as_str().unwrap();
        let page = Api::new(&format!("http://{address}")).get("/metrics").await.body;
        page.lines().filter_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok()).sum()
    }

    /// Waits until a limit has been reached so many `times`, and checks that the log names it.
    pub async fn reached(&self, limit: &str, times: u32) {
        let name = format!("farebox_limits_reached_total{{limit={limit:?}}}");
        eventually(async || {
            let (count, is_logged) =
                (self.metric(&name).await, self.log().contains(&format!("\"{limit}\"")));
            (count >= times.into() && is_logged).then_some(()).ok_or(format!("{name} is {count}"))
        })
        .await;
    }

    /// Waits until a write of the rail's is waiting for the store.
    pub async fn is_writing(&self) {
        let waits = async |app| {
            self.metric(&format!("farebox_store_queue_depth{{app=\"{app}\"}}")).await > 0.0
        };
        eventually(async || {
            (waits("x402").await && waits("ledger").await)
                .then_some(())
                .ok_or("no write waits".into())
        })
        .await;
    }

    /// Makes each insert into a table of the money store fail, until [`Farebox::mend`].
    pub fn break_table(&self, table: &str) {
        self.sql("ledger", &match self.database {
            Some(_) => format!("ALTER TABLE {table} ADD CONSTRAINT broken CHECK (FALSE) NOT VALID"),
            None => format!("CREATE TRIGGER broken BEFORE INSERT ON {table} BEGIN SELECT raise(ABORT, 'broken'); END"),
        });
    }

    pub fn mend(&self, table: &str) {
        self.sql(
            "ledger",
            &match self.database {
                Some(_) => format!("ALTER TABLE {table} DROP CONSTRAINT broken"),
                None => "DROP TRIGGER broken".into(),
            },
        );
    }

    /// Runs a statement, and gives its rows, with `|` between columns.
    pub fn sql(&self, app: &str, sql: &str) -> Vec<String> {
        self.try_sql(app, sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub fn try_sql(&self, app: &str, sql: &str) -> Result<Vec<String>, String> {
        if let Some(database) = &self.database {
            return database.try_sql(app, sql);
        }
        let cell = |value: ValueRef<'_>| match value {
            ValueRef::Integer(number) => number.to_string(),
            other => String::from_utf8_lossy(other.as_bytes().unwrap_or_default()).into_owned(),
        };
        let line = |row: &rusqlite::Row<'_>| {
            Ok((0..).map_while(|at| row.get_ref(at).ok()).map(cell).collect::<Vec<_>>().join("|"))
        };
        let rows = || -> rusqlite::Result<Vec<_>> {
            self.connect(app).prepare(sql)?.query_map([], line)?.collect()
        };
        rows().map_err(|error| error.to_string())
    }

    pub fn count(&self, app: &str, rows: &str) -> i64 {
        self.sql(app, &format!("SELECT count(*) FROM {rows}"))[0].parse().unwrap()
    }

    /// Changes the format that a store says it has, and returns the one that it had.
    pub fn set_format(&self, app: &str, format: &str) -> String {
        let (read, write) = match self.database {
            Some(_) => ("SELECT version FROM format", "UPDATE format SET version ="),
            None => ("PRAGMA user_version", "PRAGMA user_version ="),
        };
        (self.sql(app, read).remove(0), self.sql(app, &format!("{write} {format}"))).0
    }

    /// All that the stores hold. Another process reads it, since closing a database file would drop
    /// this one's locks on it.
    pub fn dump(&self) -> Vec<u8> {
        let mut command = std::process::Command::new("sh");
        match &self.database {
            Some(database) => {
                // A sweep that finds nothing to delete still counts itself in `format`.
                let script = "pg_dump --data-only -T '*.format' $0 | grep -v 'restrict '";
                command.args(["-c", script, &database.url])
            }
            None => command.args(["-c", "cat *.db *.db-wal"]).current_dir(self.data_dir()),
        };
        command.output().unwrap().stdout
    }

    /// One of the commands that work on the stores.
    pub fn on_stores(&self, arguments: &[&str]) -> Command {
        let mut command = farebox();
        command
            .args(arguments)
            .arg("--data")
            .arg(self.data_dir())
            .arg("--config")
            .arg(self.folder.path().join("config.toml"));
        command
    }

    pub fn verify(&self) -> Command {
        self.on_stores(&["verify", "--json"])
    }

    /// Checks that `farebox verify` is clean, and returns its report.
    pub async fn books_balance(&self) -> Value {
        serde_json::from_str(&succeeds(&mut self.verify()).await).unwrap()
    }
}
