//! A seeded fleet. Vehicles make trips with traffic lights, deliveries and rests; drivers log out and
//! change; a few drive too long or too fast; and receivers jitter, jump and lose the sky.
//!
//! The same seed and vehicle number always give the same events.

#[cfg(feature = "tracker")]
mod tracker;
pub mod wire;

use fastrand::Rng;
#[cfg(feature = "tracker")]
pub use tracker::{Route, Tracker};
use wayfold_journey::{Driver, Event, Position, Source, VehicleId};
pub use wire::Wire;

const E7_PER_METRE: f64 = 1e7 / 111_195.0;
/// Vehicles turn back at the edges of this box, which lies inside Vietnam's.
const LAT_E7: std::ops::Range<i32> = 90_000_000..225_000_000;
const LON_E7: std::ops::Range<i32> = 1_030_000_000..1_090_000_000;
const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;

/// A distinct plate for every number below 178 million.
pub fn plate(number: u32) -> VehicleId {
    const SERIES: &[u8] = b"ABCDEFGHKLMNPSTUVXYZ";
    let (province, rest) = (11 + number % 89, number / 89);
    let series = char::from(SERIES[rest as usize % SERIES.len()]);
    VehicleId::new(&format!("{province}{series}{:05}", rest / SERIES.len() as u32)).expect("a plate is a valid id")
}

/// How a vehicle's drivers behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    Lawful,
    Speeds,
    SkipsRests,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Driving,
    Pausing,
    Resting,
}

/// One vehicle. Each step is one reporting interval, in which it may have no signal.
#[derive(Clone, Debug)]
pub struct Vehicle {
    pub id: VehicleId,
    rng: Rng,
    number: u32,
    habit: Habit,
    interval_s: i64,
    ts: i64,
    position: Position,
    heading: f64,
    cruise_kmh: f64,
    activity: Activity,
    activity_until: i64,
    driven_s: i64,
    silent_until: i64,
    /// Which of the vehicle's two drivers has the wheel.
    second_driver: bool,
    driver: Option<Driver>,
    wire: Option<Wire>,
}

