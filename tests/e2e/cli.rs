//! The command line, as a new user meets it.

use tokio::process::Command;

use crate::harness::*;

fn command(api: &Api, words: &str) -> Command {
    let mut command = farebox();
    command
        .args(words.split(' '))
        .env("FAREBOX_URL", &api.base)
        .envs(api.key.iter().map(|key| ("FAREBOX_API_KEY", key)));
    command
}

async fn json_of(api: &Api, words: &str) -> Value {
    serde_json::from_str(&succeeds(command(api, words).arg("--json")).await).unwrap()
}

#[tokio::test]
async fn the_demo_needs_nothing_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let shown =
        succeeds(farebox().arg("demo").current_dir(&folder).env("TMPDIR", folder.path())).await;
    for part in [
        "402 Payment Required",
        "eip155:36963",
        "200 OK",
        "payment_spent",
        "settledVia",
        "buyer   0.99",
        "seller  0.01",
    ] {
        assert!(shown.contains(part), "{part} is not in {shown}");
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[tokio::test]
async fn a_whole_sale_runs_from_the_command_line() {
    let m = Market::open().await;
    let (admin, seller) = (&m.farebox.admin, &m.seller.api);
    let org = json_of(admin, "iam orgs create --name agent").await;
    let buyer = admin.with_key(&text(&org["apiKey"]));
    json_of(
        admin,
        &format!("ledger deposits create --org {} --amount $5 --ref first", text(&org["id"])),
    )
    .await;
    let create = format!(
        "marketplace listings create --name n --price 1 --wallet {} --upstream {}",
        m.wallet, m.upstream.url
    );
    let listing =
        json_of(seller, &format!("{create} --method-prices post=0.25 --rails ledger")).await;
    let (url, key_file) = (text(&listing["url"]), m.farebox.folder.path().join("signer.key"));

    assert!(
        exits(5, &mut command(&buyer, &format!("pay {url} --max 0.5")))
            .await
            .contains("over --max")
    );
    assert_eq!(
        succeeds(&mut command(&buyer, &format!("pay {url} --max 0.5 -d {{}} -H x-mine:1"))).await,
        "call 1"
    );
    assert_eq!(m.upstream.last().headers["content-type"], "application/json");
    exits(
        7,
        &mut command(&buyer, &format!("pay {url} --max 1 -H x-status:503 -H x-set-retry-after:1")),
    )
    .await;

    succeeds(command(&buyer, "signer new").arg(&key_file)).await;
    exits(1, command(&buyer, "signer new").arg(&key_file)).await;
    succeeds(command(&buyer, "signer link --key-file").arg(&key_file)).await;
    succeeds(command(&buyer.anonymous(), &format!("pay {url} --max 1 --key-file")).arg(&key_file))
        .await;
    assert_eq!(json_of(&buyer, "ledger balance get").await["available"], "3.75");

    let id = text(
        &json_of(seller, "x402 settlements list --role payee --limit 1").await["settlements"][0]["id"],
    );
    assert!(
        succeeds(&mut command(&buyer, &format!("x402 settlements get {id}")))
            .await
            .contains("amount      1.00")
    );
    assert_eq!(succeeds(&mut command(&buyer, "x402 settlements list")).await.lines().count(), 4);
    assert_eq!(
        json_of(seller, &format!("marketplace listings update {} --price 2", text(&listing["id"])))
            .await["price"],
        "2.00"
    );
}

#[tokio::test]
async fn an_error_says_what_to_do_and_has_its_own_exit_code() {
    let mut m = Market::open().await;
    let api = m.buyer.api.clone();
    assert!(
        exits(3, &mut command(&api.anonymous(), "ledger balance get"))
            .await
            .contains("FAREBOX_API_KEY")
    );
    assert!(
        exits(2, &mut command(&api, "wallets create --address 0x12"))
            .await
            .contains("40 hex digits")
    );
    assert!(
        exits(2, &mut command(&api.anonymous(), &format!("pay {} --max 1", m.url)))
            .await
            .contains("--key-file")
    );
    exits(4, &mut command(&api, "x402 settlements get nothing")).await;
    m.farebox.kill().await;
    assert!(exits(7, &mut command(&api, "ledger balance get")).await.contains("farebox serve"));
}

#[tokio::test]
async fn pay_reports_any_charge_and_succeeds_only_if_it_printed_the_goods() {
    let m = Market::open().await;
    let pay = |rest: &str| command(&m.buyer.api, &format!("pay --max 1 {}{rest}", m.url));
    m.upstream.redirect("/items", "307", "/items/");
    assert_eq!(succeeds(&mut pay("/items -d body")).await, "call 2");
    assert_eq!(m.upstream.last().body, "body");
    assert!(exits(7, &mut pay(" -H x-break:1")).await.contains("broke off"));
    assert!(!exits(4, &mut pay(" -H x-status:404")).await.contains("paid"));
    m.has_sold(1).await;

    m.upstream.redirect("/away", "302", "http://localhost:9/file");
    m.upstream.redirect("/create", "303", "/gone");
    m.upstream.steer("/gone", &[("x-status", "404")]);
    let too_large_to_keep = " -H x-size:2000000 -H idempotency-key:sixteen-bytes-long";
    succeeds(&mut pay(too_large_to_keep)).await;
    for (code, rest, cause) in [
        (1, "/away", "localhost:9/file"),
        (4, "/create -d body", "404"),
        (6, too_large_to_keep, "was not kept"),
    ] {
        let output = pay(rest).output().await.unwrap();
        let (goods, said) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert_eq!(output.status.code(), Some(code), "{said}");
        assert!(
            said.contains("paid 0.01 USD: x402_")
                && said.contains(cause)
                && !goods.contains("x402_"),
            "{said}"
        );
    }
}

#[tokio::test]
async fn the_list_of_settlements_shows_delivery_and_cannot_be_read_as_another_org() {
    let m = Market::open().await;
    m.buyer.paying(&m.url, &m.buyer.sign(&m.url).await).header("x-status", 500).answer().await;
    assert!(
        succeeds(&mut command(&m.buyer.api, "x402 settlements list")).await.contains("unserved")
    );
    let inspect = format!("x402 settlements list --as-org {}", m.buyer.id);
    assert!(exits(2, &mut command(&m.farebox.admin, &inspect)).await.contains("timelines find"));
}

#[tokio::test]
async fn pay_sends_the_api_key_to_no_other_server() {
    let m = Market::open().await;
    succeeds(&mut command(&m.buyer.api, &format!("pay {} --max 1", m.upstream.url))).await;
    assert!(!m.upstream.last().headers.contains_key("authorization"));
}

#[tokio::test]
async fn the_first_serve_writes_a_config_with_the_rail_on_and_a_second_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut serve = farebox();
    serve
        .args(["serve", "--listen", "0", "--data"])
        .arg(folder.path())
        .stderr(std::process::Stdio::null());
    let running = Process::start(&mut serve).await.unwrap();
    let admin = Api::new(&running.url)
        .with_key(&std::fs::read_to_string(folder.path().join("admin.key")).unwrap());
    for path in ["/v1/x402/settlements", "/healthz", "/readyz"] {
        admin.get(path).await.ok();
    }
    assert!(
        exits(1, serve.stderr(std::process::Stdio::piped()))
            .await
            .contains("another `farebox serve`")
    );
}

#[tokio::test]
async fn a_config_mistake_names_the_file_the_line_and_the_key() {
    let folder = tempfile::tempdir().unwrap();
    for (config, named) in [
        ("\nbeta = [\"x420\"]", "farebox.toml: line 2: beta: "),
        ("[gateway]\n\nallow = []", "farebox.toml: line 3: gateway.allow: "),
    ] {
        std::fs::write(folder.path().join("farebox.toml"), config).unwrap();
        let complaint =
            exits(1, farebox().args(["serve", "--listen", "0", "--data"]).arg(folder.path())).await;
        assert!(complaint.contains(named), "{complaint}");
    }
}
