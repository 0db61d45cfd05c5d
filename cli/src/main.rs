//! The `wayfold` command: arguments and wiring.

mod admin;
mod check;
mod decode;
mod demo;
mod dev;
mod files;
mod ops;
mod output;
mod rejudge;
mod roles;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use wayfold_service::Config;

use crate::roles::Role;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Journey monitoring for commercial vehicles: stops, driving time and violations from their events.
#[derive(Parser)]
#[command(name = "wayfold", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run Kafka, PostgreSQL and every role on this machine, until interrupted
    #[command(after_help = "Example:\n  wayfold dev --dir .wayfold --demo")]
    Dev(dev::Arguments),
    /// Apply the method to CSV, JSON or NDJSON files, without a server
    #[command(after_help = "Example:\n  wayfold check september.csv --class coach")]
    Check(check::Arguments),
    /// Print what a device's frame says
    #[command(after_help = "Example:\n  wayfold decode teltonika 000f383630303030303030303030303037")]
    Decode(decode::Arguments),
    /// Create or update the schema, and create or check the topics
    Migrate(Settings),
    /// Take events from devices and providers, and write them to Kafka
    Gateway(Settings),
    /// Fold events from Kafka into PostgreSQL
    Processor(Settings),
    /// Judge drivers across vehicles, deliver notices, and store what gateways report
    Worker(Settings),
    /// Serve timelines, violations, the registry and administration
    Api(Settings),
    /// List, show and publish the rules that a database judges by
    Rules(admin::Arguments<admin::law::Rules>),
    /// Show and publish speed zones
    Zones(admin::Arguments<admin::law::Zones>),
    /// Import vehicles, drivers, operators, devices and providers
    Registry(admin::Arguments<admin::registry::Registry>),
    /// Make, list and revoke tokens
    Token(admin::Arguments<admin::tokens::Token>),
    /// Show each partition's owner and lag, the queues, the noisiest vehicles, and what looks wrong
    Status(ops::Arguments<ops::status::Status>),
    /// Read Kafka's records again from a time or an offset, while the processors run
    #[command(after_help = "Example:\n  wayfold replay --since 6h --partition 3 --dry-run")]
    Replay(ops::Arguments<ops::replay::Replay>),
    /// Fold stored events again, as after an upgrade that mends the method
    #[command(after_help = "Example:\n  wayfold recompute --since 2026-09-01 --vehicle 51C12345")]
    Recompute(ops::Arguments<ops::recompute::Recompute>),
    /// Balance received events against stored ones, and results against a fresh fold
    #[command(after_help = "Example:\n  wayfold reconcile --since 2d --repair")]
    Reconcile(ops::Arguments<ops::reconcile::Reconcile>),
    /// Set a flooding vehicle's events aside, and release them
    #[command(after_help = "Example:\n  wayfold quarantine place 51C12345 --reason 'sends 5,000 fixes a second'")]
    Quarantine(ops::Arguments<ops::quarantine::Quarantine>),
    /// Give the topic more partitions, while events keep coming
    #[command(after_help = "Example:\n  wayfold repartition 128 --dry-run")]
    Repartition(ops::Arguments<ops::repartition::Repartition>),
    /// Go on after Kafka has lost records, and put the loss on record
    AcceptGap(ops::Arguments<ops::gap::AcceptGap>),
    /// List, show and count dead letters, and send them again
    Dlq(ops::Arguments<ops::dlq::Dlq>),
    /// Drop the days that have expired, but for vehicles under a legal hold
    Retention(ops::Arguments<ops::retention::Retention>),
    /// Place, list and release legal holds
    Hold(ops::Arguments<ops::hold::Hold>),
    /// Compare trips and violations with another deployment's, another rule set's or another system's
    Diff(ops::Arguments<ops::diff::Diff>),
}

#[derive(Args)]
struct Settings {
    /// A TOML file. Variables such as WAYFOLD_DATABASE__URL override it
    #[arg(long, value_name = "FILE", global = true)]
    config: Option<PathBuf>,
}

impl Settings {
    fn load(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }
}

fn run(command: Command) -> Result<ExitCode> {
    let done = match command {
        Command::Dev(arguments) => dev::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Decode(arguments) => decode::run(&arguments),
        Command::Migrate(settings) => roles::run_migration(&settings.load()?),
        Command::Gateway(settings) => roles::run(Role::Gateway, &settings.load()?),
        Command::Processor(settings) => roles::run(Role::Processor, &settings.load()?),
        Command::Worker(settings) => roles::run(Role::Worker, &settings.load()?),
        Command::Api(settings) => roles::run(Role::Api, &settings.load()?),
        Command::Rules(arguments) => arguments.run(),
        Command::Zones(arguments) => arguments.run(),
        Command::Registry(arguments) => arguments.run(),
        Command::Token(arguments) => arguments.run(),
        Command::Status(arguments) => return arguments.run(),
        Command::Replay(arguments) => return arguments.run(),
        Command::Recompute(arguments) => return arguments.run(),
        Command::Reconcile(arguments) => return arguments.run(),
        Command::Quarantine(arguments) => return arguments.run(),
        Command::Repartition(arguments) => return arguments.run(),
        Command::AcceptGap(arguments) => return arguments.run(),
        Command::Dlq(arguments) => return arguments.run(),
        Command::Retention(arguments) => return arguments.run(),
        Command::Hold(arguments) => return arguments.run(),
        Command::Diff(arguments) => return arguments.run(),
    };
    done.map(|()| ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(status) => status,
        // The reader, such as `head`, has all that it wanted.
        Err(error)
            if error.downcast_ref().is_some_and(|io: &std::io::Error| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("wayfold: {error:#}");
            ExitCode::FAILURE
        }
    }
}
