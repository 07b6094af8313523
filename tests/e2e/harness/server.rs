use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::{ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Api, Database, eventually, farebox};

/// A child process whose first line of output ends with its URL.
pub struct Process {
    child: Child,
    pub url: String,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    pub async fn start(command: &mut Command) -> Option<Self> {
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let url = output.next_line().await.unwrap()?.rsplit(' ').next()?.to_owned();
        Some(Self { child, url, output })
    }

    /// The next line of its output.
    pub async fn line(&mut self) -> String {
        self.output.next_line().await.unwrap().unwrap()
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
    pub database: Option<Database>,
    processes: bool,
}

/// How a test wants the server run.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// As `FAREBOX_TEST_PROCESSES` and `FAREBOX_TEST_POSTGRES` say.
    Suite,
    Processes,
    /// The data folder is a small file system of its own, in a private mount namespace.
    SmallDisk,
    /// On SQLite, or on the database that its config names.
    AsConfigured,
}

impl Farebox {
    pub async fn start(config: &str, mode: Mode) -> Self {
        let server = std::env::var("FAREBOX_TEST_POSTGRES")
            .ok()
            .filter(|_| matches!(mode, Mode::Suite | Mode::Processes));
        let database = server.map(|server| Database::create(&server).setting());
        Self::start_in(tempfile::tempdir().unwrap(), &(database.unwrap_or_default() + config), mode)
            .await
    }

    /// Starts on what `folder` has in `data`.
    pub async fn start_in(folder: TempDir, config: &str, mode: Mode) -> Self {
        let processes =
            mode == Mode::Processes || std::env::var_os("FAREBOX_TEST_PROCESSES").is_some();
        fs::write(folder.path().join("config.toml"), config).unwrap();
        let database = config
            .strip_prefix("database = \"")
            .map(|rest| Database { url: rest.split('"').next().unwrap().into() });
        for _ in 0..5 {
            let port = next_port();
            let mut command = if mode == Mode::SmallDisk { on_a_small_disk() } else { farebox() };
            if let Some(process) = Process::start(serve(
                &mut command,
                &folder,
                &format!("127.0.0.1:{port}"),
                processes,
            ))
            .await
            {
                // A replica that joins a deployment has none.
                let key = fs::read_to_string(format!("/proc/{}/cwd/data/admin.key", process.pid()))
                    .unwrap_or_default();
                return Self {
                    admin: Api::new(&process.url).with_key(&key),
                    process,
                    folder,
                    database,
                    processes,
                };
            }
        }
        panic!("farebox did not start: {}", fs::read_to_string(folder.path().join("log")).unwrap());
    }

    /// Another server with the same config, and a data folder of its own.
    pub async fn replica(&self) -> Self {
        let mut replica = Self::start(
            &fs::read_to_string(self.folder.path().join("config.toml")).unwrap(),
            Mode::AsConfigured,
        )
        .await;
        replica.admin.key = self.admin.key.clone();
        replica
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
        assert!(signal(self.process.pid(), Signal::TERM));
    }

    pub async fn restart(&mut self) {
        self.restart_by(&mut farebox()).await;
    }

    /// `command` runs the binary, with the arguments that follow its own.
    pub async fn restart_by(&mut self, command: &mut Command) {
        let restarted = Process::start(serve(
            command,
            &self.folder,
            &self.process.url["http://".len()..],
            self.processes,
        ))
        .await;
        self.process =
            restarted.unwrap_or_else(|| panic!("farebox did not restart: {}", self.log()));
    }

    pub fn reconfigure(&self, edit: impl FnOnce(String) -> String) {
        let path = self.folder.path().join("config.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Kills it, and starts it again with an edited config.
    pub async fn restart_with(&mut self, edit: impl FnOnce(String) -> String) {
        self.kill().await;
        self.reconfigure(edit);
        self.restart().await;
    }

    /// The process id of each app that has one.
    pub async fn pids(&self) -> BTreeMap<String, u32> {
        let apps = self.admin.get("/v1/apps").await.ok()["apps"].take();
        apps.as_array()
            .unwrap()
            .iter()
            .filter_map(|app| Some((super::text(&app["name"]), app["pid"].as_u64()? as u32)))
            .collect()
    }

    pub async fn ready(&self) {
        eventually(async || {
            Some(self.admin.get("/readyz").await)
                .filter(|answer| answer.status != 200)
                .map_or(Ok(()), |answer| Err(answer.body))
        })
        .await;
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

/// Below the range that the system hands out, so that a restart finds its port still free.
pub fn next_port() -> u32 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    10_000 + (std::process::id() * 97 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000
}

/// Signals a process that a test's server started. False if it is gone.
pub fn signal(pid: u32, signal: Signal) -> bool {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).is_ok()
}

fn on_a_small_disk() -> Command {
    let mut command = Command::new("unshare");
    let script = r#"mkdir -p data && mount -t tmpfs -o size=64m tmpfs data && exec "$0" "$@""#;
    command.args([
        "--user",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_farebox"),
    ]);
    command
}

fn serve<'a>(
    command: &'a mut Command,
    folder: &TempDir,
    listen: &str,
    processes: bool,
) -> &'a mut Command {
    let log = File::options().create(true).append(true).open(folder.path().join("log")).unwrap();
    // The benchmarks run at the level that ships.
    let level = if cfg!(debug_assertions) { "debug" } else { "info" };
    command
        .current_dir(folder)
        .env("FAREBOX_LOG", level)
        .env("STRIPE_KEY", "sk_test_hush")
        .stderr(log);
    command.args(["serve", "--data", "data", "--config", "config.toml", "--listen", listen]);
    command.args(processes.then_some("--processes"))
}
