//! What a window has cost: in rows, statements, bytes, CPU time and memory.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use tokio::task::block_in_place;
use wayfold_store::Store;

use crate::processes::{Processes, Use};
use crate::role::{Metrics, Running};

pub struct Meter<'a> {
    pub store: &'a Store,
    /// None of a deployment's.
    pub roles: &'a [Running],
    processes: Processes,
}

pub struct Reading {
    pub at: Instant,
    wal_bytes: i64,
    stored_bytes: i64,
    rows_written: i64,
    commits: i64,
    metrics: Metrics,
    uses: BTreeMap<String, Use>,
}

/// What comes from the roles' metrics is absent for roles that the benchmark has not started.
#[derive(Serialize)]
pub struct Costs {
    pub state_updates_per_s: Option<f64>,
    /// Inserted, updated and deleted, in all tables.
    pub rows_written_per_s: f64,
    /// Of transactions that write.
    pub commits_per_s: f64,
    pub statements_per_s: Option<f64>,
    /// These three are means over batches, of which a transaction may have several.
    pub batch_events: Option<f64>,
    pub batch_service_ms: Option<f64>,
    /// From a batch's first record reaching Kafka to its commit.
    pub processing_latency_ms: Option<f64>,
    pub cpu_us_per_event: BTreeMap<String, f64>,
    pub peak_memory_mb: BTreeMap<String, u64>,
    pub wal_bytes_per_event: f64,
    /// The database's growth.
    pub stored_bytes_per_event: f64,
}

pub fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

impl<'a> Meter<'a> {
    pub fn new(store: &'a Store, roles: &'a [Running]) -> Result<Self> {
        Ok(Self { store, roles, processes: Processes::watch()? })
    }

    pub async fn read(&self) -> Result<Reading> {
        let sql = "select (pg_current_wal_lsn() - '0/0')::int8, pg_database_size(datid),
                       tup_inserted + tup_updated + tup_deleted, pg_snapshot_xmax(pg_current_snapshot())::text::int8
                   from pg_stat_database where datname = current_database()";
        let (at, uses) = (Instant::now(), block_in_place(|| self.processes.now()));
        let (metrics, row) =
            (Metrics::of(self.roles).await?, self.store.lane().await?.query(sql, &[]).await?.remove(0));
        let [wal_bytes, stored_bytes, rows_written, commits] = [0, 1, 2, 3].map(|column| row.get(column));
        Ok(Reading { at, wal_bytes, stored_bytes, rows_written, commits, metrics, uses })
    }

    /// As of the last look.
    pub fn peak_bytes(&self, label: &str) -> u64 {
        self.processes.last_seen().get(label).map_or(0, |used| used.peak_bytes)
    }

    /// With its indexes. `None` while it is empty.
    pub async fn track_bytes_per_event(&self) -> Result<Option<f64>> {
        let sql = "select (select sum(pg_total_relation_size(relid)) from pg_partition_tree('track'))::float8
                       / (select sum(event_count) from track)";
        Ok(self.store.lane().await?.query(sql, &[]).await?[0].get::<_, Option<f64>>(0).map(hundredths))
    }
}

impl Costs {
    pub fn between(first: &Reading, last: &Reading, events: u64) -> Self {
        let seconds = (last.at - first.at).as_secs_f64();
        let per_s = |count: f64| (count / seconds).round();
        let per_event = |amount: i64| hundredths(amount as f64 / events.max(1) as f64);
        let counted = |name: &str| Some(last.metrics.get(name) - first.metrics.get(name)).filter(|&count| count > 0.0);
        let per_batch = |name, scale: f64| {
            Some(hundredths(counted(name)? * scale / counted("processor_commit_duration_seconds_count")?))
        };
        let cpu_us = |(label, used): (&String, &Use)| {
            let cpu_ms = used.cpu_ms.saturating_sub(first.uses.get(label).map_or(0, |before| before.cpu_ms));
            (label.clone(), per_event(cpu_ms as i64 * 1000))
        };
        Self {
            state_updates_per_s: counted("processor_state_rows_total").map(per_s),
            rows_written_per_s: per_s((last.rows_written - first.rows_written) as f64),
            commits_per_s: hundredths((last.commits - first.commits) as f64 / seconds),
            statements_per_s: counted("database_statements_total").map(per_s),
            batch_events: per_batch("processor_records_total", 1.0),
            batch_service_ms: per_batch("processor_commit_duration_seconds_sum", 1000.0),
            processing_latency_ms: per_batch("processor_delay_seconds_sum", 1000.0),
            cpu_us_per_event: last.uses.iter().map(cpu_us).collect(),
            peak_memory_mb: last
                .uses
                .iter()
                .map(|(label, used)| (label.clone(), used.peak_bytes / 1_000_000))
                .collect(),
            wal_bytes_per_event: per_event(last.wal_bytes - first.wal_bytes),
            stored_bytes_per_event: per_event(last.stored_bytes - first.stored_bytes),
        }
    }
}
