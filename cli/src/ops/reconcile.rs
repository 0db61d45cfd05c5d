//! `wayfold reconcile`: received against stored, and results against a fresh fold.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};
use wayfold_journey::{Change, Key, TIME_RANGE, Utc, VehicleId};
use wayfold_service::Config;
use wayfold_store::{Balance, Checked, Error, Store};

use super::{Finding, Order, Tool, moment, open};
use crate::admin::{POLL, recomputed};
use crate::output::{Ticker, table};

const SHOWN_ROWS: usize = 50;
const MORE_TURNS: usize = 4;
const BETWEEN_TURNS: Duration = Duration::from_secs(2);
const BALANCE_COLUMNS: [&str; 12] = [
    "partitions",
    "received",
    "regained",
    "stored",
    "waiting",
    "duplicates",
    "dead_letters",
    "forwarded",
    "removed",
    "expired",
    "lost",
    "missing",
];

#[derive(clap::Args)]
pub struct Reconcile {
    /// Fold events, and list hours, only from this on: a time, a date, or a length such as 2d
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<i64>,
    /// Fold only these, and leave out the balance
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = VehicleId::new)]
    vehicle: Vec<VehicleId>,
    /// Recompute the vehicles that differ, wait, and check them again
    #[arg(long)]
    repair: bool,
    /// Database connections
    #[arg(long, value_name = "N", default_value = "2")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    order: Order,
}

#[derive(Serialize)]
struct Mismatch {
    vehicle_id: VehicleId,
    results: usize,
    first: String,
}

#[derive(Default, Serialize)]
struct Folds {
    vehicles: usize,
    events: usize,
    /// Not checked, since a refold of theirs is waiting.
    recomputing: Vec<VehicleId>,
    mismatches: Vec<Mismatch>,
}

fn described(change: &Change) -> String {
    let (what, at) = match change.key() {
        Key::Period { end } => ("the period until", end),
        Key::Spell { end } => ("the journey until", end),
        Key::Stint { end } => ("the driver's stint until", end),
        Key::Slice { end } => ("the day's total until", end),
        Key::Violation { start, .. } => ("the violation from", start),
    };
    let fault = if matches!(change, Change::Put(_)) { "is missing or differs" } else { "should not be there" };
    format!("{what} {} {fault}", Utc(at))
}

/// Vehicles whose refolds wait get some more turns, since under load there are always a few.
async fn fold_afresh(store: &Store, ids: &[VehicleId], since: i64, jobs: usize) -> Result<Folds> {
    let mut folds = Folds::default();
    fold_each(store, ids, (since, jobs), &mut folds).await?;
    for _ in 0..MORE_TURNS {
        let waiting = std::mem::take(&mut folds.recomputing);
        if !waiting.is_empty() {
            tokio::time::sleep(BETWEEN_TURNS).await;
            fold_each(store, &waiting, (since, jobs), &mut folds).await?;
        }
    }
    Ok(folds)
}

async fn fold_each(store: &Store, ids: &[VehicleId], (since, jobs): (i64, usize), folds: &mut Folds) -> Result<()> {
    let check = async |id: &VehicleId| (id.clone(), async { store.lane().await?.check(id, since).await }.await);
    let mut checks = std::pin::pin!(stream::iter(ids).map(check).buffered(jobs).enumerate());
    let mut ticker = Ticker::start();
    while let Some((done, (vehicle_id, checked))) = checks.next().await {
        ticker.tell(format_args!("folding: {done} of {} vehicles", ids.len()));
        let (results, first) = match checked {
            Ok(None) => bail!("no event of {vehicle_id} has been stored"),
            Ok(Some(Checked::Recomputing)) => {
                folds.recomputing.push(vehicle_id);
                continue;
            }
            Ok(Some(Checked::Folded { events, corrections, row_agrees })) => {
                folds.events += events;
                let open = (!row_agrees).then(|| "an open result differs".into());
                (corrections.len() + usize::from(!row_agrees), corrections.first().map(described).or(open))
            }
            Err(Error::Format(damage)) => (0, Some(damage.to_string())),
            Err(error) => return Err(error.into()),
        };
        folds.vehicles += 1;
        folds.mismatches.extend(first.map(|first| Mismatch { vehicle_id, results, first }));
    }
    Ok(())
}

