//! What a partition's owner does between live batches: it adopts changes of the law, and works off its queue of
//! refolds in short steps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use wayfold_journey::{Refold, Request, Track};
use wayfold_proto::v1;
use wayfold_service::metrics::{self, METRICS};
use wayfold_store::{Claim, Commit, Correction, Error, Frame, Lane, Moved, Waiting};

use crate::load::adopt;
use crate::partition::{Partition, Rewritten};
use crate::{Shared, expiry, worker};

/// These bound one step, and with it how long a live batch of its partition can be kept waiting.
const MAX_VEHICLES: i64 = 128;
const MAX_LATE_EVENTS: i64 = 20_000;
const MAX_ROWS_EACH: i64 = 128;
const MAX_ROWS: i64 = 1_024;
const RECORDS_PER_SHIPMENT: usize = 10_000;
/// A partition that always has a batch due still takes a step this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A step costs as much before its first vehicle as for ten more. So after a small one the queue may fill for this
/// long, and longer if the small steps of all partitions would come closer than `SMALL_STEP_SPACING`.
const GATHERING: Duration = Duration::from_millis(500);
const LONGEST_GATHERING: Duration = Duration::from_secs(5);
const SMALL_STEP_SPACING: Duration = Duration::from_millis(75);
/// A replay queues faster than it is worked off. Beyond this many requests, reading waits.
const MAX_REPLAY_BACKLOG: i64 = 200_000;

pub struct Corrections {
    /// Requests in the queue. It may overstate them until a step finds none.
    waiting: i64,
    /// After a refused step, so many more are taken one vehicle at a time.
    singly: usize,
    last_step: Instant,
    gathers_until: Instant,
    newest_generation: watch::Receiver<i32>,
}

impl Corrections {
    pub fn new(waiting: i64, shared: &Shared) -> Self {
        let now = Instant::now();
        Self {
            waiting,
            singly: 0,
            last_step: now,
            gathers_until: now,
            newest_generation: shared.rule_generation.subscribe(),
        }
    }

    pub fn note_queued(&mut self, requests: usize) {
        self.waiting += requests as i64;
    }

    /// Returns once `live` has, or the partition is revoked, and never in the middle of a step.
    pub async fn work_until(
        &mut self,
        live: impl Future,
        is_replaying: bool,
        shared: &Arc<Shared>,
        claim: &mut Claim,
        partition: &mut Partition,
        revoked: &CancellationToken,
    ) -> Result<()> {
        let mut live = std::pin::pin!(live);
        loop {
            let is_behind = *self.newest_generation.borrow_and_update() > claim.rule_generation;
            let is_gathering = (1..MAX_VEHICLES).contains(&self.waiting) && Instant::now() < self.gathers_until;
            let has_work = is_behind || self.waiting > 0 && !is_gathering;
            let is_overdue = has_work && self.last_step.elapsed() >= LONGEST_WAIT;
            let permit =
                match shared.correction_lanes.try_acquire().ok().filter(|_| is_overdue && !revoked.is_cancelled()) {
                    Some(permit) => permit,
                    None => tokio::select! {
                        biased;
                        () = revoked.cancelled() => return Ok(()),
                        _ = &mut live, if !is_replaying || self.waiting <= MAX_REPLAY_BACKLOG => return Ok(()),
                        permit = shared.correction_lanes.acquire(), if has_work => permit?,
                        () = tokio::time::sleep_until(self.gathers_until.into()), if is_gathering => continue,
                        _ = self.newest_generation.changed() => continue,
                    },
                };
            if is_behind {
                self.adopt(shared, claim, partition).await?;
            } else {
                self.step(shared, claim, partition).await?;
            }
            self.last_step = Instant::now();
            drop(permit);
        }
    }

    async fn adopt(&mut self, shared: &Shared, claim: &mut Claim, partition: &mut Partition) -> Result<()> {
        let setup = shared.store.setup().await?;
        shared.note_rule_generation(setup.rule_generation);
        self.note_queued(adopt(&mut shared.store.lane().await?, claim, partition, &setup).await?);
        Ok(())
    }

