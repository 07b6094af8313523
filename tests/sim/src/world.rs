//! The processes and their stores, and the verdict.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use axum::Router;
use farebox_kit::{
    Config, Context, Settle,
    config::Millis,
    db::{Conn, Db},
    params,
};
use farebox_ledger::Books;
use farebox_plane::{Absent, Rail};
use farebox_wire::{Address, SettlementId, Usd};
use farebox_x402::{RailService, backend::LedgerBackend, sql::Sql};
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    Run, buyers,
    chaos::{Chaos, Life},
    links::Link,
    office::{self, Office},
    witness::Witness,
};

pub const SELLER: &str = "seller";
pub const OPERATOR: &str = "operator";
pub const PARTNER: &str = "partner";
pub const PAYEE: Address = Address::repeat_byte(0x11);

pub struct World {
    pub chaos: Arc<Chaos>,
    pub store: Sql,
    pub ledger: Db,
    pub books: Arc<Books>,
    pub on_chain: Mutex<BTreeSet<SettlementId>>,
    pub rail: Mutex<(Arc<dyn Rail>, CancellationToken)>,
    /// The operations of the rail that is running.
    pub routes: Mutex<Router>,
    pub office: Office,
    pub gateway: Mutex<Option<(Settle, Life)>>,
    pub witness: Witness,
    /// Payments that were answered with a new challenge, which promises that they cost nothing.
    pub rechallenged: Mutex<Vec<SettlementId>>,
    violations: Mutex<Vec<String>>,
}

fn context(chaos: &Arc<Chaos>, host_run: u32) -> Context {
    let mut config = Config::default();
    config.x402.handler_timeout_ms = Millis(3_000);
    config.x402.lease_ms = Millis(60_000);
    config.x402.refund_window_ms = Millis(90_000);
    config.x402.reconcile_interval_ms = Millis(4_000);
    let mut context =
        Context::new("".into(), config, "http://sim".into(), format!("run {host_run}"));
    context.clock = chaos.clock();
    context
}

fn sqlite(db: Conn<'_>) -> &rusqlite::Connection {
    let Conn::Sqlite(db) = db else { unreachable!("the simulation's stores are in memory") };
    db
}

pub async fn simulate(seed: u64) -> Run {
    let chaos = Chaos::new(seed);
    let ledger = Db::in_memory(farebox_ledger::SCHEMA).unwrap();
    let world = Arc::new(World {
        store: Sql::open(Db::in_memory(farebox_x402::sql::SCHEMA).unwrap()).await.unwrap(),
        books: Arc::new(Books::open(ledger.clone(), &context(&chaos, 0)).await.unwrap()),
        rail: Mutex::new((Arc::new(Absent), CancellationToken::new())),
        chaos: chaos.clone(),
        ledger,
        on_chain: Mutex::default(),
        routes: Mutex::default(),
        office: Office::default(),
        gateway: Mutex::default(),
        witness: Witness::default(),
        rechallenged: Mutex::default(),
        violations: Mutex::default(),
    });
    let host = tokio::spawn(world.clone().run_host());
    for _ in 0..chaos.pick(0..3) {
        let chaos = chaos.clone();
        tokio::spawn(async move {
            chaos.pause(0..30_000).await;
            chaos.jump_clock();
        });
    }
    tokio::join!(biased; buyers::shop(&world), office::work(&world));
    chaos.calm_down();
    // Late messages land, and then whatever is still open must end by itself.
    sleep(Duration::from_secs(140)).await;
    for _ in 0..60 {
        if world.count(&world.store.db, "settlements WHERE open")
            + world.count(&world.store.db, "refunds WHERE state = 'pending'")
            == 0
        {
            break;
        }
        sleep(Duration::from_secs(10)).await;
    }
    host.abort();
    office::check(&world).await;
    // These hold the world, which would otherwise never be freed.
    (world.rail.lock().0, *world.gateway.lock()) = (Arc::new(Absent), None);
    *world.routes.lock() = Router::new();
    world.verdict()
}

impl World {
    /// Keeps a rail and a gateway running. A crash takes one of them, or the host and both.
    async fn run_host(self: Arc<Self>) {
        for run in 1.. {
            let host = CancellationToken::new();
            let both = async {
                tokio::join!(biased; self.keep(&host, run, Self::start_rail), self.keep(&host, run, Self::start_gateway))
            };
            host.run_until_cancelled(both).await;
            self.chaos.pause(0..2_000).await;
        }
    }

