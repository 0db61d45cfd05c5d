//! Commands for a bad day. Each prints a table or JSON, and its exit status says whether all is well.

pub mod diff;
pub mod dlq;
pub mod hold;
pub mod retention;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use serde_json::Value;
use wayfold_journey::RuleSet;
use wayfold_service::{Config, block_on};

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

/// A time with its offset, a date, which means its start in Vietnam, or a length such as 2h, which means so long ago.
fn moment(text: &str) -> Result<i64> {
    let zone = RuleSet::built_in(RuleSet::DEFAULT).expect("the default is built in").zone();
    match humantime_serde::re::humantime::parse_duration(text) {
        Ok(ago) => Ok((wayfold_service::now_ms() / 1000).saturating_sub_unsigned(ago.as_secs()).max(0)),
        Err(_) => zone.moment(text).map_err(|cause| anyhow!("{cause}, nor a length like 2h")),
    }
}
