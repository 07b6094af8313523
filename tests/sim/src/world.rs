//! The processes and their stores, and the verdict.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::Router;
use farebox_kit::{
    App, Config, Context, Settle,
    config::Millis,
    db::{Conn, Db},
    params,
};
use farebox_ledger::Books;
use farebox_metering::{MeteringApp, Upstreams};
use farebox_plane::{Absent, Rail};
use farebox_wire::{Address, SettlementId, Usd};
use farebox_x402::{
    RailService, WaysToPay,
    backend::ChainBackend,
    store::sql::{self, Sql},
};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Run, buyers,
    chain::{self, CHAIN, Chain},
    chaos::{Chaos, Life},
    links::Link,
    meters::{self, Answers},
    office::{self, Office},
    witness::Witness,
};

pub const SELLER: &str = "seller";
pub const OPERATOR: &str = "operator";
pub const PARTNER: &str = "partner";
pub const PAYEE: Address = Address::repeat_byte(0x11);

pub struct World {
    pub chaos: Arc<Chaos>,
    pub store: Arc<Sql>,
    pub books: Arc<Books>,
    pub meters: Db,
    pub chain: Chain,
    pub rail: Mutex<(Arc<dyn Rail>, CancellationToken)>,
    /// The same rail, and its operations once they have been needed.
    service: Mutex<Option<(Arc<RailService>, OnceLock<Router>)>>,
    pub office: Office,
    pub gateway: Mutex<Option<(Settle, Life)>>,
    pub metering: Mutex<Option<(Router, Life)>>,
    pub answers: Answers,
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
    config.x402.reconcile_interval_ms = Millis(10_000);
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
    let (world, host) = World::start(chaos.clone()).await;
    for _ in 0..chaos.pick(0..3) {
        let chaos = chaos.clone();
        tokio::spawn(async move {
            chaos.pause(0..30_000).await;
            chaos.jump_clock();
        });
    }
    tokio::join!(biased; buyers::shop(&world), office::work(&world));
    chaos.calm_down();
    // Late messages land, and then whatever is still open must end by itself. A doubt may have to outlast
    // its signature, on a clock that has been set back.
    sleep(Duration::from_secs(20)).await;
    for _ in 0..180 {
        let unfinished = [
            (&world.store.db, "settlements WHERE open"),
            (&world.store.db, "refunds WHERE state = 'pending'"),
            (&world.meters, "holds"),
            (&world.meters, "calls WHERE state = 'running'"),
        ];
        if unfinished.iter().all(|(db, rows)| world.count(db, rows) == 0) {
            break;
        }
        chain::resolve_doubts(&world).await;
        sleep(Duration::from_secs(10)).await;
    }
    office::check(&world).await;
    world.stop(host);
    world.verdict()
}

impl World {
    /// Returns the host's task too.
    pub async fn start(chaos: Arc<Chaos>) -> (Arc<Self>, JoinHandle<()>) {
        let money = Db::in_memory(sql::SCHEMA).unwrap();
        let mut of_books = context(&chaos, 0);
        of_books.peers.iam = Arc::new(crate::links::NobodySuspended);
        let world = Arc::new(Self {
            store: Sql::open(money.clone()).unwrap().into(),
            books: Arc::new(Books::open(money, &of_books).await.unwrap()),
            meters: Db::in_memory(MeteringApp.schema().unwrap()).unwrap(),
            rail: Mutex::new((Arc::new(Absent), CancellationToken::new())),
            chaos,
            chain: Chain::default(),
            service: Mutex::default(),
            office: Office::default(),
            gateway: Mutex::default(),
            metering: Mutex::default(),
            answers: Answers::default(),
            witness: Witness::default(),
            rechallenged: Mutex::default(),
            violations: Mutex::default(),
        });
        (world.clone(), tokio::spawn(world.run_host()))
    }

    pub fn stop(&self, host: JoinHandle<()>) {
        host.abort();
        // These hold the world, which would otherwise never be freed.
        (self.rail.lock().0, *self.service.lock()) = (Arc::new(Absent), None);
        (*self.gateway.lock(), *self.metering.lock()) = (None, None);
    }

