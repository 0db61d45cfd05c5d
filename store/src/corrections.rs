//! The durable queue of refolds.

use std::collections::BTreeSet;

use wayfold_journey::{Cause, Request, VehicleId, pack, unpack};

use crate::commit::{Part, each};
use crate::values::{maybe_seconds_in, named, seconds_in, time, vehicle};
use crate::{Claim, Lane, Result, columns};

/// Bounds a step for a vehicle whose backlog came one event at a time.
const MAX_REQUESTS_PER_VEHICLE: i64 = 4_000;

#[derive(Clone, Debug)]
pub struct Correction {
    pub id: VehicleId,
    pub request: Request,
}

/// The earliest requests of one vehicle, ordered by `from`.
pub struct Waiting {
    pub id: VehicleId,
    pub requests: Vec<Request>,
    /// One for each request.
    pub row_ids: Vec<i64>,
}

/// Requests that a commit fulfils.
#[derive(Debug, Default)]
pub struct Served {
    rows: Vec<(VehicleId, i64, i64)>,
    pub new_events: i64,
    pub duplicates: i64,
}

impl Served {
    pub fn add(&mut self, waiting: &Waiting, requests: usize) {
        let rows = waiting.requests.iter().zip(&waiting.row_ids).take(requests);
        self.rows.extend(rows.map(|(request, &row_id)| (waiting.id.clone(), request.from, row_id)));
    }
}

impl Lane {
    /// The vehicles that have waited longest, late data first, with requests for about `max_events` in all.
    /// Replayed events wait for their vehicle's late ones, or a copy would be merged first and take the credit.
    pub async fn waiting(&self, claim: &Claim, max_vehicles: i64, max_events: i64) -> Result<Vec<Waiting>> {
        let sql = "with oldest as (
                       select vehicle_id, row_number() over (order by can_wait, id) as turn from correction
                       where generation = $1 and partition = $2 and not held and fault is null
                       order by can_wait, id limit $3
                   ), chosen as (
                       select vehicle_id, min(turn) as turn from oldest group by vehicle_id
                   ), requests as (
                       select c.*, turn, sum(event_count) over (order by turn, first_at, id) - event_count as events_before
                       from chosen cross join lateral (
                           select * from correction
                           where vehicle_id = chosen.vehicle_id and not held and not (cause = 'replay' and event_count > 0 and exists (
                               select from correction
                               where vehicle_id = chosen.vehicle_id and cause <> 'replay' and event_count > 0 offset 0
                           ))
                           order by first_at, id limit $4
                       ) c
                   )
                   select vehicle_id, id, cause, first_at, last_at, rewritten_until, events from requests
                   where events_before < $5::int8 order by turn, first_at, id";
        let Claim { generation, partition, .. } = claim;
        let mut vehicles = Vec::<Waiting>::new();
        for row in
            self.query(sql, &[generation, partition, &max_vehicles, &MAX_REQUESTS_PER_VEHICLE, &max_events]).await?
        {
            if vehicles.last().is_none_or(|last| last.id.as_str() != row.get::<_, &str>(0)) {
                vehicles.push(Waiting { id: vehicle(row.get(0))?, requests: Vec::new(), row_ids: Vec::new() });
            }
            let waiting = vehicles.last_mut().expect("one was just made if there was none");
            waiting.row_ids.push(row.get("id"));
            waiting.requests.push(Request {
                cause: named(&Cause::ALL, Cause::name, row.get("cause"))?,
                from: seconds_in(&row, "first_at"),
                until: seconds_in(&row, "last_at"),
                events: unpack(row.get("events"))?,
                rewritten_until: maybe_seconds_in(&row, "rewritten_until"),
            });
        }
        Ok(vehicles)
    }

    /// Sets aside the requests of this vehicle, or of the one that has waited longest, so that they hold up no other's.
    pub async fn set_aside(&mut self, claim: &Claim, id: Option<&VehicleId>, fault: &str) -> Result<Option<String>> {
        let sql = "update correction set fault = $2 where vehicle_id = coalesce($1, (
                       select vehicle_id from correction where generation = $3 and partition = $4 and not held and fault is null
                       order by can_wait, id limit 1
                   )) returning vehicle_id";
        let (id, fault) = (id.map(VehicleId::as_str), fault.replace('\0', " "));
        Ok(self.alone(sql, &[&id, &fault, &claim.generation, &claim.partition]).await?.pop().map(|row| row.get(0)))
    }

    /// Those of these vehicles whose history a refold has left half old and half new.
    pub async fn half_refolded(&self, ids: &[&str]) -> Result<BTreeSet<String>> {
        let sql = "select vehicle_id from correction where vehicle_id = any($1) and rewritten_until is not null and fault is null";
        Ok(self.query(sql, &[&ids]).await?.iter().map(|row| row.get(0)).collect())
    }

    /// Gives those that were set aside another try, and counts all of the partition's.
    pub async fn resume_corrections(&mut self, claim: &Claim) -> Result<i64> {
        let sql = "with resumed as (
                       update correction set fault = null where generation = $1 and partition = $2 and fault is not null
                   )
                   select count(*) from correction where generation = $1 and partition = $2 and not held";
        Ok(self.alone(sql, &[&claim.generation, &claim.partition]).await?[0].get(0))
    }

    pub(crate) async fn remove_served(&self, parts: &[Part<'_>]) -> Result<()> {
        let served = each(parts, |commit| &commit.served.rows);
        if !served.is_empty() {
            let sql = r#"delete from correction c using unnest($1::text[], $2::timestamptz[], $3::int8[]) s (vehicle_id, at, id)
                         where c.vehicle_id = s.vehicle_id collate "C" and c.first_at = s.at and c.id = s.id"#;
            self.execute(sql, columns!(served, |(_, (id, from, row_id))| [id.as_str(), time(*from), row_id])).await?;
        }
        Ok(())
    }

    pub(crate) async fn queue_corrections(&self, parts: &[Part<'_>]) -> Result<()> {
        let corrections = each(parts, |commit| &commit.corrections);
        if !corrections.is_empty() {
            let sql = "insert into correction (vehicle_id, cause, can_wait, first_at, last_at, rewritten_until,
                           event_count, events, partition, held, generation)
                       select unnest($1::text[]), unnest($2::text[]), unnest($3::bool[]), unnest($4::timestamptz[]),
                           unnest($5::timestamptz[]), unnest($6::timestamptz[]), unnest($7::int4[]), unnest($8::bytea[]),
                           unnest($9::int4[]), unnest($10::bool[]), $11::int4";
            self.execute(
                sql,
                columns!(
                    corrections,
                    |(claim, Correction { id, request })| [
                        id.as_str(),
                        request.cause.name(),
                        request.can_wait(),
                        time(request.from),
                        time(request.until),
                        request.rewritten_until.map(time),
                        request.events.len() as i32,
                        pack(&request.events),
                        claim.partition,
                        !request.events.is_empty() && claim.quarantined.contains(id),
                    ],
                    parts[0].0.generation
                ),
            )
            .await?;
        }
        Ok(())
    }
}
