//! `wayfold replay`: has the owners read records again.

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::task::block_in_place;
use wayfold_service::Config;
use wayfold_store::{Setup, Store};

use super::{Finding, Order, Tool, events_topic, moment, open};
use crate::admin::POLL;
use crate::output::{Ticker, table};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("start").required(true))]
pub struct Replay {
    /// From the first record that Kafka took at or after this: a time, a date, or a length such as 2h
    #[arg(long, value_name = "WHEN", value_parser = moment, group = "start")]
    since: Option<i64>,
    /// From this offset. 0 is all that Kafka still has
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..), group = "start")]
    offset: Option<i64>,
    /// Only these [default: all]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Return once it is ordered
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    order: Order,
}

impl Tool for Replay {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, setup) = open(config, 1).await?;
        let logs = block_in_place(|| events_topic(config, &setup)?.spans_since(self.since.unwrap_or(0) * 1000))?;
        for number in &self.partition {
            ensure!(logs.contains_key(number), "there is no partition {number}; the topic has {}", logs.len());
        }
        let mut lane = store.lane().await?;
        let (mut rows, mut records) = (Vec::new(), 0);
        for state in lane.partition_states(&setup).await? {
            let (number, from) = (state.partition, logs[&state.partition].start.max(self.offset.unwrap_or(0)));
            if from < state.next_offset && (self.partition.is_empty() || self.partition.contains(&number)) {
                if !self.order.dry_run {
                    lane.rewind(&setup, number, from, &self.order.actor()).await?;
                }
                records += state.next_offset - from;
                rows.push(json!({"partition": number, "from_offset": from, "records": state.next_offset - from}));
            }
        }
        drop(lane);
        let waits = !self.order.dry_run && !self.no_wait;
        let failed = if waits { replayed(&store, &setup).await? } else { 0 };
        let verb = if waits || self.order.dry_run { self.order.verb() } else { "will be" };
        let mut text = table(&rows, &["partition", "from_offset", "records"]);
        text += &format!("{records} records {verb} read again.");
        text += if failed > 0 { " Some refolds have failed; see correction.fault." } else { "" };
        let json =
            json!({"partitions": rows, "records": records, "dry_run": self.order.dry_run, "failed_refolds": failed});
        Ok(Finding { json, text, is_well: failed == 0 })
    }
}

/// Waits until all has been read and folded again, and gives the number of refolds that have failed.
async fn replayed(store: &Store, setup: &Setup) -> Result<i64> {
    let mut ticker = Ticker::start();
    loop {
        let states = store.lane().await?.partition_states(setup).await?;
        let records: i64 = states.iter().filter_map(|state| Some(state.next_offset - state.replaying_at?)).sum();
        let refolds: i64 = states.iter().map(|state| state.replayed_corrections).sum();
        if records + refolds == 0 {
            return Ok(states.iter().map(|state| state.failed_corrections).sum());
        }
        ticker.tell(format_args!("replaying: processors have {records} records and {refolds} refolds to go"));
        tokio::time::sleep(POLL * 2).await;
    }
}