    /// Keeps the three apps running. A crash takes one of them, or the host and all.
    async fn run_host(self: Arc<Self>) {
        for run in 1.. {
            let host = CancellationToken::new();
            let apps = [Self::start_rail, Self::start_gateway, Self::start_metering];
            host.run_until_cancelled(join_all(apps.map(|start| self.keep(&host, run, start))))
                .await;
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
        (peers.marketplace, peers.wallets) = (link.clone(), link.clone());
        (peers.iam, peers.ledger) = (link.clone(), link.clone());
        tokio::spawn(async move {
            let network =
                Config::parse(&format!("[[networks]]\nid = '{CHAIN}'\nfacilitator = 'http://sim'"));
            let chain =
                ChainBackend::simulated(link.clone(), &network.unwrap().networks[0], &context)
                    .await;
            let mut ways = WaysToPay::basic(link.clone(), link.world.store.clone(), &context);
            ways.backends.push(chain.unwrap());
            match RailService::start(link.clone(), ways, &context).await {
                Ok(rail) => {
                    let rail = Arc::new(rail);
                    *link.world.service.lock() = Some((rail.clone(), OnceLock::new()));
                    *link.world.rail.lock() = (rail, link.life.death.clone());
                }
                Err(_) => link.life.death.cancel(),
            }
        });
    }

    fn start_gateway(link: Arc<Link>, mut context: Context) {
        context.peers.rail = link.clone();
        *link.world.gateway.lock() = Some((Settle::for_app(&context), link.life.clone()));
    }

    fn start_metering(link: Arc<Link>, mut context: Context) {
        (context.peers.rail, context.peers.marketplace) = (link.clone(), link.clone());
        let (world, life) = (link.world.clone(), link.life.clone());
        let upstreams: Upstreams = Box::new(move |request| {
            Box::pin(meters::upstream(link.world.clone(), link.life.clone(), request))
        });
        tokio::spawn(async move {
            let started = MeteringApp::start_on(world.meters.clone(), upstreams, &context).await;
            *world.metering.lock() = Some((started.unwrap().routes, life));
        });
    }

    /// The operations of the rail that is running. They are slow to build, and seldom needed.
    pub fn rail_routes(&self) -> Router {
        let service = self.service.lock();
        let routes = service.as_ref().map(|(rail, routes)| routes.get_or_init(|| rail.routes()));
        routes.cloned().unwrap_or_default()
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
        let sql = "SELECT 1 FROM transfers WHERE id = $1 AND state IN ('pending', 'posted')
            UNION ALL SELECT 1 FROM settlements WHERE id = $1 AND captured = 0 AND payment IN ('settled', 'cleared')";
        self.chain.landed.lock().contains(&id)
            || self
                .store
                .db
                .read_here(|db| db.one(sql, params![&id], |_| Ok(())))
                .unwrap()
                .is_some()
    }

    /// Each maximum was charged what a handler stated, within its bounds, and the chain was asked for that.
    fn check_charges(&self) {
        let sql = "SELECT id, amount, captured, backend = 'ledger' FROM settlements WHERE upto IS NOT NULL AND captured IS NOT NULL";
        let read = |db: Conn<'_>| {
            db.all(sql, [], |row| {
                Ok((SettlementId(row.get(0)?), row.get(1)?, row.get(2)?, row.get(3)?))
            })
        };
        let charged: Vec<(_, u64, u64, bool)> = self.store.db.read_here(read).unwrap();
        for (id, max, captured, on_ledger) in charged {
            let bounded = |micros: u64| {
                if on_ledger || micros == 0 { micros.min(max) } else { micros.clamp(1_000, max) }
            };
            if !self.witness.charges(id).into_iter().any(|stated| bounded(stated) == captured) {
                self.violation(id, &format!("no handler charged the {captured} that it captured"));
            }
            if !on_ledger && self.chain.asked_for.lock().get(&id).copied().unwrap_or(0) != captured
            {
                self.violation(id, "the chain was asked for another amount");
            }
        }
    }

    fn verdict(&self) -> Run {
        self.check_charges();
        let deliveries = self.witness.deliveries();
        let audited = self.store.db.read_here(|claims| {
            let audit = |meters: Conn<'_>| Ok(farebox_audit::audit(sqlite(claims), Some(sqlite(meters)))?);
            let mut report = self.meters.read_here(audit).unwrap();
            let unrecorded = farebox_audit::check_deliveries(sqlite(claims), &deliveries, &mut report)?;
            let sql = "SELECT id FROM settlements WHERE backend != 'ledger' AND payment IN ('cleared', 'owed') AND captured > 0";
            Ok((report, unrecorded, claims.all(sql, [], |row| row.get(0).map(SettlementId))?))
        });
        let (mut report, unrecorded, booked_on_chain) = audited.unwrap();
        meters::check(self).into_iter().for_each(|problem| report.mismatch(problem));

        let booked_on_chain: BTreeSet<_> = booked_on_chain.into_iter().collect();
        for id in booked_on_chain.symmetric_difference(&self.chain.landed.lock()) {
            self.violation(*id, "the rail and the chain disagree on whether it moved");
        }
        for id in self.rechallenged.lock().iter().filter(|id| self.is_charged(**id)) {
            self.violation(*id, "it was refused with a new challenge, and is charged");
        }
        self.violations.lock().drain(..).for_each(|violation| report.mismatch(violation));
        let sql = "SELECT id, payment || ', ' || delivery || ', ' || backend || ', ' || coalesce(bill, 'no bill')
            FROM settlements WHERE open";
        let open = self.store.db.read_here(|db| {
            db.all(sql, [], |row| Ok((SettlementId(row.get(0)?), row.get::<String>(1)?)))
        });
        for (id, state) in open.unwrap() {
            report.mismatch(format!("{id}: it never ended ({state})"));
        }
        let mut counts = self.chaos.counts.lock().clone();
        counts.insert("unrecorded deliveries", unrecorded);
        for (name, rows) in [
            ("redirects followed", "settlements WHERE follows > 0"),
            ("partial captures", "settlements WHERE captured BETWEEN 1 AND amount - 1"),
            (
                "partial captures on the chain",
                "settlements WHERE captured BETWEEN 1 AND amount - 1 AND backend != 'ledger'",
            ),
            (
                "maximums given back",
                "settlements WHERE upto IS NOT NULL AND payment = 'refused' AND attempts > 0",
            ),
            ("maximums carried on", "settlements WHERE upto IS NOT NULL AND follows > 0"),
            ("redeemed for another request", "settlements WHERE handler_id IS NOT NULL"),
            ("debts paid", "settlements WHERE bill ->> 'buys' = 'debt' AND payment = 'cleared'"),
            (
                "credits bought",
                "settlements WHERE bill ->> 'buys' = 'credits' AND payment = 'cleared'",
            ),
        ] {
            counts.insert(name, self.count(&self.store.db, rows) as u64);
        }
        Run { report, counts }
    }
}
