//! `wayfold repartition`: more partitions for the topic of events.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::task::block_in_place;
use wayfold_journey::TIME_RANGE;
use wayfold_proto::partition_of;
use wayfold_service::Config;
use wayfold_service::kafka::{Scanner, grow_events_topic};
use wayfold_store::Topic;

use super::generation::Succession;
use super::{Finding, Order, Tool, found_topic, open};

#[derive(clap::Args)]
pub struct Repartition {
    /// The new number. A multiple of the old one moves the fewest vehicles
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    partitions: u16,
    #[command(flatten)]
    order: Order,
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
