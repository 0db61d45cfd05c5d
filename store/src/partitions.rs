//! How the partitions and the queues stand, and moving a partition's place in its log by hand.

use std::ops::Range;

use serde::Serialize;
use serde_json::json;
use wayfold_journey::{Event, VehicleId, unpack};

use crate::pool::Frame;
use crate::values::vehicle;
use crate::{Error, Lane, Result, Setup};

#[derive(Clone, Debug, Serialize)]
pub struct PartitionState {
    pub partition: i32,
    pub owner: Option<String>,
    pub epoch: i64,
    /// Since its owner last passed the fence.
    pub unseen_s: Option<i64>,
    pub next_offset: i64,
    pub unflushed_records: i64,
    /// A hash of the record before the cursor.
    #[serde(skip)]
    pub last_record: Option<i64>,
    pub replaying_at: Option<i64>,
    /// Requests for a refold, without those of quarantined vehicles.
    pub corrections: i64,
    pub replayed_corrections: i64,
    pub failed_corrections: i64,
    /// Of the oldest one with late data.
    pub correction_age_s: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Queues {
    pub outbox: i64,
    pub outbox_age_s: Option<i64>,
    pub undeliverable: i64,
    pub driver_batches: i64,
    pub driver_age_s: Option<i64>,
}

pub(crate) fn overtaken() -> Error {
    Error::Invalid("another command has changed the topic meanwhile; run this again".into())
}

impl Lane {
    /// The originals of the events that a correction has sent to these partitions, and that their owners have yet to read.
    pub async fn moved_under_way(&mut self, partitions: &[i32]) -> Result<Vec<(VehicleId, Vec<Event>)>> {
        let sql = "select m.vehicle_id, m.events from partition_owner p join moved_event m
                   on (m.generation, m.to_partition) = (p.generation, p.partition) and m.to_offset > p.next_offset
                   where p.partition = any($1)";
        let rows = self.alone(sql, &[&partitions]).await?;
        rows.iter().map(|row| Ok((vehicle(row.get(0))?, unpack(row.get(1))?))).collect()
    }

    /// In the order of their numbers.
    pub async fn partition_states(&mut self, setup: &Setup) -> Result<Vec<PartitionState>> {
        let sql = "select partition, owner, epoch, extract(epoch from now() - seen_at)::int8, next_offset,
                       next_offset - flushed_offset, replaying_at, c.*, last_record
                   from partition_owner o cross join lateral (
                       select count(*), count(*) filter (where cause = 'replay' and fault is null), count(fault),
                           extract(epoch from now() - min(queued_at) filter (where not can_wait and fault is null))::int8
                       from correction where (generation, partition) = (o.generation, o.partition) and not held
                   ) c
                   where generation = $1 order by partition";
        let rows = self.alone(sql, &[&setup.generation]).await?;
        if rows.is_empty() {
            return Err(overtaken());
        }
        let states = rows.iter().map(|row| PartitionState {
            partition: row.get(0),
            owner: row.get(1),
            epoch: row.get(2),
            unseen_s: row.get(3),
            next_offset: row.get(4),
            unflushed_records: row.get(5),
            replaying_at: row.get(6),
            corrections: row.get(7),
            replayed_corrections: row.get(8),
            failed_corrections: row.get(9),
            correction_age_s: row.get(10),
            last_record: row.get(11),
        });
        Ok(states.collect())
    }

    pub async fn queues(&mut self) -> Result<Queues> {
        let sql = "select * from (
                       select count(*) filter (where not dead),
                           extract(epoch from now() - min(queued_at) filter (where not dead))::int8,
                           count(*) filter (where dead)
                       from outbox
                   ) o, (select count(*), extract(epoch from now() - min(queued_at))::int8 from driver_queue) d";
        let row = self.alone(sql, &[]).await?.remove(0);
        Ok(Queues {
            outbox: row.get(0),
            outbox_age_s: row.get(1),
            undeliverable: row.get(2),
            driver_batches: row.get(3),
            driver_age_s: row.get(4),
        })
    }

    /// Fences the owner, which then claims the partition again and reads from `offset`.
    pub async fn rewind(&mut self, setup: &Setup, partition: i32, offset: i64, actor: &str) -> Result<()> {
        let sql = "update partition_owner set epoch = epoch + 1, replaying_at = least(replaying_at, $3)
                   where generation = $1 and partition = $2 returning epoch";
        self.transaction(Frame::WRITE, async |lane| {
            lane.query(sql, &[&setup.generation, &partition, &offset]).await?.pop().ok_or_else(overtaken)?;
            lane.audit(actor, "replay", &[(format!("partition {partition}"), json!({"offset": offset}))]).await
        })
        .await
    }

    /// Moves the cursor over offsets that Kafka has deleted.
    pub async fn accept_gap(
        &mut self,
        setup: &Setup,
        (partition, lost): (i32, Range<i64>),
        (reason, actor): (&str, &str),
    ) -> Result<()> {
        let sql = "update partition_owner
                   set epoch = epoch + 1, next_offset = $4, last_record = null, lost_offsets = lost_offsets + $4 - $3
                   where generation = $1 and partition = $2 and next_offset = $3 returning utc(read_until)";
        self.transaction(Frame::WRITE, async |lane| {
            let row = lane.query(sql, &[&setup.generation, &partition, &lost.start, &lost.end]).await?.pop();
            let row = row.ok_or_else(overtaken)?;
            let detail = json!({
                "generation": setup.generation, "first_offset": lost.start, "last_offset": lost.end - 1,
                "read_until": row.get::<_, Option<&str>>(0), "reason": reason,
            });
            lane.audit(actor, "accept_gap", &[(format!("partition {partition}"), detail)]).await
        })
        .await
    }
}
