//! `wayfold hold`: keeping a vehicle's history from expiring.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use wayfold_journey::{Utc, VehicleId};
use wayfold_service::Config;
use wayfold_store::HoldOrder;

use super::{Finding, Tool, open};
use crate::admin::actor;
use crate::output::table;

#[derive(clap::Args)]
pub struct Hold {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Keep all that is stored of these vehicles, and all that comes, until the hold is released
    #[command(after_help = "Example:\n  wayfold hold place 29A-123.45 --reason 'Case 12/2027, Hà Nội police'")]
    Place {
        #[arg(required = true, value_name = "VEHICLE", value_parser = VehicleId::new)]
        vehicles: Vec<VehicleId>,
        #[command(flatten)]
        order: Order,
    },
    /// List the holds that stand
    List {
        /// Released ones too
        #[arg(long)]
        all: bool,
    },
    /// End a hold. Unless its vehicle has another, the next `wayfold retention` drops what it has spared
    Release {
        /// As `place` and `list` give it
        id: i64,
        #[command(flatten)]
        order: Order,
    },
}

#[derive(clap::Args)]
struct Order {
    /// For the audit log
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: String,
    /// Who does this, for the audit log [default: the user's login name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    /// Only say what would change
    #[arg(long)]
    dry_run: bool,
}

fn reason(text: &str) -> Result<String> {
    ensure!(!text.trim().is_empty(), "it must not be blank");
    Ok(text.trim().into())
}

impl Order {
    fn given_by<'a>(&'a self, actor: &'a str) -> HoldOrder<'a> {
        HoldOrder { reason: &self.reason, actor, dry_run: self.dry_run }
    }

    fn finding(&self, holds: &[Value], done: &str) -> Finding {
        let text = format!("{} {done}:\n{}", if self.dry_run { "Would be" } else { "Now" }, table(holds, &FIELDS));
        Finding { json: json!({"holds": holds, "dry_run": self.dry_run}), text, is_well: true }
    }
}

const FIELDS: [&str; 6] = ["id", "vehicle_id", "placed_at", "placed_by", "released_at", "reason"];

impl Tool for Hold {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, _) = open(config, 1).await?;
        let mut lane = store.lane().await?;
        match &self.task {
            Task::Place { vehicles, order } => {
                let holds = lane.place_holds(vehicles, &order.given_by(&actor(order.by.as_deref()))).await?;
                let (unknown, kept_from) = (lane.unheard_of(vehicles).await?, lane.kept_from().await?);
                let Finding { mut json, mut text, .. } = order.finding(&holds, "held");
                if kept_from > 0 {
                    text += &format!("What no hold has spared before {} is gone.\n", Utc(kept_from));
                }
                if !unknown.is_empty() {
                    text += &format!("No event has come from {}; check the spelling.\n", unknown.join(", "));
                }
                json["unknown_vehicles"] = json!(unknown);
                Ok(Finding { json, text, is_well: unknown.is_empty() })
            }
            Task::List { all } => {
                let holds = lane.holds(*all).await?;
                Ok(Finding { text: table(&holds, &FIELDS), json: json!({"holds": holds}), is_well: true })
            }
            Task::Release { id, order } => {
                let hold = lane.release_hold(*id, &order.given_by(&actor(order.by.as_deref()))).await?;
                Ok(order.finding(&[hold.with_context(|| format!("no hold {id} stands"))?], "released"))
            }
        }
    }
}
