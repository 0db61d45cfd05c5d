//! Holds what is stored against what was received, and results against a fresh fold.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::Value;
use wayfold_journey::{Change, Driver, Outcome, TIME_RANGE, VehicleId, unpack};

use crate::pool::Frame;
use crate::values::{time, vehicle};
use crate::{Lane, Reading, Result, Row};

/// What became of some partitions' offsets.
#[derive(Debug, Serialize)]
pub struct Balance {
    pub partitions: Vec<i32>,
    pub received: i64,
    pub regained: i64,
    pub stored: i64,
    pub waiting: i64,
    pub duplicates: i64,
    pub dead_letters: i64,
    pub forwarded: i64,
    pub removed: i64,
    pub expired: i64,
    pub lost: i64,
}

impl Balance {
    /// Below 0, more is stored than was received.
    pub fn missing(&self) -> i64 {
        let passed_on = self.duplicates + self.dead_letters + self.forwarded + self.removed + self.expired + self.lost;
        self.received + self.regained - self.stored - self.waiting - passed_on
    }
}

pub enum Checked {
    /// Its results are known to be behind its events.
    Recomputing,
    Folded {
        events: usize,
        /// What would bring the stored results into line.
        corrections: Vec<Change>,
        /// Whether the open results that SQL shows are those of the stored fold.
        row_agrees: bool,
    },
}

