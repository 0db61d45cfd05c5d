//! Holds what is stored against a plain sort and fold of what was acknowledged. No I/O.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use wayfold_journey::{DriverTimeline, Event, RuleSet, Timeline, Utc, VehicleId};

use super::rounds::Reports;

/// What the drill has done.
#[derive(Default)]
pub struct Record {
    pub acknowledged: Reports,
    /// Sent, and given up without an answer.
    pub unacknowledged: Reports,
    /// With whether Kafka confirmed each.
    pub unreadable: BTreeMap<Vec<u8>, bool>,
    /// These may have been delivered, though a restored database knows nothing of them.
    pub notices_before_restores: Vec<Value>,
}

/// One vehicle's or driver's rows, by the name of their list in a timeline.
pub type Lists = BTreeMap<&'static str, Vec<Value>>;

/// What the database and the topics hold.
#[derive(Default)]
pub struct Stored {
    /// Every copy.
    pub events: BTreeMap<VehicleId, Vec<Event>>,
    pub vehicles: BTreeMap<String, Lists>,
    pub drivers: BTreeMap<String, Lists>,
    pub counted: Counted,
    /// In the events topic.
    pub records: i64,
    pub dead_letters: Vec<Vec<u8>>,
    pub published_letters: Vec<Vec<u8>>,
    /// By violation and revision.
    pub notices: Vec<Value>,
    pub delivered: Vec<Value>,
}

/// The database's own bookkeeping.
#[derive(Default)]
pub struct Counted {
    pub events: i64,
    pub records: i64,
    /// Transactions that the fence should have refused.
    pub breaches: i64,
}

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    /// Distinct events, as are the next two.
    acknowledged: usize,
    unacknowledged: usize,
    unacknowledged_stored: usize,
    violations: usize,
    notices: usize,
    // All of the rest must be 0.
    lost: usize,
    double_counted: usize,
    mismatched_vehicles: usize,
    mismatched_drivers: usize,
    mismatched_deliveries: usize,
    mismatched_dead_letters: usize,
    fence_breaches: i64,
    pub first_difference: Option<String>,
}

impl Verdict {
    pub fn of(record: &Record, stored: &Stored, rules: &RuleSet) -> Self {
        let mut verdict = Self::default();
        let (acknowledged, unacknowledged) = (by_vehicle(&record.acknowledged), by_vehicle(&record.unacknowledged));
        let ids: BTreeSet<_> = acknowledged.keys().chain(unacknowledged.keys()).chain(stored.events.keys()).collect();
        let (law, mut timelines, mut distinct) = (rules.unregistered_law(), Vec::new(), 0);
        for id in ids {
            let [sure, unsure, found] = [&acknowledged, &unacknowledged, &stored.events]
                .map(|events| events.get(id).map_or(&[][..], Vec::as_slice));
            let (events, events_agree) = verdict.check_events(id, sure, unsure, found);
            distinct += events.len() as i64;
            let timeline = Timeline::of(id.clone(), events, &law);
            let lists = ["periods", "spells", "violations", "days"];
            let results_agree = verdict.check_lists(id.as_str(), &lists, &stored.vehicles, &json!(timeline));
            verdict.mismatched_vehicles += usize::from(!(events_agree && results_agree));
            timelines.push(timeline);
        }
        let drivers: BTreeMap<_, _> = DriverTimeline::all(&timelines, rules)
            .iter()
            .map(|d| (d.driver_id.as_str().to_owned(), json!(d)))
            .collect();
        for id in drivers.keys().chain(stored.drivers.keys()).collect::<BTreeSet<_>>() {
            let agrees = verdict.check_lists(id, &["violations"], &stored.drivers, drivers.get(id).unwrap_or_default());
            verdict.mismatched_drivers += usize::from(!agrees);
        }
        verdict.check_counts(stored, distinct);
        verdict.check_deliveries(record, stored);
        verdict.check_dead_letters(record, stored);
        verdict
    }

    /// Gives how many there are.
    fn note(&mut self, differences: impl IntoIterator<Item = String>) -> usize {
        differences.into_iter().map(|difference| _ = self.first_difference.get_or_insert(difference)).count()
    }

    /// Gives the events that the results must follow from, and whether just those are stored.
    fn check_events(&mut self, id: &VehicleId, sure: &[Event], unsure: &[Event], all: &[Event]) -> (Vec<Event>, bool) {
        let mut found = all.to_vec();
        found.sort_by(Event::order);
        let tell = |event: &Event, what| format!("the event of {id} at {} {what}", Utc(event.ts));
        let missing = sure.iter().filter(|event| !holds(&found, event));
        let lost = self.note(missing.map(|event| tell(event, "was acknowledged, and is not stored")));
        let repeats = found.windows(2).filter(|pair| pair[0].order(&pair[1]).is_eq());
        let twice = self.note(repeats.map(|pair| tell(&pair[0], "is stored twice")));
        let strangers = found.iter().filter(|event| !holds(sure, event) && !holds(unsure, event));
        let invented = self.note(strangers.map(|event| tell(event, "is stored, and was never sent")));

        let unsure: Vec<_> = unsure.iter().filter(|event| !holds(sure, event)).collect();
        let arrived: Vec<_> = unsure.iter().copied().filter(|event| holds(&found, event)).collect();
        self.acknowledged += sure.len();
        self.unacknowledged += unsure.len();
        self.unacknowledged_stored += arrived.len();
        self.lost += lost;
        self.double_counted += twice;
        (sure.iter().chain(arrived).cloned().collect(), lost + twice + invented == 0)
    }

