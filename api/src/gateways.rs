//! What the gateways have reported: providers' figures, refused devices, and feeds' proposals for the registry.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use wayfold_journey::{DAY_S, Utc};
use wayfold_service::now_ms;
use wayfold_store::Hour;

use crate::caller::Asker;
use crate::page::{self, After, Page};
use crate::range::Bounds;
use crate::refusal::{Path, Query, bad_request, not_found};
use crate::{Result, Shared};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Acceptance {
    from: Option<String>,
}

pub async fn providers(api: Shared, bounds: Query<Bounds>) -> Result<Json<Value>> {
    let (bounds, now) = (bounds?.0, now_ms() / 1000);
    let entry = |(id, Hour { figures, last_heard_at }): (String, Hour)| {
        json!({
            "provider_id": id,
            "accepted": figures.accepted,
            "rejected": figures.rejected,
            "throttled": figures.throttled,
            "on_time_share": (figures.accepted > 0).then(|| figures.on_time as f64 / figures.accepted as f64),
            "clock_skew_s": figures.clock_skew_s(),
            "last_heard_at": last_heard_at.map(Utc),
        })
    };
    api.read(async |lane, rules| {
        let is_given = bounds.from.is_some() || bounds.to.is_some();
        let range = if is_given { bounds.range(rules.zone())? } else { now - DAY_S..now + 1 };
        let providers: Vec<_> = lane.provider_figures(&range).await?.into_iter().map(entry).collect();
        Ok(Json(json!({"from": Utc(range.start), "to": Utc(range.end), "providers": providers})))
    })
    .await
}

pub async fn unregistered_devices(api: Shared, page: Query<After>) -> Result<Json<Value>> {
    let (after, limit) = page?.0.bounds()?;
    let devices = api.store.lane().await?.unregistered_devices(&after, limit).await?;
    Ok(Json(json!({"next_after": devices.get(limit as usize - 1).map(|last| &last["device_id"]), "devices": devices})))
}

pub async fn proposals(api: Shared, page: Query<Page>) -> Result<Json<Value>> {
    let (before, limit) = page?.bounds()?;
    Ok(page::answer("proposals", api.store.lane().await?.proposals(before, limit).await?, limit))
}

pub async fn accept(api: Shared, caller: Asker, id: Path<i64>, acceptance: Query<Acceptance>) -> Result<Json<Value>> {
    let (id, zone) = (id?.0, api.store.setup().await?.rules.zone());
    let from = acceptance?.from.as_deref().map(|text| crate::range::moment(text, zone)).transpose();
    let from = from.map_err(|cause| bad_request(format!("from {cause}")))?;
    api.store
        .lane()
        .await?
        .accept_proposal(id, from, &caller.actor)
        .await?
        .map(Json)
        .ok_or_else(|| not_found("such proposal"))
}

pub async fn decline(api: Shared, caller: Asker, id: Path<i64>) -> Result<Json<Value>> {
    let id = id?.0;
    api.store
        .lane()
        .await?
        .decline_proposal(id, &caller.actor)
        .await?
        .map(Json)
        .ok_or_else(|| not_found("such proposal"))
}
