//! Sends the traffic, and watches the database until all of it has been applied.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use super::latency::Latencies;
use super::report::Sample;
use super::sender::{Receipt, Schedule, Sender};
use super::tally::{Tally, cursors};
use crate::meter::{Meter, Reading};
use crate::role::Running;
use crate::window::PROGRESS_INTERVAL;

/// A commit is seen up to this much after it has happened.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// What has not arrived after this long without any progress is lost.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Watched {
    pub samples: Vec<Sample>,
    pub latencies: Latencies,
    pub receipt: Receipt,
    /// At the window's two ends.
    pub readings: [Reading; 2],
}

pub async fn observe(
    sender: Sender,
    hot_partition: usize,
    schedule: &Schedule,
    meter: &Meter<'_>,
    started: Instant,
) -> Result<Watched> {
    let first = Tally::first(meter.store).await?;
    let (mut latencies, sent) = Latencies::new(&first.cursors, hot_partition);
    let (all_sent, settled) = (CancellationToken::new(), CancellationToken::new());
    let sending = async {
        let _all_sent = all_sent.drop_guard_ref();
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(sender.send(started, sent))).await?
    };
    let timing = async {
        let _settled = settled.drop_guard_ref();
        loop {
            let was_all_sent = all_sent.is_cancelled();
            tokio::time::sleep(LOOK_INTERVAL).await;
            let cursors = cursors(meter.store).await?;
            latencies.note(&cursors, started.elapsed());
            if was_all_sent && (latencies.is_settled() || latencies.is_stuck(PATIENCE)) {
                return anyhow::Ok(());
            }
        }
    };
    let read_at = async |elapsed: Duration| {
        tokio::time::sleep_until((started + elapsed).into()).await;
        meter.read().await
    };
    let metering = async { Ok([read_at(schedule.warm_up).await?, read_at(schedule.warm_up + schedule.length).await?]) };
    let sampling = sample(first, meter, started, schedule, &settled);
    let (receipt, (), readings, samples) = tokio::try_join!(sending, timing, metering, sampling)?;
    Ok(Watched { samples, latencies, receipt, readings })
}

/// Goes on after `settled` until the corrections have all been worked off, or make no more progress.
async fn sample(
    mut tally: Tally,
    meter: &Meter<'_>,
    started: Instant,
    schedule: &Schedule,
    settled: &CancellationToken,
) -> Result<Vec<Sample>> {
    let (mut samples, mut last_progress, mut shown) = (Vec::new(), Instant::now(), 0);
    let offsets_before: i64 = tally.cursors.iter().sum();
    for second in 0.. {
        tokio::time::sleep_until((started + Duration::from_secs(second)).into()).await;
        meter.roles.iter().try_for_each(Running::check)?;
        let (was_settled, before, due) = (settled.is_cancelled(), tally.applied(), schedule.all_due(started.elapsed()));
        tally = tally.next(meter.store).await?;
        let lag = (offsets_before + due as i64 - tally.cursors.iter().sum::<i64>()).max(0);
        samples.push(Sample {
            at: started.elapsed(),
            tally: tally.clone(),
            lag,
            processor_bytes: meter.peak_bytes("processor"),
        });
        if second > 0 && second % PROGRESS_INTERVAL.as_secs() == 0 {
            let rate =
                (tally.applied() - std::mem::replace(&mut shown, tally.applied())) / PROGRESS_INTERVAL.as_secs() as i64;
            eprintln!("  {second} s: {rate} events/s, lag {lag}, {} late ones waiting", tally.late_waiting());
        }
        if tally.applied() > before {
            last_progress = Instant::now();
        }
        if was_settled && (!tally.has_corrections || last_progress.elapsed() > PATIENCE) {
            break;
        }
    }
    Ok(samples)
}
