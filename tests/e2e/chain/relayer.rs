//! One relayer key under load, failed sends, low fees, crashes and reorganisations.

use std::{cell::Cell, collections::BTreeMap};

use futures_util::{StreamExt, future::join_all, stream};

use super::*;

async fn behind_a_relay(settings: &str) -> (Anvil, Relay, Market) {
    let anvil = Anvil::start().await;
    let relay = Relay::to(&anvil.api.base).await;
    let m = anvil.market(&format!("{RECONCILE_OFTEN}{}{settings}", anvil.own(&relay.url))).await;
    (anvil, relay, m)
}

async fn pending(anvil: &Anvil) -> Value {
    eventually(async || {
        let pool = anvil.api.node("txpool_content", json!([])).await;
        let of_relayer = ["pending", "queued"]
            .into_iter()
            .find_map(|kind| pool[kind].as_object()?.values().next());
        Ok(of_relayer
            .ok_or("nothing is pending")?
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .clone())
    })
    .await
}

#[tokio::test]
async fn twenty_payments_at_once_settle_though_sends_fail() {
    let (anvil, relay, m) = behind_a_relay("").await;
    let mut faults =
        vec![node_error(200, -32000, "no"), Reaction::Say(502, String::new()), Reaction::Drop];
    relay.rule(move |call, _| {
        if call == "eth_sendRawTransaction" {
            faults.pop().unwrap_or(Reaction::Pass)
        } else {
            Reaction::Pass
        }
    });
    for sales in [20, 40] {
        join_all((0..20).map(|_| m.buyer.buy(&m.url)))
            .await
            .iter()
            .for_each(|answer| drop(answer.paid()));
        anvil.has_sold(&m, sales).await;
    }
    assert!(anvil.relayed().await < 40);
}

#[tokio::test]
async fn a_payment_that_the_node_will_not_take_blocks_no_other() {
    let (anvil, relay, m) = behind_a_relay("").await;
    for (sales, words) in [(19, "oversized data"), (38, "words that we do not know")] {
        let banned = m.buyer.sign(&m.url).await;
        let nonce = text(&banned.0["payload"]["authorization"]["nonce"]);
        relay.rule(move |call, body| {
            match call == "eth_sendRawTransaction" && body.to_string().contains(&nonce[2..]) {
                true => node_error(200, -32000, words),
                false => Reaction::Pass,
            }
        });
        let others = join_all((0..19).map(|_| m.buyer.buy(&m.url)));
        let (refused, others) = tokio::join!(m.buyer.pay(&m.url, &banned), others);
        assert_ne!(refused.status, 200);
        others.iter().for_each(|answer| drop(answer.paid()));
        anvil.has_sold(&m, sales).await;
    }
}

#[tokio::test]
async fn a_node_that_is_busy_or_wants_a_higher_fee_costs_no_empty_transaction_and_splits_no_batch()
{
    let (anvil, relay, m) = behind_a_relay("").await;
    let mut sales = 0;
    for refusal in [
        node_error(429, -32000, "Your app has exceeded its capacity"),
        node_error(200, -32007, "100/second reached"),
        node_error(200, -32000, "transaction gas price below minimum"),
    ] {
        let mut since = None;
        relay.rule(move |call, _| {
            let refuses = call == "eth_sendRawTransaction"
                && since.get_or_insert_with(std::time::Instant::now).elapsed().as_millis() < 1_500;
            if refuses { refusal.clone() } else { Reaction::Pass }
        });
        let answers = join_all((0..10).map(|_| m.buyer.buy(&m.url))).await;
        answers.iter().for_each(|answer| drop(answer.paid()));
        sales += 10;
        anvil.has_sold(&m, sales).await;
    }
    // Every transaction carried payments, and none was sent a second time to be tried alone.
    let carriers: std::collections::BTreeSet<_> =
        anvil.used().await.into_iter().map(|used| used.1).collect();
    assert_eq!(anvil.relayed().await, carriers.len() as u64);
    assert_eq!(m.farebox.count("facilitator", "flights WHERE body LIKE '%\"alone\":true%'"), 0);
    assert!(
        m.farebox.count("facilitator", "flights WHERE body LIKE '%\"hashes\":[\"0x%\",\"0x%'") > 0
    );
}

#[tokio::test]
async fn in_a_batch_one_bad_payment_fails_alone_and_a_settlement_waits_for_its_depth() {
    let (anvil, _relay, m) = behind_a_relay("confirmations = 2").await;
    let mine = async || drop(anvil.api.node("evm_mine", json!([])).await);
    let (short, terms) = (new_signer(), m.buyer.sign(&m.url).await);
    anvil.mint(short.address(), CENT).await;
    anvil.api.node("evm_setAutomine", json!([false])).await;
    // Each of the two passes alone, and the payer can afford only one.
    let twins = [(); 2]
        .map(|()| terms.another(&short).resigned(&short, |signed| signed.from = short.address()));
    let payments: Vec<_> = (0..8).map(|_| terms.another(&m.buyer.signer)).chain(twins).collect();
    let (answers, done) =
        (join_all(payments.iter().map(|payment| m.buyer.pay(&m.url, payment))), Cell::new(false));
    let (answers, ()) = tokio::join!(async { (answers.await, done.set(true)).0 }, async {
        until("the batch", || m.farebox.count("facilitator", "payments") >= 9).await;
        pending(&anvil).await;
        mine().await;
        tokio::time::sleep(std::time::Duration::from_millis(600)).await;
        assert_eq!(m.upstream.count(), 0);
        eventually(async || (mine().await, done.get().then_some(()).ok_or("unanswered".into())).1)
            .await;
    });
    let mut statuses: Vec<_> = answers.iter().map(|answer| answer.status).collect();
    statuses[8..].sort_unstable();
    assert_eq!(statuses, [[200; 9].as_slice(), &[402]].concat(), "{answers:?}");
    assert_eq!(anvil.balance(m.seller.signer.address()).await, 9 * CENT);
}

