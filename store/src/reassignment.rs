//! Changes of the registry that give stored events another vehicle or time, and the originals of those events.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tokio_postgres::types::Json;
use wayfold_input::registry::{Kind, binding_history};
use wayfold_journey::{Cause, DAY_S, Event, TIME_RANGE, VehicleId, changed_span, pack};
use wayfold_proto::partition_of;
use wayfold_protocols::clock::Binding;

use crate::commit::{Part, each};
use crate::pool::Frame;
use crate::registry::Rewritten;
use crate::values::{place_in, seconds_in, time, vehicle};
use crate::{Claim, Error, Lane, Result, columns};

/// An event may be stored up to two offsets away from its true time.
const MARGIN_S: i64 = 2 * DAY_S;

/// A device or a provider whose events may lie in the wrong place.
pub struct Reassigned {
    pub kind: Kind,
    pub id: String,
    /// As they are now.
    pub bindings: Vec<Binding>,
    pub span: RangeInclusive<i64>,
    /// Those of the partition that it is known to have sent for.
    pub vehicles: Vec<VehicleId>,
    /// Whether it may have sent for any other too.
    pub any_vehicle: bool,
}

/// Events as they were stored, which have all gone to one vehicle, and by the same shift of their time.
#[derive(Debug)]
pub struct Moved {
    pub from: VehicleId,
    pub to: VehicleId,
    pub shift_s: i64,
    /// The partition that they were sent to, and an offset past them.
    pub sent_until: (i32, i64),
    pub events: Vec<Event>,
}

impl Lane {
    pub(crate) async fn queue_reassignments(
        &self,
        (kind, changes): (Kind, &[Rewritten<'_>]),
        partitions: i32,
        generation: &mut Option<i32>,
        actor: &str,
    ) -> Result<()> {
        let widened =
            |span: RangeInclusive<i64>| (span.start() - MARGIN_S).max(0)..=(span.end() + MARGIN_S).min(TIME_RANGE.end);
        let span =
            |change: &Rewritten<'_>| changed_span(&binding_history(&change.before), &binding_history(&change.after));
        let changes: Vec<_> = changes.iter().filter_map(|change| Some((change, widened(span(change)?)))).collect();
        let holders: Vec<BTreeSet<_>> = match kind {
            Kind::Devices => self.holders(changes.iter().map(|(change, _)| *change).collect()).await?,
            _ => vec![[None].into(); changes.len()],
        };
        let rows = changes
            .iter()
            .zip(&holders)
            .flat_map(|((change, span), ids)| ids.iter().map(move |id| (change.id, span, id)));
        let rows: Vec<_> = rows.collect();
        if rows.is_empty() {
            return Ok(());
        }
        let generation = self.generation_once(generation, Cause::Reassignment, actor).await?;
        let sql = "insert into reassignment (id, partition, vehicle_id, since, until, kind, generation, any_vehicle)
                   select *, $6::text, $7::int4, $6 = 'providers' and exists (
                       select from provider_hour where provider_id = r.id collate \"C\" and figures->'any_vehicle' = 'true'
                   )
                   from unnest($1::text[], $2::int4[], $3::text[], $4::timestamptz[], $5::timestamptz[]) r (id)";
        self.execute(
            sql,
            columns!(
                rows,
                |(id, span, holder)| [
                    id,
                    holder.as_ref().map(|holder| partition_of(holder, partitions)),
                    holder.as_ref().map(VehicleId::as_str),
                    time(*span.start()),
                    time(*span.end())
                ],
                kind.name(),
                generation
            ),
        )
        .await
        .map(drop)
    }

    /// Every vehicle that each device has ever been in, with those that were named after it while it was unregistered.
    async fn holders(&self, devices: Vec<&Rewritten<'_>>) -> Result<Vec<BTreeSet<Option<VehicleId>>>> {
        let linked = |device: &&Rewritten<'_>| {
            let ids = device.before.iter().filter_map(|entry| entry.attributes.get("vehicle_id"));
            ids.map(|id| vehicle(id).map(Some)).collect::<Result<BTreeSet<_>>>()
        };
        let mut holders = devices.iter().map(linked).collect::<Result<Vec<_>>>()?;
        let sql = r#"select n, held.vehicle_id from unnest($1::text[]) with ordinality d (id, n) cross join lateral (
                         select vehicle_id from reassignment where kind = 'devices' and id = d.id collate "C"
                         union all
                         select vehicle_id from vehicle_state where vehicle_id = any(array(
                             select repeat('0', zeros) || d.id from generate_series(0, greatest(20 - length(d.id), 0)) zeros
                         ))
                     ) held"#;
        for row in self.query(sql, columns!(devices, |device| [device.id])).await? {
            holders[place_in(&row)].insert(Some(vehicle(row.get(1))?));
        }
        Ok(holders)
    }

    /// All that has ever concerned the claim's partition.
    pub async fn load_reassigned(&mut self, claim: &Claim) -> Result<Vec<Reassigned>> {
        self.transaction(Frame::SCAN, async |lane| lane.reassigned(claim, 1..=i32::MAX).await).await
    }

    pub(crate) async fn reassigned(&self, claim: &Claim, generations: RangeInclusive<i32>) -> Result<Vec<Reassigned>> {
        let sql = r#"select kind, id, coalesce(access_record(kind, id), '[]') as bindings, min(since) as since, max(until) as until,
                         case kind when 'devices' then array_agg(distinct vehicle_id) else array(
                             select distinct v.id from registry v
                             where v.partition = $1 and v.attributes->>'provider_id' = r.id collate "default"
                         ) end as vehicles, bool_or(any_vehicle) as any_vehicle
                     from reassignment r where (partition = $1 or partition is null) and generation between $2 and $3
                     group by kind, id"#;
        let reassigned = |row: &crate::Row| {
            Ok(Reassigned {
                kind: row.get::<_, &str>("kind").parse().map_err(|cause: &str| Error::Setup(cause.into()))?,
                id: row.get("id"),
                any_vehicle: row.get("any_vehicle"),
                bindings: row.try_get::<_, Json<_>>("bindings")?.0,
                span: seconds_in(row, "since")..=seconds_in(row, "until"),
                vehicles: row.get::<_, Vec<&str>>("vehicles").into_iter().map(vehicle).collect::<Result<_>>()?,
            })
        };
        self.query(sql, &[&claim.partition, generations.start(), generations.end()])
            .await?
            .iter()
            .map(reassigned)
            .collect()
    }

    pub(crate) async fn keep_moved(&self, parts: &[Part<'_>]) -> Result<()> {
        let moved = each(parts, |commit| &commit.moved);
        if !moved.is_empty() {
            let sql =
                "insert into moved_event (vehicle_id, to_vehicle_id, shift_s, event_count, events, rule_generation,
                           generation, to_partition, to_offset)
                       select * from unnest($1::text[], $2::text[], $3::int8[], $4::int4[], $5::bytea[], $6::int4[],
                           $7::int4[], $8::int4[], $9::int8[])";
            self.execute(
                sql,
                columns!(moved, |(claim, m)| [
                    m.from.as_str(),
                    m.to.as_str(),
                    m.shift_s,
                    m.events.len() as i32,
                    pack(&m.events),
                    claim.rule_generation,
                    claim.generation,
                    m.sent_until.0,
                    m.sent_until.1
                ]),
            )
            .await?;
        }
        Ok(())
    }
}
