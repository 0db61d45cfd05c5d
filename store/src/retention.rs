//! The edge of retention, and dropping the day partitions before it.

use std::time::Duration;

use serde_json::json;
use wayfold_journey::Utc;

use crate::pool::Frame;
use crate::values::{maybe_seconds_in, seconds_in, time};
use crate::{Error, Lane, Result};

/// "expire" in ASCII.
const RETENTION_LOCK: i64 = 0x6578_7069_7265;

impl Frame {
    /// One statement that may read a whole day of the fleet.
    pub(crate) const SWEEP: Self = Self { timeout: Duration::from_secs(3600), ..Self::ALONE };
}

/// Times are in Unix seconds.
pub struct Retention {
    pub kept_from: i64,
    pub promised: Duration,
    /// By the database's clock.
    pub now: i64,
    /// The earliest time that a waiting refold needs.
    pub needed_from: Option<i64>,
}

#[derive(serde::Serialize)]
pub struct DayTable {
    pub name: String,
    pub day: String,
    pub bytes: i64,
}

impl Lane {
    /// History before this time may be gone, and is not folded or judged again.
    pub async fn kept_from(&self) -> Result<i64> {
        Ok(seconds_in(&self.query("select kept_from from retention", &[]).await?[0], "kept_from"))
    }

    pub async fn retention(&mut self) -> Result<Retention> {
        let sql = "select *, now(), (select min(first_at) from correction) as needed_from from retention";
        let row = self.alone(sql, &[]).await?.remove(0);
        Ok(Retention {
            kept_from: seconds_in(&row, "kept_from"),
            promised: Duration::from_secs(row.get::<_, i64>("promised_s") as u64),
            now: seconds_in(&row, "now"),
            needed_from: maybe_seconds_in(&row, "needed_from"),
        })
    }

    /// Can only lengthen what is on record.
    pub async fn promise_retention(&mut self, retention: Duration) -> Result<()> {
        self.alone("update retention set promised_s = greatest(promised_s, $1)", &[&whole_seconds(retention)]).await?;
        Ok(())
    }

    /// False while another session has the turn. Ours ends with this lane.
    pub async fn take_retention_turn(&mut self) -> Result<bool> {
        self.close_when_dropped();
        Ok(self.alone("select pg_try_advisory_lock($1)", &[&RETENTION_LOCK]).await?[0].get(0))
    }

    /// The edge never moves back.
    pub async fn move_edge(&mut self, kept_from: i64, retention: Duration, actor: &str) -> Result<()> {
        let sql = "update retention set kept_from = greatest(kept_from, $1), promised_s = $2
                   where kept_from < $1 or promised_s <> $2 returning kept_from";
        self.transaction(Frame::WRITE, async |lane| {
            let Some(row) = lane.query(sql, &[&time(kept_from), &whole_seconds(retention)]).await?.pop() else {
                return Ok(());
            };
            let detail = json!({"kept_from": Utc(seconds_in(&row, "kept_from")), "retention_s": retention.as_secs()});
            lane.audit(actor, "expire", &[("retention".into(), detail)]).await
        })
        .await
    }

    /// The partitions of the days before this one, oldest first, but for those that hold only what is spared.
    pub async fn expired_tables(&mut self, first_kept_day: i32) -> Result<Vec<DayTable>> {
        let sql = "select name, to_char(day, 'YYYY-MM-DD'), coalesce(pg_total_relation_size(to_regclass(name)), 0)
                   from day_tables where day < date 'epoch' + $1::int4 order by day, name";
        let mut tables = Vec::new();
        for row in self.alone(sql, &[&first_kept_day]).await? {
            let table = DayTable { name: row.get(0), day: row.get(1), bytes: row.get(2) };
            if !self.alone("select has_only_held_rows($1)", &[&table.name]).await?[0].get::<_, bool>(0) {
                tables.push(table);
            }
        }
        Ok(tables)
    }

    pub async fn spare_held_rows(&mut self, table: &DayTable) -> Result<()> {
        self.alone("select spare_held_rows($1)", &[&table.name]).await.map(drop)
    }

    /// Names this moment for [`Lane::has_snapshots_before`].
    pub async fn mark(&mut self) -> Result<String> {
        Ok(self.alone("select pg_current_xact_id()::xid::text", &[]).await?[0].get(0))
    }

    /// Whether some session may still see the database as it was before the mark.
    pub async fn has_snapshots_before(&mut self, mark: &str) -> Result<bool> {
        let sql = "select exists (
                       select from pg_stat_activity
                       where datname = current_database() and pid <> pg_backend_pid()
                           and backend_type is distinct from 'autovacuum worker'
                           and age(backend_xmin) >= age($1::text::xid)
                   )";
        Ok(self.alone(sql, &[&mark]).await?[0].get(0))
    }

    /// False if others kept it from its lock, and nothing has changed.
    pub async fn detach(&mut self, table: &DayTable) -> Result<bool> {
        match self.alone("select detach_day_table($1)", &[&table.name]).await {
            Err(Error::Locked) => Ok(false),
            detached => detached.map(|_| true),
        }
    }

    pub async fn has_detached(&mut self) -> Result<bool> {
        Ok(!self.alone("select from detached_table limit 1", &[]).await?.is_empty())
    }

    /// Also those that an earlier run has left. Gives the number of their events.
    pub async fn drop_detached(&mut self) -> Result<i64> {
        let mut events = 0;
        for row in self.alone("select name from detached_table", &[]).await? {
            let name: &str = row.get(0);
            let drop = async |lane: &Self| lane.query("select drop_detached_table($1)", &[&name]).await;
            events += self.transaction(Frame::SWEEP, drop).await?[0].get::<_, i64>(0);
        }
        Ok(events)
    }
}

fn whole_seconds(duration: Duration) -> i64 {
    duration.as_secs().try_into().unwrap_or(i64::MAX)
}
