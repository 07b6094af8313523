//! The data folder, with the config and the sockets in it.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use alloy_primitives::hex;
use anyhow::{Context, Result, bail};
use farebox_kit::{
    Config,
    config::{ConfigError, TEMPLATE},
    ids,
};
use farebox_manifest::APPS;
use sha2::{Digest, Sha256};
use tokio::net::UnixListener;

/// Creates a folder for its owner alone.
pub fn create(folder: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Creates the folder, and locks it for as long as the file is open.
pub fn lock(data_dir: &Path) -> Result<File> {
    let open = || {
        create(data_dir)?;
        File::create(data_dir.join("serve.lock"))
    };
    let file =
        open().with_context(|| format!("cannot use {} as the data folder", data_dir.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            bail!("another `farebox serve` is using {}", data_dir.display())
        }
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock the data folder"),
    }
}

/// An id for this run of the host. It starts with a name for the folder's `lock`, which only one
/// live process can hold, so a later run knows that an earlier one with that name is dead.
pub fn new_run(lock: &File) -> Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| ids::new_id("boot"));
    let file = lock.metadata()?;
    let seat = Sha256::digest(format!("{boot} {} {}", file.dev(), file.ino()));
    Ok(ids::new_id(&hex::encode(&seat[..8])))
}

/// Reads `named`, or else the folder's own config, which is written if it is missing. Returns its
/// text too.
pub fn config(data_dir: &Path, named: Option<&Path>) -> Result<(Config, String)> {
    let own = data_dir.join("farebox.toml");
    if named.is_none() && !own.exists() {
        fs::write(&own, TEMPLATE).with_context(|| format!("cannot write {}", own.display()))?;
    }
    read_config(named.unwrap_or(&own))
}

pub fn read_config(path: &Path) -> Result<(Config, String)> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read the config {}", path.display()))?;
    Ok((parse(&text).with_context(|| path.display().to_string())?, text))
}

/// Creates the folder of sockets and locks, which only the owner can enter.
pub fn run_folder(data_dir: &Path) -> std::io::Result<PathBuf> {
    let folder = data_dir.join("run");
    fs::create_dir_all(&folder)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).map(|()| folder)
}

/// Where the process called `name` listens.
pub fn socket(data_dir: &Path, name: &str) -> PathBuf {
    data_dir.join(format!("run/{name}.sock"))
}

/// Listens on [`socket`], which only the owner can open.
pub fn listen(data_dir: &Path, name: &str) -> Result<UnixListener> {
    let path = socket(data_dir, name);
    let bind = || {
        run_folder(data_dir)?;
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().with_context(|| {
        format!("cannot listen on {} (a socket's path has room for 107 bytes)", path.display())
    })
}

pub fn parse(text: &str) -> Result<Config, ConfigError> {
    let config = Config::parse(text)?;
    match config.beta.iter().find(|name| !APPS.iter().any(|app| app.name == *name)) {
        Some(name) => Err(ConfigError::at_key(
            text,
            "beta",
            format!("no app is named {name:?}; the rail is \"x402\""),
        )),
        None => Ok(config),
    }
}
