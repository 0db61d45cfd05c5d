//! Lists that come a page at a time.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Result;
use crate::refusal::bad_request;

const DEFAULT_LIMIT: i64 = 100;
const MAX_LIMIT: i64 = 1_000;

pub fn limit(asked: Option<i64>) -> Result<i64> {
    let limit = Some(asked.unwrap_or(DEFAULT_LIMIT)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| bad_request(format!("limit must be from 1 to {MAX_LIMIT}")))
}

/// Of a list by id, newest first.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    pub before: Option<i64>,
    pub limit: Option<i64>,
}

impl Page {
    pub fn bounds(&self) -> Result<(i64, i64)> {
        Ok((self.before.unwrap_or(i64::MAX), limit(self.limit)?))
    }
}

pub fn answer(name: &str, items: Vec<Value>, limit: i64) -> Json<Value> {
    let next = items.get(limit as usize - 1).map(|last| last["id"].clone());
    Json(json!({name: items, "next_before": next}))
}

/// Of a list in the order of its ids.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct After {
    after: Option<String>,
    limit: Option<i64>,
}

impl After {
    pub fn bounds(self) -> Result<(String, i64)> {
        Ok((self.after.unwrap_or_default(), limit(self.limit)?))
    }
}
