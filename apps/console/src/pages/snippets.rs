//! Code to copy that pays for a listing. A publisher's text goes in only as a quoted literal.

use farebox_kit::{
    pay_command::{mcp_command, pay_command},
    text::shell_word,
};
use farebox_wire::{LEDGER_NETWORK, networks::name_of};
use serde_json::{Value, json};

use crate::visit::{items, text};

/// What it needs, and the code.
type Snippet = (String, String);

fn is_solana(terms: &Value) -> bool {
    text(&terms["network"]).starts_with("solana:")
}

/// What `PRIVATE_KEY` must be.
fn title(language: &str, terms: &Value) -> String {
    match text(&terms["network"]) {
        LEDGER_NETWORK => format!("{language}, with PRIVATE_KEY linked to a Farebox balance"),
        network => {
            format!("{language}, with USDC on {} and its key in PRIVATE_KEY", name_of(network))
        }
    }
}

/// It covers the ledger, the first EVM chain and the first Solana network that the listing takes.
pub fn for_resource(resource: &Value, public_url: &str) -> Vec<Snippet> {
    let (url, about, accepts) =
        (text(&resource["resource"]), &resource["metadata"], items(&resource["accepts"]));
    let (max, tool_name) = (text(&about["price"]), about["tool"].as_str());
    if accepts.is_empty() {
        let call = tool_name.map(|name| {
            format!(
                " --json {} -H 'Accept: application/json, text/event-stream'",
                shell_word(&tool_call(name))
            )
        });
        return vec![(
            "It is free".into(),
            format!("curl {}{}", shell_word(url), call.unwrap_or_default()),
        )];
    }
    let kind = |terms: &Value| (terms["network"] == LEDGER_NETWORK, is_solana(terms));
    let firsts = accepts
        .iter()
        .enumerate()
        .filter(|(at, terms)| accepts[..*at].iter().all(|other| kind(other) != kind(terms)));
    let snippets = |terms: &Value| -> Vec<Snippet> {
        let (network, fetch) =
            (text(&terms["network"]), title("JavaScript and @x402/fetch", terms));
        if let Some(name) = tool_name {
            let (needs, command) = mcp_command(public_url, url, max, network);
            let shell =
                (needs, format!("printf '%s\\n' {} |\n  {command}", shell_word(&tool_call(name))));
            let python = (!is_solana(terms))
                .then(|| (title("Python and x402[evm,mcp]", terms), tool(url, name, terms)));
            return [shell].into_iter().chain(python).collect();
        }
        match about["model"].is_object() {
            true => vec![(fetch, script(&chat(url), terms))],
            false => vec![
                pay_command(public_url, url, max, network),
                (fetch, script(&json!(url).to_string(), terms)),
            ],
        }
    };
    firsts.flat_map(|(_, terms)| snippets(terms)).collect()
}

fn tool_call(name: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": {}}}).to_string()
}

fn chat(url: &str) -> String {
    let hello = json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50});
    format!(
        "{}, {{\n  method: \"POST\",\n  headers: {{ \"content-type\": \"application/json\" }},\n  body: JSON.stringify({hello}),\n}}",
        json!(format!("{url}/chat/completions"))
    )
}

/// `request` is the arguments of `fetch`, as JavaScript.
fn script(request: &str, terms: &Value) -> String {
    let (network, asset, amount) = (&terms["network"], &terms["asset"], &terms["amount"]);
    let (imports, scheme) = match is_solana(terms) {
        true => (
            "import { createKeyPairSignerFromBytes, getBase58Encoder } from \"@solana/kit\";\nimport { ExactSvmScheme } from \"@x402/svm\";",
            "new ExactSvmScheme(await createKeyPairSignerFromBytes(getBase58Encoder().encode(process.env.PRIVATE_KEY)), { rpcUrl: process.env.FAREBOX_SOLANA_RPC })",
        ),
        false if terms["scheme"] == "upto" => (
            "import { UptoEvmScheme } from \"@x402/evm/upto/client\";\nimport { privateKeyToAccount } from \"viem/accounts\";",
            "new UptoEvmScheme(privateKeyToAccount(process.env.PRIVATE_KEY))",
        ),
        false => (
            "import { ExactEvmScheme } from \"@x402/evm\";\nimport { privateKeyToAccount } from \"viem/accounts\";",
            "new ExactEvmScheme(privateKeyToAccount(process.env.PRIVATE_KEY))",
        ),
    };
    format!(
        r#"import {{ wrapFetchWithPaymentFromConfig }} from "@x402/fetch";
{imports}

const [network, asset] = [{network}, {asset}];
const pay = wrapFetchWithPaymentFromConfig(fetch, {{
  schemes: [{{ network, client: {scheme} }}],
  spendControls: {{ allowedAssets: [{{ network, asset, maxAmountPerPayment: {amount} }}] }},
}});
console.log(await (await pay({request})).text());"#
    )
}

fn tool(url: &str, name: &str, terms: &Value) -> String {
    let (url, name, network, asset, amount) =
        (json!(url), json!(name), &terms["network"], &terms["asset"], &terms["amount"]);
    format!(
        r#"import asyncio, os
from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402 import x402Client
from x402.mcp import x402MCPSession
from x402.mechanisms.evm.exact import ExactEvmScheme

payer = x402Client()
payer.register({network}, ExactEvmScheme(Account.from_key(os.environ["PRIVATE_KEY"])))
allowed = {{"network": {network}, "asset": {asset}, "max_amount_per_payment": {amount}}}
payer.set_spend_controls({{"allowed_assets": [allowed]}})

async def main():
    async with streamable_http_client({url}) as (read, write, _), ClientSession(read, write) as mcp:
        session = x402MCPSession(mcp, payer)
        await session.initialize()
        print((await session.call_tool({name}, {{}})).raw_result)  # with the tool's arguments

asyncio.run(main())"#
    )
}

pub fn for_metered(listing: &Value, public_url: &str) -> Vec<Snippet> {
    let name = text(&listing["name"]);
    let call = match (text(&listing["kind"]), name.split_once('/')) {
        ("bundle", _) => format!("purchaseCredits({})", json!(name)),
        ("rpc", Some((chain, network))) => {
            format!("call({}, {}, \"eth_blockNumber\")", json!(chain), json!(network))
        }
        _ => {
            let url = shell_word(&format!("{}?amount=5", text(&listing["url"])));
            let command = format!(
                "FAREBOX_URL={} farebox pay -X POST {url} --max 5 --key-file wallet.key",
                shell_word(public_url)
            );
            return vec![("With your API key in FAREBOX_API_KEY, and the key of a wallet that holds USDC in wallet.key".into(), command)];
        }
    };
    let code = format!(
        r#"import {{ FareboxClient }} from "farebox-agent";
import {{ privateKeyToAccount }} from "viem/accounts";

const evm = privateKeyToAccount(process.env.PRIVATE_KEY);
const client = new FareboxClient({{ url: {}, evm, autoPayment: true }});
console.log(await client.{call});"#,
        json!(public_url)
    );
    vec![(
        "JavaScript and farebox-agent, with the key of a wallet that can pay in PRIVATE_KEY".into(),
        code,
    )]
}
