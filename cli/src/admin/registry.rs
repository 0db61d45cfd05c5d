//! `wayfold registry`.

use std::path::PathBuf;

use anyhow::Result;
use wayfold_input::registry::Kind;
use wayfold_store::{Edit, Store};

use super::{Task, Ticker, await_recomputing, say};
use crate::files;

#[derive(clap::Subcommand)]
pub enum Registry {
    /// Add a CSV file's entries: all of them, or none
    #[command(after_help = "Example:\n  wayfold registry import vehicles fleet.csv")]
    Import {
        /// vehicles, drivers, operators, devices or providers
        kind: Kind,
        file: PathBuf,
        /// For each id in the file, drop the stored entries first
        #[arg(long)]
        replace: bool,
        /// Pass over columns that the registry does not have
        #[arg(long)]
        ignore_unknown: bool,
        /// Follow the recomputing that changed classes, vehicles of devices and clock offsets cause
        #[arg(long)]
        wait: bool,
    },
}

impl Task for Registry {
    async fn run(&self, store: &Store, actor: &str) -> Result<()> {
        let Self::Import { kind, file, replace, ignore_unknown, wait } = self;
        let (given, notes) = files::registry(*kind, file, &store.setup().await?.rules)?;
        files::note_unknown(&notes.ignored_columns, file, *ignore_unknown)?;
        let (edit, mut ticker) = (if *replace { Edit::Replace } else { Edit::Add }, Ticker::start());
        let progress = |done| ticker.tell(format_args!("importing: {done} of {}", given.len()));
        let changed = store.lane().await?.register(*kind, edit, &given, actor, progress).await?;
        say(format_args!("{} {} read, of which {changed} changed.", given.len(), kind.name()))?;
        if *wait { await_recomputing(store).await } else { Ok(()) }
    }
}
