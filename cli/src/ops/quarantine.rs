//! `wayfold quarantine`: a vehicle's events are stored, and wait to be folded.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use wayfold_journey::VehicleId;
use wayfold_service::Config;

use super::{Finding, Order, Tool, open};
use crate::output::table;

pub const COLUMNS: [&str; 5] = ["vehicle_id", "events", "placed_at", "placed_by", "reason"];

#[derive(clap::Args)]
pub struct Quarantine {
    #[command(subcommand)]
    task: Task,
    #[command(flatten)]
    order: Order,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Set its events aside from now on
    Place {
        #[arg(value_parser = VehicleId::new)]
        vehicle: VehicleId,
        #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// Have what was set aside folded, as late data
    Release {
        #[arg(value_parser = VehicleId::new)]
        vehicle: VehicleId,
    },
    /// The vehicles in quarantine, and how many events each has waiting
    List,
}

impl Tool for Quarantine {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let mut lane = open(config, 1).await?.0.lane().await?;
        let (id, reason) = match &self.task {
            Task::Place { vehicle, reason } => (vehicle, Some(reason.as_str())),
            Task::Release { vehicle } => (vehicle, None),
            Task::List => {
                let rows = lane.quarantines().await?;
                return Ok(Finding { text: table(&rows, &COLUMNS), json: json!({"vehicles": rows}), is_well: true });
            }
        };
        let events = lane.quarantine(id, reason, &self.order.actor(), self.order.dry_run).await?;
        let (verb, fate) = (self.order.verb(), if reason.is_some() { "set aside" } else { "released" });
        Ok(Finding {
            json: json!({"vehicle_id": id, "events": events, "dry_run": self.order.dry_run}),
            text: format!("The {events} waiting events of {id}, and its later ones, {verb} {fate}."),
            is_well: true,
        })
    }
}
