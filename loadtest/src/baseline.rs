//! The published designs, with Wayfold's own reader, fold and result tables.
//!
//! Each reads a vehicle's state, folds, inserts a row for the event and updates the state under a sequence
//! guard. `per-event` is that with one event in a transaction, and `batched-rows` with many. Neither has a
//! fence or handles late events, which only spares them work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use wayfold_journey::{Change, Driver, Event, Fold, History, Law, Outcome, VehicleId};
use wayfold_processor::Feed;
use wayfold_proto::{partition_of, v1};
use wayfold_service::metrics::METRICS;
use wayfold_service::{Config, Health};
use wayfold_store::values::time;
use wayfold_store::{Lane, Store, VehicleWrite, columns};

/// What Wayfold sets in each transaction. The baselines get them with their database, for nothing.
pub const SETTINGS: [&str; 4] =
    ["jit = off", "enable_seqscan = off", "enable_hashjoin = off", "enable_mergejoin = off"];
const TABLES: [&str; 3] = [
    r#"create table baseline_state (
           vehicle_id text collate "C" primary key, last_event_seq bigint not null, newest_ts bigint not null,
           fold_state bytea not null
       ) with (fillfactor = 70)"#,
    r#"create table baseline_event (
           vehicle_id text collate "C" not null, ts timestamptz not null, lat_e7 integer, lon_e7 integer,
           speed_dkmh integer, heading integer, driver_id text, ignition boolean, valid boolean not null,
           source text not null, received_at timestamptz not null
       )"#,
    "create index on baseline_event (vehicle_id, ts)",
];

pub struct State {
    pub last_event_seq: i64,
    pub newest_ts: i64,
    pub fold: Fold,
}

pub async fn create_tables(lane: &Lane) -> Result<()> {
    for sql in TABLES {
        lane.execute(sql, &[]).await?;
    }
    Ok(())
}

pub async fn insert_states(lane: &Lane, vehicles: &[VehicleWrite]) -> Result<()> {
    let sql = "insert into baseline_state select unnest($1::text[]), -1, unnest($2::int8[]), unnest($3::bytea[])";
    lane.execute(sql, columns!(vehicles, |v| [v.id.as_str(), v.newest_ts, &v.sealed.snapshot.fold_state])).await?;
    Ok(())
}

