//! A filled topic and a stored fleet, which each trial drains from the same beginning.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::block_in_place;

use crate::baseline::{self, Shape};
use crate::bench::{self, Servers};
use crate::database::Database;
use crate::meter::{Meter, hundredths};
use crate::preload::{preload, settle};
use crate::role::{Metrics, Role, Running};
use crate::sink::Sink;
use crate::traffic::{Fleet, Reports, fill};
use crate::window::{Figures, Plan, Progress, in_time, measure};

/// 2026-09-01 09:00 in Vietnam. Admission goes by the time of receipt, which is simulated too.
pub const START: i64 = 1_788_228_000;
/// The journal is at its steady size once it has reached its bound of 16 events for each vehicle.
const WARM_UP_ROUNDS: u64 = 17;
/// Keeps a tiny fleet from driving on for years.
const MAX_ROUNDS: u64 = 20_000;
/// Java compiles the sink's code while it runs.
const SINK_WARM_UP_EVENTS: u64 = 2_000_000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The highest rate, in events/s, for which the topic must last the whole window
    #[arg(long, default_value_t = 1_000_000)]
    max_rate: u64,
    #[command(flatten)]
    pub bench: bench::Arguments,
}

#[derive(Clone, Copy)]
pub struct Trial {
    /// Without one, it is Wayfold.
    pub baseline: Option<Shape>,
    pub lanes: NonZeroUsize,
    pub is_durable: bool,
    /// The warm-up, and the timed window.
    pub lengths: (Duration, Duration),
}

pub struct Drain<'a> {
    servers: &'a Servers,
    fleet: Fleet,
    topic_events: u64,
    stored: Vec<Database>,
    trials: usize,
}

impl Trial {
    pub fn per_event(lanes: NonZeroUsize, lengths: (Duration, Duration)) -> Self {
        Self {
            baseline: Some(Shape { events_per_transaction: 1, folds_inside: true }),
            lanes,
            is_durable: true,
            lengths,
        }
    }

    pub fn batched(lanes: NonZeroUsize, events_per_transaction: usize, lengths: (Duration, Duration)) -> Self {
        Self { baseline: Some(Shape { events_per_transaction, folds_inside: false }), lanes, is_durable: true, lengths }
    }

    pub fn wayfold(lanes: NonZeroUsize, lengths: (Duration, Duration)) -> Self {
        Self { baseline: None, lanes, is_durable: true, lengths }
    }
}

impl<'a> Drain<'a> {
    pub async fn prepare(arguments: &Arguments, servers: &'a Servers, baseline: bool, wayfold: bool) -> Result<Self> {
        let (fleet, mut stored) = (arguments.bench.fleet(START), Vec::new());
        for (is_baseline, _) in [(true, baseline), (false, wayfold)].into_iter().filter(|&(_, wanted)| wanted) {
            stored.push(Database::create(is_baseline, servers).await?);
        }
        let reports = Reports::new(preload(fleet, &stored).await?.into_iter().map(|stored| stored.vehicle).collect());
        let ((warm_up, length), vehicles) = (arguments.bench.lengths(), u64::from(fleet.vehicles));
        let warm_up_events =
            (arguments.max_rate * warm_up.as_secs()).max(u64::from(wayfold) * WARM_UP_ROUNDS * vehicles);
        let topic_events = (warm_up_events + arguments.max_rate * length.as_secs()).min(MAX_ROUNDS * vehicles);
        fill(&servers.config.kafka, reports, topic_events, |shipment, record| shipment.add_event(record, None)).await?;
        for database in &stored {
            settle(&database.store).await?;
        }
        Ok(Self { servers, fleet, topic_events, stored, trials: 0 })
    }

    fn place_of(&self, trial: &Trial) -> usize {
        let place = self.stored.iter().position(|database| database.is_baseline == trial.baseline.is_some());
        place.expect("it was prepared, and its last trial is yet to come")
    }

    /// On a copy of the stored fleet.
    pub async fn run(&mut self, trial: Trial) -> Result<Figures> {
        let place = self.place_of(&trial);
        self.trials += 1;
        let copy = self.stored[place].copy(self.trials, self.servers).await?;
        self.run_on(copy, trial, false).await
    }