    async fn keep(
        self: &Arc<Self>,
        host: &CancellationToken,
        run: u32,
        start: impl Fn(Arc<Link>, Context),
    ) {
        loop {
            let life = Life { chaos: self.chaos.clone(), death: host.child_token() };
            start(
                Arc::new(Link { life: life.clone(), world: self.clone() }),
                context(&self.chaos, run),
            );
            life.death.cancelled().await;
            if self.chaos.chance(0.4) {
                host.cancel();
            }
            // Now and then it stays down for longer than a lease and the refund window.
            self.chaos.pause(0..if self.chaos.chance(0.05) { 120_000 } else { 1_500 }).await;
        }
    }

    fn start_rail(link: Arc<Link>, mut context: Context) {
        let peers = &mut context.peers;
        (peers.marketplace, peers.wallets, peers.ledger) =
            (link.clone(), link.clone(), link.clone());
        tokio::spawn(async move {
            match RailService::start(
                link.clone(),
                vec![Arc::new(LedgerBackend::new(&context.peers)), link.clone()],
                &context,
            )
            .await
            {
                Ok(rail) => {
                    *link.world.routes.lock() = rail.routes();
                    *link.world.rail.lock() = (Arc::new(rail), link.life.death.clone());
                }
                Err(_) => link.life.death.cancel(),
            }
        });
    }

    fn start_gateway(link: Arc<Link>, mut context: Context) {
        context.peers.rail = link.clone();
        *link.world.gateway.lock() = Some((Settle::for_app(&context), link.life.clone()));
    }

    pub async fn fund(&self, org: &str, cents: u64) {
        assert!(
            self.books.deposit("admin", org, Usd::from_micros(cents * 10_000), org).await.unwrap()
        );
    }

    pub fn violation(&self, id: SettlementId, what: &str) {
        self.violations.lock().push(format!("{id}: {what}"));
    }

    pub fn count(&self, db: &Db, rows: &str) -> i64 {
        db.read_here(|db| db.one(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)))
            .unwrap()
            .unwrap()
    }

    /// Whether the payer is out of pocket, going by the backends and not by the rail.
    pub fn is_charged(&self, id: SettlementId) -> bool {
        let sql = "SELECT 1 FROM transfers WHERE id = ? AND state IN ('pending', 'posted')";
        self.on_chain.lock().contains(&id)
            || self.ledger.read_here(|db| db.one(sql, params![&id], |_| Ok(()))).unwrap().is_some()
    }

    fn verdict(&self) -> Run {
        let deliveries = self.witness.deliveries();
        let audited = self.store.db.read_here(|claims| { let rail = sqlite(claims);
            let mut report = self.ledger.read_here(|ledger| farebox_audit::audit(Some(rail), sqlite(ledger)).map_err(Into::into)).unwrap();
            let unrecorded = farebox_audit::check_deliveries(rail, &deliveries, &mut report)?;
            let sql = "SELECT id FROM settlements WHERE backend = 'chain' AND payment IN ('cleared', 'owed')";
            Ok((report, unrecorded, claims.all(sql, [], |row| row.get(0).map(SettlementId))?))
        });
        let (mut report, unrecorded, booked_on_chain) = audited.unwrap();

        let booked_on_chain: BTreeSet<_> = booked_on_chain.into_iter().collect();
        for id in booked_on_chain.symmetric_difference(&self.on_chain.lock()) {
            self.violation(*id, "the rail and the chain disagree on whether it moved");
        }
        for id in self.rechallenged.lock().iter().filter(|id| self.is_charged(**id)) {
            self.violation(*id, "it was refused with a new challenge, and is charged");
        }
        self.violations.lock().drain(..).for_each(|violation| report.mismatch(violation));
        if let Some(open) =
            report.payments.get("open").or(report.payments.get("redeemable")).copied()
        {
            report.mismatch(format!("{open} payments never ended"));
        }
        let mut counts = self.chaos.counts.lock().clone();
        counts.insert("unrecorded deliveries", unrecorded);
        for (name, rows) in [
            ("redirects followed", "settlements WHERE follows > 0"),
            ("redeemed for another request", "settlements WHERE handler_id IS NOT NULL"),
        ] {
            counts.insert(name, self.count(&self.store.db, rows) as u64);
        }
        Run { report, counts }
    }
}
