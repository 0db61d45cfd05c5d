//! The transaction of one or more partitions' batches: the fences, the journal, and the rows that are due.

use std::collections::BTreeSet;

use wayfold_journey::{History, VehicleId, Zone};

use crate::pool::Frame;
use crate::state::write_states;
use crate::values::time;
use crate::{Claim, Correction, Error, Journal, Lane, Moved, Result, Served, VehicleWrite, Warning, columns};

#[derive(Debug, Default)]
pub struct Commit {
    /// Absent when the cursor stays where it is.
    pub batch: Option<Batch>,
    pub journal: Journal,
    pub flushed_offset: i64,
    pub vehicles: Vec<VehicleWrite>,
    /// Of vehicles whose row stays as it is.
    pub rewrites: Vec<(VehicleId, History)>,
    pub corrections: Vec<Correction>,
    pub served: Served,
    /// Events that a replay adds.
    pub regained: i64,
    pub moved: Vec<Moved>,
    pub warnings: Vec<Warning>,
    pub dead_letters: Vec<DeadLetter>,
}

impl Commit {
    pub fn is_empty(&self) -> bool {
        self.batch.is_none() && self.vehicles.is_empty() && self.corrections.is_empty() && self.warnings.is_empty()
    }

    /// About how many rows it writes, as a measure of how long it takes.
    pub fn weight(&self) -> usize {
        self.vehicles.len() + self.corrections.len() + self.warnings.len()
    }

    /// Events that an earlier count has as stored, or as waiting to be.
    fn removed(&self) -> i64 {
        let refused = self.dead_letters.iter().filter(|letter| letter.offset.is_none()).count();
        (refused + self.moved.iter().map(|moved| moved.events.len()).sum::<usize>()) as i64
    }

    /// What `claim` may commit without reading any record.
    pub fn between_batches(claim: &Claim) -> Self {
        Self { flushed_offset: claim.flushed_offset, ..Self::default() }
    }
}

/// The records from the cursor up to `next_offset`.
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub first_offset: i64,
    pub next_offset: i64,
    /// When Kafka took the last of them, in Unix seconds.
    pub read_until: i64,
    /// A hash of the last of them.
    pub last_record: i64,
    pub counts: Counts,
}

/// Each record of a batch is counted under exactly one of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub merged: i32,
    pub duplicates: i32,
    pub awaiting_correction: i32,
    pub dead_letters: i32,
    pub forwarded: i32,
}

/// One partition's share of a transaction.
pub type Part<'a> = (&'a Claim, &'a Commit);

#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub offset: Option<i64>,
    pub received_at_ms: i64,
    pub reason: String,
    pub payload: Vec<u8>,
}

impl Lane {
    /// Commits all of it or none, and moves the claim's cursor. After any error but `Refused`, the claim and
    /// all that was folded under it must be discarded.
    pub async fn commit(&mut self, claim: &mut Claim, commit: &Commit) -> Result<()> {
        self.commit_in(Frame::WRITE, &[(claim, commit)]).await?;
        claim.advance(commit);
        Ok(())
    }

