//! Commands for a bad day. Each prints a table or JSON, and its exit status says whether all is well.

pub mod diff;
pub mod dlq;
pub mod gap;
mod generation;
pub mod hold;
pub mod quarantine;
pub mod recompute;
pub mod reconcile;
pub mod repartition;
pub mod replay;
pub mod retention;
pub mod status;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde_json::Value;
use wayfold_journey::RuleSet;
use wayfold_service::kafka::Scanner;
use wayfold_service::{Config, block_on};
use wayfold_store::{Setup, Store, Topic};

use crate::Settings;
use crate::output::say;

/// The command has run, and has found something that needs a person.
const FINDINGS: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments<T: clap::Args> {
    #[command(flatten)]
    tool: T,
    #[command(flatten)]
    settings: Settings,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

pub struct Finding {
    pub json: Value,
    pub text: String,
    pub is_well: bool,
}

pub trait Tool: clap::Args {
    fn run(&self, config: &Config) -> impl Future<Output = Result<Finding>>;
}

impl<T: Tool> Arguments<T> {
    pub fn run(&self) -> Result<ExitCode> {
        let Finding { json, text, is_well } = block_on(self.tool.run(&self.settings.load()?))?;
        if self.json { say(format_args!("{json:#}")) } else { say(text.trim_end()) }?;
        Ok(if is_well { ExitCode::SUCCESS } else { FINDINGS.into() })
    }
}

/// Of a command that changes something.
#[derive(clap::Args)]
struct Order {
    /// Only say what would be done
    #[arg(long, global = true)]
    dry_run: bool,
    /// Who does this, for the audit log [default: the user's login name]
    #[arg(long, value_name = "NAME", global = true)]
    by: Option<String>,
}

impl Order {
    fn actor(&self) -> String {
        crate::admin::actor(self.by.as_deref())
    }

    fn verb(&self) -> &'static str {
        if self.dry_run { "would be" } else { "were" }
    }
}

async fn open(config: &Config, connections: usize) -> Result<(Store, Setup)> {
    let store = Store::new(config.database.url()?, connections)?;
    let setup = store.setup().await?;
    Ok((store, setup))
}

fn found_topic(scanner: &Scanner, config: &Config) -> Result<Topic> {
    let found = scanner.describe()?;
    Ok(Topic { name: config.kafka.topic.clone(), id: found.id, partitions: found.partitions })
}

/// The topic of events, provided that it is the one that the database has read.
fn events_topic(config: &Config, setup: &Setup) -> Result<Scanner> {
    let scanner = Scanner::new(&config.kafka, &config.kafka.topic)?;
    setup.check_topic(&found_topic(&scanner, config)?)?;
    Ok(scanner)
}

/// A time with its offset, a date, which means its start in Vietnam, or a length such as 2h, which means so long ago.
fn moment(text: &str) -> Result<i64> {
    let zone = RuleSet::built_in(RuleSet::DEFAULT).expect("the default is built in").zone();
    match humantime_serde::re::humantime::parse_duration(text) {
        Ok(ago) => Ok((wayfold_service::now_ms() / 1000).saturating_sub_unsigned(ago.as_secs()).max(0)),
        Err(_) => zone.moment(text).map_err(|cause| anyhow!("{cause}, nor a length like 2h")),
    }
}