    fn check_lists(&mut self, id: &str, lists: &[&str], stored: &BTreeMap<String, Lists>, expected: &Value) -> bool {
        let entries = |list: &str| expected[list].as_array().map_or(&[][..], Vec::as_slice);
        self.violations += entries("violations").len();
        let difference = |&list: &&str| {
            let rows = stored.get(id).and_then(|lists| lists.get(list)).map_or(&[][..], Vec::as_slice);
            let pairs = (0..rows.len().max(entries(list).len())).map(|n| (rows.get(n), entries(list).get(n)));
            let (row, entry) = pairs.into_iter().find(|&(row, entry)| !row.zip(entry).is_some_and(agrees))?;
            Some(format!("the {list} of {id} have {} instead of {}", json!(row), json!(entry)))
        };
        self.note(lists.iter().filter_map(difference)) == 0
    }

    fn check_counts(&mut self, Stored { counted, records, .. }: &Stored, events: i64) {
        for (what, counted, actual) in [("events", counted.events, events), ("records", counted.records, *records)] {
            self.note((counted != actual).then(|| format!("the batches count {counted} {what} instead of {actual}")));
            // A copy that is stored has usually been counted too.
            self.double_counted = self.double_counted.max((counted - actual).max(0) as usize);
        }
        self.fence_breaches = counted.breaches;
        self.note((counted.breaches > 0).then(|| "a transaction passed the fence with an old cursor".into()));
    }

    /// At least once, unaltered, a violation's revisions in their order, and nothing else.
    fn check_deliveries(&mut self, record: &Record, Stored { notices, delivered, .. }: &Stored) {
        let mut first_places = BTreeMap::new();
        delivered
            .iter()
            .enumerate()
            .for_each(|(place, notice)| _ = first_places.entry(notice.to_string()).or_insert(place));
        let place = |notice: &Value| first_places.get(&notice.to_string());
        let missing = notices.iter().filter(|notice| place(notice).is_none());
        let overtaken = notices.windows(2).filter(|pair| {
            pair[0]["violation"]["id"] == pair[1]["violation"]["id"] && place(&pair[0]) > place(&pair[1])
        });
        let known: BTreeSet<_> = notices.iter().chain(&record.notices_before_restores).map(Value::to_string).collect();
        let strangers = first_places.keys().filter(|notice| !known.contains(*notice));
        self.notices = notices.len();
        self.mismatched_deliveries = self.note(missing.map(|notice| format!("never delivered: {notice}")))
            + self.note(overtaken.map(|pair| format!("delivered after its next revision: {}", pair[0])))
            + self.note(strangers.map(|notice| format!("delivered, but of no revision: {notice}")));
    }

    fn check_dead_letters(&mut self, record: &Record, Stored { dead_letters, published_letters, .. }: &Stored) {
        let is_amiss = |&(payload, &is_confirmed): &(&Vec<u8>, &bool)| match dead_letters
            .iter()
            .filter(|&letter| letter == payload)
            .count()
        {
            0 => is_confirmed,
            copies => copies > 1 || !published_letters.contains(payload),
        };
        let amiss = record.unreadable.iter().filter(is_amiss);
        let sound = dead_letters.iter().chain(published_letters).filter(|&l| !record.unreadable.contains_key(l));
        self.mismatched_dead_letters = self
            .note(amiss.map(|(bytes, _)| format!("not one dead letter of {bytes:02x?}")))
            + self.note(sound.map(|bytes| format!("a sound record became a dead letter: {bytes:02x?}")));
    }
}

fn by_vehicle(reports: &Reports) -> BTreeMap<VehicleId, Vec<Event>> {
    let mut events = BTreeMap::<_, Vec<_>>::new();
    reports.iter().for_each(|(id, event)| events.entry(id.clone()).or_default().push(event.clone()));
    events.values_mut().for_each(Event::sort_and_dedup);
    events
}

/// With all the evidence that a sender gives. The gateway sets the rest.
fn holds(sorted: &[Event], event: &Event) -> bool {
    let place = sorted.binary_search_by(|other| other.order(event));
    place.is_ok_and(|place| (sorted[place].heading, sorted[place].ignition) == (event.heading, event.ignition))
}

/// In each of the row's columns. PostgreSQL writes 90.0 as 90.
fn agrees((row, entry): (&Value, &Value)) -> bool {
    let same =
        |(key, value): (&String, &Value)| *value == entry[key] || value.as_f64().is_some_and(|n| entry[key] == n);
    row.as_object().is_some_and(|row| row.iter().all(same))
}