    /// The last trial of its kind needs no copy.
    pub async fn run_last(&mut self, trial: Trial, times_takeover: bool) -> Result<Figures> {
        let database = self.stored.remove(self.place_of(&trial));
        self.run_on(database, trial, times_takeover).await
    }

    async fn run_on(&self, mut database: Database, trial: Trial, times_takeover: bool) -> Result<Figures> {
        let settings = baseline::SETTINGS.into_iter().filter(|_| database.is_baseline);
        for setting in settings.chain((!trial.is_durable).then_some("synchronous_commit = off")) {
            database.set(setting).await?;
        }
        database.store.lane().await?.execute("checkpoint", &[]).await?;
        database.config.processor.lanes = trial.lanes;
        let start =
            || Running::start(Role::Processor, &database.config, trial.baseline, &self.servers.stack.folder.path);
        let mut figures = self.time(&database, trial, [start()?]).await?;
        database.verify(self.fleet).await.context("the design is wrong")?;
        if times_takeover {
            figures.takeover_ms =
                Some(in_time("the takeover", takeover_ms([start()?], database.setup.topic.partitions)).await?);
        }
        database.delete(self.servers).await?;
        Ok(figures)
    }

    async fn time(&self, database: &Database, trial: Trial, roles: [Running; 1]) -> Result<Figures> {
        let progress = async || {
            if database.is_baseline {
                let committed = Metrics::of(&roles).await?.get("processor_records_total") as u64;
                return Ok(Progress { committed, unflushed: 0 });
            }
            roles[0].check()?;
            let sql = "select sum(next_offset)::int8, sum(unflushed_records)::int8 from partitions";
            let sums = database.store.lane().await?.query(sql, &[]).await?;
            Ok(Progress { committed: sums[0].get::<_, i64>(0) as u64, unflushed: sums[0].get::<_, i64>(1) as u64 })
        };
        let warm_up_events = if database.is_baseline { 0 } else { WARM_UP_ROUNDS * u64::from(self.fleet.vehicles) };
        let ((warm_up, length), meter) = (trial.lengths, Meter::new(&database.store, &roles)?);
        let plan = Plan { warm_up, warm_up_events, length, topic_events: self.topic_events };
        let figures = measure(&plan, &meter, progress).await?;
        Ok(Figures { track_bytes_per_event: meter.track_bytes_per_event().await?, ..figures })
    }
}

/// It has a topic and a table of its own. Its topic lasts for a third of the highest rate.
pub async fn with_stock_sink(arguments: &Arguments, servers: &Servers) -> Result<Figures> {
    let (fleet, (warm_up, length)) = (arguments.bench.fleet(START), arguments.bench.lengths());
    let topic_events = SINK_WARM_UP_EVENTS + arguments.max_rate / 3 * (warm_up + length).as_secs();
    servers.admin.lane().await?.execute("create database sink", &[]).await?;
    let sink =
        Sink::prepare(&servers.config.kafka, &servers.stack.postgres.url_of("sink"), fleet, topic_events).await?;
    let connect = block_in_place(|| sink.start(&servers.stack))?;
    let progress = async || {
        connect.check()?;
        Ok(Progress { committed: sink.committed().await?, unflushed: 0 })
    };
    let plan = Plan { warm_up, warm_up_events: SINK_WARM_UP_EVENTS, length, topic_events };
    let figures = measure(&plan, &Meter::new(&sink.store, &[])?, progress).await?;
    block_in_place(|| drop(connect));
    sink.verify(fleet).await?;
    Ok(figures)
}

async fn takeover_ms(heir: [Running; 1], partitions: i32) -> Result<f64> {
    loop {
        let metrics = Metrics::of(&heir).await?;
        let claims = metrics.get("processor_claim_duration_seconds_count");
        if claims >= partitions.into() {
            return Ok(hundredths(metrics.get("processor_claim_duration_seconds_sum") * 1000.0 / claims));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
