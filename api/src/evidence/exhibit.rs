//! One vehicle's events in a piece of evidence.

use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};
use wayfold_journey::{Driver, DropReason, Event, Law, LegEntry, Position, Utc, VehicleId};
use wayfold_store::{Lane, Reading};

use crate::Result;
use crate::sight::Sight;

pub struct Exhibit {
    pub id: VehicleId,
    pub law: Law,
    pub events: Vec<Event>,
    /// Whether the first event is ours, and stands for a login from before the others.
    carries_login: bool,
}

#[derive(Serialize)]
pub struct VehicleLeg {
    pub vehicle_id: VehicleId,
    #[serde(flatten)]
    pub leg: LegEntry,
}

/// As the gateway and `wayfold check` read it, and what became of it.
#[derive(Serialize)]
pub struct EventEntry {
    vehicle_id: VehicleId,
    ts: Utc,
    lat: Option<f64>,
    lon: Option<f64>,
    speed_kmh: Option<f64>,
    heading: Option<i32>,
    driver_id: Option<Driver>,
    ignition: Option<bool>,
    valid: bool,
    source: String,
    received_at: Utc,
    #[serde(skip_serializing_if = "Option::is_none")]
    clock_shift_s: Option<i32>,
    overdue: bool,
    dropped: Option<DropReason>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    carried_login: bool,
}

impl Exhibit {
    /// `None` if they would hold over `max_events`.
    pub async fn read_all(
        lane: &Lane,
        vehicles: &[(Reading, Sight)],
        span: Range<i64>,
        mut max_events: usize,
    ) -> Result<Option<Vec<Self>>> {
        let mut exhibits = Vec::new();
        for (reading @ Reading { vehicle, law, .. }, sight) in vehicles {
            let Some(mut excerpt) = lane.excerpt(reading, span.start..=span.end, max_events).await? else {
                return Ok(None);
            };
            excerpt.skip_to(sight.clip(span.clone()).next().map_or(span.end, |seen| seen.start), law);
            excerpt.events.retain(|event| event.ts <= span.end && sight.holds_second(event.ts));
            let (driver, mut events) = excerpt.into_standalone(law);
            let login = driver.zip(events.first()).map(|(driver, first)| Event {
                ts: first.ts - 1,
                received_at: first.ts - 1,
                driver: Some(driver),
                ..Event::default()
            });
            let carries_login = login.is_some();
            events.splice(..0, login);
            max_events = max_events.saturating_sub(events.len());
            exhibits.push(Self { id: vehicle.id.clone(), law: law.clone(), events, carries_login });
        }
        Ok(Some(exhibits))
    }

    pub fn entries(&self, dropped: &[Option<DropReason>]) -> impl Iterator<Item = EventEntry> {
        self.events.iter().zip(dropped).enumerate().map(|(place, (event, &dropped))| {
            let position = event.reported_position();
            EventEntry {
                vehicle_id: self.id.clone(),
                ts: Utc(event.ts),
                lat: position.map(Position::lat),
                lon: position.map(Position::lon),
                speed_kmh: event.speed_dkmh.map(|speed| f64::from(speed) / 10.0),
                heading: event.heading,
                driver_id: event.driver.clone(),
                ignition: event.ignition,
                valid: event.valid,
                source: event.source.as_str().into(),
                received_at: Utc(event.received_at),
                clock_shift_s: Some(event.clock_shift_s).filter(|&shift_s| shift_s != 0),
                overdue: event.is_overdue(self.law.rules()),
                dropped,
                carried_login: place == 0 && self.carries_login,
            }
        })
    }

    /// Each class with the first of the events that it holds for.
    pub fn classes(&self) -> impl Iterator<Item = Value> {
        let class_at = |event: &Event| self.law.at(event.ts).class_name;
        let runs = self.events.chunk_by(move |a, b| class_at(a) == class_at(b));
        runs.map(move |run| json!({"vehicle_id": self.id, "from": Utc(run[0].ts), "class": class_at(&run[0])}))
    }
}
