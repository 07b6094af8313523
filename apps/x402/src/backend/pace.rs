//! Spaces out the questions that the rail asks a provider about unfinished payments. An outage
//! leaves many of them, and a provider that limits our rate would then refuse new payments too.

use std::{collections::HashMap, time::Duration};

use farebox_kit::Context;
use farebox_wire::SettlementId;
use parking_lot::Mutex;

/// The pause between two questions about one payment grows to this many of the first.
const MAX_PAUSES: i64 = 15;
/// A buyer's pauses are this many times shorter than the reconcile interval.
const BUYER_HASTE: i64 = 20;
/// Past this many payments in one lane, a further one is only held to the lane's rate.
const MAX_REMEMBERED: usize = 100_000;

/// Who asks. Each has a queue of its own, called a lane, so that reconcile never keeps a waiting buyer from an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Inquirer {
    Buyer,
    Reconcile,
}

/// The lanes of every network.
pub struct Pace {
    lanes: Mutex<HashMap<(String, Inquirer), Lane>>,
    context: Context,
}

#[derive(Default)]
struct Lane {
    free_at_ms: i64,
    asked: HashMap<SettlementId, Asked>,
}

#[derive(Default)]
struct Asked {
    /// The next pause, counted in first pauses.
    pauses: i64,
    again_at_ms: i64,
    wanted_at_ms: i64,
}

/// A lane's timers.
#[derive(Clone, Copy)]
struct Timing {
    /// Between any two questions.
    gap_ms: i64,
    /// The first pause for one payment, and the longest wait for a turn.
    pause_ms: i64,
}

impl Lane {
    /// How long to wait before asking about `id`. None if it is to be left for later.
    fn book(&mut self, id: SettlementId, timing: Timing, now_ms: i64) -> Option<i64> {
        let (waiting, mut spare) = (self.asked.len(), Asked::default());
        let asked = match waiting < MAX_REMEMBERED || self.asked.contains_key(&id) {
            true => self.asked.entry(id).or_default(),
            false => &mut spare,
        };
        asked.wanted_at_ms = now_ms;
        let at_ms = self.free_at_ms.max(now_ms);
        if now_ms < asked.again_at_ms || at_ms > now_ms + timing.pause_ms.max(timing.gap_ms) {
            return None;
        }
        // Long enough for each of the others to have a turn. Reconcile rests half of the time.
        let round_ms = 2 * timing.gap_ms * waiting.saturating_sub(1) as i64;
        asked.again_at_ms = at_ms + round_ms.max(timing.pause_ms * asked.pauses);
        asked.pauses = MAX_PAUSES.min(asked.pauses * 2 + 1);
        self.free_at_ms = at_ms + timing.gap_ms;
        Some(at_ms - now_ms)
    }
}

impl Pace {
    pub fn new(context: &Context) -> Self {
        Self { lanes: Mutex::default(), context: context.clone() }
    }

    /// Waits for a turn to ask the provider of `network` about a payment, at up to `rate` questions
    /// a second. False if no turn is near.
    pub async fn take_turn(
        &self,
        network: &str,
        rate: Option<u32>,
        id: SettlementId,
        inquirer: Inquirer,
    ) -> bool {
        let Some(rate) = rate else { return true };
        let haste = if inquirer == Inquirer::Buyer { BUYER_HASTE } else { 1 };
        let timing =
            Timing { gap_ms: 1000 / i64::from(rate), pause_ms: self.interval_ms() / haste };
        let booked = {
            let mut lanes = self.lanes.lock();
            let lane = lanes.entry((network.to_owned(), inquirer)).or_default();
            lane.book(id, timing, self.context.clock.steady_ms())
        };
        let Some(wait_ms) = booked else { return false };
        let wait = tokio::time::sleep(Duration::from_millis(wait_ms as u64));
        self.context.stopping.run_until_cancelled(wait).await.is_some()
    }

    /// Forgets the payments that nobody has wanted to ask about for a while.
    pub fn forget_turns(&self) {
        let since_ms = self.context.clock.steady_ms() - MAX_PAUSES * self.interval_ms();
        for lane in self.lanes.lock().values_mut() {
            lane.asked.retain(|_, asked| asked.wanted_at_ms >= since_ms);
        }
    }

    fn interval_ms(&self) -> i64 {
        self.context.config.x402.reconcile_interval_ms.0 as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMING: Timing = Timing { gap_ms: 500, pause_ms: 5_000 };

    /// When each of `count` payments is asked about, in half an hour of reconcile passes.
    fn questions(count: u8) -> Vec<(i64, u8)> {
        let (mut lane, mut asked, mut now_ms) = (Lane::default(), Vec::new(), 0);
        while now_ms < 1_800_000 {
            for id in 0..count {
                let wait_ms = lane.book(SettlementId([id; 32]), TIMING, now_ms);
                asked.extend(wait_ms.map(|wait_ms| (now_ms + wait_ms, id)));
            }
            now_ms = asked.last().map_or(0, |last| last.0).max(now_ms) + TIMING.pause_ms;
        }
        asked
    }

    #[test]
    fn the_pause_for_one_payment_grows_to_a_limit() {
        let pauses: Vec<_> =
            questions(1).array_windows().map(|[a, b]| (b.0 - a.0) / 1000).collect();
        assert_eq!(pauses[..7], [5, 5, 15, 35, 75, 75, 75]);
    }

    #[test]
    fn many_payments_keep_to_the_rate_and_each_gets_its_turns() {
        let asked = questions(250);
        assert!(asked.array_windows().all(|[a, b]| b.0 - a.0 >= TIMING.gap_ms));
        for id in 0..250 {
            assert!(asked.iter().filter(|question| question.1 == id).count() >= 5, "{id}");
        }
    }
}
