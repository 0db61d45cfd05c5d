//! Decides what becomes of each record of a batch.

use std::panic::{AssertUnwindSafe, catch_unwind};

use wayfold_journey::{Cause, Event, Placement, Request, VehicleId, admit};
use wayfold_proto::{partition_of, v1};
use wayfold_store::{Batch, Correction, Counts, DeadLetter, StoredVehicle};

use super::{Forward, PREFETCH_DISTANCE, Partition, Plan, Vehicle};
use crate::{Record, Records};

/// An admitted event.
struct Arrival<'a> {
    id: VehicleId,
    /// Of its vehicle, once that has been located.
    place: u32,
    event: Event,
    /// Whether a refold has taken it from another vehicle or time.
    is_moved: bool,
    record: Record<'a>,
}

struct Intake<'a> {
    partition: &'a mut Partition,
    now_ms: i64,
    plan: Plan,
    counts: Counts,
    /// Takes the counts of replayed records, which were counted when they first came.
    uncounted: Counts,
    scratch: v1::Event,
}

impl Partition {
    pub(super) fn take_in(&mut self, records: &Records, now_ms: i64) -> Plan {
        let first_offset = self.cursor;
        let (plan, counts, uncounted, scratch) = Default::default();
        let mut intake = Intake { partition: self, now_ms, plan, counts, uncounted, scratch };
        let mut read = Vec::with_capacity(records.iter().len());
        read.extend(records.iter().filter_map(|record| intake.admit(record)));
        // A tight loop of its own, so that the waits for memory overlap.
        read.iter().for_each(|arrival| intake.partition.vehicles.prefetch_id(&arrival.id));
        read.retain_mut(|arrival| intake.locate(arrival));
        let mut order: Vec<_> = read.iter().zip(0..).map(|(a, index)| u64::from(a.place) << 32 | index).collect();
        order.sort_unstable();
        let arrivals: Vec<_> = order.iter().map(|&key| &read[key as u32 as usize]).collect();
        let is_new = |arrival: &Arrival<'_>| arrival.record.offset >= first_offset;
        let mut turn = 0;
        for same in arrivals.chunk_by(|a, b| a.place == b.place && is_new(a) == is_new(b)) {
            turn += same.len();
            let (vehicles, ahead) = (&intake.partition.vehicles, |by: usize| arrivals.get(turn + by));
            ahead(PREFETCH_DISTANCE).inspect(|arrival| vehicles.prefetch(arrival.place));
            ahead(PREFETCH_DISTANCE / 2).inspect(|arrival| vehicles.prefetch_end_of_pack(arrival.place));
            intake.fold(same);
        }

        let Intake { mut plan, counts, uncounted, .. } = intake;
        plan.commit.regained = uncounted.merged.into();
        if let Some(last) = records.iter().next_back().filter(|last| last.offset >= first_offset) {
            self.cursor = last.offset + 1;
            // A producer can set any timestamp, and PostgreSQL does not take them all.
            let read_until = last.timestamp_ms.clamp(0, now_ms) / 1000;
            plan.commit.batch =
                Some(Batch { first_offset, next_offset: self.cursor, read_until, last_record: last.hash(), counts });
        }
        plan
    }
}

