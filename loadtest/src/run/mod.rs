//! `run`: traffic on a fixed schedule through the gateway, and how long each event takes to its commit.

mod body;
mod devices;
mod latency;
mod observe;
mod reader;
mod report;
mod sender;
mod tally;
mod target;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use wayfold_journey::DAY_S;
use wayfold_proto::partition_of;
use wayfold_service::now_ms;
use wayfold_simulator::Wire;

use self::body::Format;
use self::devices::Devices;
use self::observe::{Watched, observe};
use self::report::Observed;
use self::sender::{Schedule, Sender};
use self::target::Target;
use crate::bench::{self, Servers};
use crate::database::Database;
use crate::meter::{Costs, Meter};
use crate::output::{plot, print_side_by_side};
use crate::preload::{Preloaded, preload, settle};
use crate::role::Running;
use crate::traffic::{BACKLOG_EVENTS, Fleet};
use crate::window::in_time;

const MAX_HEAD_START_S: i64 = 360 * DAY_S;
const BURST: Duration = Duration::from_secs(60);
const BURST_TIMES_THE_RATE: u32 = 4;
const EVENTS_PER_REQUEST: u32 = 5_000;
const HOT_RATE: u32 = 5_000;
const READ_VEHICLES: u32 = 2_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Traffic {
    Steady,
    /// The window's first minute, or its first half if that is shorter, has four times the rate: the rest are
    /// backlogs of 50 from the last hours
    Burst,
    /// One more vehicle sends 5,000 events/s
    Hot,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// Live events per second
    #[arg(long, default_value_t = 50_000)]
    rate: u32,
    #[arg(long, value_enum, default_value_t = Traffic::Steady)]
    traffic: Traffic,
    /// Day-old events per second beside them, 50 to a vehicle
    #[arg(long, default_value_t = 0, conflicts_with_all = ["traffic", "target"])]
    late_rate: u32,
    #[arg(long, value_enum, default_value_t = Format::Protobuf)]
    format: Format,
    /// Have each vehicle's device connect directly: teltonika, teltonika-8e, teltonika-16, teltonika-udp, gt06, jt808,
    /// jt808-2013, osmand, osmand-query, osmand-json, feed or feed-json
    #[arg(long, value_parser = devices::wire, conflicts_with_all = ["format", "target"])]
    protocol: Option<Wire>,
    /// The most events in a request, or in a device's message. They leave every 10 ms [default: 5000; 1 for a device]
    #[arg(long)]
    batch: Option<NonZeroU32>,
    /// Requests per second for a vehicle's day from the API
    #[arg(long, default_value_t = 0, conflicts_with = "target")]
    api_rate: u32,
    /// Send to a deployment that has had only test traffic: a JSON file with its ingest_url, token and database_url,
    /// such as dev.json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["partitions", "postgres_setting", "dir"])]
    target: Option<PathBuf>,
    /// Draw the run into this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    bench: bench::Arguments,
}

pub async fn run(arguments: &Arguments) -> Result<()> {
    let fleet = arguments.fleet()?;
    let Some(file) = &arguments.target else {
        return arguments.bench.serve(fleet, async |servers| arguments.on_own_servers(fleet, servers).await).await;
    };
    let (target, database) = Target::deployment(file).await?;
    let vehicle = |number| Preloaded { vehicle: fleet.vehicle(number).0, backlog: Vec::new() };
    arguments.measure(fleet, (0..fleet.vehicles).map(vehicle).collect(), (&target, &[]), &database).await
}

impl Arguments {
    fn schedule(&self) -> Schedule {
        let (warm_up, length) = self.bench.lengths();
        let (late_rate, late_span) = match self.traffic {
            Traffic::Burst => {
                (self.rate.saturating_mul(BURST_TIMES_THE_RATE - 1), warm_up..warm_up + BURST.min(length / 2))
            }
            _ => (self.late_rate, Duration::ZERO..warm_up + length),
        };
        let hot_rate = if self.traffic == Traffic::Hot { HOT_RATE } else { 0 };
        Schedule {
            rate: self.rate,
            late_rate,
            late_span,
            hot_rate,
            warm_up,
            length,
            format: self.format,
            batch: self.batch.map_or(if self.protocol.is_some() { 1 } else { EVENTS_PER_REQUEST }, NonZeroU32::get),
        }
    }

