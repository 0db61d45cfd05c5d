//! One driver's hours over all vehicles.

use std::collections::BTreeMap;
use std::ops::Range;

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use wayfold_journey::{Drive, Driver, DriverTimeline, Duty, Offence, RuleSet, Utc, VehicleId};
use wayfold_store::{Lane, Subject};

use crate::caller::{Asker, Caller};
use crate::range::{Bounds, overlaps};
use crate::refusal::{Path, Query, bad_request, not_found, refusal};
use crate::sight::Sight;
use crate::violations::shown;
use crate::{Result, Shared};

pub fn driver_id(text: &str) -> Result<Driver> {
    let driver = Driver::new(text).map_err(|error| bad_request(format!("the driver id {error}")))?;
    driver.ok_or_else(|| bad_request("the driver id is empty"))
}

#[derive(Serialize)]
pub struct DriveEntry {
    pub vehicle_id: VehicleId,
    pub start: Utc,
    pub end: Utc,
    pub seconds: i64,
}

/// Counted driving is that of `drives`, less `uncounted_s`, plus `elsewhere_s`.
#[derive(Default)]
pub struct Split {
    /// On the vehicles that the caller sees.
    pub drives: Vec<DriveEntry>,
    pub uncounted_s: i64,
    pub elsewhere_s: i64,
}

/// A driver's stored stints, and what the caller may see of each of their vehicles.
pub struct Wheel {
    pub drives: Vec<Drive>,
    pub sights: BTreeMap<VehicleId, Sight>,
}

impl Wheel {
    /// `None` for a driver who has never driven.
    pub async fn read(lane: &Lane, driver: &Driver, span: Range<i64>, caller: &Caller) -> Result<Option<Self>> {
        let state = lane.driver_states(&[driver]).await?.remove(0);
        if state.is_no_person() {
            let message =
                format!("{} has been in too many vehicles to be one person's card, and is not judged", driver.as_str());
            return Err(refusal(StatusCode::UNPROCESSABLE_ENTITY, message));
        }
        let vehicles = state.vehicles;
        if vehicles.is_empty() {
            return Ok(None);
        }
        let drives = lane.drives(&[(driver, &vehicles, span.start..=span.end)]).await?.remove(0);
        let mut sights = BTreeMap::new();
        for Drive { vehicle, .. } in &drives {
            if !sights.contains_key(vehicle) {
                sights.insert(vehicle.clone(), caller.sight(lane, Subject::Vehicle(vehicle)).await?);
            }
        }
        Ok(Some(Self { drives, sights }))
    }

    /// Whole stints, since the holes that conflicts leave would show when the card was in another's vehicle.
    pub fn split(&self, duty: &Duty<'_>, spans: impl Iterator<Item = Range<i64>>) -> Split {
        let mut split = Split::default();
        for span in spans {
            let within = |part: Range<i64>| part.start.max(span.start)..part.end.min(span.end);
            let seen = |drive: &Drive, part| self.sights[&drive.vehicle].clip(within(part));
            for drive in &self.drives {
                for Range { start, end } in seen(drive, drive.stint.start..drive.stint.end) {
                    split.drives.push(DriveEntry {
                        vehicle_id: drive.vehicle.clone(),
                        start: Utc(start),
                        end: Utc(end),
                        seconds: end - start,
                    });
                    split.uncounted_s += end - start;
                }
            }
            for (drive, counted) in duty.counted() {
                let (all, seen_s) =
                    (within(counted.clone()), seen(drive, counted).map(|part| part.end - part.start).sum::<i64>());
                split.uncounted_s -= seen_s;
                split.elsewhere_s += (all.end - all.start).max(0) - seen_s;
            }
        }
        split.drives.sort_by_key(|drive| (drive.start.0, drive.vehicle_id.clone()));
        split
    }
}

pub async fn timeline(api: Shared, caller: Asker, id: Path<String>, bounds: Query<Bounds>) -> Result<Json<Value>> {
    let (driver, bounds) = (driver_id(&id?)?, bounds?);
    let timeline =
        api.read(async |lane, rules| read(lane, &driver, bounds.range(rules.zone())?, &rules, &caller).await);
    let timeline = timeline.await?;
    api.audit(&caller, &[Subject::Driver(&driver)]).await?;
    Ok(Json(timeline))
}

async fn read(lane: &Lane, driver: &Driver, range: Range<i64>, rules: &RuleSet, caller: &Caller) -> Result<Value> {
    let (zone, sight) = (rules.zone(), caller.sight(lane, Subject::Driver(driver)).await?);
    // Whole weeks, and the stops that cross their edges.
    let weeks = zone.whole_weeks(&range);
    let span = weeks.start - rules.longest_rest_s()..weeks.end + rules.longest_rest_s();
    let wheel = if sight.is_blind() { None } else { Wheel::read(lane, driver, span, caller).await? };
    let wheel = wheel.ok_or_else(|| not_found(format!("driving by {}", driver.as_str())))?;
    let duty = Duty::of(driver, &wheel.drives, rules);
    let DriverTimeline { mut days, mut weeks, .. } = duty.timeline();
    for terms in [&mut days, &mut weeks] {
        terms.retain(|term| overlaps(term.bounds.clone(), &range) && sight.holds(term.bounds.clone()));
    }

    // Whole days, since totals over a range that the caller can narrow would give the times away.
    let whole_days = zone.whole_days(&range);
    let Split { drives, uncounted_s, elsewhere_s } = wheel.split(&duty, sight.clip(whole_days.clone()));

    let (mut violations, mut conflicts) = (Vec::new(), Vec::new());
    let asked = if caller.operator.is_some() { &whole_days } else { &range };
    for case in lane.cases(Subject::Driver(driver), asked).await?.into_iter().filter(|case| !case.record.withdrawn) {
        let span = case.record.violation.start..case.record.violation.end;
        let is_conflict = case.record.violation.offence == Offence::CardConflict;
        match shown(&case, &sight, caller, zone) {
            Some(mut conflict) if is_conflict => {
                let seen = duty.carded_during(&span).into_iter().filter(|id| wheel.sights[id].holds(span.clone()));
                conflict["vehicles"] = json!(seen.collect::<Vec<_>>());
                conflicts.push(conflict);
            }
            violation => violations.extend(violation),
        }
    }
    Ok(json!({
        "driver_id": driver, "from": Utc(range.start), "to": Utc(range.end), "violations": violations,
        "conflicts": conflicts, "days": days, "weeks": weeks, "drives": drives,
        "uncounted_s": uncounted_s, "elsewhere_s": elsewhere_s,
    }))
}
