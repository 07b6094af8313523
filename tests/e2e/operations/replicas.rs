use std::collections::BTreeSet;

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::Signal;

use super::*;

/// The market's listing, on each of its three replicas.
fn at_each(m: &Market, others: &[Farebox; 2]) -> [String; 3] {
    [&m.farebox, &others[0], &others[1]].map(|replica| at(m, replica))
}

#[tokio::test]
async fn each_of_1000_payments_sent_to_three_replicas_at_once_is_charged_and_served_once() {
    let cluster = Cluster::start().await;
    let (m, others) = three(&cluster.database(), "").await;
    let mut buyer = Org::create(&m.farebox.admin, "10").await;
    buyer.api = Api::pooled(&buyer.api.base).with_key(buyer.api.key.as_ref().unwrap());
    let (terms, urls) = (buyer.sign(&m.url).await, at_each(&m, &others));
    let race = async |_| {
        let payment = terms.another(&buyer.signer);
        let answers = join_all(urls.iter().map(|url| buyer.pay(url, &payment))).await;
        let (served, refused): (Vec<_>, Vec<_>) =
            answers.iter().partition(|answer| answer.status == 200);
        assert!(
            refused.iter().all(|answer| [402, 409].contains(&answer.status)
                && answer.header("payment-required").is_none()),
            "{refused:?}"
        );
        assert_eq!(served.iter().map(|answer| answer.paid()).collect::<Vec<_>>(), [payment.id()]);
    };
    stream::iter(0..1000).for_each_concurrent(32, race).await;
    assert_eq!(
        (m.upstream.count(), BTreeSet::from_iter(m.upstream.settlements()).len()),
        (1000, 1000)
    );
    buyer.has("0.00", "0.00").await;
    m.seller.has("10.00", "0.00").await;
    assert_eq!(m.farebox.books_balance().await["payments"], json!({"delivered": 1000}));
}

#[tokio::test]
async fn the_others_finish_a_killed_replicas_claims_and_outlast_a_crash_of_the_database() {
    let mut cluster = Cluster::start().await;
    let (m, [mut killed, other]) = three(&cluster.database(), TIMERS).await;
    let (load, urls) = (Load::new(&m).await, [at(&m, &killed), at(&m, &other)]);
    let url = urls[0].clone() + "/abandoned";
    // Not by the buyer of the load, whose next request it would pay for.
    let abandoned = m.buyer.sign(&url).await;
    let faults = async {
        load.gets(50, 200).await;
        m.upstream.hold();
        let request = tokio::spawn(m.buyer.paying(&url, &abandoned).try_answer());
        until("the call", || m.upstream.settlements().contains(&abandoned.id())).await;
        killed.kill().await;
        m.upstream.release();
        assert!(request.await.unwrap().is_err());
        load.gets(50, 200).await;
        cluster.crash();
        load.gets(20, 503).await;
        assert_eq!(other.admin.get("/readyz").await.status, 503);
        cluster.resume().await;
        load.gets(50, 200).await;
    };
    load.during(&[&urls[0], &urls[1], &m.url], faults).await;
    load.reckon(&m, &mut m.farebox.verify()).await;
    assert_eq!(m.buyer.receipt(&abandoned.id()).await.ok()["status"], "refunded");
}

#[tokio::test]
async fn a_replica_that_starts_leaves_the_leases_of_a_live_one_alone() {
    let cluster = Cluster::start().await;
    let (m, [mut other, _]) = three(&cluster.database(), "").await;
    let payment = m.buyer.sign(&m.url).await;
    m.upstream.hold();
    let request = tokio::spawn(m.buyer.paying(&m.url, &payment).answer());
    m.upstream.called(1).await;
    other.kill().await;
    other.restart().await;
    m.buyer.pay(&at(&m, &other), &payment).await.fails(409, "payment_in_flight");
    m.upstream.release();
    request.await.unwrap().paid();
    m.has_sold(1).await;
}

