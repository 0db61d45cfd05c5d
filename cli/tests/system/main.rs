//! The `wayfold` binary as users run it, on real Kafka and PostgreSQL.

mod access;
mod api;
mod check;
mod corrections;
mod dev;
mod devices;
mod diff;
mod extra;
mod faults;
mod fence;
mod fleet;
mod gateway;
mod law;
mod migrate;
mod notices;
mod ops;
mod process;
mod records;
mod retention;
mod verdicts;
mod world;