#[tokio::test]
async fn a_stuck_transaction_is_replaced_with_higher_fees_up_to_the_cap() {
    let (anvil, _relay, m) = behind_a_relay("stuck_after_ms = 100\nmax_fee_gwei = 5").await;
    anvil.api.node("evm_setAutomine", json!([false])).await;
    let (answer, last) = tokio::join!(m.buyer.buy(&m.url), async {
        until("the cap", || m.farebox.log().contains("stuck at max_fee_gwei")).await;
        let last = pending(&anvil).await;
        anvil.api.node("evm_mine", json!([])).await;
        last
    });
    assert!((4_500_000_000..=5_000_000_000).contains(&quantity(&last["maxFeePerGas"])), "{last}");
    assert_eq!((answer.paid(), anvil.relayed().await), (text(&last["hash"]), 1));
}

#[tokio::test]
async fn a_payment_that_fails_on_chain_after_its_simulation_is_refused() {
    let (anvil, relay, m) = behind_a_relay("").await;
    let release = tokio_util::sync::CancellationToken::new();
    relay.on("eth_sendRawTransaction", Reaction::After(release.clone()));
    let (answer, ()) = tokio::join!(m.buyer.buy(&m.url), async {
        until("the send", || relay.count("eth_sendRawTransaction") == 1).await;
        assert_eq!(m.farebox.count("facilitator", "flights"), 1);
        anvil.drain(m.buyer.signer.address()).await;
        release.cancel();
    });
    answer.rechallenges("insufficient_funds");
    assert_eq!((m.upstream.count(), anvil.relayed().await), (0, 1));
}

#[tokio::test]
async fn five_hundred_payments_through_a_kill_and_a_reorg_are_each_on_chain_once() {
    let anvil = Anvil::start().await;
    let mut m = anvil.market(&format!("{RECONCILE_OFTEN}{}", anvil.own(&anvil.api.base))).await;
    anvil.mint(m.buyer.signer.address(), 400 * CENT).await;
    let (terms, served) = (m.buyer.sign(&m.url).await, Cell::new(0));
    let Market { farebox, buyer, url, .. } = &mut m;
    let buy = async |_| {
        let payment = terms.another(&buyer.signer);
        let send = async || {
            let answer = buyer
                .paying(url, &payment)
                .header("idempotency-key", payment.id())
                .body(payment.id())
                .try_answer()
                .await;
            let answer = answer.map_err(|error| error.to_string())?;
            if answer.status == 200 { Ok(answer) } else { Err(answer.body) }
        };
        let transaction = eventually(send).await.paid();
        served.set(served.get() + 1);
        (text(&payment.0["payload"]["authorization"]["nonce"]), transaction)
    };
    let faults = async {
        until("150 sales", || served.get() >= 150).await;
        until("a send", || farebox.count("facilitator", "payments WHERE state = 'sent'") > 0).await;
        farebox.kill().await;
        farebox.restart().await;
        until("300 sales", || served.get() >= 300).await;
        // anvil does not hold its miner back during a reorganisation, and then keeps a stale block.
        anvil.api.node("evm_setAutomine", json!([false])).await;
        anvil.api.node("evm_mine", json!([])).await;
        anvil.api.node("anvil_reorg", json!([4, []])).await;
        anvil.api.node("evm_setAutomine", json!([true])).await;
    };
    let (told, ()) = tokio::join!(
        stream::iter(0..500).map(buy).buffer_unordered(50).collect::<BTreeMap<_, _>>(),
        faults
    );

    let used = eventually(async || {
        Some(anvil.used().await).filter(|used| used.len() >= 500).ok_or("not all on chain".into())
    })
    .await;
    assert!(m.farebox.log().contains("a reorganisation dropped"));
    assert_eq!((used.len(), &BTreeMap::from_iter(used.clone())), (500, &told));
    rows(&m, 500, "payment = 'cleared'").await;
    let recorded = m.farebox.sql("ledger", "SELECT nonce, tx_hash FROM settlements ORDER BY nonce");
    assert!(recorded.into_iter().eq(told.iter().map(|(nonce, hash)| format!("{nonce}|{hash}"))));
    assert_eq!(anvil.balance(m.seller.signer.address()).await, 500 * CENT);
    println!(
        "{} transactions, {} calls to the upstream",
        anvil.relayed().await,
        m.upstream.count()
    );
}

#[tokio::test]
async fn a_node_that_lags_for_a_while_does_not_turn_a_payment_into_a_refusal() {
    let (anvil, relay, m) = behind_a_relay("").await;
    let (before, mut lag) =
        (anvil.api.node("eth_getBlockByNumber", json!(["latest", false])).await, 12);
    relay.rule(move |call, body| {
        let result = match call {
            "eth_getBlockByNumber" if body["params"][0] == "latest" => before.clone(),
            "eth_getBlockByNumber" | "eth_getTransactionReceipt" if lag > 0 => {
                (Value::Null, lag -= 1).0
            }
            _ => return Reaction::Pass,
        };
        Reaction::Say(200, json!({"jsonrpc": "2.0", "id": 1, "result": result}).to_string())
    });
    m.buyer.buy(&m.url).await.paid();
    assert_eq!(anvil.relayed().await, 1);
}
