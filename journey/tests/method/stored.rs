//! What a database would hold of one vehicle.

use std::collections::BTreeMap;

use fastrand::Rng;
use wayfold_journey::{
    Amendment, Change, Event, History, Key, Law, Ledger, LookBack, Outcome, Recorded, Snapshot, Track, amend, unpack,
};
use wayfold_simulator::{Habit, Vehicle};

use crate::trip::T0;

pub const LOOK_BACK: LookBack = LookBack { seconds: 1800, events: 10 };

#[derive(Default)]
pub struct Stored {
    closed: BTreeMap<Key, Outcome>,
    /// Each at the place of its id.
    pub violations: Vec<Recorded>,
    pub tracks: BTreeMap<i64, Track>,
    pub snapshot: Snapshot,
}

impl Stored {
    pub fn write(&mut self, ledger: &mut Ledger, look_back: LookBack, law: &Law) {
        let sealed = ledger.seal(look_back, law);
        self.apply(sealed.history);
        self.snapshot = sealed.snapshot;
    }

    pub fn apply(&mut self, history: History) {
        self.amend(&history.changes);
        for change in history.changes.into_iter().filter(|change| !matches!(change.key(), Key::Violation { .. })) {
            match change {
                Change::Put(outcome) => self.closed.insert(outcome.key(), outcome),
                Change::Remove(key) => self.closed.remove(&key),
            };
        }
        history.replaced_tracks.iter().for_each(|first_ts| assert!(self.tracks.remove(first_ts).is_some()));
        history.tracks.into_iter().for_each(|track| assert!(self.tracks.insert(track.first_ts, track).is_none()));
    }

    pub fn amend(&mut self, changes: &[Change]) {
        for amendment in amend(&self.violations, changes) {
            match amendment {
                Amendment::Put(id, violation) => {
                    let place = id.map_or(self.violations.len(), |id| id as usize);
                    let record =
                        Recorded { id: place as i64, violation: violation.clone(), withdrawn: false, excused: false };
                    self.violations.splice(place..place + usize::from(id.is_some()), [record]);
                }
                Amendment::Withdraw { id, .. } => self.violations[id as usize].withdrawn = true,
            }
        }
    }

    pub fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        let standing = self.violations.iter().filter(|record| !record.withdrawn);
        self.closed.values().cloned().chain(standing.map(|record| Outcome::Violation(record.violation.clone())))
    }

    pub fn events(&self) -> Vec<Event> {
        let packs = self.tracks.values().map(|track| &track.events).chain([&self.snapshot.recent]);
        packs.flat_map(|bytes| unpack(bytes).unwrap()).collect()
    }
}

/// 1,500 reports, with some seconds reported twice in different words.
pub fn simulated(seed: u64, rng: &mut Rng) -> Vec<Event> {
    let habit = [Habit::Lawful, Habit::Speeds, Habit::SkipsRests][seed as usize % 3];
    let interval_s = [10, 30, 60, 150][rng.usize(..4)];
    let mut events = Vehicle::new(seed, 7, T0, interval_s).with_habit(habit).events_until(T0 + 1500 * interval_s);
    for _ in 0..20 {
        let twin = events[rng.usize(..events.len())].clone();
        events.push(Event { speed_dkmh: Some(rng.i32(0..900)), ..twin });
    }
    events
}