impl Vehicle {
    /// Its first report falls within one interval after `start`.
    pub fn new(seed: u64, number: u32, start: i64, interval_s: i64) -> Self {
        let mut rng = Rng::with_seed(seed ^ u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15)).fork();
        let mut vehicle = Self {
            id: plate(number),
            number,
            habit: match rng.u8(..100) {
                0..5 => Habit::Speeds,
                5..8 => Habit::SkipsRests,
                _ => Habit::Lawful,
            },
            interval_s,
            ts: start + rng.i64(0..interval_s) - interval_s,
            position: Position { lat_e7: rng.i32(LAT_E7), lon_e7: rng.i32(LON_E7) },
            heading: rng.f64() * 360.0,
            cruise_kmh: 0.0,
            activity: Activity::Resting,
            activity_until: start + rng.i64(-HOUR..HOUR),
            driven_s: rng.i64(0..2 * HOUR),
            silent_until: 0,
            second_driver: false,
            driver: None,
            wire: None,
            rng,
        };
        vehicle.log_in();
        vehicle
    }

    pub fn with_habit(self, habit: Habit) -> Self {
        Self { habit, ..self }
    }

    /// Its reports then hold only what that protocol can carry.
    pub fn with_wire(self, wire: Option<Wire>) -> Self {
        Self { wire, ..self }
    }

    pub fn number(&self) -> u32 {
        self.number
    }

    /// The time of its last step.
    pub fn clock(&self) -> i64 {
        self.ts
    }

    /// Every event up to, but not at, the time `end`.
    pub fn events_until(&mut self, end: i64) -> Vec<Event> {
        let mut events = Vec::new();
        while self.ts + self.interval_s < end {
            events.extend(self.step());
        }
        events
    }

    /// Lives through one interval, and reports unless there is no signal.
    pub fn step(&mut self) -> Option<Event> {
        self.ts += self.interval_s;
        if self.ts >= self.activity_until {
            self.change_activity();
        }
        let speed_kmh = if self.activity == Activity::Driving { self.drive() } else { 0.0 };
        if self.rng.i64(0..40 * HOUR) < self.interval_s {
            self.silent_until = self.ts + self.rng.i64(2 * MINUTE..20 * MINUTE);
        }
        (self.ts >= self.silent_until).then(|| self.report(speed_kmh))
    }

    fn change_activity(&mut self) {
        let shift_s = if self.habit == Habit::SkipsRests { 5 * HOUR } else { 2 * HOUR + 45 * MINUTE };
        let (activity, lasts_s) = match self.activity {
            Activity::Driving if self.driven_s >= shift_s => (Activity::Resting, 30 * MINUTE..5 * HOUR),
            Activity::Driving if self.habit == Habit::SkipsRests => (Activity::Pausing, MINUTE..3 * MINUTE),
            Activity::Driving if self.rng.u8(..4) == 0 => (Activity::Resting, 20 * MINUTE..2 * HOUR),
            Activity::Driving => (Activity::Pausing, MINUTE..12 * MINUTE),
            Activity::Pausing | Activity::Resting => (Activity::Driving, 8 * MINUTE..HOUR),
        };
        if activity == Activity::Resting {
            self.driven_s = 0;
            if self.rng.u8(..3) == 0 {
                self.driver = Driver::new("-").expect("a logout is a valid driver");
                self.second_driver = !self.second_driver;
            }
        } else if activity == Activity::Driving {
            let speeds = self.habit == Habit::Speeds && self.rng.u8(..3) == 0;
            self.cruise_kmh = if speeds { 95.0 + self.rng.f64() * 40.0 } else { 25.0 + self.rng.f64() * 50.0 };
            self.log_in();
        }
        self.activity = activity;
        self.activity_until = self.ts + self.rng.i64(lasts_s);
    }

    fn log_in(&mut self) {
        let licence = format!("79{:010}", u64::from(self.number) * 2 + u64::from(self.second_driver));
        self.driver = Driver::new(&licence).expect("digits are a valid driver");
    }

    fn drive(&mut self) -> f64 {
        self.driven_s += self.interval_s;
        let speed_kmh = self.cruise_kmh * (0.9 + self.rng.f64() * 0.2);
        let inside = LAT_E7.contains(&self.position.lat_e7) && LON_E7.contains(&self.position.lon_e7);
        self.heading = match inside {
            true => self.heading + (self.rng.f64() - 0.5) * 30.0,
            false => (106.0 - self.position.lon()).atan2(16.0 - self.position.lat()).to_degrees(),
        }
        .rem_euclid(360.0);
        let (east, north) = self.heading.to_radians().sin_cos();
        let step_e7 = speed_kmh / 3.6 * self.interval_s as f64 * E7_PER_METRE;
        self.position.lat_e7 += (north * step_e7) as i32;
        self.position.lon_e7 += (east * step_e7 / self.position.lat().to_radians().cos()) as i32;
        speed_kmh
    }

    fn report(&mut self, speed_kmh: f64) -> Event {
        let mut event = Event {
            ts: self.ts,
            position: Position {
                lat_e7: self.position.lat_e7 + self.rng.i32(-400..400),
                lon_e7: self.position.lon_e7 + self.rng.i32(-400..400),
            },
            speed_dkmh: Some((speed_kmh * 10.0) as i32),
            driver: self.driver.clone(),
            valid: true,
            heading: Some(self.heading as i32),
            ignition: Some(self.activity != Activity::Resting),
            source: Source::new("sim").expect("a valid source"),
            received_at: self.ts + self.rng.i64(0..3),
            clock_shift_s: 0,
        };
        match self.rng.u16(..2000) {
            0..4 => event.valid = false,
            4 => event.position = Position::default(),
            5..7 => event.position.lat_e7 += self.rng.i32(2_000_000..9_000_000),
            7 => event.speed_dkmh = Some(2550),
            8..12 => event.speed_dkmh = None,
            _ => {}
        }
        match self.wire {
            Some(wire) => wire.carried(event),
            None => event,
        }
    }
}
