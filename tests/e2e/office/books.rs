//! Statements add up.

use std::collections::BTreeSet;

use farebox_wire::Usd;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

fn micros(amount: &str) -> i64 {
    let sign = if amount.starts_with('-') { -1 } else { 1 };
    sign * amount.trim_start_matches('-').parse::<Usd>().unwrap().micros() as i64
}

async fn csv(api: &Api, path: &str) -> Vec<Vec<String>> {
    let cells = |line: &str| line[1..line.len() - 1].split("\",\"").map(String::from).collect();
    api.get(path).await.body.lines().skip(1).map(cells).collect()
}

/// Reads every page, and checks that each row follows from the last and that the CSV says the same.
async fn statement(api: &Api, period: &str, limit: usize) -> (i64, Vec<Value>, i64) {
    let first = api.get(&format!("/v1/ledger/statement?{period}&limit={limit}")).await.ok();
    let ([opening, closing], mut page, mut rows) =
        (["opening", "closing"].map(|name| text(&first[name])), first, Vec::<Value>::new());
    loop {
        assert_eq!([&page["opening"], &page["closing"]], [&opening, &closing]);
        rows.extend(page["entries"].as_array().unwrap().clone());
        let Some(next) = page["next"].as_str() else { break };
        page = api
            .get(&format!("/v1/ledger/statement?{period}&limit={limit}&cursor={next}"))
            .await
            .ok();
    }
    let mut balance = micros(&opening);
    for row in &rows {
        balance += micros(&text(&row["amount"]));
        assert!(balance == micros(&text(&row["balance"])) && balance >= 0, "{row}");
    }
    assert!(balance == micros(&closing) && rows.is_sorted_by_key(|row| text(&row["at"])));
    let listed = rows
        .iter()
        .map(|row| ["at", "kind", "ref", "amount", "balance"].map(|name| text(&row[name])));
    let edge = |kind: &str, balance: &str| ["", kind, "", "", balance].map(String::from);
    let listed: Vec<_> = [edge("opening", &opening)]
        .into_iter()
        .chain(listed)
        .chain([edge("closing", &closing)])
        .collect();
    assert_eq!(csv(api, &format!("/v1/ledger/statement.csv?{period}")).await, listed);
    (micros(&opening), rows, balance)
}

fn sum(rows: &[Value], kinds: &[&str]) -> i64 {
    rows.iter()
        .filter(|row| kinds.iter().any(|kind| row["kind"] == *kind))
        .map(|row| micros(&text(&row["amount"])))
        .sum()
}

/// Does one thing that `seed` chooses. Some are refused for want of funds, as they would be.
async fn act(
    m: &Market,
    partner: &Org,
    urls: &[String; 2],
    sold: &[String],
    seed: u64,
) -> Option<String> {
    let (mut rng, admin) = (StdRng::seed_from_u64(seed), &m.farebox.admin);
    let (amount, reference) =
        (Usd::from_micros(rng.random_range(1..20_000)).to_string(), seed.to_string());
    let buy = async |url: &str, header: (&str, &str)| {
        let answer =
            m.buyer.paying(url, &m.buyer.sign(url).await).header(header.0, header.1).answer().await;
        answer.header("x-farebox-settlement").map(String::from)
    };
    match rng.random_range(0..14) {
        0..4 => return buy(&urls[0], ("x-status", "200")).await,
        4 | 5 => {
            return buy(
                &urls[1],
                ("x-set-x-farebox-charge", if rng.random_bool(0.2) { "0" } else { &amount }),
            )
            .await;
        }
        6 => drop(buy(urls.choose(&mut rng)?, ("x-status", "500")).await),
        7..10 => drop(m.seller.refund(sold.choose(&mut rng)?, &amount, &reference).await),
        10 | 11 => {
            let org = [&m.seller, partner].choose(&mut rng).copied()?;
            let all = available(&org.api).await;
            let payout = json!({"amount": if rng.random() { all } else { json!(amount) }, "destination": "bank", "ref": reference});
            let id =
                org.api.post("/v1/ledger/payouts", payout).await.json()["id"].as_str()?.to_owned();
            let outcome = ["paid", "rejected", "waits"].choose(&mut rng)?;
            admin
                .post(
                    &format!("/v1/ledger/payouts/{id}/decision"),
                    json!({"outcome": outcome, "note": "n"}),
                )
                .await;
        }
        12 => {
            m.buyer.api.post("/v1/ledger/tokens", json!({"count": 2, "value": amount})).await;
            m.buyer.api.delete("/v1/ledger/tokens").await;
        }
        _ => drop(m.buyer.buy(&format!("{}/top-up/usdc?amount=0.50", admin.base)).await.paid()),
    }
    None
}

