//! Each role of a benchmark is a process of its own, as in production, so that its CPU time and memory are known.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;
use wayfold_api::Api;
use wayfold_gateway::{Gateway, Ports};
use wayfold_localstack::{Child, Signals, free_port, write_private};
use wayfold_service::config::loopback;
use wayfold_service::http::loopback_client;
use wayfold_service::listen::Listener;
use wayfold_service::{Config, run_role};

use crate::baseline::{self, Shape};

const SHOWN_WARNINGS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Role {
    Gateway,
    Processor,
    Worker,
    Api,
}

#[derive(clap::Args)]
pub struct Arguments {
    role: Role,
    order: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Order {
    config: Config,
    /// Takes the processor's place.
    baseline: Option<Shape>,
}

pub fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

/// The child's side. It reads no settings from variables, which might name the user's own database.
pub fn run(Arguments { role, order }: &Arguments) -> Result<()> {
    #[cfg(feature = "sabotage")]
    if let Ok(guard) = std::env::var("DRILL_WITHOUT") {
        serde_json::from_value::<wayfold_journey::Guard>(guard.into()).context("DRILL_WITHOUT")?.switch_off();
    }
    let Order { config, baseline } = &serde_json::from_slice(&std::fs::read(order)?)?;
    run_role(&name(role), config, async |health, shutdown| match (role, baseline) {
        (Role::Gateway, _) => Gateway::new(config)?.run(Ports::bind(config)?, health, shutdown).await,
        (Role::Processor, None) => wayfold_processor::run(config, health, shutdown).await,
        (Role::Processor, Some(shape)) => baseline::run(config, *shape, health, shutdown).await,
        (Role::Worker, _) => wayfold_worker::run(config, health, shutdown).await,
        (Role::Api, _) => {
            Api::new(config)?.run(Listener::bind(config.api.port(), "api", &config.tls)?, health, shutdown).await
        }
    })
}

/// The parent's side. Returns once the child serves its health.
pub fn spawn(role: Role, config: Config, baseline: Option<Shape>, log: &Path) -> Result<Child> {
    let order = log.with_extension("json");
    write_private(&order, &serde_json::to_string(&Order { config, baseline })?)?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["role", &name(&role)]).arg(order);
    block_in_place(|| Child::start(command, Signals::USUAL, log, "are served")).context(name(&role))
}

/// Each metric's value, summed over its labels.
#[derive(Clone, Default)]
pub struct Metrics(BTreeMap<String, f64>);

impl Metrics {
    pub fn get(&self, name: &str) -> f64 {
        self.0.get(name).copied().unwrap_or(0.0)
    }

    fn add(&mut self, exposition: &str) {
        for (series, value) in exposition.lines().filter_map(|line| line.strip_prefix("wayfold_")?.rsplit_once(' ')) {
            let name = series.split_once('{').map_or(series, |(name, _)| name);
            *self.0.entry(name.into()).or_default() += value.parse().unwrap_or(0.0);
        }
    }

    pub async fn of(roles: &[Running]) -> Result<Self> {
        let mut metrics = Self::default();
        for role in roles {
            metrics.add(&role.get("metrics").await?.error_for_status()?.text().await?);
        }
        Ok(metrics)
    }
}

/// Stops when it is dropped.
pub struct Running {
    child: Child,
    log: PathBuf,
    ops_url: String,
    client: reqwest::Client,
}

impl Running {
    pub fn start(role: Role, config: &Config, baseline: Option<Shape>, folder: &Path) -> Result<Self> {
        let mut config = config.clone();
        config.ops.listen = loopback(free_port(None)?);
        config.ops.log = "wayfold=warn,wayfold_service=info,wayfold_service::kafka=off".into();
        let ops_url = format!("http://{}", config.ops.listen);
        let log = folder.join(format!("{}.log", name(&role)));
        let child = spawn(role, config, baseline, &log)?;
        Ok(Self { child, log, ops_url, client: loopback_client() })
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.child.is_running(), "a role has stopped:\n{}", std::fs::read_to_string(&self.log)?);
        Ok(())
    }

    async fn get(&self, route: &str) -> Result<reqwest::Response> {
        self.check()?;
        Ok(self.client.get(format!("{}/{route}", self.ops_url)).send().await?)
    }

    pub async fn ready(&self) -> Result<()> {
        while !self.get("readyz").await?.status().is_success() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let logged = std::fs::read_to_string(&self.log).unwrap_or_default();
        let warnings = logged.lines().filter(|line| !line.contains(" INFO "));
        warnings.take(SHOWN_WARNINGS).for_each(|line| eprintln!("  {line}"));
    }
}
