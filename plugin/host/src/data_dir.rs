//! The data folder, and the config in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use anyhow::{Context, Result, bail};
use farebox_kit::{
    Config,
    config::{ConfigError, TEMPLATE},
};
use farebox_manifest::APPS;

/// Creates the folder for its owner alone, and locks it for as long as the file is open.
pub fn lock(data_dir: &Path) -> Result<File> {
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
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

/// Reads `named`, or else the folder's own config, which is written if it is missing.
pub fn config(data_dir: &Path, named: Option<&Path>) -> Result<Config> {
    let own = data_dir.join("farebox.toml");
    if named.is_none() && !own.exists() {
        fs::write(&own, TEMPLATE).with_context(|| format!("cannot write {}", own.display()))?;
    }
    load_config(named.unwrap_or(&own))
}

/// Reads and checks a config file.
pub fn load_config(path: &Path) -> Result<Config> {
    let text = fs::read_to_string(path)
        .with_context(|| format!("cannot read the config {}", path.display()))?;
    parse(&text).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Config, ConfigError> {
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
