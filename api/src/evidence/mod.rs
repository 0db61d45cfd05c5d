//! A violation's evidence: all that it takes to judge it again, without this database.

mod arithmetic;
mod exhibit;

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use wayfold_journey::{Driver, Duty, Recorded, RuleSet, Trace, Utc, VehicleId, Violation};
use wayfold_store::{Case, Lane, Subject};

use self::exhibit::{EventEntry, Exhibit, VehicleLeg};
use crate::caller::{Asker, Caller};
use crate::driver::{Split, Wheel};
use crate::refusal::{Path, refusal};
use crate::sight::time_in;
use crate::{Result, Shared, vehicle, violations};

const MAX_EVENTS: usize = 250_000;
/// Before and after the violation. A wider one is tried while a blank fold does not find it again.
const MARGINS_S: [i64; 4] = [3_600, 4 * 3_600, 24 * 3_600, 7 * 24 * 3_600];

#[derive(Serialize)]
pub struct Evidence {
    evidence_version: u32,
    violation: Value,
    /// Whether these events, rules, zones and classes alone give this verdict.
    reproduced: bool,
    recomputing: bool,
    /// Whether retention has dropped the events with which it began.
    expired: bool,
    arithmetic: Value,
    rules: Value,
    zones: FeatureCollection,
    classes: Vec<Value>,
    legs: Vec<VehicleLeg>,
    events: Vec<EventEntry>,
}

#[derive(Serialize)]
#[serde(tag = "type")]
struct FeatureCollection {
    features: Vec<Box<RawValue>>,
}

pub async fn show(api: Shared, caller: Asker, id: Path<i64>) -> Result<Json<Evidence>> {
    let id = id?.0;
    let (evidence, case, vehicles) = api.read(async |lane, rules| gather(lane, id, &rules, &caller).await).await?;
    let subjects = vehicles.iter().map(Subject::Vehicle).chain(case.driver.as_ref().map(Subject::Driver));
    api.audit(&caller, &subjects.collect::<Vec<_>>()).await?;
    Ok(Json(evidence))
}

async fn gather(lane: &Lane, id: i64, rules: &RuleSet, caller: &Caller) -> Result<(Evidence, Case, Vec<VehicleId>)> {
    let (case, json) = violations::read(lane, id, caller, rules.zone()).await?;
    let recorded = case.record.violation.start..case.record.violation.end;
    // To an operator, even where its own vehicles' events begin and end must not give a driver's times away.
    let [start, end] = ["start", "end"].map(|key| time_in(&json[key]).expect("a violation has both times"));
    let mut best = None;
    for margin_s in MARGINS_S {
        let (span, mut vehicles, mut split) =
            (start - margin_s..end + margin_s, Vec::from_iter(case.vehicle.clone()), None);
        // A conflict in the margin decides what counts there, so its vehicles belong to the evidence too.
        if let Subject::Driver(driver) = case.subject()
            && let Some(wheel) = Wheel::read(lane, driver, span.clone(), caller).await?
        {
            let seen = wheel.sights.iter().filter(|(_, sight)| sight.clip(span.clone()).next().is_some());
            vehicles = seen.map(|(id, _)| id.clone()).collect();
            split = Some(wheel.split(&Duty::of(driver, &wheel.drives, rules), std::iter::once(recorded.clone())));
        }
        let mut readings = Vec::new();
        for id in &vehicles {
            readings.push(vehicle::read(lane, id, rules, caller).await?);
        }
        let Some(exhibits) = Exhibit::read_all(lane, &readings, span, MAX_EVENTS).await? else { break };
        let recomputing = readings.iter().any(|(reading, _)| reading.currency.recomputing);
        let mut found =
            block_in_place(|| Evidence::of(&case, json.clone(), &exhibits, rules, split.as_ref(), recomputing));
        let has_its_start = exhibits.iter().filter_map(|e| e.events.first()).any(|first| first.ts <= recorded.start);
        found.expired = !has_its_start && recorded.start < lane.kept_from().await?;
        let is_final = found.reproduced || split.is_some_and(|split| split.elsewhere_s > 0);
        if found.reproduced || best.is_none() {
            best = Some((found, vehicles));
        }
        if is_final {
            break;
        }
    }
    let too_large = format!("the evidence has over {MAX_EVENTS} events; export them with the SQL function events");
    let (evidence, vehicles) = best.ok_or_else(|| refusal(StatusCode::UNPROCESSABLE_ENTITY, too_large))?;
    Ok((evidence, case, vehicles))
}

