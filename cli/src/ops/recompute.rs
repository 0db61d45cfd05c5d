//! `wayfold recompute`: has the owners fold stored events again.

use anyhow::{Result, ensure};
use serde_json::json;
use wayfold_journey::{TIME_RANGE, Utc, VehicleId};
use wayfold_service::Config;
use wayfold_store::Frame;

use super::{Finding, Order, Tool, moment, open};
use crate::admin::recomputed;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true))]
pub struct Recompute {
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = VehicleId::new, group = "whose")]
    vehicle: Vec<VehicleId>,
    /// Every vehicle
    #[arg(long, group = "whose")]
    all: bool,
    /// From this time of the events on: a time, a date, or a length such as 2h [default: the first]
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<i64>,
    /// Up to this one, and on for as long as the fold differs from the stored one [default: the newest]
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<i64>,
    /// Return once it is ordered
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    order: Order,
}

impl Tool for Recompute {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (since, until) = (self.since.unwrap_or(TIME_RANGE.start), self.until.unwrap_or(TIME_RANGE.end));
        ensure!(since <= until, "--since is {}, which is after --until", Utc(since));
        let (store, setup) = open(config, 1).await?;
        let mut lane = store.lane().await?;
        for id in &self.vehicle {
            let known = lane.transaction(Frame::READ, async |lane| lane.read(id, &setup.rules).await).await?;
            ensure!(known.is_some(), "no event of {id} has been stored");
        }
        let vehicles = if self.all { lane.vehicles_since(since).await?.len() } else { self.vehicle.len() };
        let revisions_before = lane.recomputed_revisions().await?;
        if !self.order.dry_run {
            lane.recompute(&self.vehicle, since..=until, &self.order.actor()).await?;
        }
        drop(lane);
        let mut json = json!({"vehicles": vehicles, "dry_run": self.order.dry_run});
        if self.order.dry_run || self.no_wait {
            let verb = if self.order.dry_run { "would" } else { "will" };
            let text =
                format!("Up to {vehicles} vehicles {verb} be recomputed. `wayfold reconcile` shows what differs.");
            return Ok(Finding { json, text, is_well: true });
        }
        let failed = recomputed(&store).await?;
        let revisions = store.lane().await?.recomputed_revisions().await? - revisions_before;
        (json["failed"], json["revisions"]) = (failed.into(), revisions.into());
        let mut text =
            format!("Up to {vehicles} vehicles were recomputed, which made {revisions} revisions of violations.");
        text += if failed > 0 { " Some have failed; see correction.fault." } else { "" };
        Ok(Finding { json, text, is_well: failed == 0 })
    }
}
