//! `farebox verify` notices each way in which the books can be wrong.

use crate::harness::*;

#[tokio::test]
async fn a_tampered_store_fails_the_audit() {
    for (app, tampering, complaint) in [
        ("ledger", "UPDATE balances SET available = available + 1", "differs from its entries"),
        ("ledger", "DELETE FROM entries WHERE seq = 3", "not to zero"),
        (
            "ledger",
            "INSERT INTO entries SELECT seq + 100, cause, source, org, account, amount FROM entries WHERE cause = 'hold'",
            "repeated",
        ),
        ("ledger", "UPDATE entries SET seq = seq + 100 WHERE cause = 'deposit'", "overdraws"),
        ("ledger", "DELETE FROM audit", "audit record"),
        ("ledger", "DELETE FROM transfers", "but absent on the ledger"),
        (
            "ledger",
            "INSERT INTO transfers SELECT seq + 100, id, state, payer, payee, amount, listing, 0, funding, shares FROM transfers",
            "more than once",
        ),
        ("x402", "DELETE FROM settlements", "but absent and unknown on the rail"),
        ("x402", "UPDATE settlements SET payee_org = 'other'", "other parties"),
        ("x402", "UPDATE settlements SET delivery = 'failed'", "cannot be cleared and failed"),
    ] {
        let m = Market::open().await;
        m.buyer.buy(&m.url).await.paid();
        until("the close", || m.farebox.count("x402", "settlements WHERE NOT open") == 1).await;
        assert_eq!(m.farebox.books_balance().await["payments"], json!({"delivered": 1}));
        m.farebox.sql("ledger", "DROP INDEX IF EXISTS transfers_by_id");
        m.farebox.sql(app, tampering);
        let complaints = exits(1, &mut m.farebox.on_stores(&["verify"])).await;
        assert!(complaints.contains(complaint), "{tampering}: {complaints}");
    }
}
