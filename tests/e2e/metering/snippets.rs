//! Runs every snippet on the catalogue and on the 402 page, as it is printed.

use farebox_wire::solana::Keypair;
use tokio::process::Command;

use super::*;

#[tokio::test]
async fn every_printed_snippet_pays_on_the_ledger_on_anvil_and_on_solana() {
    let (anvil, node) = tokio::join!(Anvil::with_permits(), SolanaNode::start());
    let config = anvil.own(&anvil.api.base) + &node.own(&node.process.url);
    let shop = Shop::within(Market::with(&config).await, &anvil.api.base).await;
    let (m, buyer) = (&shop.m, &shop.m.buyer);
    anvil.mint(buyer.signer.address(), 1000 * CENT).await;
    anvil.approve_permit2(buyer.signer.address()).await;
    node.api.node("testFund", json!([solana_address(buyer), 100 * CENT])).await;
    buyer.link().await;
    let wallet =
        m.seller.api.post("/v1/wallets", json!({"address": solana_address(&m.seller)})).await.ok();
    let on_solana = json!({"wallet": wallet["id"], "rails": [DEVNET]});
    let urls = [m.at("/it's?a=1&b=$HOME"), m.list(on_solana.clone()).await];
    m.list(json!({"price": "0"})).await;
    for (name, fields) in
        [("paid", json!({})), ("on_solana", on_solana), ("free", json!({"price": "0"}))]
    {
        m.list_tool(name, fields).await;
    }
    m.list_top_up(SEPOLIA).await;

    let mut printed = snippets(&Tab::new(&buyer.api).get("").await.body);
    for url in urls {
        let page = buyer.api.anonymous().at(Method::GET, &url).header("accept", "text/html");
        printed.extend(snippets(&page.header("sec-fetch-dest", "document").answer().await.body));
    }
    let (folder, solana_key) = (
        tempfile::tempdir().unwrap(),
        [buyer.secret.0, Keypair::from_seed(buyer.secret.0).key().0].concat(),
    );
    std::fs::write(folder.path().join("wallet.key"), buyer.secret.to_string()).unwrap();
    std::fs::write(folder.path().join("solana.key"), json!(solana_key).to_string()).unwrap();
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_farebox")).parent().unwrap();
    for (needs, code) in &printed {
        let (program, flags, place) = match needs.split(' ').next().unwrap() {
            "JavaScript" if needs.contains("farebox-agent") => {
                ("node".into(), "--input-type=module --eval", in_repo("sdk-gen/agent"))
            }
            "JavaScript" => ("node".into(), "--input-type=module --eval", in_repo("tests/clients")),
            "Python" => (in_repo("tests/clients/.venv/bin/python"), "-c", folder.path().into()),
            _ => ("sh".into(), "-ec", folder.path().into()),
        };
        let key = if needs.contains("solana") {
            bs58::encode(&solana_key).into_string()
        } else {
            buyer.secret.to_string()
        };
        let mut run = Command::new(program);
        run.args(flags.split(' '))
            .arg(code)
            .current_dir(place)
            .env_clear()
            .env("HOME", folder.path());
        run.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        run.env("PRIVATE_KEY", key).env("FAREBOX_SOLANA_RPC", &node.process.url);
        run.envs(
            buyer
                .api
                .key
                .iter()
                .filter(|_| needs.contains("FAREBOX_API_KEY"))
                .map(|key| ("FAREBOX_API_KEY", key)),
        );
        let said = succeeds(&mut run).await;
        let is_served = ["call ", "You said", "credits", "0x", "\"amount\":\"5.00\""]
            .iter()
            .any(|sign| said.contains(sign));
        assert!(
            is_served && !said.contains("payment_required") && !said.contains("x402Version"),
            "{needs}\n{code}\n{said}"
        );
    }
    m.at_rest().await;
    let paid = |network| {
        m.farebox.count(
            "ledger",
            &format!("settlements WHERE payment = 'cleared' AND network = '{network}'"),
        )
    };
    assert_eq!((printed.len(), ["eip155:36963", SEPOLIA, DEVNET].map(paid)), (21, [6, 8, 4]));
}
