//! The fault drill: traffic through a whole deployment while a seeded schedule breaks it, and then the comparison
//! of what is stored with what was acknowledged. `docs/drill.md` describes it.

mod conversation;
mod courier;
mod deployment;
mod faults;
mod node;
mod relay;
mod rounds;
mod schedule;
mod settle;
mod stored;
mod takeover;
mod verdict;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use wayfold_journey::DAY_S;
use wayfold_service::config::Ops;
use wayfold_service::telemetry::start_logs;
use wayfold_service::{now_ms, shutdown_on_signal};

use self::deployment::Deployment;
use self::rounds::Rounds;
use self::schedule::{Fault, Kind};
use self::takeover::Takeovers;
use self::verdict::Verdict;
use crate::output::print_side_by_side;
use crate::role::name;

const SECONDS_PER_FAULT: u32 = 6;
/// How far the schedule runs on while a broker is down.
const OUTAGE_OVERLAP: Duration = Duration::from_secs(12);
/// For anything that other faults can hold up.
const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Arguments {
    /// Decides the traffic and the schedule of faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The time over which the faults are spread, without the waits for brokers to return
    #[arg(long, default_value_t = 240, value_parser = clap::value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// How many to schedule [default: one for every 6 seconds]
    #[arg(long)]
    faults: Option<u32>,
    /// Schedule these kinds alone
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<Kind>,
    #[arg(long)]
    json: bool,
    /// Where to make the data folder, which is kept after a failure [default: the system's temporary one]
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    seed: u64,
    seconds: u32,
    faults: usize,
    faults_by_kind: BTreeMap<String, usize>,
    /// Scheduled for a moment that did not come, and not among `faults`.
    faults_missed: usize,
    takeover_s: Takeovers,
    #[serde(flatten)]
    verdict: Verdict,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    start_logs(&Ops { log: "wayfold=warn,wayfold_service::kafka=off".into(), ..Ops::default() })?;
    let dir = tempfile::tempdir_in(arguments.dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let outcome = deploy_and_drill(arguments, dir.path()).await.and_then(|report| {
        match arguments.json {
            true => println!("{:#}", serde_json::to_value(&report)?),
            false => print_side_by_side([("drill".into(), &report)])?,
        }
        report.verdict.first_difference.map_or(Ok(()), |difference| bail!("{difference}"))
    });
    outcome.with_context(|| format!("seed {} failed, and its logs are in {}", arguments.seed, dir.keep().display()))
}

async fn deploy_and_drill(arguments: &Arguments, dir: &Path) -> Result<Report> {
    let shutdown = shutdown_on_signal()?;
    // The vehicles' clocks run fast, and must stay in the past however long the faults take to heal.
    let lead_s = rounds::SPEED_UP * (i64::from(arguments.seconds) + 5 * PATIENCE.as_secs() as i64);
    let first_ts = (now_ms() / 1000 - lead_s) / DAY_S * DAY_S;
    eprintln!("starting three brokers, PostgreSQL and the roles");
    let deployment = Arc::new(Deployment::start(dir, first_ts).await?);
    let (mut couriers, mut faults) = (JoinSet::new(), JoinSet::new());
    let report = shutdown.run_until_cancelled(drill(arguments, &deployment, &mut couriers, &mut faults)).await;
    // The tasks share the deployment, whose processes end only with its last holder.
    tokio::join!(couriers.shutdown(), faults.shutdown());
    report.context("interrupted")?
}

async fn drill(
    &Arguments { seed, seconds, faults: count, ref only, .. }: &Arguments,
    deployment: &Arc<Deployment>,
    couriers: &mut JoinSet<Result<()>>,
    faults: &mut JoinSet<Result<Option<Kind>>>,
) -> Result<Report> {
    let healed = CancellationToken::new();
    for rounds in Rounds::of_fleet(seed, deployment.first_ts) {
        let (deployment, healed) = (deployment.clone(), healed.clone());
        couriers.spawn(async move { courier::send(&deployment, rounds, healed.cancelled()).await });
    }
    let takeover_s = Takeovers::measure(deployment).await?;

    let count = count.unwrap_or(seconds.div_ceil(SECONDS_PER_FAULT));
    let (began, length) = (Instant::now(), Duration::from_secs(seconds.into()));
    let (mut delay, mut outage) = (Duration::ZERO, None);
    for fault in schedule::draw(seed, length, count as usize, only) {
        tokio::time::sleep_until(began + delay + fault.at).await;
        // On a busy machine Kafka needs minutes to return, and the faults meanwhile would find nothing to strike.
        if let Some((_, over)) =
            outage.take_if(|&mut (at, _)| fault.at > at + OUTAGE_OVERLAP || fault.kind.ends_brokers())
        {
            CancellationToken::cancelled_owned(over).await;
            delay = began.elapsed().saturating_sub(fault.at);
        }
        let over = CancellationToken::new();
        if fault.kind.ends_brokers() {
            outage = Some((fault.at, over.clone()));
        }
        faults.spawn(strike(deployment.clone(), fault, began, over.drop_guard()));
    }
    let (mut faults_by_kind, mut faults_missed) = (BTreeMap::new(), 0);
    while let Some(struck) = faults.join_next().await {
        match struck?? {
            Some(kind) => *faults_by_kind.entry(name(&kind)).or_default() += 1,
            None => faults_missed += 1,
        }
    }
    tokio::time::sleep_until(began + delay + length).await;
    healed.cancel();
    while let Some(sent) = couriers.join_next().await {
        sent??;
    }

    eprintln!("{:>6.1} s  all is healed; waiting for the backlog", began.elapsed().as_secs_f64());
    let unsettled = settle::wait(deployment).await?;
    eprintln!("{:>6.1} s  comparing", began.elapsed().as_secs_f64());
    let stored = stored::read(deployment).await?;
    let rules = deployment.database.lock().await.rules.clone();
    let mut verdict = Verdict::of(&deployment.record.lock(), &stored, &rules);
    verdict.first_difference = unsettled.or(verdict.first_difference);
    let faults = faults_by_kind.values().sum();
    Ok(Report { seed, seconds, faults, faults_by_kind, faults_missed, takeover_s, verdict })
}

/// Gives the fault's kind if it struck.
async fn strike(deployment: Arc<Deployment>, fault: Fault, began: Instant, _over: DropGuard) -> Result<Option<Kind>> {
    eprintln!("{:>6.1} s  {fault}", began.elapsed().as_secs_f64());
    let struck = faults::inject(&deployment, &fault).await.with_context(|| fault.to_string())?;
    eprintln!("{:>6.1} s    {}: {fault}", began.elapsed().as_secs_f64(), if struck { "over" } else { "missed" });
    Ok(struck.then_some(fault.kind))
}

/// Tries until it succeeds, and gives the last error once patience has run out.
async fn persist<T, F: Future<Output = Result<T>>>(what: &str, attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(POLL).await,
            outcome => return outcome.with_context(|| format!("waited {PATIENCE:?} for {what}")),
        }
    }
}