    /// Only a step that has emptied the queue takes a place in the spacing: after a full one, there may be more.
    fn gather(&mut self, shared: &Shared, requests: usize) {
        self.gathers_until = Instant::now() + GATHERING;
        if requests < MAX_VEHICLES as usize {
            let mut last = shared.last_small_step.lock();
            *last = self.gathers_until.max(*last + SMALL_STEP_SPACING).min(Instant::now() + LONGEST_GATHERING);
            self.gathers_until = *last;
        }
    }

    async fn step(&mut self, shared: &Arc<Shared>, claim: &mut Claim, partition: &mut Partition) -> Result<()> {
        let lane = &mut shared.store.lane().await?;
        let max_vehicles = if self.singly > 0 { 1 } else { MAX_VEHICLES };
        self.singly = self.singly.saturating_sub(1);
        let (held, memory) = (&*claim, &*partition);
        let mut expiring = None;
        let read = lane
            .transaction(Frame::READ, async |lane| {
                let waiting = lane.waiting(held, max_vehicles, MAX_LATE_EVENTS).await?;
                if waiting.is_empty() {
                    return Ok(Default::default());
                }
                let edge = lane.kept_from().await?;
                if waiting.iter().any(|vehicle| expiry::reaches_before(edge, vehicle)) {
                    expiring = Some(expiry::cut_at(edge, &waiting, held));
                    return Ok(Default::default());
                }
                let wanted: Vec<_> = waiting.iter().map(|w| (&w.id, w.requests[0].from, reach(&w.requests))).collect();
                let tracks = lane.tracks(&wanted, held.rules.zone(), (MAX_ROWS_EACH, MAX_ROWS)).await?;
                let refold = |(waiting, rows): (&Waiting, &Vec<_>)| memory.refold(waiting, rows);
                let steps: Vec<_> = block_in_place(|| waiting.iter().zip(&tracks).map(refold).collect());
                let spans = waiting
                    .iter()
                    .zip(&steps)
                    .filter_map(|(w, step)| Some((&w.id, step.as_ref().ok()?.as_ref()?.span())));
                let stored = lane.stored_outcomes(&spans.collect::<Vec<_>>()).await?;
                Ok((waiting, steps, stored, is_cut_short(&tracks)))
            })
            .await;
        let (waiting, steps, stored, is_cut_short) = match read {
            Err(Error::Format(error)) if max_vehicles == 1 => {
                return set_aside(lane, claim, None, &error.to_string()).await;
            }
            Err(Error::Format(_)) => {
                self.singly = MAX_VEHICLES as usize;
                return Ok(());
            }
            read => read?,
        };
        if let Some(commit) = expiring {
            worker::publish(shared, claim, &commit.dead_letters, &[]).await?;
            return Ok(lane.commit(claim, &commit).await?);
        }
        if waiting.is_empty() {
            self.waiting = 0;
            return Ok(());
        }
        if max_vehicles > 1 && !is_cut_short && !leaves_requests(&waiting, &steps) {
            self.gather(shared, waiting.iter().map(|vehicle| vehicle.requests.len()).sum());
        }

        let (mut commit, mut states, mut stored) = (Commit::between_batches(claim), Vec::new(), stored.into_iter());
        let (mut served, mut refolded, mut moved) = (0, 0, Vec::new());
        for (place, (vehicle, step)) in waiting.iter().zip(steps).enumerate() {
            let mut step: Refold = match step {
                Ok(Some(step)) => step,
                // The rows ran out before its turn.
                Ok(None) if place > 0 => continue,
                failed => {
                    let fault = failed.err().unwrap_or_else(|| "its track rows are missing".into());
                    set_aside(lane, claim, Some(vehicle), &fault).await?;
                    continue;
                }
            };
            let id = || vehicle.id.clone();
            (served, refolded) = (served + step.served, refolded + 1);
            commit.served.add(vehicle, step.served);
            commit.served.new_events += step.new_events as i64;
            commit.served.duplicates += step.duplicates as i64;
            commit.regained += step.regained as i64;
            commit.corrections.extend(step.remaining.drain(..).map(|request| Correction { id: id(), request }));
            commit.moved.extend(partition.send_off(&vehicle.id, std::mem::take(&mut step.misplaced), &mut moved));
            match partition.rewrite(&vehicle.id, step, stored.next().expect("one for each step")) {
                Rewritten::Past(history) => commit.rewrites.push((id(), history)),
                Rewritten::Whole(whole) => {
                    states.push(whole.0);
                    commit.vehicles.push(whole.1);
                }
            }
        }
        publish(shared, &moved, &mut commit.moved).await?;
        match lane.commit(claim, &commit).await {
            Err(Error::Refused(reason)) if waiting.len() == 1 => {
                set_aside(lane, claim, waiting.first(), &reason).await?
            }
            Err(Error::Refused(_)) => self.singly = waiting.len(),
            committed => {
                committed?;
                states.into_iter().for_each(|state| partition.install(state));
                self.waiting = (self.waiting + commit.corrections.len() as i64 - served as i64).max(1);
                METRICS.processor_refolds.add(refolded, &metrics::outcome("done"));
            }
        }
        Ok(())
    }
}

