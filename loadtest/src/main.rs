//! Benchmarks against real Kafka and PostgreSQL. Results go to standard output, progress to standard error.

mod baseline;
mod bench;
mod compare;
mod database;
mod drain;
mod drill;
mod experiments;
mod meter;
mod output;
mod preload;
mod processes;
mod role;
mod run;
mod sink;
mod traffic;
mod window;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Benchmarks Wayfold on a Kafka and a PostgreSQL that it starts by itself.
#[derive(Parser)]
#[command(name = "wayfold-loadtest", version)]
enum Command {
    /// Fill a topic with a fleet's traffic, and let each design drain it
    #[command(after_help = "Example:\n  wayfold-loadtest compare --vehicles 100000 --seconds 10")]
    Compare(compare::Arguments),
    /// Send traffic through the gateway on a fixed schedule, and time it to its commit
    #[command(
        after_help = "Example:\n  wayfold-loadtest run --rate 50000 --late-rate 25000 --vehicles 100000 --seconds 20"
    )]
    Run(run::Arguments),
    /// Drain a topic with the published designs, and change one thing at a time
    #[command(after_help = "Example:\n  wayfold-loadtest experiments --only workers,split --seconds 10")]
    Experiments(experiments::Arguments),
    /// Inject faults under traffic, and compare what is stored with what was acknowledged
    #[command(after_help = "Example:\n  wayfold-loadtest drill --seed 7 --seconds 240 --json")]
    Drill(drill::Arguments),
    #[command(hide = true)]
    Role(role::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Compare(arguments) => wayfold_service::block_on(compare::run(&arguments)),
        Command::Run(arguments) => wayfold_service::block_on(run::run(&arguments)),
        Command::Experiments(arguments) => wayfold_service::block_on(experiments::run(&arguments)),
        Command::Drill(arguments) => wayfold_service::block_on(drill::run(&arguments)),
        Command::Role(arguments) => role::run(&arguments),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("wayfold-loadtest: {error:#}");
            ExitCode::FAILURE
        }
    }
}
