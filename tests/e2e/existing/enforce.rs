//! One suite for every `Enforce`, each as `tests/services/install` installs it from its package.
//!
//! Each service prices what is below `/sell`, and counts those handlers' runs at `/runs`. `goods` names
//! its run and the amount, and echoes the body. `throws` throws, and `moved` redirects to `goods`. The others
//! wait for a request to `/open`: `gated` before it answers, and `streams`, `metered` and `breaks` after a
//! first piece. Of a maximum, `goods` charges 0.003, `gated` 0.004 in a header, `streams` 0.002 at its end,
//! and `metered` 0.001 before that.

use std::{path::Path, process::Stdio};

use futures_util::future::join_all;
use rustix::process::Signal;

use super::*;

const PUBLIC_URL: &str = "https://shop.example.com";

struct Shop {
    m: Market,
    kind: &'static str,
    service: Process,
}

async fn start(m: &Market, kind: &str) -> Process {
    let built = Path::new(env!("CARGO_BIN_EXE_farebox")).parent().unwrap();
    let installed = built.with_file_name("services");
    assert!(installed.exists(), "run tests/services/install");
    let mut service = match kind {
        "rust" => Command::new(built.join("packaged-service")),
        "python" => script(installed.join("python/service.py").to_str().unwrap()),
        _ => script(installed.join("node/service.mjs").to_str().unwrap()),
    };
    service.arg(kind).env("PUBLIC_URL", PUBLIC_URL).stderr(Stdio::null());
    service.env("LISTING", if kind == "rust" { m.listing_id() } else { "shop" });
    service.env("PLANE", m.farebox.data_dir().join("run/plane.sock"));
    service.env("FAREBOX_URL", &m.seller.api.base);
    service.env("FAREBOX_API_KEY", m.seller.api.key.as_ref().unwrap());
    Process::start(&mut service).await.expect(kind)
}

async fn for_each_kind(config: &str, test: impl AsyncFn(Shop)) {
    let run = async |kind| {
        let m = Market::with(config).await;
        m.edit(json!({"upstream": "", "slug": "shop"})).await.ok();
        m.buyer.link().await;
        let service = start(&m, kind).await;
        test(Shop { m, kind, service }).await;
    };
    join_all(["rust", "express", "hono", "python"].map(run)).await;
}

impl Shop {
    /// With the service's own login, which is none of Farebox's business.
    fn ask(&self, method: Method, path: &str) -> RequestBuilder {
        Api::new(&self.service.url).with_key("its own token").request(method, path)
    }

    async fn sign(&self, path: &str) -> Payment {
        Payment::new(&self.ask(Method::GET, path).answer().await.challenge(), &self.m.buyer.signer)
    }

    fn paying(&self, path: &str, payment: &Payment) -> RequestBuilder {
        self.ask(Method::GET, path).header("payment-signature", payment.header())
    }

    async fn runs(&self) -> u32 {
        self.ask(Method::GET, "/runs").answer().await.body.parse().unwrap()
    }

    async fn open_gate(&self) {
        self.ask(Method::GET, "/open").answer().await;
    }
}

#[tokio::test]
async fn one_payment_runs_the_handler_once_and_with_farebox_down_none_does() {
    for_each_kind("", async |mut shop| {
        let (payment, kind) = (shop.sign("/sell/goods").await, shop.kind);
        assert_eq!(payment.0["resource"]["url"], format!("{PUBLIC_URL}/sell/goods"));
        let answers =
            join_all((0..100).map(|_| shop.paying("/sell/goods", &payment).answer())).await;
        let served: Vec<_> = answers.iter().filter(|it| ![402, 409].contains(&it.status)).collect();
        assert_eq!((served.len(), served[0].body.as_str()), (1, "run 1 for 0.01"), "{kind}");
        served[0].paid();
        assert!(served[0].header("cache-control").unwrap().contains("private"));
        shop.m.has_sold(1).await;

        let odd_host = shop.ask(Method::GET, "/sell/goods").header("host", "a/sell/dear?");
        assert_eq!(odd_host.answer().await.status, if kind == "rust" { 402 } else { 400 });

        // A repeat with the same idempotency key gets the same answer, and one with another body does not.
        let order = |body| shop.ask(Method::POST, "/sell/goods").body(body);
        let payment = Payment::new(&order("!").answer().await.challenge(), &shop.m.buyer.signer);
        let keyed = |body| {
            let order = order(body).header("idempotency-key", "order-0123456789abcdef");
            order.header("payment-signature", payment.header()).answer()
        };
        for _ in 0..2 {
            assert_eq!(keyed("!").await.body, "run 2 for 0.01!", "{kind}");
        }
        assert!(keyed("?").await.status >= 400, "{kind}");
        shop.m.has_sold(2).await;

        // A redirect's target may yet fail, so only the target's answer has a signed receipt.
        shop.m.edit(json!({"signedReceipts": true})).await.ok();
        let payment = shop.sign("/sell/moved").await;
        for (path, status) in [("/sell/moved", 307), ("/sell/goods", 200)] {
            let answer = shop.paying(path, &payment).answer().await;
            let is_signed = answer.decoded("payment-response")["extensions"].is_object();
            assert_eq!((answer.status, is_signed), (status, status == 200), "{kind}");
        }
        shop.m.has_sold(3).await;
        shop.m.at_rest().await;

        let payment = shop.sign("/sell/goods").await;
        shop.m.farebox.kill().await;
        for asked in [shop.ask(Method::GET, "/sell/goods"), shop.paying("/sell/goods", &payment)] {
            let pause = eventually(async || {
                let answer = asked.try_clone().unwrap().answer().await;
                if answer.status == 503 { Ok(answer) } else { Err(answer.body) }
            });
            assert!(pause.await.header("retry-after").is_some(), "{kind}");
        }
        assert_eq!(shop.runs().await, 4, "{kind}");
    })
    .await;
}

