//! Traffic with late and repeated events, and the check that storage equals its fold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;
use wayfold_journey::{Driver, Event, Position, RuleSet, Timeline, VehicleId};
use wayfold_simulator::{Habit, Vehicle};

use crate::process::eventually;
use crate::world::{EVENTS, Http, World};

const VEHICLES: u32 = 30;
const INTERVAL_S: i64 = 60;
/// Within the look-back and well beyond it.
const MAX_LATE_ROUNDS: usize = 150;

pub type Sent = Vec<(VehicleId, Event)>;

pub fn days_ago(days: i64) -> i64 {
    wayfold_service::now_ms() / 1000 - days * 86_400
}

/// A vehicle that has driven north at 60 km/h for so many seconds.
pub fn driving(id: &str, start: i64, second: i64) -> (VehicleId, Event) {
    let position = Position { lat_e7: 100_000_000 + second as i32 * 1500, lon_e7: 1_060_000_000 };
    (
        VehicleId::new(id).unwrap(),
        Event { ts: start + second, position, speed_dkmh: Some(600), valid: true, ..Event::default() },
    )
}

pub struct Load {
    rounds: Arc<AtomicUsize>,
    stop: CancellationToken,
    sender: JoinHandle<Sent>,
}

impl Load {
    pub fn start(http: &Http) -> Self {
        let (rounds, stop) = (Arc::<AtomicUsize>::default(), CancellationToken::new());
        let (runtime, http, counted, stopped) = (Handle::current(), http.clone(), rounds.clone(), stop.clone());
        // A thread of its own keeps the load up while a test blocks.
        Self { sender: spawn_blocking(move || runtime.block_on(send_rounds(http, counted, stopped))), rounds, stop }
    }

    /// Returns once so many more rounds of reports have been acknowledged.
    pub async fn runs(&self, rounds: usize) {
        let goal = self.rounds.load(Ordering::Relaxed) + rounds;
        eventually("more load", async || {
            (self.rounds.load(Ordering::Relaxed) >= goal).then_some(()).ok_or(String::new())
        })
        .await;
    }

