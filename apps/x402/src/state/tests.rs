use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

fn any_event(rng: &mut StdRng) -> Event {
    let (call, attempt, yes) =
        (rng.random_range(0..2), rng.random_range(0..5), rng.random_bool(0.3));
    let server = Server { reporter: rng.random_bool(0.9).then(String::new), call, key: None };
    match rng.random_range(0..28) {
        0 | 1 => Event::Dispatch { call },
        2..=4 => Event::Settle {
            tx_hash: None,
            response: None,
            server: rng.random_bool(0.8).then_some(server),
        },
        5 => [
            Event::Refuse("no".into()),
            Event::Abandon,
            Event::NotSent,
            Event::Doubt { tx_hash: yes.then(String::new) },
        ][attempt as usize % 4]
            .clone(),
        6..=9 => Event::Redeem { server, request: None, handler_id: None },
        10 => Event::Deliver { attempt },
        11 => Event::Fail { attempt, voidable: yes },
        12 => Event::Lapse,
        13 => Event::Renew,
        14 => Event::GiveUp { voidable: yes },
        15 => Event::Lend(server),
        16 => Event::Release { sent: yes, tx_hash: None },
        17 => Event::Deliver { attempt: 1 },
        18 => Event::Record { key: None },
        19 => Event::Extend { attempt },
        20..=22 => Event::Point { attempt, target: [1; 32], get_target: None, repeats: !yes },
        23 => Event::Redirect { attempt },
        24 | 25 => Event::Follow { server, request: [1; 32], is_cheaper: yes },
        26 if yes => Event::Conclude,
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
    require(state.is_open() || state.payment == Payment::Owed, "a closed claim never changes")?;
    require(
        next.version == state.version + 1 && next.attempts <= MAX_ATTEMPTS + next.course.follows,
        "counts go up by one",
    )?;
    require(next.course.hops <= MAX_HOPS, "a payment follows three redirects at most")?;
    require(
        next.course.follows == state.course.follows
            || state.course.target.is_some() && next.course.target.is_none(),
        "a redirect is followed once",
    )?;
    require(
        state.delivery != Delivery::Redirected || next.payment == Payment::Settled,
        "a redirect that was sent is not given back",
    )?;
    if next.attempts > state.attempts {
        require(
            next.payment == Payment::Settled || matches!(event, Event::Lend(_)),
            "only credit serves unpaid",
        )?;
        // A handler that has named a target has finished.
        let held = state.standing(now_ms) == Standing::InFlight && state.course.target.is_none();
        require(
            !held || state.payment == Payment::Dispatched && !state.on_credit,
            "one handler runs at a time",
        )?;
    }
    if state.delivery == Delivery::Delivered {
        let returned = matches!(next.payment, Payment::Voiding | Payment::Owed);
        require(
            next.delivery == Delivery::Delivered && next.attempts == state.attempts && !returned,
            "a delivery is final",
        )?;
    }
    let unpaid = next.delivery == Delivery::Delivered && next.settled_ms.is_none();
    require(!unpaid || next.on_credit, "every debt counts against the caps")?;
    require(
        !matches!(event, Event::GiveUp { .. }) || state.delivery != Delivery::Leased,
        "no refund under a lease",
    )?;
    require(
        next.payment != Payment::Refused || next.settled_ms.is_none(),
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
    for payment in [Payment::Cleared, Payment::Voided, Payment::Owed, Payment::Refused] {
        assert!(endings.contains(&(payment, false)), "{payment:?}");
    }
    assert!(
        endings.contains(&(Payment::Cleared, true)) && endings.contains(&(Payment::Refused, true))
    );
}