#[tokio::test]
async fn a_price_and_a_revocation_reach_every_replica_and_a_cut_off_one_quotes_nothing() {
    let cluster = Cluster::start().await;
    let (m, [other, _]) = three(&cluster.database(), "").await;
    let ask = async || m.buyer.api.at(Method::GET, &at(&m, &other)).answer().await;
    assert_eq!(ask().await.challenge()["accepts"][0]["amount"], "10000");
    // No answer that is asked for after this pause may be stale, however slow the machine is.
    let a_second = || tokio::time::sleep(std::time::Duration::from_secs(1));
    m.edit(json!({"price": "0.02"})).await.ok();
    a_second().await;
    assert_eq!(ask().await.challenge()["accepts"][0]["amount"], "20000");

    m.edit(json!({"price": "0"})).await.ok();
    a_second().await;
    assert_eq!(ask().await.status, 200);
    let frozen =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", cluster.pid())).unwrap();
    let frozen: Vec<u32> =
        frozen.split_whitespace().map(|pid| pid.parse().unwrap()).chain([cluster.pid()]).collect();
    frozen.iter().for_each(|pid| _ = signal(*pid, Signal::STOP));
    a_second().await;
    let cut_off = ask().await;
    frozen.iter().for_each(|pid| _ = signal(*pid, Signal::CONT));
    cut_off.fails(503, "unavailable");

    let key = text(&m.buyer.api.get("/v1/iam/me").await.ok()["keyId"]);
    eventually(async || {
        Some(ask().await).filter(|answer| answer.status == 200).ok_or("still down".into())
    })
    .await;
    m.buyer.api.delete(&format!("/v1/iam/keys/{key}")).await.ok();
    a_second().await;
    ask().await.fails(401, "unauthorized");
}

#[tokio::test]
async fn replicas_that_start_together_on_an_empty_database_are_one_deployment() {
    let cluster = Cluster::start().await;
    let config = cluster.database().setting() + "beta = ['x402']";
    let all = join_all([(); 3].map(|()| Farebox::start(&config, Mode::AsConfigured))).await;
    let key = all
        .iter()
        .filter_map(|replica| replica.admin.key.clone())
        .find(|key| !key.is_empty())
        .unwrap();
    let mut seen = BTreeSet::new();
    for replica in &all {
        let admin = replica.admin.with_key(&key);
        seen.insert((
            admin.get("/v1/ledger/asset").await.ok().to_string(),
            admin.get("/v1/iam/orgs").await.ok().to_string(),
        ));
    }
    assert_eq!((seen.len(), all[0].count("iam", "orgs")), (1, 1));
    assert!(!all[0].replica().await.data_dir().join("admin.key").exists());
}

#[tokio::test]
async fn replicas_share_a_relayer_and_send_what_a_dead_one_had_signed() {
    let (cluster, anvil) = tokio::join!(Cluster::start(), Anvil::start());
    let relay = Relay::to(&anvil.api.base).await;
    let (m, [mut killed, other]) = three(&cluster.database(), &anvil.own(&relay.url)).await;
    anvil.mint(m.buyer.signer.address(), 100 * CENT).await;
    m.edit(json!({"rails": [SEPOLIA]})).await.ok();
    let (terms, urls) =
        (m.buyer.sign(&m.url).await, [m.url.clone(), at(&m, &killed), at(&m, &other)]);
    let buy = async |n: usize| {
        _ = m.buyer.pay(&urls[n % 3], &terms.another(&m.buyer.signer)).await.paid()
    };
    stream::iter(0..60).for_each_concurrent(12, buy).await;

    let stranded = terms.another(&m.buyer.signer);
    relay.on("eth_sendRawTransaction", Reaction::Say(503, String::new()));
    let request = tokio::spawn(
        killed
            .admin
            .request(Method::POST, "/facilitator/settle")
            .json(&stranded.order())
            .try_answer(),
    );
    until("the signing", || m.farebox.count("facilitator", "payments") == 61).await;
    killed.kill().await;
    relay.mend();
    assert!(request.await.unwrap().is_err());
    assert_eq!(
        other.admin.post("/facilitator/settle", stranded.order()).await.ok()["success"],
        true
    );
    buy(0).await;
    assert_eq!(
        (anvil.used().await.len(), anvil.balance(m.seller.signer.address()).await),
        (62, 62 * CENT)
    );
}