#[tokio::test]
async fn after_any_mix_of_movements_each_partys_statement_sums_to_its_balance() {
    let anvil = Anvil::start().await;
    let m =
        Market::with(&format!("[marketplace]\nfee_percent = 2.5\n{}", anvil.own(&anvil.api.base)))
            .await;
    let (partner, admin) = (Org::create(&m.farebox.admin, "0").await, &m.farebox.admin);
    anvil.mint(m.buyer.signer.address(), 10_000 * CENT).await;
    m.list_top_up(SEPOLIA).await;
    let splits = json!({&partner.id: "33.33"});
    let urls = [
        m.list(json!({"price": "0.030001", "splits": splits})).await,
        m.list(json!({"price": "0.05", "scheme": "upto", "splits": splits})).await,
    ];
    let (mut sold, mut kinds) = (Vec::new(), BTreeSet::new());
    for round in 0..4 {
        let began = farebox_kit::clock::rfc3339(farebox_kit::Clock::system().wall_ms());
        for step in 0..10 {
            let seeds = (0..4).map(|lane| round * 1000 + step * 10 + lane);
            sold.extend(
                join_all(seeds.map(|seed| act(&m, &partner, &urls, &sold, seed)))
                    .await
                    .into_iter()
                    .flatten(),
            );
        }
        m.at_rest().await;
        for api in [&m.buyer.api, &m.seller.api, &partner.api, admin] {
            let (opening, rows, closing) = statement(api, "", 7).await;
            assert_eq!(
                (opening, closing),
                (0, micros(&text(&available(api).await))),
                "round {round}"
            );
            let (before, after) = (
                statement(api, &format!("to={began}"), 500).await,
                statement(api, &format!("from={began}"), 50).await,
            );
            assert_eq!((before.2, after.2), (after.0, closing));
            kinds.extend(rows.iter().map(|row| text(&row["kind"])));
            if api.key != m.buyer.api.key {
                let receipts = csv(api, "/v1/x402/settlements.csv?role=payee").await;
                let net: i64 = receipts.iter().map(|row| micros(&row[18])).sum();
                assert_eq!(net, sum(&rows, &["sale", "fee", "split", "refund"]), "round {round}");
            }
        }
    }
    assert_eq!(kinds.len(), 14, "{kinds:?}");

    let overview = admin.get("/v1/ledger/overview").await.ok();
    let balances =
        join_all([&m.buyer, &m.seller, &partner].map(|org| org.api.get("/v1/ledger/balance")))
            .await;
    let held: i64 = balances
        .iter()
        .flat_map(|it| it.ok().as_object().unwrap().clone())
        .map(|(_, it)| micros(&text(&it)))
        .sum();
    assert_eq!(
        (&overview["fees"], micros(&text(&overview["owed"]))),
        (&available(admin).await, held)
    );
    // Top-ups are nobody's sales.
    let sales = csv(&m.seller.api, "/v1/x402/settlements.csv?role=payee").await;
    let volume: i64 =
        sales.iter().filter(|row| row[3] != "voided").map(|row| micros(&row[7])).sum();
    eventually(async || {
        let counted = text(&admin.get("/v1/ledger/overview").await.ok()["volume"]);
        (micros(&counted) == volume).then_some(()).ok_or(counted)
    })
    .await;
    let shared = csv(&partner.api, "/v1/x402/settlements.csv?role=payee").await.concat();
    assert!(
        !shared.is_empty()
            && !shared.contains(&m.buyer.id)
            && !shared.contains(&m.buyer.signer.address().to_string())
    );
}

#[tokio::test]
async fn a_closed_month_never_changes_through_a_refund_or_a_clock_that_goes_back() {
    let m = Market::open().await;
    let id = m.sale().await;
    m.farebox.sql("ledger", "UPDATE entries SET at_ms = 1768469400000 WHERE at_ms IS NOT NULL");
    if m.farebox.database.is_none() {
        until("indexed", || m.farebox.count("ledger", "index_entries") == 3).await;
        m.farebox.sql("ledger", "UPDATE index_entries SET at_ms = 1768469400000");
    }
    let (january, now_ms) =
        ("from=2026-01-01&to=2026-01-31", farebox_kit::Clock::system().wall_ms());
    let closed = statement(&m.seller.api, january, 50).await;
    assert_eq!((closed.1.len(), closed.2), (1, 10_000));
    m.seller.refund(&id, "0.004", "a").await.ok();
    assert_eq!(statement(&m.seller.api, january, 50).await, closed);

    // Once next month has begun and a statement has been read, the clock is set back into this one.
    let month = farebox_kit::clock::month_of(now_ms);
    assert_eq!(
        m.farebox.count("ledger", &format!("identity WHERE closed_ms = {}", month.start)),
        1
    );
    m.farebox.sql("ledger", &format!("UPDATE identity SET closed_ms = {}", month.end));
    let this_month = format!("to={}", farebox_kit::clock::date(month.end - 1));
    let closed = statement(&m.seller.api, &this_month, 50).await;
    m.sale().await;
    assert_eq!(statement(&m.seller.api, &this_month, 50).await, closed);
    assert_eq!(statement(&m.seller.api, "", 50).await.2, 16_000);
}
