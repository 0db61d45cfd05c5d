//! The drill's traffic: round after round of reports, some late and some twice. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use wayfold_journey::{Event, VehicleId};
use wayfold_simulator::{Habit, Vehicle};

/// Seconds of the fleet's time in each of ours, so that a drill sees days end and shifts grow too long.
pub const SPEED_UP: i64 = 600;
const VEHICLES: u32 = 64;
/// Each has a courier of its own, so that a frozen gateway does not hold up the whole fleet.
const GROUPS: u32 = 4;
const INTERVAL_S: i64 = 60;
const HOT_EVENTS_PER_S: u32 = 2_000;
/// Within the look-back and well beyond it.
const MAX_LATE_ROUNDS: u32 = 150;

pub type Reports = Vec<(VehicleId, Event)>;

pub struct Rounds {
    vehicles: Vec<Vehicle>,
    period: Duration,
    round: u32,
    delayed: BTreeMap<u32, Reports>,
    rng: Rng,
}

impl Rounds {
    pub fn of_fleet(seed: u64, first_ts: i64) -> impl Iterator<Item = Self> {
        (0..GROUPS).map(move |group| {
            let habits = [Habit::Lawful, Habit::Speeds, Habit::SkipsRests].into_iter().cycle();
            let vehicle = |(number, habit)| Vehicle::new(seed, number, first_ts, INTERVAL_S).with_habit(habit);
            let vehicles = (group..VEHICLES).step_by(GROUPS as usize).zip(habits).map(vehicle).collect();
            Self::new(vehicles, Duration::from_secs(INTERVAL_S as u64) / SPEED_UP as u32, seed ^ u64::from(group) << 32)
        })
    }

    /// One that is not of the fleet, and sends three times as much as all of that.
    pub fn of_hot_vehicle(seed: u64, first_ts: i64) -> Self {
        let vehicle = Vehicle::new(seed, Rng::with_seed(seed).u32(VEHICLES..100_000_000), first_ts, 1);
        Self::new(vec![vehicle.with_habit(Habit::Speeds)], Duration::from_secs(1) / HOT_EVENTS_PER_S, seed)
    }

    fn new(vehicles: Vec<Vehicle>, period: Duration, seed: u64) -> Self {
        Self { vehicles, period, round: 0, delayed: BTreeMap::new(), rng: Rng::with_seed(seed).fork() }
    }

    /// What has fallen due since the last call.
    pub fn until(&mut self, elapsed: Duration) -> Reports {
        let mut due = Reports::new();
        while self.period * self.round <= elapsed {
            for vehicle in &mut self.vehicles {
                let Some(event) = vehicle.step() else { continue };
                // One in twenty comes late, and one in twenty twice.
                let delays = match (self.rng.u8(..20), self.rng.u32(0..MAX_LATE_ROUNDS)) {
                    (0, late) => vec![late],
                    (1, late) => vec![0, late],
                    _ => vec![0],
                };
                for delay in delays {
                    self.delayed.entry(self.round + delay).or_default().push((vehicle.id.clone(), event.clone()));
                }
            }
            due.extend(self.delayed.remove(&self.round).unwrap_or_default());
            self.round += 1;
        }
        due
    }

    /// What was held back for later rounds.
    pub fn finish(self) -> Reports {
        self.delayed.into_values().flatten().collect()
    }
}
