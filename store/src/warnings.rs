//! Warnings. A trigger turns each new one into its notices.

use serde_json::{Value, json};
use wayfold_input::registry::offset_text;
use wayfold_journey::{Driver, VehicleId};

use crate::values::time;
use crate::{Lane, Result, Subject, columns};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WarningKind {
    RestDue { driving_s: i64 },
    Silence,
    NoValidData,
    FeedSilence { provider: String },
    ClockOffset { device: String, hours_ahead: i64, offset_s: i32 },
}

/// Unless its kind names a subject, it has a vehicle, or else a driver. Giving the same one again does nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub kind: WarningKind,
    pub vehicle: Option<VehicleId>,
    pub driver: Option<Driver>,
    pub since: i64,
}

impl Warning {
    pub fn of(kind: WarningKind, since: i64) -> Self {
        Self { kind, vehicle: None, driver: None, since }
    }

    /// Its subject, the name of its kind, and that kind's fields.
    fn described(&self) -> (Option<String>, &'static str, Value) {
        let subject = self.vehicle.as_ref().map(Subject::Vehicle).or(self.driver.as_ref().map(Subject::Driver));
        let subject = subject.map(|subject| subject.to_string());
        match &self.kind {
            WarningKind::RestDue { driving_s } => (subject, "rest_due", json!({"driving_s": driving_s})),
            WarningKind::Silence => (subject, "silence", json!({})),
            WarningKind::NoValidData => (subject, "no_valid_data", json!({})),
            WarningKind::FeedSilence { provider } => {
                (Some(format!("providers/{provider}")), "feed_silence", json!({"provider_id": provider}))
            }
            WarningKind::ClockOffset { device, hours_ahead, offset_s } => {
                let detail =
                    json!({"device_id": device, "hours_ahead": hours_ahead, "clock_offset": offset_text(*offset_s)});
                (Some(format!("devices/{device}")), "clock_offset", detail)
            }
        }
    }
}

impl Lane {
    pub async fn write_warnings(&self, warnings: &[Warning]) -> Result<()> {
        if !warnings.is_empty() {
            let sql = "insert into warning (subject, kind, detail, since, vehicle_id, driver_id)
                       select * from unnest($1::text[], $2::text[], $3::jsonb[], $4::timestamptz[], $5::text[], $6::text[])
                       on conflict do nothing";
            let rows: Vec<_> = warnings.iter().map(|warning| (warning, warning.described())).collect();
            self.execute(
                sql,
                columns!(rows, |(w, (subject, kind, detail))| [
                    subject,
                    kind,
                    detail,
                    time(w.since),
                    w.vehicle.as_ref().map(VehicleId::as_str),
                    w.driver.as_ref().map(Driver::as_str),
                ]),
            )
            .await?;
        }
        Ok(())
    }

    /// Newest first. An operator gets those whose subject was its own from their beginning until they were given.
    pub async fn warnings(&mut self, operator: Option<&str>, before: i64, limit: i64) -> Result<Vec<Value>> {
        let sql = "select warning_json(w) from warning w
                   where w.id < $1 and ($2::text is null or (
                       select range_agg(tstzrange(r.valid_from, r.valid_until)) from registry r
                       where r.kind = split_part(w.subject, '/', 1) collate \"default\"
                           and r.id = coalesce(w.vehicle_id, w.driver_id) and r.attributes->>'operator_id' = $2
                   ) @> tstzrange(least(w.since, w.made_at), w.made_at, '[]'))
                   order by w.id desc limit $3";
        self.json(sql, &[&before, &operator, &limit]).await
    }
}
