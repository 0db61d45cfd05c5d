//! Rows of `track`.

use tokio_postgres::Row;
use wayfold_journey::{History, Slice, Track, VehicleId, Zone};

use crate::values::{place_in, seconds_in, time};
use crate::{Error, Lane, Result, columns};

/// Most refolds meet the stored state within this many rows after their slice of the day has closed.
const ROWS_PAST_THE_HORIZON: i64 = 3;

fn track(row: &Row) -> Track {
    Track {
        first_ts: seconds_in(row, "first_at"),
        last_ts: seconds_in(row, "last_at"),
        count: row.get("event_count"),
        start_state: row.get("start_state"),
        events: row.get("events"),
    }
}

impl Lane {
    /// For each vehicle, consecutive rows from the first that ends at or after `from`, to a few past the slice of
    /// `until`. Once `max_rows` have been read, the later vehicles get none.
    pub async fn tracks(
        &self,
        wanted: &[(&VehicleId, i64, i64)],
        zone: Zone,
        (max_rows_each, max_rows): (i64, i64),
    ) -> Result<Vec<Vec<Track>>> {
        let sql = r#"select n, t.*
                     from unnest($1::text[], $2::timestamptz[], $3::timestamptz[], $4::timestamptz[])
                         with ordinality w (id, since, day_start, horizon, n)
                     cross join lateral (
                         select * from (
                             (select * from track where vehicle_id = w.id collate "C" and first_at >= $5
                                  and first_at >= w.day_start and first_at < w.horizon and last_at >= w.since
                              order by first_at limit $6)
                             union all
                             (select * from track where vehicle_id = w.id collate "C" and first_at >= $5
                                  and first_at >= w.horizon
                              order by first_at limit $7)
                         ) both_parts order by first_at limit $6
                     ) t
                     order by n, first_at limit $8"#;
        let earliest = wanted.iter().map(|&(_, from, _)| time(zone.midnight_before(from))).min();
        let parameters: crate::pool::Parameters<'_> = columns!(
            wanted,
            |&(id, from, until)| [
                id.as_str(),
                time(from),
                time(zone.midnight_before(from)),
                time(Slice::at(until, zone).end)
            ],
            earliest,
            max_rows_each,
            ROWS_PAST_THE_HORIZON,
            max_rows
        );
        let mut tracks = vec![Vec::new(); wanted.len()];
        self.query(sql, parameters).await?.iter().for_each(|row| tracks[place_in(row)].push(track(row)));
        Ok(tracks)
    }

    pub(crate) async fn write_tracks(&self, rule_generation: i32, histories: &[(&VehicleId, &History)]) -> Result<()> {
        let replaced = histories.iter().flat_map(|(id, h)| h.replaced_tracks.iter().map(|&ts| (id.as_str(), ts)));
        let replaced: Vec<_> = replaced.collect();
        // Their events would come back, and expire a second time.
        if self.delete_by_time("track", "first_at", &replaced).await? < replaced.len() as u64 {
            return Err(Error::Fenced("track rows have expired in the middle of a refold"));
        }
        let tracks: Vec<_> =
            histories.iter().flat_map(|&(id, h)| h.tracks.iter().map(move |track| (id, track))).collect();
        if !tracks.is_empty() {
            let sql =
                "insert into track (vehicle_id, first_at, last_at, event_count, start_state, events, rule_generation)
                       select unnest($1::text[]), unnest($2::timestamptz[]), unnest($3::timestamptz[]),
                           unnest($4::int4[]), unnest($5::bytea[]), unnest($6::bytea[]), $7::int4";
            self.execute(
                sql,
                columns!(
                    tracks,
                    |(id, t)| [id.as_str(), time(t.first_ts), time(t.last_ts), t.count, &t.start_state, &t.events],
                    rule_generation
                ),
            )
            .await?;
        }
        Ok(())
    }
}