/// An open violation may have grown since it was last written.
fn is_same(found: &Violation, recorded: &Violation) -> bool {
    let has_grown =
        recorded.open && found.overlaps(recorded) && found.start == recorded.start && found.end > recorded.end;
    has_grown || *found == Violation { open: found.open, ..recorded.clone() }
}

fn verdicts(exhibits: &[Exhibit], traces: &[Trace<'_>], driver: Option<&Driver>, rules: &RuleSet) -> Vec<Violation> {
    let outcomes =
        exhibits.iter().zip(traces).flat_map(|(exhibit, trace)| trace.outcomes.iter().map(|o| (&exhibit.id, o)));
    let Some(driver) = driver else {
        return outcomes.filter_map(|(_, outcome)| outcome.violation().cloned()).collect();
    };
    let drives =
        outcomes.filter_map(|(id, outcome)| outcome.drive_in(id)).filter(|drive| drive.stint.driver == *driver);
    Duty::of(driver, &drives.collect::<Vec<_>>(), rules).violations()
}

impl Evidence {
    fn of(
        case: &Case,
        violation: Value,
        exhibits: &[Exhibit],
        rules: &RuleSet,
        split: Option<&Split>,
        recomputing: bool,
    ) -> Self {
        let Recorded { violation: recorded, withdrawn, .. } = &case.record;
        let traces: Vec<_> = exhibits.iter().map(|exhibit| Trace::of(&exhibit.events, &exhibit.law)).collect();
        let driver = case.driver.as_ref().filter(|_| case.vehicle.is_none());
        let found = verdicts(exhibits, &traces, driver, rules).into_iter().find(|found| is_same(found, recorded));

        let mut features: Vec<_> =
            traces.iter().flat_map(|trace| &trace.zones).map(|zone| zone.feature.clone()).collect();
        features.sort_by(|a, b| a.get().cmp(b.get()));
        features.dedup_by(|a, b| a.get() == b.get());
        let (mut legs, mut events) = (Vec::new(), Vec::new());
        for (exhibit, trace) in exhibits.iter().zip(traces) {
            events.extend(exhibit.entries(&trace.dropped));
            legs.extend(trace.legs.into_iter().map(|leg| VehicleLeg { vehicle_id: exhibit.id.clone(), leg }));
        }
        let judged = found.as_ref().filter(|_| split.is_none()).unwrap_or(recorded);
        let first_version = judged.judged_by(rules).from.min(judged.start);
        let versions = rules.during(first_version..=judged.end).map(|version| {
            let from = Some(version.from).filter(|&from| from > 0).map(Utc);
            json!({"number": version.number, "from": from, "values": version.values, "basis": version.basis})
        });
        Self {
            evidence_version: wayfold_input::evidence::VERSION,
            violation,
            reproduced: found.is_some() != *withdrawn,
            recomputing,
            expired: false,
            arithmetic: if *withdrawn { Value::Null } else { arithmetic::of(judged, &legs, split, rules) },
            rules: json!({"name": rules.name(), "versions": versions.collect::<Vec<_>>(), "definition": rules.definition()}),
            zones: FeatureCollection { features },
            classes: exhibits.iter().flat_map(Exhibit::classes).collect(),
            legs,
            events,
        }
    }
}
