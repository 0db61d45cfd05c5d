//! `compare`: the same topic, fold, servers and settings for every design, in one run.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;

use crate::bench::Servers;
use crate::drain::{self, Drain, START, Trial};
use crate::output::print_side_by_side;
use crate::role::name;
use crate::window::Figures;

/// For each of a baseline's tunings: the warm-up, and the timed window.
const TUNING: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(8));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Design {
    PerEvent,
    BatchedRows,
    Wayfold,
    /// Kafka Connect with Debezium's JDBC sink, which keeps only last positions. Maven fetches it once
    StockSink,
}

#[derive(Clone, Copy, Serialize)]
struct Tuning {
    lanes: NonZeroUsize,
    batch: NonZeroUsize,
    events_per_s: f64,
}

fn tuning(text: &str) -> Result<Tuning> {
    let (lanes, batch) = text.split_once('x').context("write it like 4x5000")?;
    Ok(Tuning { lanes: lanes.parse()?, batch: batch.parse()?, events_per_s: 0.0 })
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "per-event,batched-rows,wayfold")]
    designs: Vec<Design>,
    /// Connections and events in a transaction for `batched-rows`. Each is tried briefly, and the best is timed
    #[arg(long, value_name = "LANESxBATCH", value_delimiter = ',', value_parser = tuning)]
    #[arg(default_value = "16x500,4x5000,2x20000,4x20000,8x20000")]
    tunings: Vec<Tuning>,
    /// Connections of `per-event`
    #[arg(long, default_value = "16")]
    per_event_lanes: NonZeroUsize,
    /// After its window, let a new processor take Wayfold's partitions over with their full journals
    #[arg(long)]
    takeover: bool,
    #[command(flatten)]
    drain: drain::Arguments,
}

#[derive(Serialize)]
struct Report {
    vehicles: u32,
    postgres: String,
    /// Of `batched-rows`, the best first.
    tunings: Vec<Tuning>,
    designs: BTreeMap<Design, Figures>,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let bench = &arguments.drain.bench;
    let report = bench.serve(bench.fleet(START), async |servers| compare(arguments, servers).await).await?;
    if bench.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
        return Ok(());
    }
    print_side_by_side(report.designs.iter().map(|(design, figures)| (name(design), figures)))
}

async fn compare(arguments: &Arguments, servers: &Servers) -> Result<Report> {
    let (bench, wanted) = (&arguments.drain.bench, |design| arguments.designs.contains(&design));
    let (lengths, has_baseline) = (bench.lengths(), wanted(Design::PerEvent) || wanted(Design::BatchedRows));
    ensure!(has_baseline || wanted(Design::Wayfold), "--designs must name another design beside stock-sink");
    let mut drain = Drain::prepare(&arguments.drain, servers, has_baseline, wanted(Design::Wayfold)).await?;
    let (mut designs, mut tunings) = (BTreeMap::new(), Vec::new());
    for &design in Design::value_variants().iter().filter(|&&design| wanted(design)) {
        eprintln!("draining with {}", name(&design));
        let figures = match design {
            Design::PerEvent => drain.run(Trial::per_event(arguments.per_event_lanes, lengths)).await?,
            Design::BatchedRows => {
                tunings = tune(&mut drain, arguments.tunings.clone(), lengths).await?;
                drain.run_last(Trial::batched(tunings[0].lanes, tunings[0].batch.get(), lengths), false).await?
            }
            Design::Wayfold => {
                drain.run_last(Trial::wayfold(servers.config.processor.lanes, lengths), arguments.takeover).await?
            }
            Design::StockSink => drain::with_stock_sink(&arguments.drain, servers).await?,
        };
        eprintln!("  {} events/s", figures.events_per_s);
        designs.insert(design, figures);
    }
    Ok(Report { vehicles: bench.fleet(START).vehicles, postgres: servers.postgres_version().await?, tunings, designs })
}

async fn tune(drain: &mut Drain<'_>, mut tunings: Vec<Tuning>, longest: (Duration, Duration)) -> Result<Vec<Tuning>> {
    let (lengths, has_choice) = ((TUNING.0.min(longest.0), TUNING.1.min(longest.1)), tunings.len() > 1);
    for Tuning { lanes, batch, events_per_s } in tunings.iter_mut().filter(|_| has_choice) {
        *events_per_s = drain.run(Trial::batched(*lanes, batch.get(), lengths)).await?.events_per_s;
        eprintln!("  {lanes} lanes with batches of {batch}: {events_per_s} events/s");
    }
    tunings.sort_by(|a, b| b.events_per_s.total_cmp(&a.events_per_s));
    Ok(tunings)
}