    /// Commits all parts or none. They must be of one rule generation, and in the order of their partitions.
    /// An error does not say whose fault it is, so each must then be tried alone. Should it have committed
    /// after all, the fence and the guards refuse all that would do harm twice.
    pub async fn commit_together(&mut self, parts: &[Part<'_>]) -> Result<()> {
        self.commit_in(Frame::SHARED_WRITE, parts).await
    }

    async fn commit_in(&mut self, frame: Frame, parts: &[Part<'_>]) -> Result<()> {
        let (histories, zone) = (histories(parts), parts[0].0.rules.zone());
        self.ensure_days(days_of(&histories, zone), zone).await?;
        let mut write = async |overwrite| {
            self.transaction(frame, async |lane| lane.write(parts, &histories, overwrite).await).await
        };
        // Events in their order close only new results, unless a refold of their vehicle is still to come.
        let revises = histories.iter().any(|(_, history)| history.revises);
        let written = match write(revises).await {
            Err(Error::Exists(_)) if !revises => write(true).await,
            written => written,
        };
        // Retention may have dropped a day that this process has seen, and the next try must make it again.
        written.inspect_err(|_| self.shared.partitioned_days.lock().clear())
    }

    /// Tries these rows and rolls back. Gives PostgreSQL's reason if it refuses a value in them.
    pub async fn refusal(
        &mut self,
        claim: &Claim,
        vehicles: &[VehicleWrite],
        corrections: &[Correction],
    ) -> Result<Option<String>> {
        let trial =
            Commit { vehicles: vehicles.to_vec(), corrections: corrections.to_vec(), ..Commit::between_batches(claim) };
        match self.commit_in(Frame { end: "rollback", ..Frame::WRITE }, &[(claim, &trial)]).await {
            Err(Error::Refused(reason)) => Ok(Some(reason)),
            outcome => outcome.map(|()| None),
        }
    }

    /// Makes the table partitions of any of these days that this process has not seen yet.
    pub async fn ensure_days(&mut self, mut days: BTreeSet<i32>, zone: Zone) -> Result<()> {
        days.retain(|day| !self.shared.partitioned_days.lock().contains(day));
        for day in days {
            let sql = "select ensure_day(date 'epoch' + $1::int4, $2)";
            self.alone(sql, &[&day, &time(zone.start_of(day))]).await?;
            self.shared.partitioned_days.lock().insert(day);
        }
        Ok(())
    }

    async fn write(&self, parts: &[Part<'_>], histories: &[(&VehicleId, &History)], overwrite: bool) -> Result<()> {
        let Claim { rules, rule_generation, .. } = parts[0].0;
        self.fence(parts).await?;
        self.record_batches(parts).await?;
        self.write_journals(parts).await?;
        write_states(self, parts).await?;
        self.write_tracks(*rule_generation, histories).await?;
        self.write_results(rules, *rule_generation, histories, overwrite).await?;
        let touches = histories.iter().flat_map(|&(id, history)| history.touches.iter().map(move |touch| (id, touch)));
        self.queue_drivers(&touches.collect::<Vec<_>>()).await?;
        self.remove_served(parts).await?;
        self.queue_corrections(parts).await?;
        self.keep_moved(parts).await?;
        self.write_warnings(&parts.iter().flat_map(|(_, commit)| &commit.warnings).cloned().collect::<Vec<_>>())
            .await?;
        self.write_dead_letters(parts).await
    }

    /// Locks the partitions' rows until the transaction ends, provided that they are as the claims left them.
    async fn fence(&self, parts: &[Part<'_>]) -> Result<()> {
        let sql = "update partition_owner o
                   set next_offset = f.next_offset, flushed_offset = f.flushed_offset, seen_at = now(),
                       read_until = coalesce(f.read_until, o.read_until), last_record = coalesce(f.last_record, o.last_record),
                       rule_generation = $17, replaying_at = f.replaying_at, silence_judged_until = f.silence_judged_until,
                       corrected_events = corrected_events + f.corrected,
                       corrected_duplicates = corrected_duplicates + f.duplicates,
                       regained_events = regained_events + f.regained, removed_events = removed_events + f.removed
                   from unnest($1::int4[], $2::int8[], $3::int8[], $4::int8[], $5::int8[], $6::int8[], $7::int8[],
                       $8::timestamptz[], $9::int8[], $10::timestamptz[], $11::int8[], $12::int8[], $13::int8[],
                       $14::int8[], $15::int8[])
                   f (partition, epoch, token, first_offset, next_offset, flushed_before, flushed_offset,
                      read_until, last_record, silence_judged_until, corrected, duplicates, regained, removed, replaying_at)
                   where o.generation = $16 and o.partition = f.partition and o.epoch = f.epoch and o.owner_token = f.token
                       and o.next_offset = f.first_offset and o.next_offset <= f.next_offset
                       and o.flushed_offset = f.flushed_before";
        let sql = if wayfold_journey::Guard::Fence.is_off() { sql.split("and o.epoch").next().unwrap() } else { sql };
        let Claim { generation, rule_generation, .. } = parts[0].0;
        let passed = self
            .execute(
                sql,
                columns!(
                    parts,
                    |(claim, commit)| [
                        claim.partition,
                        claim.epoch,
                        claim.token,
                        commit.batch.map_or(claim.next_offset, |batch| batch.first_offset),
                        commit.batch.map_or(claim.next_offset, |batch| batch.next_offset),
                        claim.flushed_offset,
                        commit.flushed_offset,
                        commit.batch.map(|batch| time(batch.read_until)),
                        commit.batch.map(|batch| batch.last_record),
                        claim.silence_judged_until.map(time),
                        commit.served.new_events,
                        commit.served.duplicates,
                        commit.regained,
                        commit.removed(),
                        claim.replaying_at,
                    ],
                    generation,
                    rule_generation
                ),
            )
            .await?;
        match passed == parts.len() as u64 {
            true => Ok(()),
            false => Err(Error::Fenced(
                "another owner or a command has taken the partition, or the database has gone back in time",
            )),
        }
    }

    async fn record_batches(&self, parts: &[Part<'_>]) -> Result<()> {
        let batches = each(parts, |commit| commit.batch.as_slice());
        if !batches.is_empty() {
            let sql = "insert into batch_commit (partition, epoch, first_offset, next_offset,
                           merged, duplicates, awaiting_correction, dead_letters, forwarded, generation)
                       select unnest($1::int4[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::int8[]),
                           unnest($5::int4[]), unnest($6::int4[]), unnest($7::int4[]), unnest($8::int4[]),
                           unnest($9::int4[]), $10::int4";
            self.execute(
                sql,
                columns!(
                    batches,
                    |(claim, batch)| [
                        claim.partition,
                        claim.epoch,
                        batch.first_offset,
                        batch.next_offset,
                        batch.counts.merged,
                        batch.counts.duplicates,
                        batch.counts.awaiting_correction,
                        batch.counts.dead_letters,
                        batch.counts.forwarded,
                    ],
                    parts[0].0.generation
                ),
            )
            .await?;
        }
        Ok(())
    }

    async fn write_dead_letters(&self, parts: &[Part<'_>]) -> Result<()> {
        let letters = each(parts, |commit| &commit.dead_letters);
        if !letters.is_empty() {
            let sql = "insert into dead_letter (kafka_offset, reason, payload, partition, generation)
                       select unnest($1::int8[]), unnest($2::text[]), unnest($3::bytea[]), unnest($4::int4[]), $5::int4";
            self.execute(
                sql,
                columns!(
                    letters,
                    |(claim, l)| [l.offset, l.reason.replace('\0', " "), &l.payload, claim.partition],
                    parts[0].0.generation
                ),
            )
            .await?;
        }
        Ok(())
    }
}

/// The items that `of` picks from each commit, each with its claim.
pub(crate) fn each<'a, T>(parts: &[Part<'a>], of: impl Fn(&'a Commit) -> &'a [T]) -> Vec<(&'a Claim, &'a T)> {
    parts.iter().flat_map(|&(claim, commit)| of(commit).iter().map(move |item| (claim, item))).collect()
}

fn histories<'a>(parts: &[Part<'a>]) -> Vec<(&'a VehicleId, &'a History)> {
    let of = |&(_, commit): &Part<'a>| {
        let sealed = commit.vehicles.iter().map(|vehicle| (&vehicle.id, &vehicle.sealed.history));
        sealed.chain(commit.rewrites.iter().map(|(id, history)| (id, history)))
    };
    parts.iter().flat_map(of).filter(|(_, history)| !history.is_empty()).collect()
}

/// The days whose table partitions these writes need.
fn days_of(histories: &[(&VehicleId, &History)], zone: Zone) -> BTreeSet<i32> {
    let mut days = BTreeSet::new();
    for (_, history) in histories {
        days.extend(history.tracks.iter().map(|track| zone.day_of(track.first_ts)));
        days.extend(history.changes.iter().filter_map(|change| change.key().end()).map(|end| zone.day_of(end)));
    }
    days
}
