//! A seeded simulation of the real flow, the real `Settle` caller, the real metering app and their
//! stores, on one thread and in virtual time. `farebox-audit` judges each run.
//!
//! Prices, wallets, upstreams and a facilitator are stand-ins.
//! `FAREBOX_SEEDS=FROM..TO` picks the seeds.
#![cfg(test)]

mod buyers;
mod chain;
mod chaos;
mod handler;
mod late_reports;
mod links;
mod meters;
mod office;
mod replies;
mod toy;
mod witness;
mod world;

use std::{collections::BTreeMap, ops::Range, thread};

use farebox_audit::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What one seed did, and what the auditor made of it.
#[derive(Debug, PartialEq)]
struct Run {
    report: Report,
    counts: BTreeMap<&'static str, u64>,
}

fn run(seed: u64) -> Run {
    in_virtual_time(world::simulate(seed))
}

fn in_virtual_time<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(work)
}

fn seeds() -> Range<u64> {
    let chosen = std::env::var("FAREBOX_SEEDS").unwrap_or("0..1000".into());
    let (from, to) = chosen.split_once("..").expect("FAREBOX_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

/// Adds up the counts of `seeds`, and describes the first few that fail.
fn run_all(seeds: impl Iterator<Item = u64>) -> (BTreeMap<&'static str, u64>, Vec<String>) {
    let (mut totals, mut failures) = (BTreeMap::new(), Vec::new());
    for seed in seeds {
        let run = std::panic::catch_unwind(|| run(seed))
            .unwrap_or_else(|_| panic!("seed {seed} panicked"));
        for (name, count) in run.counts.iter().chain(&run.report.payments) {
            *totals.entry(*name).or_default() += count;
        }
        if run.report.mismatches > 0 {
            *totals.entry("failed seeds").or_default() += 1;
            if failures.len() < 3 {
                failures.push(format!(
                    "FAREBOX_SEEDS={seed}..{}\n  {}",
                    seed + 1,
                    run.report.examples.join("\n  ")
                ));
            }
        }
    }
    (totals, failures)
}

#[test]
fn no_seed_breaks_a_rule_of_money() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let workers: Vec<_> = (0..threads)
        .map(|first| thread::spawn(move || run_all(seeds().skip(first).step_by(threads))))
        .collect();
    let (mut totals, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for worker in workers {
        let (counts, failed) = worker.join().unwrap();
        counts.into_iter().for_each(|(name, count)| *totals.entry(name).or_default() += count);
        failures.extend(failed);
    }
    println!("seeds {:?}: {totals:#?}", seeds());
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    if seeds().count() >= 1000 {
        for reached in [
            "delivered",
            "refused",
            "covered",
            "refunded",
            "owed",
            "crashes",
            "replays",
            "collected",
            "released unpaid",
            "uncollectable",
            "unrecorded deliveries",
            "refunds",
            "refunds for want of funds",
            "refunds of too much",
            "payouts paid",
            "payouts rejected",
            "over budget",
            "shared payments",
            "broken bodies",
            "redirects followed",
            "redeemed for another request",
            "renewals",
            "refusals that land later",
            "credits bought",
            "debts paid",
            "partial captures",
            "partial captures on the chain",
            "maximums given back",
            "maximums carried on",
        ] {
            assert!(
                totals.get(reached).is_some_and(|count| *count > 0),
                "no seed reached: {reached}"
            );
        }
    }
}

#[test]
fn a_doubt_whose_lease_ran_out_unrecorded_reaches_the_operator() {
    assert_eq!(run_all([3347, 4893].into_iter()).1, [""; 0]);
}

#[test]
fn a_seed_runs_the_same_way_every_time() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed), "seed {seed}");
    }
}
