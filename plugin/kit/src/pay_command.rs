//! The commands that pay for a URL, as pages print them.

use farebox_wire::{
    LEDGER_NETWORK, Usd,
    networks::{Family, name_of},
};

use crate::text::shell_word;

/// What the buyer needs, and the command, for paying `url` on a network.
pub fn pay_command(public_url: &str, url: &str, max: &str, network: &str) -> (String, String) {
    command("pay", &format!("--max {max}"), public_url, url, network)
}

/// The same for an MCP server. Its budget, which lasts over runs, is for a hundred calls.
pub fn mcp_command(public_url: &str, url: &str, max: &str, network: &str) -> (String, String) {
    let budget = Usd::from_micros(max.parse().map_or(0, Usd::micros).saturating_mul(100));
    command("mcp", &format!("--max {max} --budget {budget}"), public_url, url, network)
}

fn command(
    verb: &str,
    limits: &str,
    public_url: &str,
    url: &str,
    network: &str,
) -> (String, String) {
    let name = name_of(network);
    let command = format!("farebox {verb} {} {limits} --network {name}", shell_word(url));
    // An API key is for Farebox's own origin, and must not go to a publisher's.
    let is_ours = url.strip_prefix(public_url).is_some_and(|path| path.starts_with('/'));
    let file = if Family::of_network(network) == Some(Family::Solana) {
        "solana.key"
    } else {
        "wallet.key"
    };
    match network == LEDGER_NETWORK {
        true if is_ours => (
            "From a Farebox balance, with your API key in FAREBOX_API_KEY".into(),
            format!("FAREBOX_URL={} {command}", shell_word(public_url)),
        ),
        true => (
            format!("From a Farebox balance, with a linked private key in {file}"),
            format!("{command} --key-file {file}"),
        ),
        false => (
            format!("With USDC on {name}, and its private key in {file}"),
            format!("{command} --key-file {file}"),
        ),
    }
}
