//! `wayfold check`: the method on files.

mod pile;
pub mod table;

use std::collections::BTreeMap;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use rayon::prelude::*;
use wayfold_input::evidence::Evidence;
use wayfold_input::registry::{Kind, class_history, overlay};
use wayfold_input::{EventFile, read_events};
use wayfold_journey::{ClassHistory, DriverTimeline, DropReason, Law, RuleSet, Timeline, UNKNOWN_CLASS, VehicleId};

use self::pile::Pile;
use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// Their events are judged together, in any order. `-` is standard input. One may be a violation's evidence,
    /// which brings its rules, zones and classes
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A built-in rule set (vn, anywhere, three-fix) or a file [default: vn]
    #[arg(long, value_name = "NAME|FILE")]
    rules: Option<String>,
    /// The class of vehicles that no registry lists, such as taxi, coach or heavy_truck [default: unknown]
    #[arg(long)]
    class: Option<String>,
    /// A CSV file of vehicles with their classes and dates
    #[arg(long, value_name = "FILE")]
    registry: Option<PathBuf>,
    /// A GeoJSON file of speed zones
    #[arg(long, value_name = "FILE")]
    zones: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t = Format::Table)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(serde::Serialize)]
pub struct Report {
    vehicles: Vec<Timeline>,
    drivers: Vec<DriverTimeline>,
}

/// What the events are judged by.
struct Terms {
    rules: RuleSet,
    classes: BTreeMap<String, ClassHistory>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // A mistyped name should not wait for a large file to be read.
    let rules = arguments.rules.as_deref().map(files::rules).transpose()?;
    let (mut events, mut brought) = (HashMap::default(), None);
    for path in &arguments.files {
        read(files::open(path)?, path, &mut events, &mut brought).with_context(|| path.display().to_string())?;
    }
    let Terms { rules, classes } = arguments.terms(rules, brought)?;
    let unlisted = rules.law(arguments.class.as_deref().unwrap_or(UNKNOWN_CLASS))?;
    let law_of =
        |id: &VehicleId| classes.get(id.as_str()).map_or_else(|| Law::clone(&unlisted), |own| rules.law_of(own));
    let mut vehicles: Vec<_> =
        events.into_par_iter().map(|(id, pile)| Timeline::of(id.clone(), pile.into_events(), &law_of(&id))).collect();
    vehicles.sort_by(|a, b| a.vehicle_id.cmp(&b.vehicle_id));
    if vehicles.iter().all(|t| t.fixes == 0)
        && vehicles.iter().any(|t| t.dropped.contains_key(&DropReason::OutsideRegion))
    {
        eprintln!("wayfold: every position is outside the rule set's region; for other countries use --rules anywhere");
    }
    let report = Report { drivers: DriverTimeline::all(&vehicles, &rules), vehicles };

    let mut out = BufWriter::new(std::io::stdout().lock());
    match arguments.format {
        Format::Table => table::write(&mut out, &report, rules.zone())?,
        Format::Json => {
            serde_json::to_writer(&mut out, &report).map_err(std::io::Error::from)?;
            writeln!(out)?;
        }
    }
    Ok(out.flush()?)
}

impl Arguments {
    /// An option overrides what evidence has brought.
    fn terms(&self, rules: Option<RuleSet>, brought: Option<Terms>) -> Result<Terms> {
        let default = || Terms {
            rules: RuleSet::built_in(RuleSet::DEFAULT).expect("the default is built in"),
            classes: BTreeMap::new(),
        };
        let mut terms = brought.unwrap_or_else(default);
        if let Some(rules) = rules {
            terms.rules = rules.with_speed_zones(terms.rules.speed_zones().clone());
        }
        if let Some(path) = &self.zones {
            terms.rules = files::with_zones(terms.rules, &files::text(path)?, path)?;
            files::note_unknown(&terms.rules.speed_zones().unknown_properties, path, true)?;
        }
        if self.class.is_some() {
            terms.classes.clear();
        }
        if let Some(path) = &self.registry {
            let (listed, notes) = files::registry(Kind::Vehicles, path, &terms.rules)?;
            files::note_unknown(&notes.ignored_columns, path, true)?;
            terms.classes.extend(listed.into_iter().map(|(id, entries)| (id, class_history(&overlay(&[], &entries)))));
        }
        Ok(terms)
    }
}

fn read(
    file: impl Read,
    path: &Path,
    events: &mut HashMap<VehicleId, Pile>,
    brought: &mut Option<Terms>,
) -> Result<()> {
    let file = EventFile::open(file)?;
    let evidence = file.json().map_or(Ok(None), Evidence::read)?;
    if let Some(evidence) = &evidence {
        ensure!(brought.is_none(), "only one of the files may be evidence, since each brings its own rules");
        if !evidence.reproduced || evidence.recomputing {
            let why = if evidence.recomputing {
                "was taken during a correction"
            } else {
                "lacks events that its verdict rests on"
            };
            eprintln!("wayfold: {} {why}, so the result may differ from the violation in it", path.display());
        }
        let rules = files::with_zones(RuleSet::parse(&evidence.rules.definition)?, evidence.zones.get(), path)?;
        *brought = Some(Terms { rules, classes: evidence.classes() });
    }
    let take = |id, event| events.entry(id).or_default().push(event);
    let notes = match evidence {
        Some(evidence) => read_events(evidence.events.get(), take)?,
        None => file.read(take)?,
    };
    files::note_unknown(&notes.ignored_columns, path, true)
}
