//! The command line: a few commands of its own, and one for each operation.

mod apply;
mod client;
mod demo;
mod exit;
mod mcp;
mod operations;
mod pay;
mod payer;
mod sample;
mod sell;
mod serve;
mod signer;
mod stores;
mod table;
mod wallet;

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::client::{Client, Connection};

/// A pay-per-request rail: one payment, one delivery.
#[derive(Parser)]
#[command(name = "farebox", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Sell, pay for and replay one request, with nothing to set up
    Demo {
        /// Instead, leave the console running on sample traffic, until interrupted
        #[arg(long)]
        serve: bool,
        /// The address for --serve; a bare port is on 127.0.0.1
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8402", requires = "serve")]
        listen: String,
    },
    /// Run the server
    Serve(farebox::Options),
    /// Put a price in USDC on one API, with nothing else to set up
    Sell(Box<sell::Sell>),
    /// Make your listings match a TOML file
    Apply(apply::Apply),
    /// Fetch a URL like curl, and pay if it asks
    Pay(pay::Pay),
    /// Relay a remote MCP server to a desktop agent over stdio, and pay for its tools
    Mcp(mcp::Mcp),
    /// Make a signing key, and link it to your org
    #[command(subcommand)]
    Signer(signer::SignerCommand),
    #[command(flatten)]
    Stores(stores::StoresCommand),
    /// Print the OpenAPI document
    Openapi,
    /// Print the completion script for a shell
    #[command(after_help = "For bash, add this to ~/.bashrc: source <(farebox completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Run one app for `serve --processes`
    #[command(hide = true)]
    Plugin { app: String },
}

fn command() -> clap::Command {
    operations::add_commands(Cli::command())
}

pub async fn run() -> ExitCode {
    let matches = command().get_matches();
    match dispatch(&matches).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report(&error),
    }
}

async fn dispatch(matches: &ArgMatches) -> Result<()> {
    if let Some((spec, arguments)) = operations::chosen(matches) {
        let connection = Connection::from_arg_matches(arguments)?;
        return operations::run(&Client::new(&connection)?, &spec, arguments).await;
    }
    match Cli::from_arg_matches(matches)?.command {
        Command::Demo { serve: false, .. } => demo::run().await,
        Command::Demo { listen, .. } => sample::serve(listen).await,
        Command::Serve(options) => serve::run(options).await,
        Command::Sell(sell) => sell.run().await,
        Command::Apply(apply) => apply.run().await,
        Command::Pay(pay) => pay.run().await,
        Command::Mcp(mcp) => mcp.run().await,
        Command::Signer(command) => command.run().await,
        Command::Stores(command) => tokio::task::spawn_blocking(|| command.run()).await?,
        Command::Openapi => table::print(&farebox::openapi(farebox::DEFAULT_URL), &[], true),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command(), "farebox", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Plugin { app } => {
            serve::start_logging()?;
            farebox::run_plugin(&app).await
        }
    }
}
