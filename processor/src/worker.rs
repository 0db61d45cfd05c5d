//! One partition's task: claim, recover, then fold and commit batch after batch.
//!
//! After any error the partition's memory is thrown away and it is claimed again. That one rule covers
//! outages, takeovers and commits whose outcome is unknown.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures_util::FutureExt;
use tokio::task::block_in_place;
use wayfold_proto::{PROTOBUF, v1};
use wayfold_service::metrics::{self, METRICS};
use wayfold_service::now_ms;
use wayfold_store::{Claim, Commit, DeadLetter, Error, Lane};

use crate::convoy::Place;
use crate::corrections::Corrections;
use crate::isolate::isolate;
use crate::load::load;
use crate::offsets::Start;
use crate::partition::{Forward, Partition, Plan};
use crate::pulses::SilenceWatch;
use crate::{Feed, Shared};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// How often unwritten rows are looked at while no records come.
const IDLE_TURN: Duration = Duration::from_millis(250);
/// An idle owner passes the fence this often, and so notices a takeover or a restored database.
const LEASE_RENEWAL: Duration = Duration::from_secs(5);
/// Folding a batch up to this size takes less than handing the thread's other tasks over.
const QUICK_RECORDS: usize = 2_000;

pub async fn own(shared: Arc<Shared>, feed: Arc<Feed>) {
    let mut report = Report { shared: &shared, partition: feed.partition, logged: None };
    report.set("being claimed".into());
    let mut backoff = FIRST_BACKOFF;
    loop {
        let tenure = async {
            let Some(owner) = feed.revoked.run_until_cancelled(Owner::claim(&shared, &feed)).await else {
                return Ok(());
            };
            let mut owner = owner?;
            while owner.turn().await? {
                if !owner.start.awaits_witness() {
                    report.clear();
                    backoff = FIRST_BACKOFF;
                }
            }
            Ok(())
        };
        match AssertUnwindSafe(tenure).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("the worker panicked"))) {
            Ok(()) => return,
            Err(error) => report.failure(format!("{error:#}")),
        }
        feed.stop();
        let pause = tokio::time::sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0));
        if feed.revoked.run_until_cancelled(pause).await.is_none() {
            return;
        }
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

/// The partition's entry among the processor's faults, which ends with the worker.
struct Report<'a> {
    shared: &'a Shared,
    partition: i32,
    logged: Option<String>,
}

impl Report<'_> {
    fn set(&self, fault: String) {
        self.shared.faults.lock().insert(Some(self.partition), fault);
    }

    /// An outage is logged once, however often it is retried.
    fn failure(&mut self, fault: String) {
        METRICS.processor_failures.add(1, &[]);
        METRICS.processor_paused_partitions.add(self.logged.is_none().into(), &[]);
        if self.logged.replace(fault.clone()).as_ref() != Some(&fault) {
            tracing::warn!(partition = self.partition, %fault, "paused; it will be claimed again");
        }
        self.set(fault);
    }

    fn clear(&mut self) {
        if self.logged.take().is_some() {
            METRICS.processor_paused_partitions.add(-1, &[]);
            tracing::info!(partition = self.partition, "resumed");
        }
        self.shared.faults.lock().remove(&Some(self.partition));
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        METRICS.processor_paused_partitions.add(-i64::from(self.logged.is_some()), &[]);
        self.shared.faults.lock().remove(&Some(self.partition));
    }
}

struct Owner<'a> {
    shared: &'a Arc<Shared>,
    feed: &'a Feed,
    claim: Claim,
    start: Start,
    partition: Partition,
    corrections: Corrections,
    silence: SilenceWatch,
    /// `None` until the first commit, which therefore comes at once.
    last_commit: Option<Instant>,
}

impl<'a> Owner<'a> {
    async fn claim(shared: &'a Arc<Shared>, feed: &'a Feed) -> Result<Self> {
        let (number, started) = (feed.partition, Instant::now());
        let setup = shared.store.setup().await?;
        setup.check_open()?;
        setup.check_name(&shared.config.kafka.topic)?;
        let mut claim = shared.store.lane().await?.claim(&setup, number, &shared.owner, fastrand::i64(..)).await?;
        let (asked_for, cursor, done) = (claim.clone(), claim.next_offset, feed.done());
        let start = shared.clone().ask(move |shared| shared.offsets.start(&setup, &asked_for, done)).await?;
        advance_replay(&mut claim, start.offset);

        // Read again, since the last owner may have adopted a newer law before it was fenced.
        let newest = shared.store.setup().await?;
        shared.note_rule_generation(newest.rule_generation);
        let mut lane = shared.store.lane().await?;
        let partition = load(&mut lane, &mut claim, &newest, &shared.config).await?;
        let corrections = Corrections::new(lane.resume_corrections(&claim).await?, shared);
        drop(lane);
        METRICS.processor_claim_duration.record(started.elapsed().as_secs_f64(), &[]);
        tracing::debug!(partition = number, epoch = claim.epoch, cursor, "claimed");
        if start.offset < cursor {
            tracing::info!(partition = number, from = start.offset, cursor, "reading records again");
        }
        feed.start_at(start.read_from());
        feed.mark_done(start.offset);
        Ok(Self {
            shared,
            feed,
            claim,
            start,
            partition,
            corrections,
            silence: SilenceWatch::default(),
            last_commit: None,
        })
    }

