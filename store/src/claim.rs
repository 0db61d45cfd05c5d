//! Taking a partition over, and loading what it left.

use std::time::Duration;

use futures_util::TryStreamExt;
use wayfold_journey::{RuleSet, VehicleId};
use wayfold_proto::partition_of;

use crate::pool::Frame;
use crate::state::{STORED_COLUMNS, StoredVehicle};
use crate::values::maybe_seconds_in;
use crate::{Commit, Error, Lane, Result, Row, Setup};

/// A living owner's transaction ends well within this. One that does not is frozen or cut off.
const CLAIM: Frame = Frame {
    begin: "begin isolation level read committed; set local lock_timeout = '2s'",
    end: "commit",
    timeout: Duration::from_secs(10),
};

/// The right to write one partition, until someone else claims it.
#[derive(Clone, Debug)]
pub struct Claim {
    pub partition: i32,
    pub epoch: i64,
    /// The cursor: every record below it is in the database.
    pub next_offset: i64,
    /// A hash of the record before the cursor, as it was when the partition was claimed.
    pub last_record: Option<i64>,
    pub(crate) flushed_offset: i64,
    pub(crate) token: i64,
    pub(crate) generation: i32,
    /// Their events wait in the queue of corrections.
    pub quarantined: Vec<VehicleId>,
    /// These four are the owner's to set, and the next commit stores the first three.
    pub replaying_at: Option<i64>,
    pub rule_generation: i32,
    pub silence_judged_until: Option<i64>,
    pub rules: RuleSet,
}

impl Claim {
    pub(crate) fn key(&self) -> [i32; 2] {
        [self.generation, self.partition]
    }

    /// Call it once the commit has succeeded.
    pub fn advance(&mut self, commit: &Commit) {
        self.next_offset = commit.batch.map_or(self.next_offset, |batch| batch.next_offset);
        self.flushed_offset = commit.flushed_offset;
    }
}

impl Lane {
    /// Fences every earlier owner. Waits for a transaction of theirs that is in doubt, so the cursor is final.
    pub async fn claim(&mut self, setup: &Setup, partition: i32, owner: &str, token: i64) -> Result<Claim> {
        let key = setup.generation;
        let take = async |lane: &Lane| {
            let sql = "update partition_owner set epoch = epoch + 1, owner_token = $3, owner = $4
                       where generation = $1 and partition = $2
                       returning epoch, next_offset, flushed_offset, last_record, replaying_at, rule_generation,
                           silence_judged_until";
            let row = lane.query(sql, &[&key, &partition, &token, &owner]).await?.pop();
            // A statement of its own, whose snapshot has what a command did while the first waited for its lock.
            Ok((row, lane.quarantined().await?))
        };
        let (row, mut quarantined) = match self.transaction(CLAIM, take).await {
            Err(Error::Locked) => {
                // No timeout of PostgreSQL 15 ends a client that froze in the middle of a message.
                let evict = "select pg_terminate_backend(a.pid) from pg_stat_activity a
                             join partition_owner o on o.xmax = a.backend_xid
                             where o.generation = $1 and o.partition = $2 and a.application_name = 'wayfold'";
                self.transaction(CLAIM, async |lane| lane.execute(evict, &[&key, &partition]).await).await?;
                self.transaction(CLAIM, take).await?
            }
            taken => taken?,
        };
        let row = row.ok_or_else(|| {
            Error::Setup(format!("the database knows no partition {partition}; see `wayfold repartition`"))
        })?;
        quarantined.retain(|id| partition_of(id, setup.topic.partitions) == partition);
        // The database may have been restored to before some were made.
        self.shared.partitioned_days.lock().clear();
        Ok(Claim {
            partition,
            epoch: row.get(0),
            next_offset: row.get(1),
            flushed_offset: row.get(2),
            last_record: row.get(3),
            token,
            generation: setup.generation,
            quarantined,
            replaying_at: row.get("replaying_at"),
            rule_generation: row.get("rule_generation"),
            silence_judged_until: maybe_seconds_in(&row, "silence_judged_until"),
            rules: setup.rules.clone(),
        })
    }

    pub async fn load_vehicles(&mut self, claim: &Claim) -> Result<Vec<StoredVehicle>> {
        let sql = format!("select {STORED_COLUMNS} from vehicle_state where generation = $1 and partition = $2");
        let mut vehicles = Vec::new();
        let take = |row: Row| StoredVehicle::from_row(&row).map(|vehicle| vehicles.push(vehicle));
        self.transaction(Frame::SCAN, async |lane| lane.for_each_row(&sql, claim.key(), take).await).await?;
        Ok(vehicles)
    }

    /// Streams the answer to a statement about a generation and a partition.
    pub(crate) async fn for_each_row(
        &self,
        sql: &str,
        key: [i32; 2],
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut rows = std::pin::pin!(self.client().query_raw(sql, key).await?);
        while let Some(row) = rows.try_next().await? {
            take(row)?;
        }
        Ok(())
    }
}
