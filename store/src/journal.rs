//! What a batch adds to the packed events of the vehicles that it does not write.

use crate::commit::Part;
use crate::pool::Frame;
use crate::{Claim, Lane, Result, columns};

/// Leaves room for a row's header within a page. A larger row would go to a second table, in pieces.
const MAX_ROW_BYTES: usize = 7_900;
/// A slot and an end.
const ENTRY_BYTES: usize = 8;

#[derive(Debug, Default)]
pub struct Journal {
    rows: Vec<Entries>,
}

/// Vehicles' slots, each with what follows its packed events.
#[derive(Debug, Default)]
pub struct Entries {
    slots: Vec<i32>,
    ends: Vec<i32>,
    events: Vec<u8>,
}

impl Entries {
    pub fn iter(&self) -> impl Iterator<Item = (i32, &[u8])> {
        let spans = std::iter::once(&0).chain(&self.ends).zip(&self.ends);
        self.slots.iter().copied().zip(spans.map(|(&start, &end)| &self.events[start as usize..end as usize]))
    }

    fn last_slot(&self) -> Option<i32> {
        self.slots.last().copied()
    }
}

impl Journal {
    pub fn push(&mut self, slot: i32, added: &[u8]) {
        assert!(self.rows.last().and_then(Entries::last_slot) < Some(slot), "SQL searches the slots by halves");
        let is_full =
            |row: &Entries| (row.slots.len() + 1) * ENTRY_BYTES + row.events.len() + added.len() > MAX_ROW_BYTES;
        if self.rows.last().is_none_or(is_full) {
            self.rows.push(Entries::default());
        }
        let row = self.rows.last_mut().expect("one was just made if there was none");
        row.events.extend_from_slice(added);
        row.slots.push(slot);
        row.ends.push(row.events.len() as i32);
    }

    pub fn entries(&self) -> impl Iterator<Item = (i32, &[u8])> {
        self.rows.iter().flat_map(Entries::iter)
    }
}

pub struct JournalRow {
    pub first_offset: i64,
    pub age_ms: i64,
    pub entries: Entries,
}

impl Lane {
    /// Adds the batches' rows, and deletes those that have been flushed.
    pub(crate) async fn write_journals(&self, parts: &[Part<'_>]) -> Result<()> {
        let generation = parts[0].0.generation;
        let (mut rows, mut slots, mut ends) = (Vec::new(), Vec::<i32>::new(), Vec::<i32>::new());
        for (claim, commit) in parts {
            // The budget may have chosen every one of these vehicles after all.
            let Some(batch) = commit.batch.filter(|batch| commit.flushed_offset < batch.next_offset) else { continue };
            for row in &commit.journal.rows {
                let first = slots.len() as i32 + 1;
                slots.extend(&row.slots);
                ends.extend(&row.ends);
                rows.push((claim.partition, batch.first_offset, first, slots.len() as i32, row));
            }
        }
        if !rows.is_empty() {
            // Arrays of arrays must be rectangular, so each row takes its slice of two long ones.
            let sql = "insert into journal (generation, partition, first_offset, last_slot, slots, ends, events)
                       select $9::int4, partition, first_offset, last_slot, ($7::int4[])[a:b], ($8::int4[])[a:b], events
                       from (select unnest($1::int4[]), unnest($2::int8[]), unnest($3::int4[]), unnest($4::int4[]),
                           unnest($5::int4[]), unnest($6::bytea[])) j (partition, first_offset, a, b, last_slot, events)";
            self.execute(
                sql,
                columns!(
                    rows,
                    |&(partition, offset, first, last, row)| [
                        partition,
                        offset,
                        first,
                        last,
                        row.last_slot(),
                        &row.events
                    ],
                    slots,
                    ends,
                    generation
                ),
            )
            .await?;
        }

        let flushed: Vec<_> =
            parts.iter().filter(|(claim, commit)| commit.flushed_offset > claim.flushed_offset).collect();
        if !flushed.is_empty() {
            let sql = "delete from journal where ctid = any(array(
                           select j.ctid from unnest($1::int4[], $2::int8[], $3::int8[]) f (partition, since, until)
                           cross join lateral (
                               select ctid from journal where generation = $4 and partition = f.partition
                                   and first_offset >= f.since and first_offset < f.until offset 0
                           ) j
                       ))";
            self.execute(
                sql,
                columns!(
                    flushed,
                    |(claim, commit)| [claim.partition, claim.flushed_offset, commit.flushed_offset],
                    generation
                ),
            )
            .await?;
        }
        Ok(())
    }

    /// Shows `take` the partition's journal, oldest first.
    pub async fn load_journal(&mut self, claim: &Claim, take: impl FnMut(JournalRow) -> Result<()>) -> Result<()> {
        self.transaction(Frame::SCAN, async |lane| lane.journal(claim.key(), take).await).await
    }

    pub(crate) async fn journal(&self, key: [i32; 2], mut take: impl FnMut(JournalRow) -> Result<()>) -> Result<()> {
        let sql = "select first_offset, (extract(epoch from now() - committed_at) * 1000)::bigint, slots, ends, events
                   from journal where generation = $1 and partition = $2 order by first_offset, last_slot";
        self.for_each_row(sql, key, |row| {
            let entries = Entries { slots: row.get(2), ends: row.get(3), events: row.get(4) };
            take(JournalRow { first_offset: row.get(0), age_ms: row.get(1), entries })
        })
        .await
    }
}