    /// All that was acknowledged.
    pub async fn finish(mut self) -> Sent {
        self.stop.cancel();
        (&mut self.sender).await.unwrap()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn send_rounds(http: Http, rounds: Arc<AtomicUsize>, stop: CancellationToken) -> Sent {
    let habits = [Habit::Lawful, Habit::Speeds, Habit::SkipsRests].into_iter().cycle();
    let vehicle = |(number, habit)| Vehicle::new(9, number, days_ago(30), INTERVAL_S).with_habit(habit);
    let mut vehicles: Vec<_> = (0..VEHICLES).zip(habits).map(vehicle).collect();
    let (mut rng, mut sent) = (fastrand::Rng::with_seed(9), Sent::new());
    let mut by_round = BTreeMap::<usize, Sent>::new();
    for round in 0.. {
        for vehicle in vehicles.iter_mut().filter(|_| !stop.is_cancelled()) {
            let Some(event) = vehicle.step() else { continue };
            // One in twenty comes late, and one in twenty twice.
            let delays = match (rng.u8(..20), rng.usize(1..MAX_LATE_ROUNDS)) {
                (0, late) => vec![late],
                (1, late) => vec![0, late],
                _ => vec![0],
            };
            for delay in delays {
                by_round.entry(round + delay).or_default().push((vehicle.id.clone(), event.clone()));
            }
        }
        if by_round.is_empty() {
            break;
        }
        let events = by_round.remove(&round).unwrap_or_default();
        http.send(&events).await;
        sent.extend(events);
        rounds.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    sent
}

pub fn by_vehicle(sent: &[(VehicleId, Event)]) -> BTreeMap<VehicleId, Vec<Event>> {
    let mut events = BTreeMap::<_, Vec<_>>::new();
    sent.iter().for_each(|(id, event)| events.entry(id.clone()).or_default().push(event.clone()));
    events.values_mut().for_each(Event::sort_and_dedup);
    events
}

pub fn folded(id: &VehicleId, events: &[Event]) -> Value {
    let law = RuleSet::built_in("vn").unwrap().unregistered_law();
    serde_json::to_value(Timeline::of(id.clone(), events.to_vec(), &law)).unwrap()
}

impl World {
    /// Through the API and the SQL events function, which are current to the last commit.
    pub async fn holds(&self, sent: &[(VehicleId, Event)]) {
        self.corrected().await;
        for (id, events) in by_vehicle(sent) {
            self.http.shows(id.as_str(), &folded(&id, &events)).await;
            let sql = format!(
                "select json_agg(json_build_array(extract(epoch from ts)::int8, round(coalesce(lat, 0) * 1e7)::int4,
                     round(coalesce(lon, 0) * 1e7)::int4, round(speed_kmh * 10)::int4, driver_id, valid, heading, ignition, source))
                 from events('{id}')"
            );
            let row = |e: &Event| {
                let (Position { lat_e7, lon_e7 }, driver) = (e.position, e.driver.as_ref().map(Driver::as_str));
                json!([e.ts, lat_e7, lon_e7, e.speed_dkmh, driver, e.valid, e.heading, e.ignition, "http"])
            };
            let stored: Value = serde_json::from_str(&self.sql(&sql).await).unwrap();
            assert!(stored == events.iter().map(row).collect::<Value>(), "the stored events of {id} differ");
        }
    }

    /// Also through the views and the batch counts, once every row has been written.
    pub async fn equals_the_fold_of(&self, sent: &[(VehicleId, Event)]) {
        self.holds(sent).await;
        self.sql_becomes("select sum(unflushed_records), (select count(*) from journal) from partitions", "0|0").await;
        let vehicles = by_vehicle(sent);
        for (id, events) in &vehicles {
            self.views_equal(id, &folded(id, events)).await;
        }
        let (distinct, received) = (vehicles.values().map(Vec::len).sum::<usize>(), self.records_in(EVENTS));
        let counts = "select sum(merged) + corrected, sum(merged + duplicates) + corrected + repeated, sum(next_offset - first_offset)
                      from batch_commit, (select sum(corrected_events), sum(corrected_duplicates) from partitions) p (corrected, repeated)
                      group by corrected, repeated";
        assert_eq!(self.sql(counts).await, format!("{distinct}|{received}|{received}"));
        assert_eq!(self.sql("select count(*) from dead_letter").await, "0");
        assert_eq!(self.reconciles().await["folds"]["events"], distinct);
    }

    pub async fn reconciles(&self) -> Value {
        self.corrected().await;
        let (status, found) = self.tool("reconcile");
        assert_eq!((status, &found["folds"]["recomputing"]), (0, &json!([])), "{found}");
        found
    }

    async fn views_equal(&self, id: &VehicleId, expected: &Value) {
        let span = r#"to_char(started_at, 'YYYY-MM-DD"T"HH24:MI:SSZ') as start, to_char(ended_at, 'YYYY-MM-DD"T"HH24:MI:SSZ') as end"#;
        let views = [
            ("periods", format!("{span}, kind"), "start"),
            ("spells", format!("{span}, journey_id, driver_id, driving_s"), "start"),
            (
                "violations",
                format!("{span}, kind, doubtful, unconfirmed, driver_id, driving_s, excess_kmh, limit_kmh"),
                "start, kind",
            ),
            ("days", "day as date, driving_s, distance_m".into(), "date"),
        ];
        for (view, columns, order) in views {
            let sql = format!(
                "select coalesce(json_agg(r order by {order}), '[]') from (select {columns} from {view} where vehicle_id = '{id}') r"
            );
            let rows: Vec<serde_json::Map<_, _>> = serde_json::from_str(&self.sql(&sql).await).unwrap();
            assert_eq!(rows.len(), expected[view].as_array().unwrap().len(), "{view} of {id}");
            for (row, entry) in rows.iter().zip(expected[view].as_array().unwrap()) {
                let same = |(key, value): (&String, &Value)| {
                    *value == entry[key] || value.as_f64().is_some_and(|n| entry[key] == n)
                };
                assert!(row.iter().all(same), "{view} of {id}: {row:?} instead of {entry}");
            }
        }
        let dropped = format!(
            "select coalesce(json_object_agg(dropped, count), '{{}}')
             from (select dropped, count(*) from all_events where vehicle_id = '{id}' and dropped is not null group by 1) r"
        );
        assert_eq!(serde_json::from_str::<Value>(&self.sql(&dropped).await).unwrap(), expected["dropped"]);
    }
}
