//! What `farebox mcp` has spent, in a file that outlives it and that several of it may share.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::{Context, Result};
use farebox_wire::Usd;
use reqwest::Url;
use sha2::{Digest, Sha256};

use crate::cli::exit::Failure;

#[derive(Clone)]
pub struct Budget {
    limit: Usd,
    path: PathBuf,
}

impl Budget {
    /// Fails now if the file cannot be kept.
    pub fn open(limit: Usd, path: Option<PathBuf>, url: &Url) -> Result<Self> {
        let budget =
            Self { limit, path: std::path::absolute(path.map_or_else(|| usual_path(url), Ok)?)? };
        let folder = budget.path.parent().unwrap_or(&budget.path);
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        budget.change(Ok)?;
        File::open(folder)?.sync_all()?;
        Ok(budget)
    }

    /// Counts a payment before it is signed, so that no crash can forget it.
    pub async fn reserve(&self, price: Usd) -> Result<()> {
        let Self { limit, path } = self.clone();
        let add = move |spent: Usd| {
            let total = Usd::from_micros(spent.micros().saturating_add(price.micros()));
            let message = format!(
                "this call costs {price} USD, and {spent} of the budget of {limit} USD is spent, so nothing \
                 was paid. To go on, a person must raise --budget where this server is set up in the MCP \
                 client, or delete {} to start the budget again",
                path.display()
            );
            if total <= limit { Ok(total) } else { Err(Failure::new(402, message)) }
        };
        self.change_later(add).await
    }

    /// For a payment that nobody can collect.
    pub async fn give_back(&self, price: Usd) -> Result<()> {
        self.change_later(move |spent| {
            Ok(Usd::from_micros(spent.micros().saturating_sub(price.micros())))
        })
        .await
    }

    async fn change_later(
        &self,
        change: impl FnOnce(Usd) -> Result<Usd, Failure> + Send + 'static,
    ) -> Result<()> {
        let budget = self.clone();
        tokio::task::spawn_blocking(move || budget.change(change)).await?
    }

    fn change(&self, change: impl FnOnce(Usd) -> Result<Usd, Failure>) -> Result<()> {
        let named = || format!("cannot keep the budget in {}", self.path.display());
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(&self.path);
        let file = file.and_then(|file| file.lock().map(|()| file)).with_context(named)?;
        let text = io::read_to_string(&file).with_context(named)?;
        let spent =
            if text.is_empty() { Usd::from_micros(0) } else { text.parse().with_context(named)? };
        // One write in place that covers the old text, so that a crash leaves one sum or the other.
        let line = format!(
            "{:<width$}\n",
            change(spent)?.to_string(),
            width = text.len().saturating_sub(1)
        );
        file.write_all_at(line.as_bytes(), 0).and_then(|()| file.sync_data()).with_context(named)
    }
}

/// The URL's query can hold a key, so the name has only its host and a hash of its path.
fn usual_path(url: &Url) -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let endpoint =
        format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
    let hash = alloy_primitives::hex::encode(&Sha256::digest(endpoint)[..8]);
    let name = format!("farebox/spent-{}-{hash}", url.host_str().unwrap_or_default());
    Ok(state.context("there is no home folder; pass --state FILE")?.join(name))
}
