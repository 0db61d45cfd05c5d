//! Violations by their ids: listing, history and excusal.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use wayfold_journey::Zone;
use wayfold_store::{Case, Lane, Subject};

use crate::caller::{Asker, Caller};
use crate::driver::driver_id;
use crate::range::Bounds;
use crate::refusal::{Body, Path, Query, bad_request, not_found};
use crate::sight::{Sight, blur, time_in};
use crate::vehicle::vehicle_id;
use crate::{Api, Result, Shared};

const MAX_REASON_CHARS: usize = 2_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    vehicle_id: Option<String>,
    driver_id: Option<String>,
    from: Option<String>,
    to: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Excusal {
    reason: String,
}

/// The violation as the caller may see it, with the revisions that were read.
pub fn shown(case: &Case, sight: &Sight, caller: &Caller, zone: Zone) -> Option<Value> {
    let is_seen =
        |json: &Value| time_in(&json["start"]).zip(time_in(&json["end"])).is_some_and(|(a, b)| sight.holds(a..b));
    let mut json = Some(case.json.clone()).filter(is_seen)?;
    if !case.revisions.is_empty() {
        json["revisions"] = case.revisions.iter().filter(|revision| is_seen(&revision["violation"])).cloned().collect();
    }
    if caller.operator.is_some() && case.vehicle.is_none() {
        blur(&mut json, zone);
    }
    Some(json)
}

pub async fn read(lane: &Lane, id: i64, caller: &Caller, zone: Zone) -> Result<(Case, Value)> {
    let unknown = || not_found(format!("violation {id}"));
    let case = lane.case(id).await?.ok_or_else(unknown)?;
    let json = shown(&case, &caller.sight(lane, case.subject()).await?, caller, zone).ok_or_else(unknown)?;
    Ok((case, json))
}

pub async fn list(api: Shared, caller: Asker, filter: Query<Filter>) -> Result<Json<Value>> {
    let Filter { vehicle_id: vehicle, driver_id: driver, from, to } = filter?.0;
    let (vehicle, driver) =
        (vehicle.as_deref().map(vehicle_id).transpose()?, driver.as_deref().map(driver_id).transpose()?);
    let subject = vehicle.as_ref().map(Subject::Vehicle).xor(driver.as_ref().map(Subject::Driver));
    let subject = subject.ok_or_else(|| bad_request("give either vehicle_id or driver_id"))?;
    let list = api.read(async |lane, rules| {
        let (zone, sight) = (rules.zone(), caller.sight(lane, subject).await?);
        let mut range = Bounds { from, to }.range(zone)?;
        if sight.is_blind() {
            return Err(not_found(subject));
        }
        if caller.operator.is_some() && driver.is_some() {
            range = zone.whole_days(&range);
        }
        let cases = lane.cases(subject, &range).await?;
        Ok(cases.iter().filter_map(|case| shown(case, &sight, &caller, zone)).collect::<Vec<_>>())
    });
    Ok(Json(json!({"violations": list.await?})))
}

async fn with_history(api: &Api, caller: &Caller, id: i64) -> Result<Json<Value>> {
    Ok(Json(api.read(async |lane, rules| read(lane, id, caller, rules.zone()).await).await?.1))
}

pub async fn show(api: Shared, caller: Asker, id: Path<i64>) -> Result<Json<Value>> {
    with_history(&api, &caller, id?.0).await
}

pub async fn excuse(api: Shared, caller: Asker, id: Path<i64>, excusal: Body<Excusal>) -> Result<Json<Value>> {
    let (id, Excusal { reason }) = (id?.0, excusal?.0);
    if !(1..=MAX_REASON_CHARS).contains(&reason.trim().chars().count()) {
        return Err(bad_request(format!("reason must have from 1 to {MAX_REASON_CHARS} characters")));
    }
    drop(with_history(&api, &caller, id).await?);
    api.store.lane().await?.excuse(id, reason.trim(), &caller.actor).await?;
    with_history(&api, &caller, id).await
}