#[tokio::test]
async fn a_browser_gets_the_checkout_and_its_cookie_pays_once() {
    for_each_kind("", async |shop| {
        let browse = || {
            let page = shop.ask(Method::GET, "/sell/goods").header("accept", "text/html");
            page.header("sec-fetch-dest", "document")
        };
        let page = browse().answer().await;
        page.shows("Sold by Seller Co");
        let mut payment = Payment::new(&page.challenge(), &shop.m.buyer.signer);
        payment.0["extensions"]["payment-identifier"] = json!({"info": {"id": "a".repeat(32)}});
        for _ in 0..2 {
            let cookie = format!("theirs=1; farebox_payment={}", payment.header());
            let answer = browse().header("cookie", cookie).answer().await;
            assert_eq!(answer.body, "run 1 for 0.01", "{}", shop.kind);
        }
        shop.m.has_sold(1).await;
    })
    .await;
}

#[tokio::test]
async fn a_stream_is_sold_as_it_flows_and_a_handler_that_throws_or_breaks_off_costs_nothing() {
    for_each_kind("", async |shop| {
        let (payment, kind) = (shop.sign("/sell/throws").await, shop.kind);
        assert!(shop.paying("/sell/throws", &payment).answer().await.status >= 500, "{kind}");
        shop.m.has_sold(0).await;

        let mut begun = Vec::new();
        for path in ["/sell/streams", "/sell/breaks"] {
            let mut answer = shop.paying(path, &shop.sign(path).await).send().await.unwrap();
            assert_eq!(answer.chunk().await.unwrap().unwrap(), "first", "{kind}");
            begun.push(answer.text());
        }
        shop.open_gate().await;
        let rests = join_all(begun).await;
        assert_eq!(rests[0].as_ref().unwrap(), " last", "{kind}");
        assert!(!matches!(&rests[1], Ok(rest) if rest == " last"), "{kind}");
        shop.m.has_sold(1).await;
        assert_eq!(shop.runs().await, 3, "{kind}");
        shop.m.at_rest().await;
    })
    .await;
}

#[tokio::test]
async fn a_buyer_who_leaves_while_the_payment_settles_pays_nothing() {
    for_each_kind("", async |shop| {
        let (payment, url) = (shop.sign("/sell/goods").await, &shop.service.url);
        // Each of these requests is a turn of the service's loop, in which it sees what came before.
        let catch_up = async || {
            for _ in 0..10 {
                shop.runs().await;
            }
        };
        signal(shop.m.farebox.process.pid(), Signal::STOP);
        let paying = format!("payment-signature: {}\r\n", payment.header());
        let buyer = Stranger(1).get(&format!("{url}/sell/goods"), &paying).await;
        catch_up().await;
        drop(buyer);
        catch_up().await;
        signal(shop.m.farebox.process.pid(), Signal::CONT);
        eventually(async || {
            let receipt = shop.m.buyer.receipt(&payment.id()).await;
            receipt
                .body
                .contains("voided")
                .then_some(())
                .ok_or(format!("{}: {receipt:?}", shop.kind))
        })
        .await;
        shop.m.has_sold(0).await;
        assert_eq!(shop.runs().await, 0, "{}", shop.kind);
    })
    .await;
}

