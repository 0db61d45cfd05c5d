//! Rebuilds a partition's memory from its rows and its journal.

use std::collections::VecDeque;

use foldhash::HashMap;
use wayfold_journey::{ClassHistory, RuleSet, VehicleId};
use wayfold_store::{Error, JournalRow, Result, StoredVehicle};

use super::{Partition, Policy, Vehicle, Vehicles};

pub struct Recovery {
    partition: Partition,
    places_by_slot: HashMap<i32, u32>,
}

impl Recovery {
    pub fn new(
        policy: Policy,
        (number, cursor): (i32, i64),
        (rules, classes): (&RuleSet, Vec<(VehicleId, ClassHistory)>),
        mut stored: Vec<StoredVehicle>,
    ) -> Self {
        // Then the order of places is that of the index, in which rows are cheapest to write.
        stored.sort_by_cached_key(|state| state.slot);
        let mut partition = Partition {
            policy,
            rules: rules.clone(),
            expected: classes.into_iter().map(|(id, history)| (id, rules.law_of(&history))).collect(),
            reassignments: Default::default(),
            quarantined: Vec::new(),
            number,
            cursor,
            vehicles: Vehicles::default(),
            next_slot: 0,
            queue: VecDeque::new(),
            due: Vec::new(),
            unpaid_records: 0,
        };
        partition.vehicles.reserve(stored.len());
        let places_by_slot = stored.into_iter().map(|state| (state.slot, partition.add(state))).collect();
        partition.expected.shrink_to_fit();
        Self { partition, places_by_slot }
    }

    /// Rows must come oldest first.
    pub fn take(&mut self, row: JournalRow, now_ms: i64) -> Result<()> {
        for (slot, added) in row.entries.iter() {
            // Going on without it would delete the only trace of these events.
            let orphaned =
                || Error::Setup(format!("the journal has events of slot {slot}, whose vehicle_state row is gone"));
            let place = *self.places_by_slot.get(&slot).ok_or_else(orphaned)?;
            let Vehicle { state, law, .. } = &mut self.partition.vehicles[place as usize];
            if row.first_offset > state.last_event_seq {
                state.ledger.catch_up(added, law)?;
                self.partition.touch(place, row.first_offset, now_ms - row.age_ms, false);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Partition {
        self.partition
    }
}
