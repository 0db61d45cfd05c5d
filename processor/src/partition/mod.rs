//! One partition's vehicles in memory, and what a batch of records must write. No I/O and no clock.

mod due;
mod intake;
mod law;
mod reassigned;
mod recovery;
mod refold;
#[cfg(test)]
mod tests;
mod vehicles;
mod warn;

use std::collections::VecDeque;
use std::time::Duration;

pub use due::budget;
use foldhash::HashMap;
use parking_lot::Mutex;
pub use recovery::Recovery;
pub use refold::Rewritten;
pub use warn::{Feeds, Listening};
use wayfold_journey::{Event, Law, LookBack, RuleSet, VehicleId};
use wayfold_proto::v1;
use wayfold_service::config::Warnings;
use wayfold_service::{Allowance, Config};
use wayfold_store::{Commit, Setup, StoredVehicle, VehicleWrite};

use self::reassigned::Reassignments;
use self::vehicles::Vehicles;
use crate::Records;

/// So many vehicles before its turn, one is asked of memory; at half that, what it points to.
const PREFETCH_DISTANCE: usize = 8;

#[derive(Clone, Debug)]
pub struct Policy {
    warnings: Warnings,
    partitions: i32,
    retention: Duration,
    look_back: LookBack,
    max_state_age_s: i64,
    write_through: bool,
}

impl Policy {
    pub fn new(config: &Config, setup: &Setup) -> Self {
        let processor = &config.processor;
        Self {
            warnings: config.warnings,
            partitions: setup.topic.partitions,
            retention: config.retention,
            look_back: processor.look_back(),
            max_state_age_s: processor.max_state_age.as_secs() as i64,
            write_through: processor.write_through,
        }
    }
}

/// A record that was produced to the wrong partition.
pub struct Forward {
    pub partition: i32,
    pub record: v1::Event,
}

#[derive(Default)]
pub struct Plan {
    pub commit: Commit,
    pub forwards: Vec<Forward>,
    /// Records from below the cursor.
    pub replayed: usize,
}

struct Vehicle {
    state: StoredVehicle,
    law: Law,
    /// When its last event of any age was received.
    heard_at: i64,
    /// The start of the last spell that it was warned of.
    warned_spell: i64,
    /// Its place in the queue, while memory is ahead of its row.
    unwritten_from: Option<i64>,
    /// The event time from which its row is too far behind.
    due_at_ts: i64,
    /// Whether it is listed in `Partition::due`.
    is_due: bool,
    /// Whether that is to keep pace with the journal.
    is_paced: bool,
}

/// A vehicle's first change since its row was written. Stale once the row has been written out of turn.
#[derive(Clone, Copy)]
struct Unwritten {
    vehicle: u32,
    /// The first offset of the batch that made it.
    from: i64,
    at_ms: i64,
}

pub struct Partition {
    policy: Policy,
    rules: RuleSet,
    /// Of registered vehicles that have yet to send.
    expected: HashMap<VehicleId, Law>,
    reassignments: Reassignments,
    /// Their events are queued, and not folded.
    pub quarantined: Vec<VehicleId>,
    number: i32,
    cursor: i64,
    /// In the order of their slots.
    vehicles: Vehicles,
    next_slot: i32,
    /// Oldest first.
    queue: VecDeque<Unwritten>,
    /// Vehicles to be written with the current batch.
    due: Vec<u32>,
    /// Records for which the pace has yet to write a row. Below 0 it is ahead.
    unpaid_records: i64,
}

impl Partition {
    /// Folds the records in and moves the cursor. If the plan is then not committed, discard the partition.
    pub fn plan(&mut self, records: &Records, now_ms: i64, budget: &Mutex<Allowance>) -> Plan {
        let mut plan = self.take_in(records, now_ms);
        self.choose_due(plan.commit.batch.map_or(0, |batch| batch.next_offset - batch.first_offset), now_ms, budget);
        self.write_due(&mut plan.commit);
        plan
    }

    /// Writes the rows that have waited longest, as many as fit a transaction.
    pub fn flush(&mut self) -> Commit {
        let mut commit = Commit::default();
        self.choose_oldest();
        self.write_due(&mut commit);
        commit
    }

    fn write_due(&mut self, commit: &mut Commit) {
        let mut due = std::mem::take(&mut self.due);
        due.sort_unstable();
        // A refold may have written a vehicle that recovery had listed, and this batch listed it again.
        due.dedup();
        commit.vehicles.reserve(due.len());
        for (turn, &place) in due.iter().enumerate() {
            due.get(turn + PREFETCH_DISTANCE).inspect(|&&ahead| self.vehicles.prefetch(ahead));
            due.get(turn + PREFETCH_DISTANCE / 2).inspect(|&&ahead| self.vehicles.prefetch_pack(ahead));
            commit.vehicles.push(self.write(place));
        }
        commit.flushed_offset = self.oldest_unwritten().map_or(self.cursor, |oldest| oldest.from);
    }

    pub fn has_unwritten_rows(&self) -> bool {
        !self.queue.is_empty()
    }

    /// A copy of `vehicle` with more events, and what that would write.
    pub fn trial(&self, vehicle: &StoredVehicle, events: &[Event]) -> (StoredVehicle, VehicleWrite) {
        let (mut grown, law) = (vehicle.clone(), &self.vehicles[self.place_of(&vehicle.id) as usize].law);
        grown.ledger.merge(events.to_vec(), law);
        let write = grown.clone().seal(self.cursor - 1, self.policy.look_back, law);
        (grown, write)
    }

    /// Puts `state` in the place of a vehicle whose write was refused, and gives the write to try instead.
    pub fn replace(&mut self, state: StoredVehicle) -> Option<VehicleWrite> {
        let place = self.place_of(&state.id);
        let has_events = state.ledger.newest_ts().is_some();
        self.vehicles[place as usize] = self.policy.vehicle(state, self.vehicles[place as usize].law.clone());
        has_events.then(|| self.write(place))
    }

    fn place_of(&self, known: &VehicleId) -> u32 {
        self.vehicles.place_of(known).expect("it came from this partition")
    }

    fn add(&mut self, state: StoredVehicle) -> u32 {
        self.next_slot = self.next_slot.max(state.slot + 1);
        let law = self.expected.remove(&state.id).unwrap_or_else(|| self.rules.unregistered_law());
        self.vehicles.push(self.policy.vehicle(state, law))
    }

    fn write(&mut self, place: u32) -> VehicleWrite {
        let vehicle = &mut self.vehicles[place as usize];
        let write = vehicle.state.seal(self.cursor - 1, self.policy.look_back, &vehicle.law);
        self.policy.note_written(vehicle);
        write
    }
}