    /// A small fleet at a high rate lives faster than the clock, so it starts early enough never to overtake it.
    fn fleet(&self) -> Result<Fleet> {
        let (fleet @ Fleet { vehicles, interval_s, .. }, schedule) =
            (self.bench.fleet(now_ms() / 1000), self.schedule());
        let late_vehicles = schedule.late_events().div_ceil(BACKLOG_EVENTS as u64);
        ensure!(self.rate > 0 || self.late_rate > 0, "--rate or --late-rate must be above 0");
        ensure!(
            late_vehicles <= vehicles.into(),
            "each vehicle has one backlog, so this needs --vehicles {late_vehicles}"
        );
        ensure!(
            late_vehicles == 0 || self.target.is_none(),
            "a burst needs stored pasts, which a deployment does not have"
        );
        // A tenth more, for the turns in which a vehicle has no signal.
        let seconds = (schedule.warm_up + schedule.length).as_secs();
        let lived_s = (u64::from(self.rate) * seconds * 11 / 10).div_ceil(vehicles.into()) as i64 * interval_s;
        // A device waits until it has a whole batch, however long it is without signal.
        let lived_s = lived_s + self.protocol.map_or(0, |_| i64::from(schedule.batch) * interval_s + DAY_S / 6);
        ensure!(lived_s <= MAX_HEAD_START_S, "so few vehicles would report for over a year; raise --vehicles");
        Ok(Fleet {
            late_vehicles: late_vehicles as u32,
            backlogs_are_recent: self.traffic == Traffic::Burst,
            read_vehicles: if self.api_rate > 0 { READ_VEHICLES.min(vehicles) } else { 0 },
            start: fleet.start - (lived_s - seconds as i64).max(0),
            tag: self.target.as_ref().map(|_| fastrand::u16(..)),
            wire: self.protocol,
            ..fleet
        })
    }

    async fn on_own_servers(&self, fleet: Fleet, servers: &Servers) -> Result<()> {
        let database = Database::create(false, servers).await?;
        let preloaded = preload(fleet, std::slice::from_ref(&database)).await?;
        settle(&database.store).await?;
        let starting = Target::start(&database, self.api_rate > 0, self.protocol, &servers.stack.folder.path);
        let (target, roles) = in_time("readiness", starting).await?;
        self.measure(fleet, preloaded, (&target, &roles), &database).await
    }

    async fn measure(
        &self,
        fleet: Fleet,
        vehicles: Vec<Preloaded>,
        (target, roles): (&Target, &[Running]),
        database: &Database,
    ) -> Result<()> {
        let (schedule, partitions, hot_vehicle) =
            (self.schedule(), database.setup.topic.partitions, fleet.plate(fleet.vehicles));
        let hot_partition = partition_of(&hot_vehicle, partitions) as usize;
        let (mut sender, mut connection_bytes) =
            (Sender::new(target, partitions, schedule.clone(), vehicles, hot_vehicle), None);
        if let Some(wire) = self.protocol {
            let (devices, bytes) =
                in_time("the devices", Devices::connect(wire, fleet, target, &database.store)).await?;
            (sender.devices, connection_bytes) = (Some(devices), Some(bytes).filter(|&bytes| bytes > 0));
        }
        let (meter, started) = (Meter::new(&database.store, roles)?, Instant::now());
        eprintln!("sending");
        let (Watched { samples, latencies, receipt, readings: [first, last] }, api_latencies) = tokio::try_join!(
            observe(sender, hot_partition, &schedule, &meter, started),
            reader::read(target, fleet, self.api_rate, &schedule, started),
        )?;
        database.verify(fleet).await?;

        let observed = Observed { samples, latencies, api_latencies, receipt };
        let costs = Costs::between(&first, &last, observed.events(&schedule));
        let report = observed.report(&schedule, costs, meter.track_bytes_per_event().await?, connection_bytes);
        match self.bench.json {
            true => println!("{}", serde_json::to_string_pretty(&report)?),
            false => print_side_by_side([(String::new(), &report)])?,
        }
        self.plot.as_ref().map_or(Ok(()), |path| plot(path, &observed.panels()))?;
        if receipt.retries > 0 {
            eprintln!("some requests were sent again, so latencies and lag may be understated; lower --rate");
        }
        ensure!(report.lost == 0, "{} acknowledged events were not applied", report.lost);
        Ok(())
    }
}