impl Intake<'_> {
    fn is_replayed(&self, record: &Record<'_>) -> bool {
        record.offset < self.partition.cursor
    }

    fn counts_for(&mut self, record: &Record<'_>) -> &mut Counts {
        if self.is_replayed(record) { &mut self.uncounted } else { &mut self.counts }
    }

    fn admit<'r>(&mut self, record: Record<'r>) -> Option<Arrival<'r>> {
        self.plan.replayed += usize::from(self.is_replayed(&record));
        let (id, event) = self.read(&record).map_err(|reason| self.refuse(&record, reason)).ok()?;
        let (id, event) = self.partition.rightful(&id, &event).unwrap_or((id, event));
        Some(Arrival { id, place: 0, event, is_moved: self.scratch.is_moved, record })
    }

    /// Takes one vehicle's arrivals, all new or all replayed. The late ones wait for the end, so that a backlog
    /// costs one merge and not one for each event.
    fn fold(&mut self, arrivals: &[&Arrival<'_>]) {
        let Arrival { place, record: first, .. } = arrivals[0];
        let packed_before = self.partition.vehicles[*place as usize].state.ledger.packed().len();
        let (mut appended, mut late, mut too_late) = (0, Vec::new(), Vec::new());
        let mut holds_misplaced = None;
        let is_quarantined = self.partition.quarantined.contains(&arrivals[0].id);
        for &arrival in arrivals {
            let Arrival { id, event, record, is_moved, .. } = arrival;
            let ledger = &self.partition.vehicles[*place as usize].state.ledger;
            // It might be taken for a copy of an event that is about to leave. A refold sees to that one first.
            let mut is_unsafe = || {
                let is_misplaced = |known: &Event| self.partition.rightful(id, known).is_some();
                self.partition.corrected_sender(event).is_some()
                    && *holds_misplaced.get_or_insert_with(|| ledger.recent_events().iter().any(is_misplaced))
            };
            let placement = match ledger.place(event) {
                // A refold gives the changes their right cause, but needs the vehicle to have a row.
                _ if *is_moved && ledger.newest_ts().is_some() => Placement::TooLate,
                _ if is_quarantined => Placement::TooLate,
                Placement::Repeat | Placement::Late if is_unsafe() => Placement::TooLate,
                placement => placement,
            };
            let Vehicle { state: StoredVehicle { ledger, .. }, law, heard_at, .. } =
                &mut self.partition.vehicles[*place as usize];
            *heard_at = event.received_at.max(*heard_at);
            match placement {
                Placement::Next => match unpanicked(|| ledger.append(event.clone(), law)) {
                    Ok(()) => appended += 1,
                    Err(reason) => {
                        ledger.repair(law);
                        self.refuse(record, reason);
                    }
                },
                Placement::Repeat => self.counts_for(record).duplicates += 1,
                Placement::Late => late.push(arrival),
                Placement::TooLate => too_late.push(arrival),
            }
        }
        let inserted = self.merge(&late);
        self.postpone(&too_late);
        if self.is_replayed(first) && too_late.len() < arrivals.len() {
            // The fold may have been mended since these were first read.
            let sealed_until = self.partition.vehicles[*place as usize].state.ledger.sealed_until();
            let times = || arrivals.iter().map(|arrival| arrival.event.ts).filter(|&ts| Some(ts) > sealed_until);
            let span = times().min().unwrap_or(0)..=times().max().unwrap_or(0);
            self.queue(*place, Request::recompute(Cause::Replay, span));
        }
        if appended + inserted == 0 {
            return;
        }

        self.counts_for(first).merged += appended + inserted;
        // The journal can only continue a row's events, and a batch below the cursor has none.
        let warning = self.partition.rest_warning(*place, self.now_ms / 1000);
        let urgent = inserted > 0 || self.is_replayed(first) || warning.is_some();
        self.plan.commit.warnings.extend(warning);
        self.partition.touch(*place, self.partition.cursor, self.now_ms, urgent);
        let Vehicle { state, is_due, .. } = &self.partition.vehicles[*place as usize];
        if !is_due {
            self.plan.commit.journal.push(state.slot, &state.ledger.packed()[packed_before..]);
        }
    }

    fn read(&mut self, record: &Record<'_>) -> Result<(VehicleId, Event), String> {
        self.scratch.read(record.payload).map_err(|error| error.to_string())?;
        if self.scratch.received_at_ms == 0 {
            self.scratch.received_at_ms = record.timestamp_ms;
        }
        let (id, event) = self.scratch.to_event().map_err(|error| error.to_string())?;
        admit(&event, self.partition.policy.retention).map_err(|error| error.to_string())?;
        Ok((id, event))
    }

    /// Finds its place. False if the vehicle belongs to another partition, whose owner alone may write it.
    fn locate(&mut self, Arrival { id, place, event, is_moved, record }: &mut Arrival<'_>) -> bool {
        if let Some(known) = self.partition.vehicles.place_of(id) {
            *place = known;
            return true;
        }
        let partition = partition_of(id, self.partition.policy.partitions);
        if partition == self.partition.number {
            *place = self.partition.add(StoredVehicle::new(id.clone(), self.partition.next_slot));
        } else if !self.is_replayed(record) {
            self.counts.forwarded += 1;
            self.plan
                .forwards
                .push(Forward { partition, record: v1::Event { is_moved: *is_moved, ..v1::Event::of(id, event) } });
        }
        partition == self.partition.number
    }

    /// Returns how many of the events were new.
    fn merge(&mut self, late: &[&Arrival<'_>]) -> i32 {
        let Some(Arrival { place, record, .. }) = late.first() else { return 0 };
        let Vehicle { state: StoredVehicle { ledger, .. }, law, .. } = &mut self.partition.vehicles[*place as usize];
        match unpanicked(|| ledger.merge(late.iter().map(|arrival| arrival.event.clone()).collect(), law)) {
            Ok(new) => {
                self.counts_for(record).duplicates += (late.len() - new) as i32;
                new as i32
            }
            Err(reason) if late.len() == 1 => {
                self.refuse(record, reason);
                0
            }
            Err(_) => late.chunks(late.len().div_ceil(2)).map(|half| self.merge(half)).sum(),
        }
    }

    fn postpone(&mut self, too_late: &[&Arrival<'_>]) {
        let Some(Arrival { place, record, .. }) = too_late.first() else { return };
        let mut events: Vec<_> = too_late.iter().map(|arrival| arrival.event.clone()).collect();
        Event::sort_and_dedup(&mut events);
        let counts = self.counts_for(record);
        counts.awaiting_correction += events.len() as i32;
        counts.duplicates += (too_late.len() - events.len()) as i32;
        let cause = match too_late.iter().any(|arrival| arrival.is_moved) {
            _ if self.is_replayed(record) => Cause::Replay,
            true => Cause::Reassignment,
            false => Cause::of_late(&events, &self.partition.rules),
        };
        self.queue(*place, Request::merge(cause, events));
    }

    fn queue(&mut self, place: u32, request: Request) {
        let id = self.partition.vehicles[place as usize].state.id.clone();
        self.plan.commit.corrections.push(Correction { id, request });
    }

    fn refuse(&mut self, record: &Record<'_>, reason: String) {
        if !self.is_replayed(record) {
            self.counts.dead_letters += 1;
            let (offset, payload) = (Some(record.offset), record.payload.to_vec());
            self.plan.commit.dead_letters.push(DeadLetter {
                offset,
                received_at_ms: record.timestamp_ms,
                reason,
                payload,
            });
        }
    }
}

pub(super) fn unpanicked<T>(fold: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(fold)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("the fold panicked: {}", message.unwrap_or("no message"))
    })
}
