//! The processor: Kafka in, PostgreSQL out.
//!
//! One thread ([`consume`]) reads the group's partitions into a [`Feed`] each. One task for each partition
//! (`worker`) claims it, folds batches into its memory (`partition`, which does no I/O) and commits them in a
//! `convoy` with others. Only then does the feed learn that the offset may be committed. Between batches, the task works off
//! its `corrections`.

mod convoy;
mod corrections;
mod expiry;
mod feed;
mod isolate;
mod load;
mod offsets;
mod partition;
mod pulses;
mod reader;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
pub use feed::{Feed, Record, Records};
pub use load::flush;
use parking_lot::Mutex;
pub use reader::consume;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use wayfold_service::kafka::Publisher;
use wayfold_service::{Allowance, Config, Health};
use wayfold_store::{Error, Setup, Store};

use crate::convoy::Convoys;
use crate::offsets::Offsets;
use crate::partition::budget;
use crate::pulses::Pulses;

const SETUP_RETRY: Duration = Duration::from_secs(1);
const LAW_POLL: Duration = Duration::from_millis(500);
/// Each blocks a thread, and every thread that the runtime has once started keeps memory of its own.
const QUESTIONS_AT_ONCE: usize = 2;
/// After this it is asked all the same, since those before it may be about a partition that has no leader.
const QUESTION_QUEUEING: Duration = Duration::from_secs(1);

/// What the workers of one process share.
struct Shared {
    store: Store,
    config: Config,
    /// Of the newest change to rules, zones or the registry.
    rule_generation: watch::Sender<i32>,
    /// Keeps the other lanes free for live batches.
    correction_lanes: Semaphore,
    /// The last time that a partition has taken for a small step of corrections.
    last_small_step: Mutex<Instant>,
    convoys: Convoys,
    pulses: Arc<Pulses>,
    budget: Mutex<Allowance>,
    publisher: Publisher,
    offsets: Offsets,
    asking: Arc<Semaphore>,
    /// For people who look at `partition_owner`.
    owner: String,
    faults: Faults,
}

impl Shared {
    /// For a question to Kafka, which blocks.
    async fn ask<T: Send + 'static>(
        self: Arc<Self>,
        question: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = tokio::time::timeout(QUESTION_QUEUEING, self.asking.clone().acquire_owned()).await;
        tokio::task::spawn_blocking(move || (question(&self), turn).0).await?
    }

    async fn log_end(self: Arc<Self>, partition: i32) -> Result<i64> {
        self.ask(move |shared| shared.offsets.log_end(&shared.config.kafka.topic, partition)).await
    }

    /// It may go back, since a restored database is behind what was last heard of it.
    fn note_rule_generation(&self, newest: i32) {
        self.rule_generation.send_if_modified(|known| std::mem::replace(known, newest) != newest);
    }
}

/// Why a partition is not making progress; under `None`, why none is.
type Faults = Arc<Mutex<BTreeMap<Option<i32>, String>>>;

/// Runs until `shutdown`, then finishes the open batches and leaves the group.
pub async fn run(config: &Config, health: &Health, shutdown: CancellationToken) -> Result<()> {
    let store = Store::new(config.database.url()?, config.processor.lanes.get())?;
    let (publisher, offsets) = (Publisher::new(&config.kafka)?, Offsets::new(&config.kafka)?);
    let faults = Faults::new(Mutex::new([(None, "the database has not answered yet".into())].into()));
    let watched = faults.clone();
    health.unready_when(move || {
        let faults = watched.lock();
        let (partition, fault) = faults.first_key_value()?;
        Some(partition.map_or(fault.clone(), |first| format!("{} partitions wait; {first}: {fault}", faults.len())))
    });

    let Some(setup) = shutdown.run_until_cancelled(wait_for_setup(&store)).await.transpose()? else { return Ok(()) };
    setup.check_name(&config.kafka.topic)?;
    faults.lock().clear();
    tracing::info!(topic = setup.topic.name, rules = setup.rules.name(), "the processor is joining its group");
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "localhost".into());
    let shared = Arc::new(Shared {
        config: config.clone(),
        budget: budget(config.processor.state_rows_per_s),
        owner: format!("{host}:{}", std::process::id()),
        rule_generation: watch::Sender::new(setup.rule_generation),
        correction_lanes: Semaphore::new(config.processor.correction_lanes.get().min(config.processor.lanes.get())),
        last_small_step: Mutex::new(Instant::now()),
        convoys: Convoys::start(store.clone(), config.processor.batch_events.get()),
        pulses: Pulses::follow(config)?,
        store,
        publisher,
        offsets,
        asking: Arc::new(Semaphore::new(QUESTIONS_AT_ONCE)),
        faults,
    });
    let watched = Arc::downgrade(&shared);
    health.dead_when(move || watched.upgrade()?.publisher.fatal_error());
    let for_workers = shared.clone();
    tokio::select! {
        outcome = consume(config, health, shutdown, move |feed| worker::own(for_workers.clone(), feed)) => outcome,
        () = watch_law(&shared) => Ok(()),
    }
}

/// The workers report an outage, so this need not.
async fn watch_law(shared: &Shared) {
    loop {
        tokio::time::sleep(LAW_POLL).await;
        if let Ok(newest) = async { shared.store.lane().await?.rule_generation().await }.await {
            shared.note_rule_generation(newest);
        }
    }
}

async fn wait_for_setup(store: &Store) -> Result<Setup> {
    loop {
        match store.setup().await {
            Err(Error::Unavailable(fault)) => tracing::warn!(%fault, "waiting for the database"),
            setup => return Ok(setup?),
        }
        tokio::time::sleep(SETUP_RETRY).await;
    }
}
