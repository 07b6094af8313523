use farebox_kit::clock::{DAY_MS, date};

use super::*;

#[tokio::test]
async fn a_statement_filters_by_time_listing_and_status_and_the_totals_agree() {
    let m = Market::with("[marketplace]\nfee_percent = 10").await;
    let formula = m.try_list(json!({"name": "=1+1", "price": "0.02"})).await.ok();
    let (first, second) = (m.sale().await, m.sale().await);
    let failed = m.buyer.sign(&m.url).await;
    m.buyer.paying(&m.url, &failed).header("x-status", 500).answer().await;
    let (failed, last) = (failed.id(), m.buyer.buy(&text(&formula["url"])).await.paid());
    m.at_rest().await;
    m.seller.refund(&first, "0.01", "a").await.ok();
    let created = text(&m.seller.refund(&second, "0.004", "a").await.ok()["createdAt"]);

    let now_ms = farebox_kit::Clock::system().wall_ms();
    for (query, wanted) in [
        (
            format!("from={}&to={}", date(now_ms - DAY_MS), date(now_ms)),
            vec![&last, &failed, &second, &first],
        ),
        (format!("from={}", date(now_ms + DAY_MS)), vec![]),
        (format!("to={created}"), vec![&first]),
        (format!("from={created}&listing={}", m.listing_id()), vec![&failed, &second]),
        ("status=settled".into(), vec![&last]),
        ("status=refunded".into(), vec![&first]),
        ("status=partly_refunded".into(), vec![&second]),
        ("status=voided".into(), vec![&failed]),
        ("status=owed".into(), vec![]),
    ] {
        for (org, role) in [(&m.seller, "payee"), (&m.buyer, "payer")] {
            let listed = org
                .api
                .get(&format!("/v1/x402/settlements?role={role}&{query}"))
                .await
                .ok()["settlements"]
                .take();
            assert_eq!(
                json!(
                    listed
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|receipt| &receipt["id"])
                        .collect::<Vec<_>>()
                ),
                json!(wanted),
                "{query}"
            );
            let csv =
                org.api.get(&format!("/v1/x402/settlements.csv?role={role}&{query}")).await.body;
            assert_eq!(
                csv.lines().skip(1).map(|line| &line[1..70]).collect::<Vec<_>>(),
                wanted,
                "{query}"
            );
        }
    }
    assert!(
        m.seller
            .api
            .get("/v1/x402/settlements?from=1/2/2026")
            .await
            .fails(400, "invalid_request")
            .starts_with("from")
    );
    m.seller.api.anonymous().get("/v1/x402/settlements.csv").await.fails(401, "unauthorized");
    let csv = m.seller.api.get("/v1/x402/settlements.csv?role=payee").await.body;
    assert!(
        csv.contains(r#","'=1+1","#) && csv.contains(r#","0.02","0.00","0.002","0.00","ledger","#),
        "{csv}"
    );

    let all =
        json!({"of": "all", "payments": 3, "gross": "0.04", "refunded": "0.014", "net": "0.026"});
    let totals = m.seller.api.get("/v1/x402/totals?role=payee").await.ok();
    assert_eq!((&totals["total"], totals["listings"].as_array().unwrap().len()), (&all, 2));
    assert_eq!(m.buyer.api.get("/v1/x402/totals").await.ok()["total"], all);
    let (tomorrow, other) = (date(now_ms + DAY_MS), text(&formula["id"]));
    for (query, wanted) in [
        ("status=settled".into(), json!([1, "0.02", "0.00"])),
        ("status=refunded".into(), json!([1, "0.01", "0.01"])),
        ("status=partly_refunded".into(), json!([1, "0.01", "0.004"])),
        ("status=voided".into(), json!([0, "0.00", "0.00"])),
        (format!("status=refunded&from={tomorrow}"), json!([0, "0.00", "0.00"])),
        (format!("status=refunded&listing={other}"), json!([0, "0.00", "0.00"])),
        (format!("listing={}", m.listing_id()), json!([2, "0.02", "0.014"])),
    ] {
        for (org, own, others) in [(&m.seller, "payee", "payer"), (&m.buyer, "payer", "payee")] {
            let total = async |role| {
                let path = format!("/v1/x402/totals?role={role}&{query}");
                org.api.get(&path).await.ok()["total"].take()
            };
            let sums = total(own).await;
            assert_eq!(
                json!([sums["payments"], sums["gross"], sums["refunded"]]),
                wanted,
                "{query}"
            );
            assert_eq!(total(others).await["payments"], 0, "{query}");
        }
    }
    assert_eq!(
        m.farebox.admin.get("/v1/x402/totals?role=payee").await.ok()["total"]["payments"],
        0
    );
}

#[tokio::test]
async fn an_export_has_every_row_across_its_pages() {
    let m = Market::open().await;
    m.edit(json!({"price": "0.001", "upstream": "builtin:hello"})).await.ok();
    let terms = m.buyer.sign(&m.url).await;
    for _ in 0..11 {
        assert_eq!(
            served(
                &join_all(
                    (0..50)
                        .map(|_| m.buyer.paying(&m.url, &terms.another(&m.buyer.signer)).answer())
                )
                .await
            ),
            50
        );
    }
    let csv =
        m.buyer.api.get(&format!("/v1/x402/settlements.csv?listing={}", m.listing_id())).await.body;
    assert_eq!(
        (csv.lines().count(), csv.lines().collect::<std::collections::BTreeSet<_>>().len()),
        (551, 551)
    );
}

#[tokio::test]
async fn the_operator_sees_a_timeline_through_an_audited_view_and_still_no_receipt() {
    let m = Market::open().await;
    let (id, admin) = (m.sale().await, &m.farebox.admin);
    m.seller.refund(&id, "0.001", "a").await.ok();
    let path = format!("/v1/x402/timelines?query={id}");
    m.seller.api.get(&path).await.fails(403, "forbidden");
    let events = admin.get(&path).await.ok()["timelines"][0]["events"].take();
    let dated = events.as_array().unwrap().iter().filter(|event| event["at"].is_string());
    assert_eq!(
        dated.map(|event| text(&event["event"])).collect::<Vec<_>>(),
        ["claimed", "settled", "delivered", "cleared", "refund"]
    );
    let record = admin.get("/v1/ledger/audit").await.ok()["records"][0].take();
    assert_eq!(
        json!([record["type"], record["ref"], record["actor"]]),
        json!(["x402.lookup", id, admin.get("/v1/iam/me").await.ok()["keyId"]])
    );
    admin.get(&format!("/v1/x402/settlements/{id}")).await.fails(404, "not_found");
}
