//! What the database has done since the run began.

use anyhow::Result;
use wayfold_store::Store;

#[derive(Clone, Default)]
pub struct Tally {
    pub cursors: Vec<i64>,
    merged: i64,
    postponed: i64,
    /// Before the run too, as `corrected_before` is.
    all_corrected: i64,
    corrected_before: i64,
    pub unflushed: i64,
    /// Changed spells that wait for their drivers to be judged.
    pub spells_waiting: i64,
    pub has_corrections: bool,
}

pub async fn cursors(store: &Store) -> Result<Vec<i64>> {
    let sql = "select array_agg(next_offset order by partition) from partition_owner";
    Ok(store.lane().await?.query(sql, &[]).await?[0].get(0))
}

impl Tally {
    pub async fn first(store: &Store) -> Result<Self> {
        let tally = Self { cursors: cursors(store).await?, ..Self::default() }.next(store).await?;
        Ok(Self { merged: 0, postponed: 0, corrected_before: tally.all_corrected, ..tally })
    }

    /// Reads only the batches that have been committed since.
    pub async fn next(&self, store: &Store) -> Result<Self> {
        let sql = "select array_agg(next_offset order by partition), sum(merged)::int8, sum(postponed)::int8,
                       sum(corrected_events)::int8, sum(next_offset - flushed_offset)::int8,
                       (select coalesce(sum(cardinality(since)), 0) from driver_queue), exists (select from correction)
                   from partition_owner o cross join lateral (
                       select coalesce(sum(merged), 0) as merged, coalesce(sum(awaiting_correction), 0) as postponed
                       from batch_commit where (generation, partition) = (o.generation, o.partition)
                           and first_offset >= ($1::int8[])[o.partition + 1]
                   ) since";
        let row = store.lane().await?.query(sql, &[&self.cursors]).await?.remove(0);
        let [merged, postponed, all_corrected, unflushed, spells_waiting] =
            [1, 2, 3, 4, 5].map(|at| row.get::<_, i64>(at));
        Ok(Self {
            cursors: row.get(0),
            merged: self.merged + merged,
            postponed: self.postponed + postponed,
            all_corrected,
            corrected_before: self.corrected_before,
            unflushed,
            spells_waiting,
            has_corrections: row.get(6),
        })
    }

    pub fn corrected(&self) -> i64 {
        self.all_corrected - self.corrected_before
    }

    /// Live events that were committed, and late ones that were merged.
    pub fn applied(&self) -> i64 {
        self.merged + self.corrected()
    }

    pub fn late_waiting(&self) -> i64 {
        self.postponed - self.corrected()
    }
}