async fn balances(store: &Store) -> Result<Vec<Balance>> {
    let (mut lane, mut balances, mut ticker) = (store.lane().await?, Vec::new(), Ticker::start());
    // A day that is being dropped is counted neither as stored nor as expired.
    while !lane.take_retention_turn().await? {
        ticker.tell("waiting for a run of wayfold retention or reconcile");
        tokio::time::sleep(POLL).await;
    }
    ensure!(!lane.has_detached().await?, "a run of wayfold retention was interrupted; run that first");
    let circles = lane.circles().await?;
    for partitions in &circles {
        ticker.tell(format_args!("counting: {} of {}", balances.len(), circles.len()));
        balances.push(lane.balance(partitions).await?);
    }
    Ok(balances)
}

/// The first rows, under a heading, or nothing.
fn section(heading: &str, rows: &[Value], columns: &[&str]) -> String {
    let shown = &rows[..rows.len().min(SHOWN_ROWS)];
    if rows.is_empty() { String::new() } else { format!("{} {heading}:\n{}\n", rows.len(), table(shown, columns)) }
}

fn unbalanced(rows: &[Value]) -> Vec<Value> {
    rows.iter().filter(|row| row["missing"] != 0).cloned().collect()
}

impl Tool for Reconcile {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (jobs, since) = (self.jobs.get(), self.since.unwrap_or(TIME_RANGE.start));
        let (store, _) = open(config, jobs).await?;
        let (mut ids, mut partitions, mut hours, mut text) = (self.vehicle.clone(), vec![], vec![], String::new());
        if ids.is_empty() {
            let balances = balances(&store).await?;
            let [received, stored] =
                [|b: &Balance| b.received, |b: &Balance| b.stored].map(|count| balances.iter().map(count).sum::<i64>());
            text = format!("{received} records were received, and {stored} events are stored.\n");
            for balance in balances {
                let mut row = json!(balance);
                row["missing"] = balance.missing().into();
                partitions.push(row);
            }
            let mut lane = store.lane().await?;
            (hours, ids) = (lane.hours(since).await?, lane.vehicles_since(since).await?);
        }
        let folds = fold_afresh(&store, &ids, since, jobs).await?;
        text += &format!("{} events of {} vehicles were folded afresh.\n", folds.events, folds.vehicles);
        let unchecked: Vec<_> = folds.recomputing.iter().map(|id| json!({"vehicle_id": id})).collect();
        text += &section("vehicles are not checked, since a refold of theirs waits", &unchecked, &["vehicle_id"]);
        let (odd_partitions, odd_hours) = (unbalanced(&partitions), unbalanced(&hours));
        let mismatches: Vec<_> = folds.mismatches.iter().map(|mismatch| json!(mismatch)).collect();
        text += &section("partitions do not balance", &odd_partitions, &BALANCE_COLUMNS);
        text += &section("hours do not balance", &odd_hours, &["partition", "hour", "received", "missing"]);
        text += &section("vehicles differ", &mismatches, &["vehicle_id", "results", "first"]);

        let differing: Vec<_> = folds.mismatches.iter().map(|mismatch| mismatch.vehicle_id.clone()).collect();
        let mut repaired = 0;
        if self.repair && self.order.dry_run {
            text += &format!("{} vehicles would be recomputed.\n", differing.len());
        } else if self.repair && !differing.is_empty() {
            store.lane().await?.recompute(&differing, since..=TIME_RANGE.end, &self.order.actor()).await?;
            recomputed(&store).await?;
            let again = fold_afresh(&store, &differing, since, jobs).await?;
            repaired = again.vehicles - again.mismatches.len();
            text += &format!("{repaired} of them were repaired.\n");
        }
        let is_well =
            odd_partitions.is_empty() && odd_hours.is_empty() && unchecked.is_empty() && repaired == differing.len();
        text += if is_well { "No difference remains." } else { "" };
        let json = json!({"partitions": partitions, "hours": hours, "folds": folds, "repaired": repaired});
        Ok(Finding { json, text, is_well })
    }
}
