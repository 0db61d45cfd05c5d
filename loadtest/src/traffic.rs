//! The fleet of every benchmark: vehicles with a past, each reporting once per interval.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use wayfold_journey::{Event, Fold, Law, VehicleId};
use wayfold_proto::v1;
use wayfold_service::config::Kafka;
use wayfold_service::kafka::{Publisher, Shipment};
use wayfold_simulator::{Vehicle, Wire, plate};

/// A stored vehicle holds from a look-back's worth of events up to that and a track row's worth. Pasts of
/// all these lengths make track rows fall due from the start, at their steady rate.
const PAST_EVENTS: Range<i64> = 12..76;
pub const BACKLOG_EVENTS: usize = 50;
const SHIPMENT: usize = 20_000;
const SHIPMENTS_IN_FLIGHT: usize = 8;
const VERIFIED_VEHICLES: u32 = 200;
const HOUR_S: i64 = 3600;

#[derive(Clone, Copy, Default)]
pub struct Fleet {
    pub seed: u64,
    pub vehicles: u32,
    /// The first so many have a long past, from which a backlog is missing.
    pub late_vehicles: u32,
    /// Whether those backlogs are of the last hours, as after a lost signal, and not a day old.
    pub backlogs_are_recent: bool,
    /// The last so many have a day's past, for the API to read.
    pub read_vehicles: u32,
    /// Events before this time are stored already.
    pub start: i64,
    pub interval_s: i64,
    /// For a deployment, where the vehicles have no past, and plates that neither a real one nor an earlier run has.
    pub tag: Option<u16>,
    /// The protocol that its devices speak, if they connect directly.
    pub wire: Option<Wire>,
}

/// The numbers, of so many vehicles, of those that are checked after a run.
pub fn sample(vehicles: u32) -> impl Iterator<Item = u32> {
    (0..vehicles).step_by(vehicles.div_ceil(VERIFIED_VEHICLES).max(1) as usize)
}

pub const TAGGED: &str = "TEST";

impl Fleet {
    pub fn plate(self, number: u32) -> VehicleId {
        let tagged = |tag| VehicleId::new(&format!("{TAGGED}{tag:04X}{}", plate(number))).expect("a valid id");
        self.tag.map_or_else(|| plate(number), tagged)
    }

    /// At every hour alike, since a refold's length depends on the hour.
    fn backlog_ages_s(self) -> Range<i64> {
        let length_s = BACKLOG_EVENTS as i64 * self.interval_s;
        if self.backlogs_are_recent { length_s..length_s + HOUR_S } else { 12 * HOUR_S..36 * HOUR_S }
    }

    fn backlog_age_s(self, number: u32) -> Option<i64> {
        (number < self.late_vehicles).then(|| Rng::with_seed(number.into()).fork().i64(self.backlog_ages_s()))
    }

    /// Of a vehicle whose past results will be read.
    pub fn long_past_s(self, number: u32) -> Option<i64> {
        self.backlog_age_s(number).or((number >= self.vehicles - self.read_vehicles).then_some(24 * HOUR_S))
    }

    /// 2 kB for each vehicle, and as much again for each hour of a long past.
    pub fn working_set_mb(self) -> i64 {
        let ages_s = self.backlog_ages_s();
        (i64::from(self.vehicles) + i64::from(self.late_vehicles) * (ages_s.start + ages_s.end) / 2 / HOUR_S) / 500
    }

    /// The vehicle as it stands at `start`, and its events until then.
    pub fn vehicle(self, number: u32) -> (Vehicle, Vec<Event>) {
        let past_s =
            Rng::with_seed(number.into()).i64(PAST_EVENTS) * self.interval_s + self.long_past_s(number).unwrap_or(0);
        let first = if self.tag.is_some() { self.start } else { self.start - past_s };
        let mut vehicle = Vehicle::new(self.seed, number, first, self.interval_s).with_wire(self.wire);
        vehicle.id = self.plate(number);
        let past = vehicle.events_until(self.start);
        (vehicle, past)
    }

    /// Which of its past events the vehicle has yet to send.
    pub fn backlog_in(self, number: u32, past: &[Event]) -> Range<usize> {
        let first = self.backlog_age_s(number).map(|age_s| past.partition_point(|event| event.ts < self.start - age_s));
        first.map_or(0..0, |first| first..past.len().min(first + BACKLOG_EVENTS))
    }

    /// All of the vehicle's, up to the one at `newest_ts`.
    pub fn events(self, number: u32, newest_ts: i64) -> Vec<Event> {
        let (mut vehicle, past) = self.vehicle(number);
        [past, vehicle.events_until(newest_ts + 1)].concat()
    }

    /// What the vehicle's state must be once its event at `newest_ts` has been folded.
    pub fn expected(self, number: u32, newest_ts: i64, law: &Law) -> Fold {
        let mut fold = Fold::default();
        self.events(number, newest_ts).iter().for_each(|event| _ = fold.push(event, law, &mut Vec::new()));
        fold
    }
}

/// The fleet's events in the order of their times, which scatters the vehicles.
pub struct Reports {
    vehicles: Vec<Vehicle>,
    turn: usize,
}

impl Reports {
    pub fn new(mut vehicles: Vec<Vehicle>) -> Self {
        vehicles.sort_by_cached_key(|vehicle| (vehicle.clock(), Rng::with_seed(vehicle.number().into()).u32(..)));
        Self { vehicles, turn: 0 }
    }

    /// The next vehicle, and so many of its events.
    pub fn next_run(&mut self, count: usize) -> (&Vehicle, Vec<Event>) {
        let turn = self.turn;
        self.turn = (turn + 1) % self.vehicles.len();
        let vehicle = &mut self.vehicles[turn];
        let events = std::iter::repeat_with(|| vehicle.step()).flatten().take(count).collect();
        (vehicle, events)
    }

    /// Fills `record` with the next event, and gives its vehicle.
    pub fn next_into(&mut self, record: &mut v1::Event) -> &VehicleId {
        loop {
            let turn = self.turn;
            self.turn = (turn + 1) % self.vehicles.len();
            if let Some(event) = self.vehicles[turn].step() {
                record.fill(&self.vehicles[turn].id, &event);
                return &self.vehicles[turn].id;
            }
        }
    }
}

pub async fn fill(
    kafka: &Kafka,
    mut reports: Reports,
    events: u64,
    add: impl Fn(&mut Shipment<'_>, &v1::Event),
) -> Result<()> {
    eprintln!("filling the topic with {events} events");
    let publisher = Publisher::new(&Kafka { delivery_timeout: Duration::from_secs(120), ..kafka.clone() })?;
    let (mut in_flight, mut record) = (VecDeque::new(), v1::Event::default());
    let (mut sent, mut reported) = (0, Instant::now());
    while sent < events {
        let mut shipment = publisher.shipment();
        for _ in 0..SHIPMENT {
            reports.next_into(&mut record);
            add(&mut shipment, &record);
        }
        sent += SHIPMENT as u64;
        in_flight.push_back(shipment.send());
        while in_flight.len() > if sent < events { SHIPMENTS_IN_FLIGHT } else { 0 } {
            in_flight.pop_front().expect("not empty").await?;
        }
        if reported.elapsed() > crate::window::PROGRESS_INTERVAL {
            eprintln!("  {sent} of {events}");
            reported = Instant::now();
        }
    }
    Ok(())
}
