//! The operator's pages.

use super::*;

const DECIDE: &str = "post_ledger_payouts_by_id_decision";
const RESOLVE: &str = "post_x402_doubts_by_id_resolution";

#[tokio::test]
async fn a_payout_takes_a_choice_and_a_confirmation_and_a_second_admin_is_told_that_it_is_decided()
{
    let m = Market::open().await;
    m.buyer
        .api
        .post("/v1/ledger/payouts", json!({"amount": "0.40", "destination": "bank", "ref": "a"}))
        .await
        .ok();
    let (first, second) = (Tab::of(&m.farebox.admin).await, Tab::of(&m.farebox.admin).await);
    let stale = second
        .fill("/admin", DECIDE, &[], &[("outcome", "rejected"), ("note", "no such bank")])
        .await;
    stale.shows("the payout of $0.40 to Buyer Co").shows("Decisionrejected");
    assert_eq!(
        first.confirm("/admin", DECIDE, &[], &[("note", "wrong account")]).await.beside("outcome"),
        "Fill this in."
    );
    assert_eq!(m.farebox.count("ledger", "payouts WHERE state = 'requested'"), 1);

    first
        .confirm("/admin", DECIDE, &[], &[("outcome", "rejected"), ("note", "wrong account")])
        .await
        .shows("The payout is decided");
    let late = second.post("/admin", &stale.form(&[("operation", DECIDE)], &[])).await;
    late.shows("Already decided")
        .shows("“wrong account”")
        .shows("“no such bank”, was not recorded")
        .hides("The payout is decided");
    m.buyer.has("1.00", "0.00").await;
}

#[tokio::test]
async fn a_doubt_is_resolved_only_in_a_way_that_can_be_true_and_the_timeline_says_by_whom() {
    let (mut m, _facilitator) = doubtful_market("").await;
    let ((one, _), (other, _)) = (pay_on_chain(&m).await, pay_on_chain(&m).await);
    let key = m.farebox.admin.post("/v1/iam/keys", json!({"name": "night desk"})).await.ok();
    let (tab, hash) = (
        Tab::of(&m.farebox.admin.with_key(&text(&key["apiKey"]))).await,
        B256::repeat_byte(0xab).to_string(),
    );
    let resolve = async |id: &str, outcome: &str, hash: &str| {
        tab.confirm("/admin", RESOLVE, &[("id", id)], &[("outcome", outcome), ("txHash", hash)])
            .await
    };
    assert!(
        resolve(&one, "settled", "asdf")
            .await
            .hides("TxHash")
            .beside("txHash")
            .contains("not a transaction's hash")
    );
    assert!(
        resolve(&one, "settled", "pi_123")
            .await
            .beside("txHash")
            .contains("on the payment's network")
    );
    assert!(resolve(&one, "refused", "").await.beside("outcome").contains("can still move until"));
    resolve(&one, "settled", &hash.to_uppercase()).await.shows("Your decision is recorded");
    assert!(
        resolve(&other, "settled", &hash)
            .await
            .beside("txHash")
            .contains(&format!("another payment, {one}"))
    );

    m.farebox.kill().await;
    expire_all(&m);
    m.farebox.restart().await;
    resolve(&other, "refused", "").await.shows("Your decision is recorded");
    tab.get(&format!("/admin?query={one}"))
        .await
        .shows(&format!("night desk ({}) found that the money had moved", text(&key["id"])));
    tab.get("/admin/audit")
        .await
        .shows("doubt settledKey: night desk")
        .shows("doubt refusedKey: night desk");
}

#[tokio::test]
async fn a_payment_that_is_owed_with_no_rpc_or_is_uncollectable_can_be_closed() {
    let (m, facilitator) = doubtful_market(QUICK).await;
    let settle = |answer: Value| {
        facilitator.rule(move |call, _| {
            Reaction::Say(
                200,
                if call == "verify" { json!({"isValid": true}) } else { answer.clone() }
                    .to_string(),
            )
        })
    };
    m.edit(json!({"flow": "authorization"})).await.ok();
    let (uncollectable, served) = pay_on_chain(&m).await;
    assert_eq!(served.status, 200);
    let close = json!({"outcome": "closed", "note": "too early"});
    until("the doubt", || {
        m.farebox.count("ledger", "settlements WHERE delivery = 'delivered'") == 1
    })
    .await;
    m.farebox
        .admin
        .post(&format!("/v1/x402/doubts/{uncollectable}/resolution"), close)
        .await
        .fails(409, "conflict");
    let mut m = m;
    m.farebox.kill().await;
    expire_all(&m);
    m.farebox.restart().await;
    m.farebox
        .admin
        .post(&format!("/v1/x402/doubts/{uncollectable}/resolution"), json!({"outcome": "refused"}))
        .await
        .ok();

    m.edit(json!({"flow": "upfront"})).await.ok();
    settle(
        json!({"success": true, "transaction": B256::repeat_byte(1).to_string(), "network": SEPOLIA}),
    );
    m.upstream.steer("/", &[("x-status", "500")]);
    let (owed, _) = pay_on_chain(&m).await;
    until("owed", || m.farebox.count("ledger", "settlements WHERE payment = 'owed'") == 1).await;

    let tab = Tab::of(&m.farebox.admin).await;
    tab.get("/admin").await.shows("uncollectable").shows("owed");
    assert!(
        tab.confirm("/admin", RESOLVE, &[("id", &owed)], &[])
            .await
            .beside("note")
            .contains("Say how")
    );
    for id in [&owed, &uncollectable] {
        tab.confirm("/admin", RESOLVE, &[("id", id)], &[("note", "settled by hand")]).await;
        tab.get(&format!("/admin?query={id}"))
            .await
            .shows("took it off the queue. settled by hand");
    }
    tab.get("/admin").await.shows("None is in doubt");
    m.at_rest().await;
}