#[tokio::test]
async fn replicas_together_serve_no_more_ahead_of_payment_than_the_cap() {
    let cluster = Cluster::start().await;
    let (m, others) = three(&cluster.database(), "[x402]\nmax_unpaid_per_payer = '0.05'").await;
    let listing = m.try_list(json!({"flow": "authorization"})).await.ok();
    let urls = [&m.farebox, &others[0], &others[1]]
        .map(|replica| format!("{}/r/{}", replica.admin.base, text(&listing["id"])));
    let terms = m.buyer.sign(&urls[0]).await;
    m.upstream.hold();
    let requests: Vec<_> = (0..30)
        .map(|n| {
            tokio::spawn(m.buyer.paying(&urls[n % 3], &terms.another(&m.buyer.signer)).answer())
        })
        .collect();
    until("every decision", || {
        requests.iter().filter(|request| request.is_finished()).count() + m.upstream.count() == 30
    })
    .await;
    assert!((1..=5).contains(&m.upstream.count()), "{}", m.upstream.count());
    m.upstream.release();
    m.has_sold(m.upstream.count() as u64).await;
}

/// Sends 90 payments of a cent at once, across three replicas, and returns how many were served.
async fn race(m: &Market, others: &[Farebox; 2], buyer: &Org) -> usize {
    let (terms, urls) = (buyer.sign(&m.url).await, at_each(m, others));
    let payments: Vec<_> = (0..90).map(|_| terms.another(&buyer.signer)).collect();
    let answers =
        join_all(payments.iter().zip(urls.iter().cycle()).map(|(it, url)| buyer.pay(url, it)))
            .await;
    assert!(answers.iter().all(|answer| [200, 402].contains(&answer.status)), "{answers:?}");
    answers.iter().filter(|answer| answer.status == 200).count()
}

#[tokio::test]
async fn replicas_that_write_at_once_pass_neither_a_balance_nor_a_budget() {
    let cluster = Cluster::start().await;
    let (m, others) = three(&cluster.database(), "").await;
    let poor = Org::create(&m.farebox.admin, "0.40").await;
    assert_eq!(race(&m, &others, &poor).await, 40);
    poor.has("0.00", "0.00").await;

    let key = m.buyer.api.get("/v1/iam/me").await.ok()["keyId"].take();
    m.buyer.api.post("/v1/x402/budgets", json!({"subject": key, "perMonth": "0.30"})).await.ok();
    assert_eq!(race(&m, &others, &m.buyer).await, 30);
    m.seller.has("0.70", "0.00").await;

    // A slow replica may have won nothing in the races, so each now makes a sale.
    let late = Org::create(&m.farebox.admin, "0.03").await;
    for url in at_each(&m, &others) {
        late.buy(&url).await.paid();
    }
    m.seller.has("0.73", "0.00").await;

    // The seller's earnings lie in each replica's slot, and can be spent as one.
    let slots = format!("balance_slots WHERE org = '{}' AND available > 0", m.seller.id);
    assert_eq!(m.farebox.count("ledger", &slots), 3);
    let payout = json!({"amount": "0.73", "destination": "a bank", "ref": "all"});
    m.seller.api.post("/v1/ledger/payouts", payout).await.ok();
    assert_eq!(m.seller.api.get("/v1/x402/totals?role=payee").await.ok()["total"]["gross"], "0.73");
    m.farebox.books_balance().await;
}

#[tokio::test]
async fn a_replica_that_is_stuck_in_a_write_delays_no_other_and_its_late_row_is_counted() {
    let cluster = Cluster::start().await;
    let database = cluster.database();
    let (m, [other, _]) = three(&database, "").await;
    let (free, stuck) = (Org::create(&m.farebox.admin, "1").await, m.buyer.sign(&m.url).await);
    let payment = free.sign(&m.url).await;
    let lock = format!("UPDATE balance_slots SET slot = slot WHERE org = '{}'", m.buyer.id);
    let mut holder = database.hold("ledger", &lock);
    let request = tokio::spawn(m.buyer.paying(&m.url, &stuck).answer());
    until("the wait", || m.farebox.count("ledger", "pg_locks WHERE NOT granted") == 1).await;

    free.pay(&at(&m, &other), &payment).await.paid();
    let total = async || {
        m.seller.api.get("/v1/x402/totals?role=payee").await.ok()["total"]["payments"].take()
    };
    eventually(async || (total().await == 1).then_some(()).ok_or("not counted".into())).await;
    assert!(!request.is_finished());

    holder.wait().unwrap();
    request.await.unwrap().paid();
    m.at_rest().await;
    assert_eq!(total().await, 2);
    let listed = m.seller.api.get("/v1/x402/settlements?role=payee").await.ok();
    assert_eq!(listed["settlements"][1]["id"], stuck.id());
}
