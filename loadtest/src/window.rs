//! The timed window: warm up, then count what is committed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::meter::{Costs, Meter, hundredths};

pub const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// Loading a whole country's vehicles takes less.
const PATIENCE: Duration = Duration::from_secs(300);
const USUAL_SIZE_LOOKS: usize = 10;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Progress {
    pub committed: u64,
    /// Records that are in the journal and not yet behind its flushed offset.
    pub unflushed: u64,
}

pub struct Plan {
    pub warm_up: Duration,
    pub warm_up_events: u64,
    pub length: Duration,
    pub topic_events: u64,
}

#[derive(Serialize)]
pub struct Figures {
    pub events_per_s: f64,
    pub events: u64,
    /// Longer than was asked until the journal is back at its starting size; shorter if the topic ran dry.
    pub seconds: f64,
    pub unflushed_at_start: u64,
    pub unflushed_at_end: u64,
    #[serde(flatten)]
    pub costs: Costs,
    pub track_bytes_per_event: Option<f64>,
    /// The mean time to claim and load a partition, by a processor that starts after the window.
    pub takeover_ms: Option<f64>,
}

pub async fn measure(plan: &Plan, meter: &Meter<'_>, progress: impl AsyncFn() -> Result<Progress>) -> Result<Figures> {
    // Small fleets have short topics, of which the window must get its share.
    let warm = |now: Progress, waited| {
        now.committed >= plan.warm_up_events && (waited >= plan.warm_up || now.committed >= plan.topic_events / 4)
    };
    wait("warming up", &progress, |now, waited| warm(now, waited) && now.committed > 0).await?;
    // The journal's size wavers by whole batches. Starting at a rare low would make the window wait for another.
    let mut sizes = Vec::new();
    let first = wait("warming up", &progress, |now, _| {
        sizes.push(now.unflushed);
        sizes.len() >= USUAL_SIZE_LOOKS
            && sizes.iter().filter(|&&size| size <= now.unflushed).count() * 2 >= sizes.len()
            || now.committed >= plan.topic_events / 2
    })
    .await?;
    let before = meter.read().await?;
    // The window pays for a whole checkpoint, and for the full pages that are logged after one.
    let checkpoint = async { Ok(meter.store.lane().await?.execute("checkpoint", &[]).await?) };
    let over = |now: Progress, waited| {
        now.committed >= plan.topic_events || (waited >= plan.length && now.unflushed <= first.unflushed)
    };
    let window = async {
        let last = wait("timing", &progress, over).await?;
        anyhow::Ok((last, meter.read().await?))
    };
    let ((last, after), _) = tokio::try_join!(window, checkpoint)?;
    let (events, seconds) = (last.committed - first.committed, (after.at - before.at).as_secs_f64());
    if seconds < plan.length.as_secs_f64() || last.unflushed > first.unflushed {
        eprintln!("  the topic ran dry after {seconds:.1} s; raise --max-rate or --vehicles");
    }
    Ok(Figures {
        events_per_s: (events as f64 / seconds).round(),
        events,
        seconds: hundredths(seconds),
        unflushed_at_start: first.unflushed,
        unflushed_at_end: last.unflushed,
        // The records were put on the topic long before.
        costs: Costs { processing_latency_ms: None, ..Costs::between(&before, &after, events) },
        track_bytes_per_event: None,
        takeover_ms: None,
    })
}

/// For what may never come, such as readiness on a full disk.
pub async fn in_time<T>(what: &str, coming: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, coming).await.with_context(|| format!("{what} did not come within {PATIENCE:?}"))?
}

async fn wait(
    stage: &str,
    progress: &impl AsyncFn() -> Result<Progress>,
    mut is_over: impl FnMut(Progress, Duration) -> bool,
) -> Result<Progress> {
    let started = Instant::now();
    let mut reported = (started, progress().await?.committed);
    let mut last_progress = started;
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let now = progress().await?;
        if is_over(now, started.elapsed()) {
            return Ok(now);
        }
        if reported.0.elapsed() >= PROGRESS_INTERVAL {
            if now.committed > reported.1 {
                last_progress = Instant::now();
            }
            ensure!(last_progress.elapsed() < PATIENCE, "nothing has been committed for {PATIENCE:?}");
            let rate = (now.committed - reported.1) as f64 / reported.0.elapsed().as_secs_f64();
            eprintln!("  {stage}: {rate:.0} events/s, {} committed, {} unflushed", now.committed, now.unflushed);
            reported = (Instant::now(), now.committed);
        }
    }
}
