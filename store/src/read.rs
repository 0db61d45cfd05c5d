//! One vehicle, current to the last commit.

use std::ops::{Range, RangeInclusive};

use wayfold_journey::{DAY_S, Excerpt, Fold, FormatError, Law, Outcome, Recorded, RuleSet, VehicleId, unpack};

use crate::results::{PERIODS, SLICES, SPELLS, Table};
use crate::state::STORED_COLUMNS;
use crate::values::{maybe_seconds_in, time, vehicle};
use crate::{Lane, Result, StoredVehicle, Subject};

const TRACK_ROWS_PER_READ: i64 = 256;

pub struct Reading {
    pub vehicle: StoredVehicle,
    pub law: Law,
    /// What the vehicle's ledger has yet to catch up with.
    pub journalled: Vec<u8>,
    pub currency: Currency,
}

impl Reading {
    pub fn caught_up(mut self) -> Result<Self> {
        self.vehicle.ledger.catch_up(&std::mem::take(&mut self.journalled), &self.law)?;
        Ok(self)
    }
}

/// Times are in Unix seconds.
pub struct Currency {
    pub events_awaiting_correction: i64,
    pub recomputing: bool,
    pub partition_read_until: Option<i64>,
    pub partition_seen_at: Option<i64>,
}

/// All of these belong inside one transaction with one snapshot.
impl Lane {
    /// `None` for a vehicle that has no row.
    pub async fn read(&self, id: &VehicleId, rules: &RuleSet) -> Result<Option<Reading>> {
        let sql = format!(
            "select {STORED_COLUMNS}, coalesce(journalled($1), '') as journalled,
                 events_awaiting_correction, recomputing, partition_read_until, partition_seen_at
             from vehicle_state join vehicles using (vehicle_id) where vehicle_id = $1"
        );
        let Some(row) = self.query(&sql, &[&id.as_str()]).await?.pop() else { return Ok(None) };
        let currency = Currency {
            events_awaiting_correction: row.get("events_awaiting_correction"),
            recomputing: row.get("recomputing"),
            partition_read_until: maybe_seconds_in(&row, "partition_read_until"),
            partition_seen_at: maybe_seconds_in(&row, "partition_seen_at"),
        };
        let (vehicle, law) = (StoredVehicle::from_row(&row)?, self.law_of(id, rules).await?);
        Ok(Some(Reading { vehicle, law, journalled: row.get("journalled"), currency }))
    }

    /// At least all results that overlap the range, open ones too, and the records of the violations among them.
    pub async fn results(
        &self,
        Reading { vehicle, law, .. }: &Reading,
        range: &Range<i64>,
    ) -> Result<(Vec<Outcome>, Vec<Recorded>)> {
        let span = range.start..=range.end;
        let days = law.zone().midnight_before(range.start)..=law.zone().midnight_before(range.end) + DAY_S;
        let slices = self.ending_in(&SLICES, &[(&vehicle.id, days)]).await?;
        let mut outcomes: Vec<_> = slices.into_iter().map(|(_, slice)| slice).collect();
        for table in [PERIODS, SPELLS] {
            outcomes.extend(self.closed(&table, vehicle, law, range).await?);
        }
        let mut records = self.recorded(&[(Subject::Vehicle(&vehicle.id), span)]).await?.remove(0);
        records.retain(|record| !record.withdrawn);
        outcomes.extend(records.iter().map(|record| Outcome::Violation(record.violation.clone())));
        Ok((vehicle.ledger.results(outcomes), records))
    }

    /// Rows that end in the range, and on to the first that ends after it. That one may lie any number of
    /// days ahead, and a query without an upper bound would lock every later day's partition.
    async fn closed(
        &self,
        table: &Table,
        vehicle: &StoredVehicle,
        law: &Law,
        range: &Range<i64>,
    ) -> Result<Vec<Outcome>> {
        let newest = vehicle.ledger.newest_ts().unwrap_or(0);
        let mut outcomes = Vec::<Outcome>::new();
        let (mut from, mut until) = (range.start, range.end + DAY_S);
        while from < newest && !outcomes.iter().any(|outcome| outcome.span(law.zone()).end >= range.end) {
            outcomes
                .extend(self.ending_in(table, &[(&vehicle.id, from + 1..=until)]).await?.into_iter().map(|(_, o)| o));
            (from, until) = (until, until + (until - range.end) * 2);
        }
        Ok(outcomes)
    }

    /// Consecutive events that hold the span and some more, or `None` if those would be over `max_events`.
    pub async fn excerpt(
        &self,
        Reading { vehicle: StoredVehicle { id, ledger, .. }, law, .. }: &Reading,
        span: RangeInclusive<i64>,
        max_events: usize,
    ) -> Result<Option<Excerpt>> {
        let ((mut from, until), mut start, mut events) = (span.into_inner(), None, Vec::new());
        while from <= until && Some(from) <= ledger.sealed_until() {
            let limits = (TRACK_ROWS_PER_READ, TRACK_ROWS_PER_READ);
            let rows = self.tracks(&[(id, from, until)], law.zone(), limits).await?.remove(0);
            from = match (rows.last(), ledger.sealed_until()) {
                (Some(last), _) => last.last_ts + 1,
                (None, Some(sealed_until)) if sealed_until < self.kept_from().await? => sealed_until + 1,
                (None, _) => return Err(FormatError::Damaged("track").into()),
            };
            for row in rows {
                if row.first_ts > until && start.is_some() {
                    return Ok(start.map(|start| Excerpt { start, events }));
                }
                start = start.map_or_else(|| Fold::decode(&row.start_state), Ok).map(Some)?;
                events.extend(unpack(&row.events)?);
            }
            if events.len() > max_events {
                return Ok(None);
            }
        }
        if Some(from) > ledger.sealed_until() {
            events.extend(ledger.recent_events());
        }
        Ok(Some(Excerpt { start: start.unwrap_or_else(|| ledger.base()), events }))
    }

    /// How many vehicles may have an event from `since` on, and up to `limit` of them, the same each time.
    pub async fn sample_vehicles(&self, since: i64, limit: i64) -> Result<(i64, Vec<VehicleId>)> {
        let sql = "select vehicle_id, count(*) over () from vehicle_state
                   where newest_event_at >= $1::timestamptz - interval '1 day' order by md5(vehicle_id) limit $2";
        let rows = self.query(sql, &[&time(since), &limit]).await?;
        let ids = rows.iter().map(|row| vehicle(row.get(0))).collect::<Result<_>>()?;
        Ok((rows.first().map_or(0, |row| row.get(1)), ids))
    }
}
