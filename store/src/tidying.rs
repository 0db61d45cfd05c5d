//! Rows that would pile up for ever outside the day partitions.

use crate::pool::Frame;
use crate::values::time;
use crate::{Lane, Result};

const ROWS_PER_STATEMENT: i64 = 20_000;

/// The rows of one table that expire with the edge, which is `$1`.
pub struct Litter {
    pub table: &'static str,
    condition: &'static str,
}

impl Litter {
    pub const ALL: [Self; 4] = [
        Self { table: "provider_hour", condition: "hour < $1" },
        Self {
            table: "warning",
            condition: "made_at < $1 and coalesce(vehicle_id, '') not in (select unnest(held_vehicles()))",
        },
        // One without an offset is in no batch's count, so its row is all that accounts for its event.
        Self { table: "dead_letter", condition: "recorded_at < $1 and kafka_offset is not null" },
        // A day's last slice ends in the next day's partition, and alone would pass for the day's total.
        Self {
            table: "closed_slice",
            condition: "ended_at = $1 and vehicle_id not in (select unnest(held_vehicles()))",
        },
    ];
}

/// How far the merging of one partition's batches has come.
pub struct Merging {
    generation: i32,
    pub partition: i32,
    first_offset: i64,
    /// That were merged into another.
    pub rows: i64,
}

impl Lane {
    /// Gives the number of rows.
    pub async fn sweep(&mut self, Litter { table, condition }: &Litter, edge: i64, dry_run: bool) -> Result<i64> {
        let rows = if dry_run { "select from" } else { "delete from" };
        let returning = if dry_run { "" } else { "returning 1" };
        let sql = format!("with swept as ({rows} {table} where {condition} {returning}) select count(*) from swept");
        Ok(self.transaction(Frame::SWEEP, async |lane| lane.query(&sql, &[&time(edge)]).await).await?[0].get(0))
    }

    /// One for each partition of each generation.
    pub async fn mergings(&mut self) -> Result<Vec<Merging>> {
        let sql = "select generation, generate_series(0, partitions - 1) from topic_generation order by 1, 2";
        let rows = self.alone(sql, &[]).await?;
        let merging =
            |row: &crate::Row| Merging { generation: row.get(0), partition: row.get(1), first_offset: 0, rows: 0 };
        Ok(rows.iter().map(merging).collect())
    }

    /// Merges some more of the batches whose hour ended over a day ago, and says whether there may be others. Only
    /// adjoining ones are merged, so a gap in the offsets stays in sight.
    pub async fn merge_batches(&mut self, merging: &mut Merging, dry_run: bool) -> Result<bool> {
        let sql = "with next as (
                       select * from batch_commit where generation = $1 and partition = $2 and first_offset >= $3
                       order by first_offset limit $4
                   ), old as (
                       select *, (lag(next_offset) over w, lag(hour) over w) is distinct from (first_offset, hour) as begins
                       from next, date_bin('1 hour', committed_at, 'epoch') hour where hour <= now() - interval '25 hours'
                       window w as (order by first_offset)
                   ), runs as (
                       select *, max(first_offset) filter (where begins) over (order by first_offset) as head from old
                   ), updated as (
                       update batch_commit b
                       set (next_offset, epoch, committed_at, merged, duplicates, awaiting_correction, dead_letters, forwarded)
                         = (r.next_offset, r.epoch, r.committed_at, r.merged, r.duplicates, r.awaiting, r.dead, r.forwarded)
                       from (
                           select head, max(next_offset), max(epoch), max(committed_at), sum(merged), sum(duplicates),
                               sum(awaiting_correction), sum(dead_letters), sum(forwarded)
                           from runs group by head having count(*) > 1
                       ) r (head, next_offset, epoch, committed_at, merged, duplicates, awaiting, dead, forwarded)
                       where not $5 and b.generation = $1 and b.partition = $2 and b.first_offset = r.head
                   ), deleted as (
                       delete from batch_commit where not $5 and generation = $1 and partition = $2
                           and first_offset = any(array(select first_offset from runs where not begins))
                   )
                   select count(*), count(*) filter (where not begins),
                       coalesce(max(case when $5 then first_offset else head end), 0)
                   from runs";
        let Merging { generation, partition, first_offset, .. } = &*merging;
        let row =
            self.alone(sql, &[generation, partition, first_offset, &ROWS_PER_STATEMENT, &dry_run]).await?.remove(0);
        (merging.rows, merging.first_offset) = (merging.rows + row.get::<_, i64>(1), row.get(2));
        Ok(row.get::<_, i64>(0) == ROWS_PER_STATEMENT)
    }
}
