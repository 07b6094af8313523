//! Code to copy that pays for a listing. A publisher's text goes in only as a quoted literal.

use farebox_kit::text::shell_word;
use serde_json::{Value, json};

use crate::visit::{items, text};

pub fn for_resource(resource: &Value, public_url: &str) -> Vec<(&'static str, String)> {
    let (url, about) = (&resource["resource"], &resource["metadata"]);
    let is_evm = |terms: &&Value| text(&terms["network"]).starts_with("eip155:");
    let terms =
        items(&resource["accepts"]).iter().find(is_evm).or(items(&resource["accepts"]).first());
    if about["tool"].is_string() {
        return vec![("Python, with x402[evm,mcp]", tool(url, &about["tool"], terms))];
    }
    let Some(terms) = terms else {
        return vec![("Shell", format!("curl {}", shell_word(text(url))))];
    };
    if about["model"].is_object() {
        let hello = json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 50});
        let request = format!(
            "{}, {{\n  method: \"POST\",\n  headers: {{ \"content-type\": \"application/json\" }},\n  body: JSON.stringify({hello}),\n}}",
            json!(format!("{}/chat/completions", text(url)))
        );
        return vec![("JavaScript, with @x402/fetch", script(&request, terms))];
    }
    let command = format!(
        "export FAREBOX_URL={} FAREBOX_API_KEY=fbx_...\nfarebox pay {} --max {}",
        shell_word(public_url),
        shell_word(text(url)),
        text(&about["price"])
    );
    let shell = is_evm(&terms).then_some(("Shell", command));
    shell
        .into_iter()
        .chain([("JavaScript, with @x402/fetch", script(&url.to_string(), terms))])
        .collect()
}

/// `request` is the arguments of `fetch`, as JavaScript.
fn script(request: &str, terms: &Value) -> String {
    let (network, asset, amount) = (&terms["network"], &terms["asset"], &terms["amount"]);
    let (imports, scheme) = match text(network).starts_with("solana:") {
        true => (
            "import { createKeyPairSignerFromBytes, getBase58Encoder } from \"@solana/kit\";\nimport { ExactSvmScheme } from \"@x402/svm\";",
            "new ExactSvmScheme(await createKeyPairSignerFromBytes(getBase58Encoder().encode(process.env.PRIVATE_KEY)))",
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
// The key holds USDC on that network or, for eip155:36963, is linked to a Farebox balance.
console.log(await (await pay({request})).text());"#
    )
}

fn tool(url: &Value, name: &Value, terms: Option<&Value>) -> String {
    let payer = terms.filter(|terms| text(&terms["network"]).starts_with("eip155:")).map(|terms| {
        format!(
            r#"payer.register({network}, ExactEvmScheme(Account.from_key(os.environ["PRIVATE_KEY"])))
allowed = {{"network": {network}, "asset": {}, "max_amount_per_payment": {}}}
payer.set_spend_controls({{"allowed_assets": [allowed]}})"#,
            terms["asset"], terms["amount"], network = terms["network"]
        )
    });
    format!(
        r#"import asyncio, os
from eth_account import Account
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client
from x402 import x402Client
from x402.mcp import x402MCPSession
from x402.mechanisms.evm.exact import ExactEvmScheme

payer = x402Client()
{}

async def main():
    async with streamable_http_client({url}) as (read, write, _), ClientSession(read, write) as mcp:
        session = x402MCPSession(mcp, payer)
        await session.initialize()
        print((await session.call_tool({name}, {{}})).raw_result)  # with the tool's arguments

asyncio.run(main())"#,
        payer.as_deref().unwrap_or("# If it is paid on Solana, register ExactSvmScheme here.")
    )
}

pub fn for_metered(listing: &Value, public_url: &str) -> Vec<(&'static str, String)> {
    let name = text(&listing["name"]);
    let call = match (text(&listing["kind"]), name.split_once('/')) {
        ("bundle", _) => format!("purchaseCredits({})", json!(name)),
        ("rpc", Some((chain, network))) => {
            format!("call({}, {}, \"eth_blockNumber\")", json!(chain), json!(network))
        }
        _ => {
            let url = shell_word(&format!("{}?amount=5", text(&listing["url"])));
            let command = format!(
                "export FAREBOX_URL={} FAREBOX_API_KEY=fbx_...\nfarebox pay -X POST {url} --max 5 --key-file wallet.key",
                shell_word(public_url)
            );
            return vec![("Shell", command)];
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
    vec![("JavaScript, with farebox-agent", code)]
}
