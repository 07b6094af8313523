//! A marketplace with everything that the floods aim at.

use axum::{Router, body::Bytes, routing::any};
use farebox_wire::evm::Signer;
use tokio::process::Command;

use crate::harness::*;

const LISTINGS: usize = 100_000;
const LARGE_TOOLS: usize = 100;
/// A gigabyte of writable memory, and the soft limit on files that most systems start with.
const CAPS: [&str; 2] = ["--data=1000000000", "--nofile=1024:"];

/// A listing's terms, and an org that pays them.
#[derive(Clone)]
pub struct Sale {
    pub url: String,
    challenge: Value,
    secret: B256,
    key: String,
}

impl Sale {
    async fn of(m: &Market, url: String, network: &str) -> Self {
        let buyer = Org::create(&m.farebox.admin, "100000").await;
        let mut challenge = buyer.api.at(Method::GET, &url).answer().await.challenge();
        challenge["accepts"].as_array_mut().unwrap().retain(|terms| terms["network"] == network);
        Self { url, challenge, secret: buyer.secret, key: buyer.api.key.unwrap() }
    }

    /// A request with a new payment.
    pub fn request(&self, headers: &str) -> String {
        let payment = Payment::new(&self.challenge, &Signer::from_secret(self.secret.0).unwrap());
        let (key, payment) = (&self.key, payment.header());
        head(
            "GET",
            &self.url,
            &format!("{headers}authorization: Bearer {key}\r\npayment-signature: {payment}\r\n"),
        )
    }
}

#[derive(Clone)]
pub struct Targets {
    pub base: String,
    pub honest: Sale,
    /// The same listing, on a network whose facilitator hangs.
    pub on_hung_network: Sale,
    pub hung: Sale,
    pub large: Sale,
    pub mebibyte: Sale,
}

/// Upstreams and a facilitator, on a thread of their own. Returns their URL.
fn start_upstreams() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let sized = |bytes| {
        let body = Bytes::from(vec![b'x'; bytes]);
        any(async move || body)
    };
    let hangs = async |body: String| {
        // The check at start-up has no payment in it.
        if body.is_empty() || body.contains("/r/lst_") {
            std::future::pending::<()>().await;
        }
    };
    let app = Router::new()
        .route("/small", sized(100))
        .route("/mebibyte", sized(1 << 20))
        .route("/large", sized(50 << 20))
        .route("/hung", any(hangs))
        .route("/verify", any(hangs));
    std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, app).await
        })
    });
    url
}

async fn list_tools(m: &Market) {
    let field =
        |n| (format!("field_{n}"), json!({"type": "string", "description": "One of many."}));
    let large = json!({"type": "object", "properties": (0..500).map(field).collect::<Value>()});
    for number in 0..LARGE_TOOLS {
        m.list_tool(&format!("large_{number}"), json!({"inputSchema": large})).await;
    }
    // As many such fields as the limit on patterns allows.
    let field = |n| (format!("f{n}"), json!({"pattern": format!(r"^[\p{{L}} ]{{1,20}}-{n}$")}));
    let costly = json!({"type": "object", "properties": (0..14).map(field).collect::<Value>()});
    m.list_tool("costly", json!({"inputSchema": costly})).await;
}

fn fill_catalogue(m: &Market) {
    let sql = format!(
        "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {LISTINGS})
         INSERT INTO listings (id, org, version, deleted, created_ms, updated_ms, terms, kind, words, facets)
         SELECT 'lst_' || n, org, 1, FALSE, 0, 0, terms, kind, 'weather ' || n || ' gives the forecast for a city, by the hour', facets
         FROM copies, listings WHERE seq = 1"
    );
    m.farebox.sql("marketplace", &sql);
    m.farebox
        .database
        .iter()
        .for_each(|database| drop(database.sql("marketplace", "VACUUM ANALYZE")));
}

pub async fn open(database: Option<&Database>) -> (Market, Targets) {
    let upstreams = start_upstreams();
    let config = format!("[[networks]]\nid = 'base'\nfacilitator = {upstreams:?}");
    let m = match database {
        Some(database) => Market::on(database, &config).await,
        None => Market::run(&config, Mode::AsConfigured).await,
    };
    let list = async |path: &str| {
        let org = Org::create(&m.farebox.admin, "0").await;
        let listing = json!({"name": path, "price": PRICE, "wallet": org.link().await, "upstream": format!("{upstreams}/{path}")});
        text(&org.api.post("/v1/marketplace/listings", listing).await.ok()["url"])
    };
    let sale = async |path| Sale::of(&m, list(path).await, farebox_wire::LEDGER_NETWORK).await;
    let honest = sale("small").await;
    let targets = Targets {
        base: m.farebox.admin.base.clone(),
        on_hung_network: Sale::of(&m, honest.url.clone(), "eip155:8453").await,
        honest,
        hung: sale("hung").await,
        large: sale("large").await,
        mebibyte: sale("mebibyte").await,
    };
    list_tools(&m).await;
    fill_catalogue(&m);
    (m, targets)
}

pub async fn restart_capped(m: &mut Market) {
    m.farebox.kill().await;
    m.farebox
        .restart_by(Command::new("prlimit").args(CAPS).arg(env!("CARGO_BIN_EXE_farebox")))
        .await;
}
