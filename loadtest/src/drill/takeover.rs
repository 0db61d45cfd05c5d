//! How long a processor's partitions go without a commit once it is ended. Timed before any other fault.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde::Serialize;

use super::deployment::Deployment;
use super::persist;
use super::schedule::PROCESSORS;

#[derive(Serialize)]
pub struct Takeovers {
    kill: f64,
    terminate: f64,
}

impl Takeovers {
    pub async fn measure(deployment: &Deployment) -> Result<Self> {
        let terminate = seconds_after(deployment, 1, Signal::SIGTERM).await?;
        let kill = seconds_after(deployment, 2, Signal::SIGKILL).await?;
        persist("every processor to commit", || all_commit(deployment)).await?;
        Ok(Self { kill, terminate })
    }
}

async fn seconds_after(deployment: &Deployment, number: usize, signal: Signal) -> Result<f64> {
    persist("every processor to commit", || all_commit(deployment)).await?;
    let mut process = deployment.processors[number].seize().await?;
    let owner = format!("%:{}", process.id().context("the processor is not running")?);
    let lane = deployment.store.lane().await?;
    let sql = "select array_agg(partition), array_agg(epoch) from partitions where owner like $1";
    let owned = lane.query(sql, &[&owner]).await?.remove(0);
    let (partitions, epochs): (Vec<i32>, Vec<i64>) = (owned.try_get(0)?, owned.try_get(1)?);

    let signalled = Instant::now();
    process.end(signal);
    let taken_over = || async {
        let sql = "select from unnest($1::int4[], $2::int8[]) old (partition, epoch)
                   where not exists (select from batch_commit b where b.partition = old.partition and b.epoch > old.epoch)";
        let waiting = lane.query(sql, &[&partitions, &epochs]).await?.len();
        ensure!(waiting == 0, "{waiting} partitions have no new commit");
        Ok(())
    };
    persist("the takeover", taken_over).await?;
    let seconds = (signalled.elapsed().as_secs_f64() * 10.0).round() / 10.0;
    eprintln!("after {signal}, a processor's partitions commit again in {seconds} s");
    process.start()?;
    Ok(seconds)
}

/// The partitions are shared out evenly, and each has a batch of its present owner.
async fn all_commit(deployment: &Deployment) -> Result<()> {
    let sql = "select count(*) from partitions p group by owner
               having bool_and(exists (select from batch_commit b where (b.partition, b.epoch) = (p.partition, p.epoch)))";
    let shares: Vec<i64> = deployment.rows(sql).await?.iter().map(|row| row.get(0)).collect();
    let is_even = shares.iter().all(|one| shares.iter().all(|other| one - other <= 1));
    ensure!(shares.len() == PROCESSORS && is_even, "the owners that commit have {shares:?} partitions");
    Ok(())
}
