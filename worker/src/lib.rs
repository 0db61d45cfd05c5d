//! The worker: what happens after a partition's commit. It judges drivers across vehicles, relays the outbox, and
//! stores what gateways report. Any number may run.

mod drivers;
mod relay;
mod reports;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use wayfold_service::kafka::Tail;
use wayfold_service::{Config, Health};
use wayfold_store::Store;

use crate::relay::Relay;

const RELAY_CONNECTIONS: usize = 4;
/// How often an empty queue is looked at.
const IDLE: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);

/// Why each job is not making progress.
#[derive(Clone, Default)]
struct Faults(Arc<Mutex<BTreeMap<String, String>>>);

impl Faults {
    /// Logs an outage once, however often it is retried.
    fn note<T>(&self, job: &str, outcome: Result<T>) -> Option<T> {
        let mut faults = self.0.lock();
        match &outcome {
            Ok(_) => drop(faults.remove(job)),
            Err(error) => {
                let fault = format!("{error:#}");
                if faults.insert(job.into(), fault.clone()).as_ref() != Some(&fault) {
                    tracing::warn!(job, %fault, "paused; it will be tried again");
                }
            }
        }
        outcome.ok()
    }

    /// Runs `round` for ever. It says whether to go on at once.
    async fn repeat<F: Future<Output = Result<bool>>>(&self, job: &str, round: impl Fn() -> F) {
        loop {
            match self.note(job, round().await) {
                Some(true) => {}
                Some(false) => tokio::time::sleep(IDLE).await,
                None => tokio::time::sleep(RETRY).await,
            }
        }
    }
}

pub async fn run(config: &Config, health: &Health, shutdown: CancellationToken) -> Result<()> {
    let faults = Faults::default();
    faults.0.lock().insert("leases".into(), "the database has not answered yet".into());
    let watched = faults.clone();
    health.unready_when(move || watched.0.lock().first_key_value().map(|(job, fault)| format!("{job}: {fault}")));
    let (store, relay) = (Store::new(config.database.url()?, 2)?, Arc::new(Relay::new(config, faults.clone())?));
    let watched = Arc::downgrade(&relay);
    health.dead_when(move || watched.upgrade()?.publisher.fatal_error());
    tracing::info!("the worker is running");
    let memory = tokio::sync::Mutex::default();
    let round = || async { drivers::judge_next(&store, &mut *memory.lock().await, config.warnings).await };
    let judging = faults.repeat("drivers", round);
    let tail = tokio::sync::Mutex::new(Tail::new(&config.kafka, &config.kafka.report_topic, 0)?);
    let storing = faults.repeat("reports", || async { reports::apply_next(&store, &mut *tail.lock().await).await });
    tokio::join!(shutdown.run_until_cancelled(judging), shutdown.run_until_cancelled(storing), relay.run(&shutdown));
    Ok(())
}
