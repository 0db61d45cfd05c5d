//! `wayfold repartition`: more partitions for the topic of events.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::task::block_in_place;
use wayfold_journey::TIME_RANGE;
use wayfold_proto::partition_of;
use wayfold_service::kafka::{Scanner, grow_events_topic};
use wayfold_service::{Config, now_ms};
use wayfold_store::{PartitionState, Setup, Store, Topic};

use super::generation::Succession;
use super::status::MAX_LAG_S;
use super::{Finding, Order, Tool, events_topic, found_topic, open};

#[derive(clap::Args)]
pub struct Repartition {
    /// The new number. A multiple of the old one moves the fewest vehicles
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    partitions: u16,
    #[command(flatten)]
    order: Order,
}

/// A new partition takes itself for current, though what is unread of its vehicles still lies in the old ones.
async fn ensure_caught_up(config: &Config, store: &Store, setup: &Setup) -> Result<()> {
    let recent = block_in_place(|| events_topic(config, setup)?.spans_since(now_ms() - MAX_LAG_S * 1000))?;
    let mut lane = store.lane().await?;
    for PartitionState { partition, next_offset, replaying_at, .. } in lane.partition_states(setup).await? {
        let is_current = next_offset >= recent[&partition].start && replaying_at.is_none();
        ensure!(is_current, "partition {partition} is replaying, or over {MAX_LAG_S} s behind; let it catch up first");
    }
    let moving = lane.moved_under_way(&Vec::from_iter(0..setup.topic.partitions)).await?;
    ensure!(moving.is_empty(), "a correction of the registry is still moving events; let it end first");
    Ok(())
}

impl Tool for Repartition {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, setup) = open(config, 1).await?;
        let found = block_in_place(|| found_topic(&Scanner::new(&config.kafka, &config.kafka.topic)?, config))?;
        let (old, new, dry_run) = (setup.topic.partitions, i32::from(self.partitions), self.order.dry_run);
        setup.check_topic(&Topic { partitions: old, ..found.clone() })?;
        ensure!(new >= found.partitions, "the topic has {} partitions, and Kafka takes none away", found.partitions);
        let ids = store.lane().await?.vehicles_since(TIME_RANGE.start).await?;
        let moved = ids.iter().filter(|id| partition_of(id, old) != partition_of(id, new)).count();
        let json = json!({"from": old, "to": new, "vehicles": ids.len(), "moved": moved, "dry_run": dry_run});

        let grow = async |dry_run| match new > found.partitions {
            true => grow_events_topic(config, new, dry_run).await,
            false => Ok(()),
        };
        // Once it has begun, the processors cannot catch up until it is finished.
        if new > old && found.partitions == old && !setup.is_closing {
            ensure_caught_up(config, &store, &setup).await?;
        }
        grow(true).await?;
        if !dry_run && new > old {
            let next = (&Topic { partitions: new, ..setup.topic.clone() }, &BTreeMap::new());
            let succession = Succession { config, store: &store, setup: &setup };
            succession.run(next, (&self.order.actor(), "repartition", &json), grow(false)).await?;
        } else if !dry_run {
            // An interrupted run is called off this way, as long as Kafka has not been changed.
            store.lane().await?.set_closing(&setup, false).await?;
        }
        let (vehicles, verb) = (ids.len(), self.order.verb());
        let text = format!(
            "From {old} to {new} partitions, {moved} of {vehicles} vehicles {verb} moved. Set kafka.partitions to {new} afterwards."
        );
        Ok(Finding { json, text, is_well: true })
    }
}