#[tokio::test]
async fn after_a_service_is_killed_a_buyer_who_returns_is_served_and_another_is_refunded() {
    let timers = "[x402]\nhandler_timeout_ms = 6000\nlease_ms = 7000\nrefund_window_ms = 14000\nreconcile_interval_ms = 100";
    for_each_kind(timers, async |mut shop| {
        let (replica, kind) = (start(&shop.m, shop.kind).await, shop.kind);
        let payments = [shop.sign("/sell/gated").await, shop.sign("/sell/gated").await];
        for payment in &payments {
            tokio::spawn(shop.paying("/sell/gated", payment).send());
        }
        eventually(async || (shop.runs().await == 2).then_some(()).ok_or(kind.into())).await;
        signal(shop.service.pid(), Signal::KILL);
        shop.service = replica;
        shop.open_gate().await;
        eventually(async || {
            let answer = shop.paying("/sell/gated", &payments[0]).answer().await;
            (answer.body == "opened").then_some(()).ok_or(format!("{kind}: {answer:?}"))
        })
        .await;
        shop.m.has_sold(1).await;
        assert_eq!(shop.m.buyer.receipt(&payments[1].id()).await.ok()["status"], "refunded");
        assert_eq!(shop.runs().await, 1, "{kind}");
        shop.m.at_rest().await;
    })
    .await;
}

#[tokio::test]
async fn a_handler_states_its_charge_by_a_call_or_a_header_or_as_its_stream_goes() {
    for_each_kind(RENEWED, async |shop| {
        let (m, kind) = (&shop.m, shop.kind);
        m.edit(json!({"scheme": "upto"})).await.ok();
        let charged = async |payment: &Payment| {
            m.at_rest().await;
            m.buyer.receipt(&payment.id()).await.ok()["amount"].take()
        };
        let payment = shop.sign("/sell/metered").await;
        let stream = shop.paying("/sell/metered", &payment).send().await.unwrap();
        let renewed = "settlements WHERE payment = 'unsent' AND version > 2";
        until("two renewals", || m.farebox.count("ledger", renewed) == 1).await;
        shop.open_gate().await;
        assert_eq!(stream.text().await.unwrap(), "first last", "{kind}");
        assert_eq!(charged(&payment).await, "0.002", "{kind}");

        let answer = shop.paying("/sell/gated", &shop.sign("/sell/gated").await).answer().await;
        assert_eq!(answer.decoded("payment-response")["amount"], "4000", "{kind}");
        assert_eq!(answer.header("x-farebox-charge"), None, "{kind}");

        let payment = shop.sign("/sell/moved").await;
        for (path, status) in [("/sell/moved", 307), ("/sell/goods", 200)] {
            assert_eq!(shop.paying(path, &payment).answer().await.status, status, "{kind}");
        }
        assert_eq!(charged(&payment).await, "0.003", "{kind}");
        for path in ["/sell/throws", "/sell/breaks"] {
            let failed = shop.paying(path, &shop.sign(path).await).try_answer().await;
            assert!(!failed.is_ok_and(|answer| answer.status == 200), "{kind}");
        }
        m.buyer.has("0.991", "0.00").await;
    })
    .await;
}

#[tokio::test]
async fn a_buyer_who_leaves_before_any_charge_is_stated_pays_the_one_that_follows() {
    for_each_kind(RENEWED, async |shop| {
        let m = &shop.m;
        m.edit(json!({"scheme": "upto"})).await.ok();
        let payment = shop.sign("/sell/streams").await;
        drop(shop.paying("/sell/streams", &payment).send().await.unwrap());
        let renewed = "settlements WHERE payment = 'unsent' AND version > 1";
        until("a renewal", || m.farebox.count("ledger", renewed) == 1).await;
        shop.open_gate().await;
        m.buyer.has("0.998", "0.00").await;
    })
    .await;
}

#[tokio::test]
async fn a_pass_opens_a_service_in_any_language() {
    for_each_kind("", async |shop| {
        shop.m.edit(json!({"accessSeconds": 60})).await.ok();
        let goods = "/sell/goods";
        shop.paying(goods, &shop.sign(goods).await).answer().await.paid();
        let terms = shop.ask(Method::GET, goods).answer().await.challenge();
        let proof = crate::passes::proof(terms, &shop.m.buyer.signer);
        let read = shop.ask(Method::GET, goods).header("sign-in-with-x", proof).answer().await;
        assert_eq!(read.body, "run 2 for 0.00", "{}", shop.kind);
        shop.m.has_sold(1).await;
    })
    .await;
}