    /// Commits one batch, or what has fallen due without one. Returns false once the partition is revoked.
    async fn turn(&mut self) -> Result<bool> {
        let until_renewal = self.last_commit.map_or(Duration::ZERO, |at| LEASE_RENEWAL.saturating_sub(at.elapsed()));
        let patience = if self.partition.has_unwritten_rows() { IDLE_TURN.min(until_renewal) } else { until_renewal };
        let is_replaying = self.feed.done().is_some_and(|done| done < self.claim.next_offset);
        let live = tokio::time::timeout(patience.min(self.shared.pulses.interval), self.feed.batch_due());
        let work = self.corrections.work_until(
            live,
            is_replaying,
            self.shared,
            &mut self.claim,
            &mut self.partition,
            &self.feed.revoked,
        );
        work.await?;
        let place = self.shared.convoys.join(self.feed.batch_size()).await;
        let is_last = self.feed.revoked.is_cancelled();

        let started = Instant::now();
        let records = self.start.check(self.feed.take())?;
        let mut plan = || self.partition.plan(&records, now_ms(), &self.shared.budget);
        let Plan { mut commit, forwards, replayed } =
            if records.iter().len() > QUICK_RECORDS { block_in_place(plan) } else { plan() };
        commit.warnings.extend(self.silence.judge(self.shared, &mut self.claim, &self.partition));
        let renews = self.last_commit.is_none_or(|at| at.elapsed() >= LEASE_RENEWAL);
        let replays = records.next_offset().is_some_and(|next_offset| advance_replay(&mut self.claim, next_offset));
        if !commit.is_empty() || renews || replays {
            // The others must not wait for Kafka.
            let place = place.filter(|_| commit.dead_letters.is_empty() && forwards.is_empty());
            publish(self.shared, &self.claim, &commit.dead_letters, &forwards).await?;
            commit = self.commit(place, commit).await?;
            self.last_commit = Some(Instant::now());
            self.corrections.note_queued(commit.corrections.len());
        }
        if let (Some(first), Some(next_offset)) = (records.iter().next(), records.next_offset()) {
            self.feed.mark_done(next_offset);
            METRICS.processor_commit_duration.record(started.elapsed().as_secs_f64(), &[]);
            METRICS.processor_delay.record((now_ms() - first.timestamp_ms).max(0) as f64 / 1000.0, &[]);
        }
        count(&commit, replayed);
        Ok(!is_last)
    }

    async fn commit(&mut self, place: Option<Place>, commit: Commit) -> Result<Commit> {
        let (mut commit, committed) = match place {
            Some(place) => place.commit(&mut self.claim, commit).await?,
            None => (commit, false),
        };
        if !committed {
            self.commit_alone(&mut self.shared.store.lane().await?, &mut commit).await?;
        }
        Ok(commit)
    }

    async fn commit_alone(&mut self, lane: &mut Lane, commit: &mut Commit) -> Result<()> {
        match lane.commit(&mut self.claim, commit).await {
            Err(Error::Refused(reason)) => {
                tracing::warn!(partition = self.claim.partition, %reason, "looking for the events that PostgreSQL refuses");
                let letters = isolate(lane, &self.claim, &mut self.partition, commit).await?;
                publish(self.shared, &self.claim, &letters, &[]).await?;
                commit.dead_letters.extend(letters);
                Ok(lane.commit(&mut self.claim, commit).await?)
            }
            committed => Ok(committed?),
        }
    }
}

/// Comes before the commit that moves the cursor past these records, so a crash repeats them and loses none.
pub async fn publish(shared: &Shared, claim: &Claim, letters: &[DeadLetter], forwards: &[Forward]) -> Result<()> {
    let mut shipment = shared.publisher.shipment();
    for DeadLetter { offset, received_at_ms, reason, payload } in letters {
        let letter = v1::DeadLetter::new("processor", reason.clone(), PROTOBUF, payload, *received_at_ms);
        shipment.add_dead_letter(&v1::DeadLetter { partition: Some(claim.partition), offset: *offset, ..letter });
    }
    for forward in forwards {
        shipment.add_event(&forward.record, Some(forward.partition));
    }
    if let Some(first) = letters.first() {
        tracing::warn!(partition = claim.partition, count = letters.len(), first = first.reason, "dead letters");
    }
    Ok(shipment.send().await?)
}

/// The next commit stores how far a replay has come, so that another owner goes on with it. False if none was ordered.
fn advance_replay(claim: &mut Claim, next_offset: i64) -> bool {
    let is_ordered = claim.replaying_at.is_some();
    claim.replaying_at = Some(next_offset).filter(|&next| is_ordered && next < claim.next_offset);
    is_ordered
}

fn count(commit: &Commit, replayed: usize) {
    let counts = commit.batch.map(|batch| batch.counts).unwrap_or_default();
    let outcomes = [
        ("merged", counts.merged as u64),
        ("duplicate", counts.duplicates as u64),
        ("awaiting_correction", counts.awaiting_correction as u64),
        ("dead_letter", commit.dead_letters.len() as u64),
        ("forwarded", counts.forwarded as u64),
        ("replayed", replayed as u64),
    ];
    for (outcome, count) in outcomes.into_iter().filter(|&(_, count)| count > 0) {
        METRICS.processor_records.add(count, &metrics::outcome(outcome));
    }
    METRICS.processor_state_rows.add(commit.vehicles.len() as u64, &[]);
}
