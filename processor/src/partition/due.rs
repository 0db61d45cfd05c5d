//! Which rows a batch writes: those that a hard bound forces, then the oldest, to keep pace and as the budget allows.

use std::time::Duration;

use parking_lot::Mutex;
use wayfold_journey::Law;
use wayfold_service::Allowance;
use wayfold_store::StoredVehicle;

use super::{Partition, Policy, Unwritten, Vehicle};

/// Bounds the journal that a new owner must fold.
const MAX_UNFLUSHED_PER_VEHICLE: i64 = 16;
/// Leaves time to write a row before it passes its greatest age.
const AGE_MARGIN_MS: i64 = 5_000;
/// Keeps one transaction short when many rows come of age together. The rest follow in the next turns.
const MAX_UNFORCED_ROWS: usize = 5_000;

/// Rows per second for a whole processor. Forced rows use it up too, so under load it adds nothing.
pub fn budget(rows_per_s: u32) -> Mutex<Allowance> {
    Mutex::new(Allowance::new(rows_per_s, Duration::from_secs(1)))
}

impl Policy {
    pub(super) fn vehicle(&self, state: StoredVehicle, law: Law) -> Vehicle {
        let due_at_ts = self.due_at_ts(&state);
        Vehicle {
            due_at_ts,
            state,
            law,
            heard_at: 0,
            warned_spell: 0,
            unwritten_from: None,
            is_due: false,
            is_paced: false,
        }
    }

    pub(super) fn note_written(&self, vehicle: &mut Vehicle) {
        (vehicle.unwritten_from, vehicle.is_due) = (None, false);
        vehicle.due_at_ts = match vehicle.state.ledger.newest_ts().filter(|_| std::mem::take(&mut vehicle.is_paced)) {
            // The pace has spread these writes already, and the grid would only add to them.
            Some(newest_ts) => newest_ts + self.max_state_age_s,
            None => self.due_at_ts(&vehicle.state),
        };
    }

    /// Each vehicle has its own grid of times, so that a fleet that started together is not written together.
    /// A new one is due at once: the journal names a vehicle by the slot in its row.
    fn due_at_ts(&self, written: &StoredVehicle) -> i64 {
        let Some(newest_ts) = written.ledger.newest_ts() else { return i64::MIN };
        let phase = (i64::from(written.slot) * 0x9e37_79b9) >> 8;
        newest_ts + self.max_state_age_s - (newest_ts + phase) % self.max_state_age_s
    }
}

impl Partition {
    /// Notes that a vehicle has changed in the batch that begins at `from`.
    pub(super) fn touch(&mut self, place: u32, from: i64, at_ms: i64, urgent: bool) {
        let vehicle = &mut self.vehicles[place as usize];
        let ledger = &vehicle.state.ledger;
        if urgent
            || self.policy.write_through
            || ledger.verdict_changed()
            || ledger.newest_ts() >= Some(vehicle.due_at_ts)
        {
            self.make_due(place);
        } else if vehicle.unwritten_from.is_none() {
            vehicle.unwritten_from = Some(from);
            self.queue.push_back(Unwritten { vehicle: place, from, at_ms });
        }
    }

    fn make_due(&mut self, place: u32) {
        if !std::mem::replace(&mut self.vehicles[place as usize].is_due, true) {
            self.due.push(place);
        }
    }

    /// The oldest change that this batch would leave unwritten.
    pub(super) fn oldest_unwritten(&mut self) -> Option<Unwritten> {
        while let Some(&oldest) = self.queue.front() {
            let vehicle = &self.vehicles[oldest.vehicle as usize];
            if vehicle.unwritten_from == Some(oldest.from) && !vehicle.is_due {
                return Some(oldest);
            }
            self.queue.pop_front();
        }
        None
    }

    fn make_oldest_due_while(&mut self, holds: impl Fn(Unwritten, usize) -> bool) {
        let before = self.due.len();
        while let Some(oldest) = self.oldest_unwritten().filter(|&oldest| holds(oldest, self.due.len() - before)) {
            self.make_due(oldest.vehicle);
        }
    }

    /// Writes as many rows as the journal's bound will ask for anyway. Left to that bound, a fleet whose rows were once
    /// current together would fall due together for ever.
    fn keep_pace(&mut self, records: i64) {
        let (before, credit) = (self.due.len(), self.unpaid_records + records);
        let owed = credit / MAX_UNFLUSHED_PER_VEHICLE - before as i64;
        self.make_oldest_due_while(|_, chosen| (chosen as i64) < owed);
        self.due[before..].iter().for_each(|&place| self.vehicles[place as usize].is_paced = true);
        // Rows that fall due of themselves come unevenly, so some of them are carried forward.
        let unpaid = credit - self.due.len() as i64 * MAX_UNFLUSHED_PER_VEHICLE;
        let is_all_written = unpaid >= MAX_UNFLUSHED_PER_VEHICLE;
        self.unpaid_records = if is_all_written { 0 } else { unpaid.max(-(self.vehicles.len() as i64)) };
    }

    pub(super) fn choose_oldest(&mut self) {
        self.make_oldest_due_while(|_, chosen| chosen < MAX_UNFORCED_ROWS);
    }

    pub(super) fn choose_due(&mut self, records: i64, now_ms: i64, budget: &Mutex<Allowance>) {
        self.keep_pace(records);
        let lowest_flushed = self.cursor - MAX_UNFLUSHED_PER_VEHICLE * self.vehicles.len() as i64;
        let too_old_ms = now_ms - (self.policy.max_state_age_s * 1000 - AGE_MARGIN_MS).max(0);
        self.make_oldest_due_while(|oldest, chosen| {
            oldest.from < lowest_flushed || (oldest.at_ms <= too_old_ms && chosen < MAX_UNFORCED_ROWS)
        });

        let mut budget = budget.lock();
        let spare = budget.available(now_ms).saturating_sub(self.due.len()).min(MAX_UNFORCED_ROWS);
        self.make_oldest_due_while(|_, chosen| chosen < spare);
        budget.spend(self.due.len());
        budget.forgive();
    }
}