/// Comes before the commit that takes these events out, so a crash repeats them and loses none.
async fn publish(shared: &Arc<Shared>, records: &[v1::Event], moved: &mut [Moved]) -> Result<()> {
    for records in records.chunks(RECORDS_PER_SHIPMENT) {
        let mut shipment = shared.publisher.shipment();
        records.iter().for_each(|record| shipment.add_event(record, None));
        shipment.send().await?;
    }
    // Their new vehicle counts as recomputing until its owner has read that far.
    moved.sort_by_key(|moved| moved.sent_until.0);
    for same in moved.chunk_by_mut(|a, b| a.sent_until.0 == b.sent_until.0) {
        let log_end = shared.clone().log_end(same[0].sent_until.0).await?;
        same.iter_mut().for_each(|moved| moved.sent_until.1 = log_end);
    }
    Ok(())
}

/// Whether a limit on rows has left work for the next step.
fn is_cut_short(tracks: &[Vec<Track>]) -> bool {
    let rows = || tracks.iter().map(|rows| rows.len() as i64);
    rows().sum::<i64>() >= MAX_ROWS || rows().max() >= Some(MAX_ROWS_EACH)
}

/// A refold that has only run out of rows does not count: nearly every step has one, and it may wait for the next.
fn leaves_requests(waiting: &[Waiting], steps: &[Result<Option<Refold>, String>]) -> bool {
    let events: usize = waiting.iter().flat_map(|vehicle| &vehicle.requests).map(|request| request.events.len()).sum();
    let leaves = |vehicle: &Waiting, step: &Refold| {
        step.served < vehicle.requests.len() || step.remaining.iter().any(|request| request.rewritten_until.is_none())
    };
    events >= MAX_LATE_EVENTS as usize
        || waiting.iter().zip(steps).any(|(vehicle, step)| matches!(step, Ok(Some(step)) if leaves(vehicle, step)))
}

/// The last time that a step is known to need.
fn reach(requests: &[Request]) -> i64 {
    requests.iter().map(|request| request.until).max().unwrap_or(0)
}

/// Without a vehicle, it is the one whose turn it is.
async fn set_aside(lane: &mut Lane, claim: &Claim, waiting: Option<&Waiting>, fault: &str) -> Result<()> {
    let vehicle = lane.set_aside(claim, waiting.map(|waiting| &waiting.id), fault).await?;
    tracing::error!(vehicle, fault, "its corrections wait until the partition is claimed again");
    METRICS.processor_refolds.add(1, &metrics::outcome("failed"));
    Ok(())
}
