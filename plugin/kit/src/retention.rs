//! Deletes the records that have outlived `retention_days`.

use std::time::Duration;

use crate::{Context, clock::DAY_MS, db::Db, params};

const EVERY: Duration = Duration::from_secs(60 * 60);

const STEP: u32 = 1000;

impl Context {
    /// Runs `sql` soon and then each hour, until it changes no more rows. It gets the time before which
    /// records go as `$1`, and the most rows to change at once as `$2`.
    pub fn retire(&self, db: &Db, sql: &'static str) {
        let (db, clock, days) = (db.clone(), self.clock.clone(), self.config.retention_days);
        // Reconcile goes first, since after a long stop it may need an old record.
        let pause = self.config.x402.reconcile_interval_ms.duration() * 12;
        let tidy = async move {
            tokio::time::sleep(pause).await;
            loop {
                let before_ms = clock.wall_ms() - i64::from(days.get()) * DAY_MS;
                match db
                    .write(["retention".into()], move |db| db.run(sql, params![before_ms, STEP]))
                    .await
                {
                    Ok(changed) if changed == STEP as usize => continue,
                    Ok(_) => {}
                    Err(error) => tracing::warn!(
                        app = error.app,
                        cause = error.cause,
                        "old records stay for now"
                    ),
                }
                tokio::time::sleep(EVERY).await;
            }
        };
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(tidy));
    }
}