pub async fn read_states(lane: &Lane, ids: &[&str], locks: bool) -> Result<BTreeMap<String, State>> {
    let sql = format!(
        "select vehicle_id, last_event_seq, newest_ts, fold_state from baseline_state where vehicle_id = any($1) {}",
        if locks { "for update" } else { "" }
    );
    let state = |row: &wayfold_store::Row| {
        Ok((row.get(0), State { last_event_seq: row.get(1), newest_ts: row.get(2), fold: Fold::decode(row.get(3))? }))
    };
    lane.query(&sql, &[&ids]).await?.iter().map(state).collect()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Shape {
    pub events_per_transaction: usize,
    /// Whether the states are read and folded under their locks, or before the transaction begins.
    pub folds_inside: bool,
}

/// An event with its vehicle and offset.
type Read = (VehicleId, Event, i64);

struct Baseline {
    shape: Shape,
    store: Store,
    law: Law,
    partitions: i32,
    /// With more lanes than partitions, each partition's vehicles are dealt out to so many.
    strands: i32,
}

pub async fn run(config: &Config, shape: Shape, health: &Health, shutdown: CancellationToken) -> Result<()> {
    let (lanes, partitions) = (config.processor.lanes.get(), config.kafka.partitions.get());
    let store = Store::new(config.database.url()?, lanes)?;
    let (law, strands) = (store.setup().await?.rules.unregistered_law(), lanes.div_ceil(partitions.into()) as i32);
    let baseline = Arc::new(Baseline { shape, store, law, partitions: partitions.into(), strands });
    let abort = shutdown.clone();
    let work = move |feed| {
        let (drain, abort) = (baseline.clone().drain(feed), abort.clone());
        async move {
            if let Err(error) = drain.await {
                tracing::error!("{error:#}");
                abort.cancel();
            }
        }
    };
    wayfold_processor::consume(config, health, shutdown, work).await
}

impl Baseline {
    async fn drain(self: Arc<Self>, feed: Arc<Feed>) -> Result<()> {
        feed.start_at(0);
        let mut scratch = v1::Event::default();
        while feed.revoked.run_until_cancelled(feed.batch_due()).await.is_some() {
            let (batch, mut strands) = (feed.take(), vec![Vec::new(); self.strands as usize]);
            for record in batch.iter() {
                scratch.read(record.payload)?;
                let (id, event) = scratch.to_event()?;
                let strand = partition_of(&id, self.partitions * self.strands) / self.partitions;
                strands[strand as usize].push((id, event, record.offset));
            }
            try_join_all(strands.iter().map(|events| self.commit_in_turn(events, &feed))).await?;
            batch.next_offset().into_iter().for_each(|next_offset| feed.mark_done(next_offset));
        }
        Ok(())
    }

    async fn commit_in_turn(&self, events: &[Read], feed: &Feed) -> Result<()> {
        for chunk in events.chunks(self.shape.events_per_transaction) {
            let Some(lane) = feed.revoked.run_until_cancelled(self.store.lane()).await else { break };
            let started = Instant::now();
            self.commit(lane?, chunk).await?;
            METRICS.processor_commit_duration.record(started.elapsed().as_secs_f64(), &[]);
            METRICS.processor_records.add(chunk.len() as u64, &[]);
        }
        Ok(())
    }

    /// An error ends the process, and with it the transaction.
    async fn commit(&self, mut lane: Lane, events: &[Read]) -> Result<()> {
        // Results end near their events, on that day or the one before.
        let days = events.iter().map(|(_, event, _)| self.law.zone().day_of(event.ts)).flat_map(|day| [day - 1, day]);
        lane.ensure_days(days.collect(), self.law.zone()).await?;
        if self.shape.folds_inside {
            lane.execute("begin", &[]).await?;
        }
        let ids: Vec<_> = events.iter().map(|(id, ..)| id.as_str()).collect();
        let mut states = read_states(&lane, &ids, self.shape.folds_inside).await?;
        let results = self.fold(events, &mut states)?;
        if !self.shape.folds_inside {
            lane.execute("begin", &[]).await?;
        }
        self.write(&lane, events, &states, &results).await?;
        lane.execute("commit", &[]).await?;
        METRICS.processor_state_rows.add(states.len() as u64, &[]);
        Ok(())
    }

    fn fold<'a>(
        &self,
        events: &'a [Read],
        states: &mut BTreeMap<String, State>,
    ) -> Result<BTreeMap<&'a VehicleId, History>> {
        let mut results = BTreeMap::<_, History>::new();
        for (id, event, offset) in events {
            let state = states.get_mut(id.as_str()).filter(|state| state.last_event_seq < *offset);
            let Some(state) = state else { anyhow::bail!("{id} has no state, or has had this event") };
            let mut outcomes = Vec::new();
            state.fold.push(event, &self.law, &mut outcomes);
            (state.last_event_seq, state.newest_ts) = (*offset, event.ts);
            outcomes.extend(state.fold.open_violations().map(Outcome::Violation));
            for outcome in outcomes {
                let changes = &mut results.entry(id).or_default().changes;
                changes.retain(|change| change.key() != outcome.key());
                changes.push(Change::Put(outcome));
            }
        }
        Ok(results)
    }

    async fn write(
        &self,
        lane: &Lane,
        events: &[Read],
        states: &BTreeMap<String, State>,
        results: &BTreeMap<&VehicleId, History>,
    ) -> Result<()> {
        let insert = "insert into baseline_event
                      select unnest($1::text[]), unnest($2::timestamptz[]), unnest($3::int4[]), unnest($4::int4[]),
                          unnest($5::int4[]), unnest($6::int4[]), unnest($7::text[]), unnest($8::bool[]),
                          unnest($9::bool[]), unnest($10::text[]), unnest($11::timestamptz[])";
        lane.execute(
            insert,
            columns!(events, |(id, e, _)| [
                id.as_str(),
                time(e.ts),
                e.position.lat_e7,
                e.position.lon_e7,
                e.speed_dkmh,
                e.heading,
                e.driver.as_ref().map(Driver::as_str),
                e.ignition,
                e.valid,
                e.source.as_str(),
                time(e.received_at),
            ]),
        )
        .await?;
        let update = r#"update baseline_state s set last_event_seq = v.seq, newest_ts = v.ts, fold_state = v.fold
                        from (select unnest($1::text[]), unnest($2::int8[]), unnest($3::int8[]), unnest($4::bytea[]))
                            v (id, seq, ts, fold)
                        where s.vehicle_id = v.id collate "C" and s.last_event_seq < v.seq"#;
        let updated = lane
            .execute(update, columns!(states, |(id, s)| [id.as_str(), s.last_event_seq, s.newest_ts, s.fold.encode()]))
            .await?;
        ensure!(updated == states.len() as u64, "a state failed its guard");
        let results: Vec<_> = results.iter().map(|(id, history)| (*id, history)).collect();
        Ok(lane.write_results(self.law.rules(), 1, &results, false).await?)
    }
}
