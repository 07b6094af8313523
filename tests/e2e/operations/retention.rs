use super::*;

#[tokio::test]
async fn old_records_go_and_receipts_and_live_credentials_stay() {
    let cluster = Cluster::start().await;
    for mut m in
        [Market::run(QUICK, Mode::AsConfigured).await, Market::on(&cluster.database(), QUICK).await]
    {
        let once = |payment: &Payment| {
            m.buyer.paying(&m.url, payment).header("idempotency-key", "k".repeat(16)).answer()
        };
        let receipt = once(&m.buyer.sign(&m.url).await).await.paid();
        for _ in 0..2 {
            assert_eq!(once(&m.buyer.sign(&m.url).await).await.paid(), receipt);
        }
        m.buyer.buy(&m.url).await.paid();
        m.has_sold(2).await;
        let key = m.buyer.api.post("/v1/iam/keys", json!({})).await.ok();
        m.buyer.api.delete(&format!("/v1/iam/keys/{}", text(&key["id"]))).await.ok();
        m.edit(json!({"secretHeader": "X-Key: hush"})).await.ok();
        m.seller.api.delete(&m.listing).await.ok();
        m.farebox.kill().await;
        m.farebox.sql("ledger", "UPDATE settlements SET created_ms = 0, expires_ms = CASE WHEN seq = 3 THEN expires_ms ELSE 0 END");
        m.farebox.sql("ledger", "UPDATE answers SET expires_ms = 0");
        m.farebox.sql("iam", "UPDATE keys SET revoked_ms = 0 WHERE revoked_ms > 0");
        m.farebox.sql("marketplace", "UPDATE listings SET updated_ms = 0");
        m.farebox.restart().await;
        for (app, rows) in [
            ("ledger", "settlements WHERE seq = 2"),
            ("ledger", "answers"),
            ("iam", "keys WHERE revoked_ms = 0"),
            ("marketplace", "listings WHERE secret IS NOT NULL"),
        ] {
            until(rows, || m.farebox.count(app, rows) == 0).await;
        }
        m.buyer.receipt(&receipt).await.ok();
        assert_eq!(
            m.farebox.books_balance().await["payments"],
            json!({"covered": 1, "delivered": 2})
        );
    }
}