#[tokio::test]
async fn an_id_is_found_however_it_is_pasted_and_a_timeline_has_names_and_the_cause_of_a_failure() {
    let m = Market::with(QUICK).await;
    let (id, tab) = (m.sale().await, Tab::of(&m.farebox.admin).await);
    let look_up = async |typed: &str| {
        tab.request(Method::GET, "/admin").query(&[("query", typed)]).answer().await
    };
    let url = format!("{}/console/receipts/{id}", m.buyer.api.base);
    for typed in
        [id.to_uppercase(), format!("\"{id}\""), id.replacen('_', "_ ", 1), id[5..].into(), url]
    {
        look_up(&typed)
            .await
            .shows("Buyer Co offered 0.01 USD for “api”, which Seller Co sells")
            .hides("org_");
    }
    assert!(look_up("asdf").await.beside("query").contains("not an id"));
    look_up(&B256::ZERO.to_string()).await.shows("No payment has this id");

    let failure = async |header: (&str, &str), cause: &str| {
        let payment = m.buyer.sign(&m.url).await;
        let _ = m.buyer.paying(&m.url, &payment).header(header.0, header.1).try_answer().await;
        m.at_rest().await;
        look_up(&payment.id())
            .await
            .shows(&format!("Attempt 1 failed: {cause}."))
            .shows("The money went back to Buyer Co");
    };
    failure(("x-status", "500"), "the upstream answered 500 Internal Server Error").await;
    failure(("x-status", "504"), "the upstream answered 504 Gateway Timeout").await;
    failure(("x-break", "1"), "the upstream's answer broke off").await;
    m.upstream.hold();
    failure(("x-status", "200"), "the upstream did not answer in time").await;
}

#[tokio::test]
async fn orgs_deposits_takedowns_and_suspensions_are_made_in_the_console_and_audited() {
    let m = Market::with("[marketplace]\nfee_percent = 10").await;
    let (id, tab, page) =
        (m.sale().await, Tab::of(&m.farebox.admin).await, format!("/admin/orgs/{}", m.seller.id));
    tab.fill("/admin/orgs", "post_iam_orgs", &[], &[("name", "Third Co")]).await.shows("fbx_");
    tab.get("/admin/orgs?query=THIRD").await.shows("Third Co").hides("Seller Co");
    tab.confirm(&page, "post_ledger_deposits", &[], &[("amount", "$2"), ("ref", "invoice-7")])
        .await
        .shows("Available$2.009");
    let counted = async || {
        let page = tab.get("/admin").await;
        words(&page.body)
            .contains("Payments this month1")
            .then_some(page)
            .ok_or("not counted".into())
    };
    eventually(counted)
        .await
        .shows("Volume this month$0.01")
        .shows("Fees this month$0.001")
        .shows("Owed to orgs$2.999");

    tab.confirm(
        &page,
        "post_marketplace_listings_by_id_takedown",
        &[],
        &[("reason", "stolen data")],
    )
    .await;
    Tab::of(&m.seller.api)
        .await
        .get("/listings")
        .await
        .shows("The operator has taken it down: stolen data");
    tab.fill(&page, "delete_marketplace_listings_by_id_takedown", &[], &[]).await.shows("On sale");
    tab.confirm(&page, "patch_iam_orgs_by_id", &[("suspended", "true")], &[("reason", "fraud")])
        .await
        .shows("It is suspended");
    Tab::of(&m.seller.api).await.get("/selling").await.shows("has suspended this org");
    let lookup = format!("/admin?query={id}");
    tab.fill(&lookup, "post_x402_settlements_by_id_refunds", &[], &[("amount", PRICE)])
        .await
        .shows("The refund is made");
    m.buyer.has("1.00", "0.00").await;
    tab.confirm(&page, "post_iam_keys", &[], &[]).await.shows("fbx_");
    tab.fill(&page, "patch_iam_orgs_by_id", &[("part", "name")], &[("name", "Renamed Co")]).await;

    let audit = tab.get("/admin/audit").await;
    for record in [
        "deposit, $2.00adminRenamed Coinvoice-7",
        "listing taken downKey: admin.keyRenamed Coapistolen data",
        "listing put back",
        "refund ordered",
        "org createdKey: admin.keyThird Co",
        "org suspendedKey: admin.keyRenamed Cofraud",
        "key created",
        "from Seller Co to Renamed Co",
    ] {
        audit.shows(record);
    }
}

#[tokio::test]
async fn a_refund_on_anvil_is_verified_through_the_console() {
    let anvil = Anvil::start().await;
    let m = anvil.market(&anvil.own(&anvil.api.base)).await;
    let (page, tab) = (format!("/receipts/{}", m.sale().await), Tab::of(&m.seller.api).await);
    let refund = async |hash: &str| {
        tab.fill(
            &page,
            "post_x402_settlements_by_id_refunds",
            &[],
            &[("amount", "0.004"), ("txHash", hash)],
        )
        .await
    };
    assert!(
        refund(&B256::ZERO.to_string())
            .await
            .hides("TxHash")
            .beside("txHash")
            .contains("not confirmed")
    );
    let hash = anvil.transfer(m.seller.signer.address(), m.buyer.signer.address(), 4000).await;
    refund(&hash).await.shows("The refund is made").shows("partly refunded").shows(&hash);
}
