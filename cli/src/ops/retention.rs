//! `wayfold retention`: dropping what has expired.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use humantime_serde::re::humantime::parse_duration;
use serde::Serialize;
use serde_json::json;
use wayfold_journey::{DAY_S, Utc};
use wayfold_service::{Config, now_ms};
use wayfold_store::{DayTable, Lane, Litter};

use super::{Finding, Order, Tool, open};
use crate::output::Ticker;

/// Writers queue behind a try for a lock, and get this long to catch up.
const PAUSE: Duration = Duration::from_secs(1);
const USUAL_PATIENCE_S: u64 = 600;
const UNATTENDED_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Retention {
    /// Go ahead though the setting `retention` is shorter than it has been
    #[arg(long)]
    shorten: bool,
    /// How long to wait for other sessions at each step, before leaving the rest to the next run [default: 10m]
    #[arg(long, value_name = "LENGTH", value_parser = parse_duration)]
    patience: Option<Duration>,
    #[command(flatten)]
    order: Order,
}

#[derive(Default, Serialize)]
struct Report {
    dry_run: bool,
    kept_from: Option<Utc>,
    tables: Vec<DayTable>,
    /// A dry run does not count them.
    events: Option<i64>,
    /// Deleted one by one, by table.
    rows: BTreeMap<&'static str, i64>,
    merged_batches: i64,
    /// Why something is left for the next run.
    obstacles: Vec<String>,
}

/// For `wayfold dev`. It never ends.
pub async fn run_unattended(config: &Config) -> Result<()> {
    let order = Order { dry_run: false, by: Some("wayfold dev".into()) };
    let retention = Retention { shorten: false, patience: None, order };
    loop {
        match retention.run(config).await {
            Ok(Finding { is_well: true, text, .. }) => tracing::debug!(text, "retention has run"),
            Ok(Finding { text, .. }) => tracing::warn!(text, "retention has not finished"),
            Err(error) => tracing::warn!("retention has failed: {error:#}"),
        }
        tokio::time::sleep(UNATTENDED_INTERVAL).await;
    }
}

impl Tool for Retention {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, setup) = open(config, 1).await?;
        let zone = setup.rules.zone();
        let (lane, mut report) =
            (&mut store.lane().await?, Report { dry_run: self.order.dry_run, ..Report::default() });
        // A dry run too, or tables would vanish under it.
        let mut wait = self.wait("another run of wayfold retention");
        while !lane.take_retention_turn().await? {
            if !wait.goes_on(&mut report).await {
                return Ok(report.finding());
            }
        }

        let stored = lane.retention().await?;
        let days = |length: Duration| length.as_secs_f64() / DAY_S as f64;
        ensure!(
            self.shorten || config.retention >= stored.promised,
            "retention is set to {} days, but this database has been keeping {}; check --config, or add --shorten",
            days(config.retention),
            days(stored.promised)
        );
        // One clock that runs ahead must not cost evidence.
        let now = stored.now.min(now_ms() / 1000);
        let [due, edge] = [None, stored.needed_from]
            .map(|needed_from| zone.edge_of_retention(now, config.retention, needed_from).max(stored.kept_from));
        if edge < due {
            report.obstacles.push("corrections of expired days are waiting; see the table correction".into());
        }
        report.kept_from = Some(Utc(edge));

        let tables = lane.expired_tables(zone.day_of(edge)).await?;
        if self.order.dry_run {
            report.tables = tables;
        } else {
            lane.move_edge(edge, config.retention, &self.order.actor()).await?;
            self.drop_tables(lane, tables, &mut report).await?;
        }
        self.tidy(lane, edge, &mut report).await?;
        Ok(report.finding())
    }
}

impl Retention {
    fn wait(&self, what: impl Into<String>) -> Wait {
        let patience = self.patience.unwrap_or(Duration::from_secs(USUAL_PATIENCE_S));
        Wait { what: what.into(), began: Instant::now(), patience, ticker: Ticker::start() }
    }

