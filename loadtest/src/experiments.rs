//! `experiments`: what limits the published designs, one variable at a time.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use crate::baseline::Shape;
use crate::bench::Servers;
use crate::drain::{self, Drain, START, Trial};
use crate::output::{Panel, plot, print_side_by_side};
use crate::role::name;
use crate::window::Figures;

/// The published design's.
const BATCH: usize = 500;
const LANES: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Experiment {
    /// `per-event` with 16 to 512 workers
    Workers,
    /// `batched-rows` on 1 to 16 lanes
    Lanes,
    /// Wayfold on 1 to 16 lanes
    WayfoldLanes,
    /// One event or a batch in a transaction, with the fold inside it or before it
    Split,
    /// `batched-rows` with 1 to 20,000 events in a transaction
    Batch,
    /// The same with `synchronous_commit` off
    BatchUnsynced,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Experiment>,
    /// Draw the throughputs into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    drain: drain::Arguments,
}

#[derive(Serialize)]
struct Point {
    name: String,
    lanes: NonZeroUsize,
    /// Lanes × events in a transaction / one lane's service time, which is the throughput if no lane is ever idle.
    predicted_per_s: Option<f64>,
    #[serde(flatten)]
    figures: Figures,
}

impl Experiment {
    fn title(self) -> String {
        format!(
            "Events/s: {}",
            self.to_possible_value().and_then(|value| value.get_help().cloned()).unwrap_or_default()
        )
    }

    /// Each with its name.
    fn trials(self, lengths: (Duration, Duration)) -> Vec<(String, Trial)> {
        let lanes = |count| NonZeroUsize::new(count).expect("no count here is 0");
        let sweep = |values: &[usize], trial: &dyn Fn(usize) -> Trial| {
            values.iter().map(|&value| (value.to_string(), trial(value))).collect()
        };
        let batched = |batch| Trial::batched(lanes(LANES), batch, lengths);
        let sizes = [1, 10, 100, BATCH, 5_000, 20_000];
        match self {
            Self::Workers => sweep(&[16, 32, 64, 128, 256, 512], &|count| Trial::per_event(lanes(count), lengths)),
            Self::Lanes => sweep(&[1, 2, 4, 8, 16], &|count| Trial::batched(lanes(count), BATCH, lengths)),
            Self::WayfoldLanes => sweep(&[1, 2, 4, 8, 16], &|count| Trial::wayfold(lanes(count), lengths)),
            Self::Batch => sweep(&sizes, &batched),
            Self::BatchUnsynced => sweep(&sizes, &|batch| Trial { is_durable: false, ..batched(batch) }),
            Self::Split => {
                let trial = |(events_per_transaction, folds_inside)| {
                    let name = format!("{events_per_transaction}, {}", if folds_inside { "inside" } else { "before" });
                    (name, Trial { baseline: Some(Shape { events_per_transaction, folds_inside }), ..batched(1) })
                };
                [(1, true), (1, false), (BATCH, true), (BATCH, false)].map(trial).into()
            }
        }
    }
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let bench = &arguments.drain.bench;
    let report = bench.serve(bench.fleet(START), async |servers| conduct(arguments, servers).await).await?;
    if bench.json {
        println!("{}", serde_json::to_string_pretty(&report)?);
    } else {
        for (experiment, points) in &report {
            println!("\n{}", name(experiment));
            print_side_by_side(points.iter().map(|point| (point.name.clone(), point)))?;
        }
    }
    let panel = |(experiment, points): (&Experiment, &Vec<Point>)| Panel {
        title: experiment.title().replace('`', ""),
        points: points.iter().zip(0..).map(|(point, x)| (f64::from(x), point.figures.events_per_s)).collect(),
        names: points.iter().map(|point| point.name.clone()).collect(),
    };
    arguments.plot.as_ref().map_or(Ok(()), |path| plot(path, &report.iter().map(panel).collect::<Vec<_>>()))
}

async fn conduct(arguments: &Arguments, servers: &Servers) -> Result<BTreeMap<Experiment, Vec<Point>>> {
    let chosen = if arguments.only.is_empty() { Experiment::value_variants() } else { &arguments.only };
    let has_baseline = chosen.iter().any(|&experiment| experiment != Experiment::WayfoldLanes);
    let has_wayfold = chosen.contains(&Experiment::WayfoldLanes);
    let mut drain = Drain::prepare(&arguments.drain, servers, has_baseline, has_wayfold).await?;
    let mut report = BTreeMap::<_, Vec<_>>::new();
    for &experiment in chosen {
        for (point, trial) in experiment.trials(arguments.drain.bench.lengths()) {
            let figures = drain.run(trial).await?;
            eprintln!("{} {point}: {} events/s", name(&experiment), figures.events_per_s);
            let in_lanes = trial.lanes.get() as f64 * figures.events_per_s / figures.costs.commits_per_s;
            let predicted_per_s = figures.costs.batch_service_ms.map(|ms| (in_lanes * 1000.0 / ms).round());
            report.entry(experiment).or_default().push(Point {
                name: point,
                lanes: trial.lanes,
                predicted_per_s,
                figures,
            });
        }
    }
    Ok(report)
}
