//! A real PostgreSQL, and `psql` to look into it.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{eventually, in_repo, next_port, signal};

/// A server of one test's own.
pub struct Cluster {
    server: Option<Child>,
    pub folder: TempDir,
    pub port: u32,
    options: Vec<String>,
}

impl Cluster {
    pub async fn start() -> Self {
        Self::with(|_| Vec::new()).await
    }

    /// `options` gets the server's folder, and gives its extra arguments.
    pub async fn with(options: impl FnOnce(&std::path::Path) -> Vec<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
        let mut cluster =
            Self { server: None, options: options(folder.path()), folder, port: next_port() };
        cluster.resume().await;
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://farebox@127.0.0.1:{}", self.port)
    }

    pub fn pid(&self) -> u32 {
        self.server.as_ref().unwrap().id()
    }

    pub fn database(&self) -> Database {
        Database::create(&self.url())
    }

    /// Stops it with no checkpoint, so that it must recover from its log.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            signal(server.id(), Signal::QUIT);
            server.wait().unwrap();
        }
    }

    pub async fn resume(&mut self) {
        let mut command = Command::new(in_repo("tests/postgres"));
        self.server = Some(
            command
                .arg(self.folder.path())
                .arg(self.port.to_string())
                .args(&self.options)
                .spawn()
                .unwrap(),
        );
        let log = || std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
        let answers = || {
            psql(&format!("{}/postgres", self.url()), "")
                .arg("-cSELECT")
                .output()
                .unwrap()
                .status
                .success()
        };
        eventually(async || answers().then_some(()).ok_or_else(log)).await;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}

/// One deployment's database.
#[derive(Clone)]
pub struct Database {
    pub url: String,
}

fn psql(url: &str, app: &str) -> Command {
    let mut command = Command::new("psql");
    command.args(["-XqAt", "-vON_ERROR_STOP=1", url]);
    if !app.is_empty() {
        command.env("PGOPTIONS", format!("-csearch_path=farebox_{app}"));
    }
    command
}

impl Database {
    pub fn create(server: &str) -> Self {
        let name = format!("test_{}", rand::random::<u64>());
        Self { url: format!("{server}/postgres") }.sql("", &format!("CREATE DATABASE {name}"));
        Self { url: format!("{server}/{name}") }
    }

    /// The line of a config that names it.
    pub fn setting(&self) -> String {
        format!("database = {:?}\n", self.url)
    }

    /// Runs statements in an app's schema, and gives their rows, with `|` between columns.
    pub fn sql(&self, app: &str, sql: &str) -> Vec<String> {
        self.try_sql(app, sql).unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub fn try_sql(&self, app: &str, sql: &str) -> Result<Vec<String>, String> {
        let output = psql(&self.url, app).args(["-c", sql]).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
        Ok(String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect())
    }

    /// Runs a file of SQL.
    pub fn load(&self, path: &std::path::Path) {
        let output = psql(&self.url, "").arg("-f").arg(path).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    /// Runs `sql`, which gives no rows, and holds its locks until the process's input is closed.
    pub fn hold(&self, app: &str, sql: &str) -> Child {
        let mut psql =
            psql(&self.url, app).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(psql.stdin.as_ref().unwrap(), "BEGIN; {sql}; SELECT 1;").unwrap();
        assert_eq!(
            BufReader::new(psql.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
            "1"
        );
        psql
    }
}
