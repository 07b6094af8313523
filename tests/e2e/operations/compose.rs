//! The commands and settings of `compose.yaml`, as ordinary processes. Only addresses and paths are changed.

use std::{fs, process::Stdio};

use tokio::process::Command;

use super::*;

async fn compose() -> Value {
    let mut python = Command::new(in_repo("tests/clients/.venv/bin/python"));
    python.args(["-c", "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin), sys.stdout)"]);
    let file = fs::File::open(in_repo("compose.yaml")).unwrap();
    succeeds(python.stdin(file)).await.parse().unwrap()
}

#[tokio::test]
async fn the_compose_file_sells_through_its_balancer_while_either_replica_is_down() {
    let (compose, cluster) = (compose().await, Cluster::start().await);
    let (database, folder) = (cluster.database(), tempfile::tempdir().unwrap());
    let [one, two, balancer] = [(); 3].map(|()| format!("127.0.0.1:{}", next_port()));
    let url = format!("http://{balancer}");
    let config = text(&compose["configs"]["farebox"]["content"])
        .replace("${FAREBOX_PUBLIC_URL:-http://127.0.0.1:8402}", &url)
        .replace("postgres://farebox@database/farebox", &database.url)
        .replace(
            &text(&compose["services"]["balancer"]["networks"]["default"]["ipv4_address"]),
            "127.0.0.1",
        );
    fs::write(folder.path().join("farebox.toml"), config).unwrap();
    let start = async |name: &str, address: &str| {
        let words = compose["services"][name]["command"].as_array().unwrap().iter().map(|word| {
            let word = text(word).replace("/var/lib/farebox", name).replace("/etc/", "");
            word.replace("0.0.0.0:8402", address)
        });
        let mut replica = farebox();
        replica.args(words).current_dir(&folder).env("FAREBOX_LOG", "error");
        Process::start(&mut replica).await.unwrap()
    };
    let mut replicas = [start("one", &one).await, start("two", &two).await];

    let caddyfile = text(&compose["configs"]["balancer"]["content"])
        .replace("one:8402", &one)
        .replace("two:8402", &two)
        .replace(":8402 {", &format!("{url} {{\nbind 127.0.0.1"));
    fs::write(folder.path().join("Caddyfile"), format!("{{\nadmin off\n}}\n{caddyfile}")).unwrap();
    let mut caddy = Command::new("/usr/bin/caddy");
    caddy.arg("run").current_dir(&folder).env_clear().env("HOME", folder.path());
    let _caddy = caddy.stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    until("the balancer", || std::net::TcpStream::connect(&balancer).is_ok()).await;

    let key = fs::read_to_string(folder.path().join("one/admin.key")).unwrap();
    let admin = Api::new(&url).with_key(&key);
    let (seller, buyer) = (Org::create(&admin, "0").await, Org::create(&admin, "1").await);
    let wallet = seller.api.post("/v1/wallets", json!({"address": seller.signer.address()}));
    let listing = json!({"name": "Hello", "price": "0.01", "upstream": "builtin:hello",
        "wallet": wallet.await.ok()["id"]});
    let listed = text(&seller.api.post("/v1/marketplace/listings", listing).await.ok()["url"]);
    assert!(listed.starts_with(&url), "{listed}");

    for (replica, (name, address)) in replicas.iter_mut().zip([("one", &one), ("two", &two)]) {
        let payment = buyer.sign(&listed).await;
        assert_eq!(buyer.pay(&listed, &payment).await.paid(), payment.id());
        assert!(signal(replica.pid(), rustix::process::Signal::TERM));
        assert!(replica.exit().await.success());

        assert_eq!(buyer.pay(&listed, &payment).await.status, 402);
        let payment = buyer.sign(&listed).await;
        assert_eq!(buyer.pay(&listed, &payment).await.paid(), payment.id());
        *replica = start(name, address).await;
    }
    seller.has("0.04", "0.00").await;
}
