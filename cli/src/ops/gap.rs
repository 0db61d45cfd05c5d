//! `wayfold accept-gap`: a person's word that records are gone, without which no partition passes over them.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use serde_json::json;
use tokio::task::block_in_place;
use wayfold_processor::Record;
use wayfold_proto::v1;
use wayfold_service::Config;
use wayfold_service::kafka::{Publisher, Scanned, Scanner, Spans};
use wayfold_store::{PartitionState, Store, Topic};

use super::generation::Succession;
use super::{Finding, Order, Tool, found_topic, open};
use crate::output::table;

#[derive(clap::Args)]
pub struct AcceptGap {
    /// What happened, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: String,
    #[command(flatten)]
    order: Order,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    /// Retention has overtaken the cursor.
    Deleted,
    /// Offsets below the cursor have been given to other records, or will be.
    EndLost,
    AnotherTopic,
}

/// Blocks. `logs` must have been asked for after `states`.
pub fn gaps<'a>(
    scanner: &Scanner,
    logs: &Spans,
    states: impl Iterator<Item = &'a PartitionState>,
) -> Result<BTreeMap<i32, Gap>> {
    let (mut gaps, mut witnesses, mut hashes) = (BTreeMap::new(), Spans::new(), BTreeMap::new());
    for &PartitionState { partition, next_offset, last_record, .. } in states {
        let log = &logs[&partition];
        if next_offset < log.start {
            gaps.insert(partition, Gap::Deleted);
        } else if next_offset > log.end {
            gaps.insert(partition, Gap::EndLost);
        } else if let Some(hash) = last_record.filter(|_| next_offset > log.start) {
            witnesses.insert(partition, next_offset - 1..next_offset);
            hashes.insert(partition, hash);
        }
    }
    scanner.scan(witnesses, |Scanned { partition, offset, timestamp_ms, value, .. }| {
        if (Record { offset, timestamp_ms, payload: value }).hash() != hashes[&partition] {
            gaps.insert(partition, Gap::EndLost);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(gaps)
}

/// Events that a correction was moving may have been in a gap, and no sender has them any longer. Their old vehicle's
/// owner passes the originals on.
async fn resend_moved(config: &Config, store: &Store, gaps: &BTreeMap<i32, Gap>, dry_run: bool) -> Result<usize> {
    let moved = store.lane().await?.moved_under_way(&Vec::from_iter(gaps.keys().copied())).await?;
    let publisher = Publisher::new(&config.kafka)?;
    for (id, events) in moved.iter().filter(|_| !dry_run) {
        let mut shipment = publisher.shipment();
        events
            .iter()
            .for_each(|event| shipment.add_event(&v1::Event { is_moved: true, ..v1::Event::of(id, event) }, None));
        shipment.send().await?;
    }
    Ok(moved.iter().map(|(_, events)| events.len()).sum())
}

impl Tool for AcceptGap {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, setup) = open(config, 1).await?;
        let states = store.lane().await?.partition_states(&setup).await?;
        let scanner = Scanner::new(&config.kafka, &config.kafka.topic)?;
        let (found, logs) = block_in_place(|| anyhow::Ok((found_topic(&scanner, config)?, scanner.spans()?)))?;
        let gaps = if found.id == setup.topic.id {
            setup.check_topic(&Topic { partitions: setup.topic.partitions, ..found.clone() })?;
            block_in_place(|| gaps(&scanner, &logs, states.iter()))?
        } else {
            let least = setup.topic.partitions;
            ensure!(found.partitions >= least, "topic {} needs at least {least} partitions", found.name);
            logs.keys().map(|&partition| (partition, Gap::AnotherTopic)).collect()
        };

        let resent = resend_moved(config, &store, &gaps, self.order.dry_run).await?;
        let (actor, mut rows, mut restarts) = (self.order.actor(), Vec::new(), BTreeMap::new());
        for (&partition, &gap) in &gaps {
            let cursor = states.get(partition as usize).map_or(0, |state| state.next_offset);
            let start = logs[&partition].start;
            rows.push(json!({"partition": partition, "gap": gap, "cursor": cursor, "goes_on_at": start}));
            if gap != Gap::Deleted {
                restarts.insert(partition, start);
            } else if !self.order.dry_run {
                store.lane().await?.accept_gap(&setup, (partition, cursor..start), (&self.reason, &actor)).await?;
            }
        }
        if !restarts.is_empty() && !self.order.dry_run {
            let record = (actor.as_str(), "accept_gap", &json!({"reason": self.reason, "gaps": rows}));
            let succession = Succession { config, store: &store, setup: &setup };
            succession.run((&found, &restarts), record, async { Ok(()) }).await?;
        } else if !self.order.dry_run {
            // A run with the wrong settings may have been interrupted.
            store.lane().await?.set_closing(&setup, false).await?;
        }
        let listed = table(&rows, &["partition", "gap", "cursor", "goes_on_at"]);
        let text = match rows.is_empty() {
            true => "Kafka has every record that the database has yet to read.".into(),
            false => format!("These gaps {} accepted:\n{listed}", self.order.verb()),
        };
        Ok(Finding {
            json: json!({"gaps": rows, "resent": resent, "dry_run": self.order.dry_run}),
            text,
            is_well: true,
        })
    }
}