impl Lane {
    /// Sets of partitions that no vehicle has ever left. Until the topic grows, each is one partition.
    pub async fn circles(&mut self) -> Result<Vec<Vec<i32>>> {
        let sql = "select array_agg(partition order by partition) from partition_owner, (
                       select max(n) from generate_series(1, (select min(partitions) from topic_generation)) n
                       where not exists (select from topic_generation where partitions % n <> 0)
                   ) common (divisor)
                   group by partition % divisor order by 1";
        Ok(self.alone(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
    }

    pub async fn balance(&mut self, partitions: &[i32]) -> Result<Balance> {
        let sql = "select o.*, corrected_duplicates + b.duplicates as duplicates, b.dead_letters, b.forwarded,
                       (select coalesce(sum(event_count), 0) from correction
                        where generation = o.generation and partition = any($1) and cause <> 'replay') as waiting,
                       (select coalesce(sum(t.events), 0)::int8 from vehicle_state s cross join lateral (
                            select sum(event_count) as events from track where vehicle_id = s.vehicle_id
                        ) t where generation = o.generation and partition = any($1)) as in_tracks,
                       (select coalesce(sum(events), 0)::int8 from expired_events where partition = any($1)) as expired
                   from (
                       select max(generation), sum(earlier_offsets + next_offset)::int8, sum(regained_events)::int8,
                           sum(removed_events)::int8, sum(lost_offsets)::int8, sum(corrected_duplicates)::int8
                       from partition_owner where partition = any($1)
                   ) o (generation, received, regained, removed, lost, corrected_duplicates), (
                       select coalesce(sum(duplicates), 0), coalesce(sum(dead_letters), 0), coalesce(sum(forwarded), 0)
                       from batch_commit
                       where generation = any(array(select generation from topic_generation)) and partition = any($1)
                   ) b (duplicates, dead_letters, forwarded)";
        self.transaction(Frame::CENSUS, async |lane| {
            let row = lane.query(sql, &[&partitions]).await?.remove(0);
            let mut stored = row.get("in_tracks");
            for &partition in partitions {
                stored += lane.recent_events([row.get("generation"), partition]).await?;
            }
            Ok(Balance {
                partitions: partitions.into(),
                received: row.get("received"),
                regained: row.get("regained"),
                stored,
                waiting: row.get("waiting"),
                duplicates: row.get("duplicates"),
                dead_letters: row.get("dead_letters"),
                forwarded: row.get("forwarded"),
                removed: row.get("removed"),
                expired: row.get("expired"),
                lost: row.get("lost"),
            })
        })
        .await
    }

    /// Counts those in the vehicles' rows and in the journal.
    async fn recent_events(&self, key: [i32; 2]) -> Result<i64> {
        let sql =
            "select slot, last_event_seq, recent_events from vehicle_state where generation = $1 and partition = $2";
        let mut packs = HashMap::<i32, (i64, Vec<u8>)>::new();
        self.for_each_row(sql, key, |row: Row| {
            packs.insert(row.get(0), (row.get(1), row.get(2)));
            Ok(())
        })
        .await?;
        self.journal(key, |row| {
            for (slot, added) in row.entries.iter() {
                if let Some((_, pack)) = packs.get_mut(&slot).filter(|(included, _)| row.first_offset > *included) {
                    pack.extend(added);
                }
            }
            Ok(())
        })
        .await?;
        // The events of a damaged one are missing, and the fresh fold names its vehicle.
        Ok(packs.values().map(|(_, pack)| unpack(pack).map_or(0, |events| events.len() as i64)).sum())
    }

    /// The batches of each partition and hour from `since` on.
    pub async fn hours(&mut self, since: i64) -> Result<Vec<Value>> {
        let sql = "select to_jsonb(h) || jsonb_build_object(
                       'missing', received - merged - late - duplicates - dead_letters - forwarded
                   ) from (
                       select generation, partition, utc(date_bin('1 hour', committed_at, 'epoch')) as hour,
                           sum(next_offset - first_offset) as received, sum(merged) as merged,
                           sum(awaiting_correction) as late, sum(duplicates) as duplicates,
                           sum(dead_letters) as dead_letters, sum(forwarded) as forwarded
                       from batch_commit where committed_at >= date_bin('1 hour', $1, 'epoch')
                       group by generation, partition, date_bin('1 hour', committed_at, 'epoch')
                   ) h order by generation, partition, hour";
        let rows = self.transaction(Frame::CENSUS, async |lane| lane.query(sql, &[&time(since)]).await).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// Those that may have an event from `since` on.
    pub async fn vehicles_since(&mut self, since: i64) -> Result<Vec<VehicleId>> {
        let sql = "select vehicle_id from vehicle_state where newest_event_at >= $1::timestamptz - interval '1 day'
                   order by vehicle_id";
        let rows = self.transaction(Frame::SCAN, async |lane| lane.query(sql, &[&time(since)]).await).await?;
        rows.iter().map(|row| vehicle(row.get(0))).collect()
    }

    /// `None` for a vehicle that has no row. Each has its own snapshot, since a long one would hold up vacuum.
    pub async fn check(&mut self, id: &VehicleId, since: i64) -> Result<Option<Checked>> {
        self.transaction(Frame::SCAN, async |lane| {
            let (_, rules) = lane.newest_law().await?;
            let Some(reading) = lane.read(id, &rules).await? else { return Ok(None) };
            if reading.currency.recomputing {
                return Ok(Some(Checked::Recomputing));
            }
            let columns_agree = lane.open_columns_agree(&reading).await?;
            let open_in_row: Vec<_> = reading.vehicle.ledger.fold().open_violations().map(Outcome::Violation).collect();
            let reading = reading.caught_up()?;
            let ledger = &reading.vehicle.ledger;
            let newest = ledger.newest_ts().unwrap_or(0);
            let edge = lane.kept_from().await?;
            let excerpt =
                lane.excerpt(&reading, since.max(edge)..=TIME_RANGE.end, usize::MAX).await?.expect("it has no limit");
            let stored = lane.stored_outcomes(&[(id, excerpt.results_from()..=newest)]).await?.remove(0);
            let row_agrees = columns_agree && open_in_row.iter().all(|open| stored.contains(open));
            let mut corrections = excerpt.corrections_to(ledger.results(stored), &reading.law);
            corrections.retain(|change| change.key().end().is_none_or(|end| end > edge));
            Ok(Some(Checked::Folded { events: excerpt.events.len(), row_agrees, corrections }))
        })
        .await
    }

    async fn open_columns_agree(&self, Reading { vehicle, .. }: &Reading) -> Result<bool> {
        let sql = "select (period_kind, period_started_at, period_ended_at, spell_driver_id, spell_started_at,
                       spell_ended_at, spell_driving_s, day, slice_driving_s, slice_distance_dm)
                   is not distinct from ($2, $3, $4, $5, $6, $7, $8, date 'epoch' + $9::int4, $10, $11)
                   from vehicle_state where vehicle_id = $1";
        let fold = vehicle.ledger.fold();
        let (period, spell, slice) = (fold.open_period(), fold.open_spell(), fold.open_slice());
        let rows = self
            .query(
                sql,
                &[
                    &vehicle.id.as_str(),
                    &period.map(|period| period.label.name()),
                    &period.map(|period| time(period.start)),
                    &period.map(|period| time(period.end)),
                    &spell.and_then(|spell| spell.driver.as_ref().map(Driver::as_str)),
                    &spell.map(|spell| time(spell.start)),
                    &spell.map(|spell| time(spell.end)),
                    &spell.map(|spell| spell.driving_s),
                    &slice.map(|slice| slice.day),
                    &slice.map(|slice| slice.driving_s),
                    &slice.map(|slice| slice.distance_dm),
                ],
            )
            .await?;
        Ok(rows[0].get(0))
    }
}
