//! Real apps behind real proxies, from the blocks of `docs/existing.md`. Only addresses are changed.

use std::{fs, path::Path, process::Stdio};

use super::*;

/// The text of the block whose fence has this label.
fn printed(label: &str) -> String {
    let page = fs::read_to_string(in_repo("docs/existing.md")).unwrap();
    page.split_once(&format!("```{label}\n")).unwrap().1.split_once("```").unwrap().0.into()
}

fn nginx(folder: &Path, port: u32, recipe: &str) -> Command {
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let paths = paths.map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {recipe} }} }}"
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
    let mut nginx = Command::new("/usr/sbin/nginx");
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
    nginx
}

fn caddy(folder: &Path, port: u32, recipe: &str) -> Command {
    let config =
        format!("{{\nadmin off\n}}\nhttp://localhost:{port} {{\nbind 127.0.0.1\n{recipe}}}\n");
    fs::write(folder.join("Caddyfile"), config).unwrap();
    let mut caddy = Command::new("/usr/bin/caddy");
    caddy.arg("run").current_dir(folder).env_clear().env("HOME", folder).stderr(Stdio::null());
    caddy
}

async fn sells(app: &str) {
    let app = Process::start(&mut script(app)).await.unwrap();
    for (label, proxy) in
        [("nginx", nginx as fn(&Path, u32, &str) -> Command), ("caddyfile", caddy)]
    {
        let (farebox, port) =
            (Farebox::start(&printed("toml farebox.toml"), Mode::Suite).await, next_port());
        let url = format!("http://localhost:{port}");
        let block = |label| {
            printed(label)
                .replace("127.0.0.1:8402", &farebox.admin.base["http://".len()..])
                .replace("127.0.0.1:3000", &app.url["http://".len()..])
                .replace("https://api.example.com", &url)
        };
        let mut listed = apply(&farebox, &farebox.admin, &block("toml listings.toml"));
        succeeds(listed.env("PAY_TO", new_signer().address().to_string())).await;
        let mut proxy = proxy(farebox.folder.path(), port, &block(label));
        let _proxy = proxy.kill_on_drop(true).spawn().unwrap();
        until(label, || std::net::TcpStream::connect(("127.0.0.1", port as u16)).is_ok()).await;

        // A proxy and a service may each read these paths in a way of their own.
        for path in
            ["/a/../reports/7", "/reports/7/%2e%2e/../a", "/reports\\7", "/reports/7#/../.."]
        {
            let status = raw("GET", &format!("{url}{path}"), "").await;
            assert!([400, 402].contains(&status), "{label} answers {path} with {status}");
        }

        let buyer = Org::create(&farebox.admin, "1").await;
        let mut pids = std::collections::BTreeSet::from_iter(farebox.pids().await.into_values());
        pids.insert(farebox.process.pid());
        let total_mb = |figure| pids.iter().map(|pid| memory_mb(*pid, figure)).sum::<f64>();
        let before_mb = total_mb("VmRSS");
        stock_client("reports_buyer.js", &buyer, &url).await;
        let added_mb = total_mb("VmHWM") - before_mb;
        println!("behind {label}, the sales added {added_mb:.0} MB");
        assert!(added_mb < 50.0);
        buyer.has("0.91", "0.00").await;
        eventually(async || {
            let balance = farebox.admin.get("/v1/ledger/balance").await;
            (balance.ok()["available"] == "0.09").then_some(()).ok_or(balance.body)
        })
        .await;
        farebox.books_balance().await;
    }
}

#[tokio::test]
async fn an_express_app_is_sold_unchanged_behind_nginx_and_caddy() {
    sells("reports_app.js").await;
}

#[tokio::test]
async fn a_fastapi_app_is_sold_unchanged_behind_nginx_and_caddy() {
    sells("reports_app.py").await;
}
