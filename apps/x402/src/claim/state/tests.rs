use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

fn any_event(rng: &mut StdRng) -> Event {
    let (call, attempt, yes) =
        (rng.random_range(0..2), rng.random_range(0..5), rng.random_bool(0.3));
    let holder = LeaseHolder { reporter: rng.random_bool(0.9).then(String::new), call, key: None };
    match rng.random_range(0..30) {
        0 | 1 => Event::Dispatch { call },
        2..=4 => Event::Settle {
            captured: Usd::from_micros(1),
            tx_hash: None,
            response: None,
            holder: rng.random_bool(0.8).then_some(holder),
        },
        5 => [
            Event::Refuse("no".into()),
            Event::Abandon,
            Event::NotSent,
            Event::Doubt { tx_hash: yes.then(String::new) },
        ][attempt as usize % 4]
            .clone(),
        6..=9 => Event::Redeem { holder, request: None, handler_id: None },
        10 => Event::Deliver { attempt },
        11 => Event::Fail { attempt, voidable: yes },
        12 => Event::Lapse,
        13 => Event::Renew,
        14 => Event::GiveUp { voidable: yes },
        15 => Event::ServeFirst(holder),
        16 => Event::Release { sent: yes, tx_hash: None },
        17 => Event::Deliver { attempt: 1 },
        18 => Event::Record { key: None },
        19 => Event::Extend { attempt },
        20..=22 => Event::Point { attempt, target: [1; 32], get_target: None, repeats: !yes },
        23 => Event::Redirect { attempt },
        24 | 25 => Event::Follow { holder, request: [1; 32], is_cheaper: yes },
        26 if yes => Event::Conclude,
        28 => Event::Charge { attempt: attempt % 3, due: Usd::from_micros(call as u64) },
        29 => Event::Carry { attempt: attempt % 3, target: [1; 32], get_target: None },
        27 if yes => Event::Retime { refund_at_ms: call },
        _ => Event::Close,
    }
}

fn check_step(
    state: &Progress,
    event: &Event,
    next: &Progress,
    now_ms: i64,
) -> Result<(), &'static str> {
    let require = |holds: bool, rule| holds.then_some(()).ok_or(rule);
    require(
        state.is_open() || state.payment == PaymentState::Owed,
        "a closed claim never changes",
    )?;
    require(
        next.version == state.version + 1 && next.attempts <= MAX_ATTEMPTS + next.served.follows,
        "counts go up by one",
    )?;
    require(next.served.hops <= MAX_HOPS, "a payment follows three redirects at most")?;
    require(
        next.served.follows == state.served.follows
            || state.served.target.is_some() && next.served.target.is_none(),
        "a redirect is followed once",
    )?;
    require(
        (state.payment, state.delivery) != (PaymentState::Settled, DeliveryState::Redirected)
            || next.payment == PaymentState::Settled,
        "a redirect that was paid for and sent is not given back",
    )?;
    require(
        next.due == state.due || state.due.is_none() && state.payment == PaymentState::Unsent,
        "a charge is stated once, before its money is sent",
    )?;
    if next.attempts > state.attempts {
        require(
            next.payment == PaymentState::Settled || next.on_credit,
            "only credit serves unpaid",
        )?;
        // A handler that has named a target has finished.
        let held = state.status(now_ms) == ClaimStatus::InFlight && state.served.target.is_none();
        require(
            !held || state.payment == PaymentState::Dispatched && !state.on_credit,
            "one handler runs at a time",
        )?;
    }
    if state.delivery == DeliveryState::Delivered {
        let returned = matches!(next.payment, PaymentState::Voiding | PaymentState::Owed);
        require(
            next.delivery == DeliveryState::Delivered
                && next.attempts == state.attempts
                && !returned,
            "a delivery is final",
        )?;
    }
    let unpaid = next.delivery == DeliveryState::Delivered && next.settled_ms.is_none();
    require(!unpaid || next.on_credit, "every debt counts against the caps")?;
    require(
        !matches!(event, Event::GiveUp { .. }) || state.delivery != DeliveryState::Leased,
        "no refund under a lease",
    )?;
    require(
        next.payment != PaymentState::Refused || next.settled_ms.is_none(),
        "what was charged is not refused",
    )
}

#[test]
fn no_sequence_of_events_serves_unpaid_or_returns_what_was_delivered() {
    let (timers, mut endings) = (RailConfig::default(), std::collections::HashSet::new());
    for seed in 0..10_000 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut now = Moment { wall_ms: 0, steady_ms: 0, timers: &timers, run: "run" };
        let mut state = Progress::claimed(now);
        // A late delivery ends being owed, so only a short run ends there.
        for _ in 0..if seed % 2 == 0 { 80 } else { 25 } {
            now.steady_ms += rng.random_range(0..60_000);
            let event = any_event(&mut rng);
            let Some(next) = state.after(event.clone(), now) else { continue };
            let checked = check_step(&state, &event, &next, now.steady_ms);
            assert_eq!(checked, Ok(()), "seed {seed}: {state:?} after {event:?}");
            state = next;
        }
        endings.insert((state.payment, state.on_credit));
    }
    for payment in
        [PaymentState::Cleared, PaymentState::Voided, PaymentState::Owed, PaymentState::Refused]
    {
        assert!(endings.contains(&(payment, false)), "{payment:?}");
    }
    assert!(
        endings.contains(&(PaymentState::Cleared, true))
            && endings.contains(&(PaymentState::Refused, true))
    );
}