    async fn drop_tables(&self, lane: &mut Lane, tables: Vec<DayTable>, report: &mut Report) -> Result<()> {
        let (mut events, mut ticker, count) = (lane.drop_detached().await?, Ticker::start(), tables.len());
        report.events = Some(events);
        for table in &tables {
            ticker.tell(format_args!("copying the held rows of {}", table.name));
            lane.spare_held_rows(table).await?;
        }
        // Whoever finds a day gone must also see the new edge, and the copies.
        let (mark, mut wait) = (lane.mark().await?, self.wait("transactions that began before this run"));
        while count > 0 && lane.has_snapshots_before(&mark).await? {
            if !wait.goes_on(report).await {
                return Ok(());
            }
        }
        for (done, table) in tables.into_iter().enumerate() {
            ticker.tell(format_args!("dropping: {done} of {count} tables"));
            let mut wait = self.wait(format!("transactions that use {}", table.name));
            while !lane.detach(&table).await? {
                if !wait.goes_on(report).await {
                    return Ok(());
                }
            }
            events += lane.drop_detached().await?;
            report.events = Some(events);
            report.tables.push(table);
        }
        Ok(())
    }

    async fn tidy(&self, lane: &mut Lane, edge: i64, report: &mut Report) -> Result<()> {
        let mut ticker = Ticker::start();
        // Days that are still there keep their last slices.
        for litter in Litter::ALL.iter().filter(|_| report.obstacles.is_empty()) {
            ticker.tell(format_args!("sweeping {}", litter.table));
            report.rows.insert(litter.table, lane.sweep(litter, edge, self.order.dry_run).await?);
        }
        for mut merging in lane.mergings().await? {
            while lane.merge_batches(&mut merging, self.order.dry_run).await? {
                ticker.tell(format_args!("merging batches: {} of partition {}", merging.rows, merging.partition));
            }
            report.merged_batches += merging.rows;
        }
        Ok(())
    }
}

struct Wait {
    what: String,
    began: Instant,
    patience: Duration,
    ticker: Ticker,
}

impl Wait {
    /// Pauses, or reports the obstacle once patience has run out.
    async fn goes_on(&mut self, report: &mut Report) -> bool {
        if self.began.elapsed() >= self.patience {
            report.obstacles.push(format!("gave up waiting for {}", self.what));
            return false;
        }
        self.ticker.tell(format_args!("waiting for {}", self.what));
        tokio::time::sleep(PAUSE).await;
        true
    }
}

impl Report {
    fn finding(self) -> Finding {
        let [dropped, deleted, merged] =
            if self.dry_run { ["Would drop", "Would delete", "Would merge"] } else { ["Dropped", "Deleted", "Merged"] };
        let mut lines = Vec::from_iter(self.kept_from.map(|edge| format!("Everything from {edge} on is kept.")));
        let days: BTreeSet<_> = self.tables.iter().map(|table| &table.day).collect();
        if let Some((first, last)) = days.first().zip(days.last()) {
            let megabytes = self.tables.iter().map(|table| table.bytes).sum::<i64>() as f64 / 1e6;
            lines.push(format!("{dropped} {} days from {first} to {last}, of {megabytes:.1} MB.", days.len()));
        }
        lines.extend(self.events.filter(|&events| events > 0).map(|events| format!("{events} events have expired.")));
        let swept = self.rows.iter().filter(|&(_, &rows)| rows > 0);
        lines.extend(swept.map(|(table, rows)| format!("{deleted} {rows} rows of {table}.")));
        if self.merged_batches > 0 {
            lines.push(format!("{merged} {} rows of batch_commit into others.", self.merged_batches));
        }
        lines.extend(self.obstacles.iter().map(|obstacle| format!("Not finished: {obstacle}.")));
        Finding { text: lines.join("\n"), is_well: self.obstacles.is_empty(), json: json!(self) }
    }
}
