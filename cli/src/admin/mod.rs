//! Commands that change a database's law, registry and tokens. Whoever has `database.url` may run them.

pub mod law;
mod preview;
pub mod registry;
pub mod tokens;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::{Uid, User};
use wayfold_service::block_on;
use wayfold_store::{Progress, Store};

use crate::Settings;
use crate::output::{Ticker, say};

pub const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Arguments<C: Task> {
    #[command(subcommand)]
    task: C,
    #[command(flatten)]
    settings: Settings,
    /// Who does this, for the audit log [default: the user's login name]
    #[arg(long, value_name = "NAME", global = true)]
    by: Option<String>,
}

pub trait Task: clap::Subcommand {
    fn run(&self, store: &Store, actor: &str) -> impl Future<Output = Result<()>>;
}

impl<C: Task> Arguments<C> {
    pub fn run(&self) -> Result<()> {
        let store = Store::new(self.settings.load()?.database.url()?, 1)?;
        let actor = actor(self.by.as_deref());
        block_on(async {
            store.setup().await?;
            self.task.run(&store, &actor).await
        })
    }
}

/// As the audit log names whoever runs a command.
pub fn actor(by: Option<&str>) -> String {
    let login =
        || User::from_uid(Uid::current()).ok().flatten().map_or(format!("user {}", Uid::current()), |user| user.name);
    format!("{} (command line)", by.map_or_else(login, Into::into))
}

async fn await_recomputing(store: &Store) -> Result<()> {
    let failed = recomputed(store).await?;
    ensure!(failed == 0, "{failed} vehicles could not be recomputed; see correction.fault");
    say("All results are up to date.")
}

/// Waits until every result follows the newest law, and gives the number of vehicles that have failed to.
/// Interrupting it stops only the waiting.
pub async fn recomputed(store: &Store) -> Result<i64> {
    let mut ticker = Ticker::start();
    loop {
        let asked_at = Instant::now();
        let Progress { partitions_behind, vehicles_waiting, driver_batches_waiting, vehicles_failed } =
            store.lane().await?.progress().await?;
        if partitions_behind + vehicles_waiting + driver_batches_waiting == 0 {
            return Ok(vehicles_failed);
        }
        ticker.tell(format_args!(
            "recomputing: processors have {partitions_behind} partitions to start and {vehicles_waiting} vehicles to go; \
             workers have {driver_batches_waiting} batches of drivers"
        ));
        // Counting a long queue takes a while, and must not crowd out the work on it.
        tokio::time::sleep(POLL.max(asked_at.elapsed() * 10)).await;
    }
}
