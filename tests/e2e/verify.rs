//! `farebox verify` notices each way in which the books can be wrong.

use crate::harness::*;

#[tokio::test]
async fn a_tampered_store_fails_the_audit() {
    for (tampering, complaint) in [
        ("UPDATE balance_slots SET available = available + 1", "differs from its entries"),
        ("DELETE FROM entries WHERE seq = 3", "not to zero"),
        (
            "INSERT INTO entries SELECT seq + 100, cause, source, org, account, amount, at_ms FROM entries WHERE cause = 'hold'",
            "repeated",
        ),
        ("UPDATE entries SET seq = seq + 100 WHERE cause = 'deposit'", "overdraws"),
        ("DELETE FROM audit", "audit record"),
        ("DELETE FROM transfers", "but absent on the ledger"),
        (
            "INSERT INTO transfers SELECT seq + 100, id, state, payer, payee, amount, listing, 0, funding, shares FROM transfers",
            "more than once",
        ),
        ("DELETE FROM settlements", "but absent and unknown on the rail"),
        ("UPDATE settlements SET payee_org = 'other'", "other parties"),
        ("UPDATE settlements SET delivery = 'failed'", "cannot be cleared and failed"),
        ("UPDATE settlements SET amount = 1", "is over what was authorised"),
    ] {
        let m = Market::open().await;
        m.buyer.buy(&m.url).await.paid();
        until("the close", || m.farebox.count("ledger", "settlements WHERE NOT open") == 1).await;
        assert_eq!(m.farebox.books_balance().await["payments"], json!({"delivered": 1}));
        m.farebox.sql("ledger", tampering);
        let complaints = exits(1, &mut m.farebox.on_stores(&["verify"])).await;
        assert!(complaints.contains(complaint), "{tampering}: {complaints}");
    }
}
