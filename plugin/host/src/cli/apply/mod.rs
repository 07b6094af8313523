//! `farebox apply`: makes an org's listings match a file.

mod file;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use farebox_wire::networks::Family;
use serde_json::{Value, json};

use self::file::ListingsFile;
use super::{
    client::{Client, Connection, text},
    exit::Failure,
    table::{self, printable},
};

const PLANS: &str = "/v1/marketplace/plans";

#[derive(clap::Args)]
pub struct Apply {
    /// A TOML file of [[listings]], each with a slug
    file: PathBuf,
    /// Only check the file and print the plan
    #[arg(long)]
    dry_run: bool,
    /// Also delete the listings that have a slug and are not in the file
    #[arg(long)]
    prune: bool,
    /// Print JSON instead of the plan
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<()> {
        let (client, name) = (Client::new(&self.connection)?, self.file.display());
        let mistake = |status, problem| Failure::new(status, format!("{name}: {problem}"));
        let typed =
            std::fs::read_to_string(&self.file).map_err(|error| mistake(400, error.to_string()))?;
        let mut file = ListingsFile::read(&typed, |name| std::env::var(name).ok())
            .map_err(|it| mistake(400, it))?;
        let plan = async |file: &ListingsFile, dry_run| {
            let input = json!({"listings": file.listings, "prune": self.prune, "dryRun": dry_run});
            client.post(PLANS, input).await.map_err(|error| {
                let failure = error.downcast_ref::<Failure>();
                let located =
                    failure.and_then(|it| Some(mistake(it.status, file.locate(&it.message)?)));
                located.map_or(error, Into::into)
            })
        };
        let new_wallets = name_wallets(&mut file, &wallets(&client).await?);
        let mut done = plan(&file, true).await?;
        if !self.dry_run {
            for address in &new_wallets {
                client.post("/v1/wallets", json!({"address": address})).await?;
            }
            name_wallets(&mut file, &wallets(&client).await?);
            done = plan(&file, false).await?;
        }
        if self.json {
            return table::print(&done, &[], true);
        }
        new_wallets.iter().for_each(|address| println!("create  wallet {address}"));
        self.print(done["changes"].as_array().context("the server gave no plan")?);
        Ok(())
    }

    fn print(&self, changes: &[Value]) {
        for change in changes {
            println!(
                "{:<7} {}  {}",
                text(change, "action"),
                text(change, "slug"),
                printable(&text(change, "url"))
            );
            let fields =
                change["fields"].as_array().into_iter().flatten().filter_map(Value::as_str);
            fields.for_each(|field| println!("          {}", printable(field)));
        }
        let count = |action| changes.iter().filter(|change| change["action"] == action).count();
        match (["create", "update", "delete"].map(count), self.dry_run) {
            ([0, 0, 0], _) => println!("Nothing to change."),
            ([new, changed, gone], true) => {
                println!("Would create {new}, update {changed} and delete {gone}.")
            }
            ([new, changed, gone], false) => {
                println!("Created {new}, updated {changed} and deleted {gone}.")
            }
        }
    }
}

/// The ids of the org's wallets, by address.
async fn wallets(client: &Client) -> Result<BTreeMap<String, String>> {
    let (mut wallets, mut cursor) = (BTreeMap::new(), String::new());
    loop {
        let page = client.get(&format!("/v1/wallets?limit=500{cursor}")).await?;
        let listed = page["wallets"].as_array().into_iter().flatten();
        wallets.extend(listed.map(|wallet| (text(wallet, "address"), text(wallet, "id"))));
        let Some(next) = page["next"].as_str() else { return Ok(wallets) };
        cursor = format!("&cursor={next}");
    }
}

/// Puts a wallet's id in place of each address, and gives the addresses that have no wallet yet.
fn name_wallets(file: &mut ListingsFile, ids: &BTreeMap<String, String>) -> Vec<String> {
    let mut missing = Vec::new();
    for wallet in file.listings.iter_mut().filter_map(|listing| listing.get_mut("wallet")) {
        let typed = wallet.as_str().unwrap_or_default().trim();
        let Ok(address) = Family::of_address(typed).address(typed) else { continue };
        if !(ids.contains_key(&address) || missing.contains(&address)) {
            missing.push(address.clone());
        }
        *wallet = ids.get(&address).unwrap_or(&address).as_str().into();
    }
    missing
}
