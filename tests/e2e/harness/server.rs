use std::{
    fs::{self, File},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use rusqlite::Connection;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Api, farebox};

/// A child process whose first line of output ends with its URL.
pub struct Process {
    child: Child,
    pub url: String,
    _output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub async fn start(command: &mut Command) -> Option<Self> {
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let url = output.next_line().await.unwrap()?.rsplit(' ').next()?.to_owned();
        Some(Self { child, url, _output: output })
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn exit(&mut self) -> ExitStatus {
        self.child.wait().await.unwrap()
    }
}

pub struct Farebox {
    pub process: Process,
    pub admin: Api,
    pub folder: TempDir,
}

impl Farebox {
    pub async fn start(config: &str) -> Self {
        // Below the range that the system hands out, so that a restart finds its port still free.
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.toml"), config).unwrap();
        for _ in 0..5 {
            let port = 10_000
                + (std::process::id() * 97 + STARTED.fetch_add(1, Ordering::Relaxed)) % 20_000;
            if let Some(process) =
                Process::start(&mut serve(&folder, &format!("127.0.0.1:{port}"))).await
            {
                let admin = Api::new(&process.url)
                    .with_key(&fs::read_to_string(folder.path().join("data/admin.key")).unwrap());
                return Self { process, admin, folder };
            }
        }
        panic!("farebox did not start: {}", fs::read_to_string(folder.path().join("log")).unwrap());
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub async fn kill(&mut self) {
        self.process.child.kill().await.unwrap();
    }

    pub fn terminate(&self) {
        signal(self.process.pid(), "TERM");
    }

    pub async fn restart(&mut self) {
        let restarted =
            Process::start(&mut serve(&self.folder, &self.process.url["http://".len()..])).await;
        self.process =
            restarted.unwrap_or_else(|| panic!("farebox did not restart: {}", self.log()));
    }

    pub fn reconfigure(&self, edit: impl FnOnce(String) -> String) {
        let path = self.folder.path().join("config.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    fn connect(&self, app: &str) -> Connection {
        let connection = Connection::open(self.data_dir().join(format!("{app}.db"))).unwrap();
        connection.busy_timeout(Duration::from_secs(10)).unwrap();
        connection
    }

    /// Holds an app's write lock, which stops the flow at its next write there.
    pub fn stall(&self, app: &str) -> Connection {
        let connection = self.connect(app);
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        connection
    }

    pub fn count(&self, app: &str, rows: &str) -> i64 {
        self.connect(app)
            .query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }

    /// Checks the books from their rows alone.
    pub fn books_balance(&self) {
        assert_eq!(self.count("ledger", "(SELECT 1 FROM entries GROUP BY cause, source HAVING sum(amount) != 0 OR count(*) != 2)"), 0);
        for account in ["available", "pending"] {
            let sum = format!(
                "(SELECT total(amount) FROM entries WHERE org = balances.org AND account = '{account}')"
            );
            assert_eq!(self.count("ledger", &format!("balances WHERE {account} != {sum}")), 0);
        }
    }
}

impl Drop for Farebox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            log.lines()
                .skip(log.lines().count().saturating_sub(20))
                .for_each(|line| eprintln!("{line}"));
        }
    }
}

pub fn signal(pid: u32, name: &str) {
    let sent =
        std::process::Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
    assert!(sent.unwrap().success());
}

fn serve(folder: &TempDir, listen: &str) -> Command {
    let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
    let mut command = farebox();
    command.current_dir(folder).env("FAREBOX_LOG", "debug").stderr(log);
    command.args(["serve", "--data", "data", "--config", "config.toml", "--listen", listen]);
    command
}
