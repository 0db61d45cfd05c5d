//! What every benchmark takes: a fleet, a window, and Kafka and PostgreSQL in a folder that is deleted afterwards.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::block_in_place;
use wayfold_localstack::{Folder, Options, Stack};
use wayfold_service::kafka::ensure_topics;
use wayfold_service::telemetry::start_logs;
use wayfold_service::{Config, shutdown_on_signal};
use wayfold_store::{Store, Topic};

use crate::traffic::Fleet;

const WARM_UP: Duration = Duration::from_secs(10);
/// None of them weakens durability.
const POSTGRES_SETTINGS: [&str; 4] =
    ["max_wal_size=32GB", "wal_buffers=64MB", "wal_init_zero=off", "max_connections=600"];

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[arg(long, default_value = "100000")]
    vehicles: NonZeroU32,
    /// The timed window, after a warm-up
    #[arg(long, default_value = "20")]
    seconds: NonZeroU32,
    #[arg(long)]
    pub json: bool,
    /// Seconds between two reports of a vehicle, by its own clock
    #[arg(long, default_value = "60")]
    interval: NonZeroU16,
    /// Seconds before the timed window [default: 10, or --seconds if that is less]
    #[arg(long)]
    warm_up: Option<u32>,
    /// Of the events topic
    #[arg(long, default_value = "64")]
    partitions: NonZeroU16,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A further PostgreSQL setting
    #[arg(long, value_name = "NAME=VALUE")]
    postgres_setting: Vec<String>,
    /// Where to make the temporary data folder [default: the system's]
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub struct Servers {
    pub stack: Stack,
    /// Without a database.
    pub config: Config,
    pub topic: Topic,
    pub admin: Store,
}

impl Arguments {
    pub fn fleet(&self, start: i64) -> Fleet {
        let (vehicles, interval_s) = (self.vehicles.get(), self.interval.get().into());
        Fleet { seed: self.seed, vehicles, start, interval_s, ..Fleet::default() }
    }

    /// The warm-up, and the timed window.
    pub fn lengths(&self) -> (Duration, Duration) {
        let length = Duration::from_secs(self.seconds.get().into());
        (self.warm_up.map_or(WARM_UP.min(length), |seconds| Duration::from_secs(seconds.into())), length)
    }

    /// Runs `benchmark` until it ends or is interrupted, on servers sized for the fleet.
    pub async fn serve<T>(&self, fleet: Fleet, benchmark: impl AsyncFnOnce(&Servers) -> Result<T>) -> Result<T> {
        let mut config = Config::load(None)?;
        config.ops.log = "wayfold=warn,wayfold_service::kafka=off".into();
        start_logs(&config.ops)?;
        let shutdown = shutdown_on_signal()?;
        let dir = tempfile::tempdir_in(self.dir.clone().unwrap_or_else(std::env::temp_dir))?;
        let mut postgres_settings = vec![format!("shared_buffers={}MB", fleet.working_set_mb().max(512))];
        postgres_settings.extend(POSTGRES_SETTINGS.map(String::from).into_iter().chain(self.postgres_setting.clone()));
        eprintln!("starting Kafka and PostgreSQL");
        let options = Options { postgres_settings, ..Options::default() };
        let stack = block_in_place(|| Stack::start(Folder::lock(dir.path())?, &options))?;
        (config.kafka.brokers, config.kafka.partitions) = (stack.kafka.brokers(), self.partitions);
        (config.kafka.replicas, config.kafka.min_in_sync) = (NonZeroU16::MIN, NonZeroU16::MIN);
        let found = ensure_topics(&config).await?.events;
        let topic = Topic { name: config.kafka.topic.clone(), id: found.id, partitions: found.partitions };
        let servers = Servers { admin: Store::new(&stack.postgres.url(), 2)?, stack, config, topic };
        shutdown.run_until_cancelled(benchmark(&servers)).await.context("interrupted")?
    }
}

impl Servers {
    pub async fn postgres_version(&self) -> Result<String> {
        Ok(self.admin.lane().await?.query("show server_version", &[]).await?[0].get(0))
    }
}
