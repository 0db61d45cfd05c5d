//! The routes of the registry.

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::task::block_in_place;
use wayfold_input::read_text;
use wayfold_input::registry::{Entries, Entry, Kind, read_csv, read_json};
use wayfold_store::Edit;

use crate::caller::{Asker, Caller};
use crate::page::After;
use crate::refusal::{Body, Path, Query, Refusal, bad_request, not_found};
use crate::{Api, Result, Shared};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    /// Allowed, so that an answer can be edited and sent back.
    #[serde(rename = "id")]
    _id: Option<String>,
    entries: Vec<Map<String, Value>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    /// Asked for, since a misnamed date would rewrite history.
    #[serde(default)]
    ignore_unknown: bool,
}

fn kind(name: &str) -> Result<Kind> {
    name.parse().map_err(bad_request)
}

fn named(path: Path<(String, String)>) -> Result<(Kind, String)> {
    let (name, id) = path?.0;
    let kind = kind(&name)?;
    Ok((kind, kind.normal_id(&id).map_err(bad_request)?))
}

fn unknown(kind: Kind, id: &str) -> Refusal {
    not_found(format!("entry for {}/{id}", kind.name()))
}

fn record(id: &str, entries: &[Entry]) -> Value {
    json!({"id": id, "entries": entries})
}

pub async fn list(api: Shared, caller: Asker, name: Path<String>, page: Query<After>) -> Result<Json<Value>> {
    let (kind, (after, limit)) = (kind(&name?)?, page?.0.bounds()?);
    let found = api.store.lane().await?.entries_page(kind, caller.operator.as_deref(), &after, limit).await?;
    let records: Vec<_> = found.iter().map(|(id, entries)| record(id, entries)).collect();
    Ok(Json(json!({kind.name(): records, "next_after": found.keys().nth(limit as usize - 1)})))
}

async fn stored(api: &Api, caller: &Caller, kind: Kind, id: &str) -> Result<Json<Value>> {
    let mut entries =
        api.read(async |lane, _| Ok(lane.entries(kind, &[id]).await?.remove(id).unwrap_or_default())).await?;
    if let Some(operator) = &caller.operator {
        entries.retain(|e| {
            if kind == Kind::Operators { id == operator } else { e.attributes.get("operator_id") == Some(operator) }
        });
    }
    if entries.is_empty() { Err(unknown(kind, id)) } else { Ok(Json(record(id, &entries))) }
}

pub async fn show(api: Shared, caller: Asker, path: Path<(String, String)>) -> Result<Json<Value>> {
    let (kind, id) = named(path)?;
    stored(&api, &caller, kind, &id).await
}

async fn register(api: &Api, caller: &Caller, kind: Kind, edit: Edit, given: Entries) -> Result<usize> {
    Ok(api.store.lane().await?.register(kind, edit, &given, &caller.actor, drop).await?)
}

pub async fn replace(
    api: Shared,
    caller: Asker,
    path: Path<(String, String)>,
    body: Body<History>,
) -> Result<Json<Value>> {
    let ((kind, id), History { entries, .. }) = (named(path)?, body?.0);
    if entries.is_empty() {
        return Err(bad_request("entries is empty; DELETE removes an id"));
    }
    let entries = read_json(kind, &entries, &api.store.setup().await?.rules).map_err(bad_request)?;
    register(&api, &caller, kind, Edit::Replace, [(id.clone(), entries)].into()).await?;
    stored(&api, &caller, kind, &id).await
}

pub async fn remove(api: Shared, caller: Asker, path: Path<(String, String)>) -> Result<Json<Value>> {
    let (kind, id) = named(path)?;
    match register(&api, &caller, kind, Edit::Replace, [(id.clone(), Vec::new())].into()).await? {
        0 => Err(unknown(kind, &id)),
        _ => Ok(Json(record(&id, &[]))),
    }
}

pub async fn import(
    api: Shared,
    caller: Asker,
    name: Path<String>,
    options: Query<Import>,
    csv: std::result::Result<Bytes, BytesRejection>,
) -> Result<Json<Value>> {
    let (kind, csv, rules) = (kind(&name?)?, csv?, api.store.setup().await?.rules);
    let read = block_in_place(|| read_csv(kind, &read_text(&csv[..])?, &rules));
    let (given, notes) = read.map_err(|error| bad_request(format!("the CSV body: {error}")))?;
    if !options?.ignore_unknown && !notes.ignored_columns.is_empty() {
        let names = format!("{:?}", notes.ignored_columns);
        return Err(bad_request(format!(
            "these columns are unknown: {names:.500}; rename them, or add ?ignore_unknown=true"
        )));
    }
    let ids = given.len();
    let changed = register(&api, &caller, kind, Edit::Add, given).await?;
    Ok(Json(json!({"ids": ids, "changed": changed, "ignored_columns": notes.ignored_columns})))
}
