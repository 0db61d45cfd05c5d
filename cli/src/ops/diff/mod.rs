//! `wayfold diff`: our trips and violations against another deployment's, another rule set's or another system's.

mod pairing;
mod sides;
mod tally;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use wayfold_input::registry::Kind;
use wayfold_input::results::kind_named;
use wayfold_journey::{Utc, VehicleId};
use wayfold_service::{Config, now_ms};
use wayfold_store::{Frame, Lane, Page};

use self::pairing::pair;
use self::sides::{Sides, Theirs, load_file};
use self::tally::Tally;
use super::{Finding, Tool, moment, open};
use crate::files;
use crate::output::Ticker;

/// Memory holds the results of so many vehicles or drivers, whatever the size of the fleet.
const PAGE: i64 = 200;

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("theirs").required(true),
    after_help = "Example:\n  wayfold diff --file theirs.csv --tolerance 60 --since 2026-09-01 --until 2026-09-15 --by-province"
)]
pub struct Diff {
    /// The configuration of another deployment. WAYFOLD_ variables do not override it
    #[arg(long, value_name = "FILE", group = "theirs")]
    deployment: Option<PathBuf>,
    /// A rule set by which to judge the stored events, against the one in force
    #[arg(long, value_name = "NAME|FILE", group = "theirs")]
    rules: Option<String>,
    /// Another system's results, as CSV with vehicle_id, kind, start and end, and perhaps driver_id and driving_s
    #[arg(long, value_name = "FILE", group = "theirs", requires = "tolerance")]
    file: Option<PathBuf>,
    /// Takes the place of the rule set in force
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["deployment", "file"])]
    our_rules: Option<String>,
    /// The file's times without an offset are in the rule set's zone
    #[arg(long, conflicts_with_all = ["deployment", "rules"])]
    local_time: bool,
    /// By how much starts, ends and driving times may differ. A file needs it [default: 0]
    #[arg(long, value_name = "SECONDS")]
    tolerance: Option<u16>,
    /// What starts at or after this: a time, a date, or a length such as 14days
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: i64,
    /// And before this [default: now]
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    until: Option<i64>,
    /// Only these, and their drivers
    #[arg(long = "vehicle", value_name = "ID", value_delimiter = ',', value_parser = VehicleId::new)]
    vehicles: Vec<VehicleId>,
    /// Only these, as the registry spells them
    #[arg(long = "province", value_name = "NAME", value_delimiter = ',')]
    provinces: Vec<String>,
    /// Only these: trip, or kinds of violation such as speeding
    #[arg(long = "kind", value_name = "KIND", value_delimiter = ',', value_parser = kind_named)]
    kinds: Vec<&'static str>,
    /// Count each province by itself
    #[arg(long)]
    by_province: bool,
    /// How many differences to list. All are counted
    #[arg(long, default_value_t = 100)]
    limit: usize,
}

impl Diff {
    fn tolerance_s(&self) -> i64 {
        self.tolerance.unwrap_or(0).into()
    }

    async fn sides(&self, config: &Config, span: &RangeInclusive<i64>) -> Result<Sides> {
        let (store, setup) = open(config, 1).await?;
        let (in_force, mut ours) = (setup.rules, store.lane().await?);
        let theirs = if let Some(path) = &self.deployment {
            let lane = async {
                let other = Config::load_file_alone(path)?;
                ensure!(other.database.url()? != config.database.url()?, "it names our own database");
                let (store, _) = open(&other, 1).await?;
                Ok(store.lane().await?)
            };
            Theirs::Deployment(lane.await.with_context(|| path.display().to_string())?.into())
        } else if let Some(path) = &self.file {
            load_file(&mut ours, path, self.local_time.then(|| in_force.zone()), span).await?;
            Theirs::File
        } else {
            let mut sets = [in_force.clone(), in_force.clone()];
            for (set, name) in sets.iter_mut().zip([&self.our_rules, &self.rules]) {
                let Some(name) = name else { continue };
                *set = files::rules(name)?.with_speed_zones(in_force.speed_zones().clone());
                ours.transaction(Frame::SCAN, async |lane: &Lane| lane.check_succession(&in_force, set).await).await?;
            }
            Theirs::Rules(sets)
        };
        Ok(Sides { ours, theirs })
    }

    fn wants(&self, province: Option<&str>) -> bool {
        let is_it = |wanted: &String| province.is_some_and(|name| name.to_lowercase() == wanted.trim().to_lowercase());
        self.provinces.is_empty() || self.provinces.iter().any(is_it)
    }
}

impl Tool for Diff {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let range = self.since..self.until.unwrap_or(now_ms() / 1000);
        ensure!(!range.is_empty(), "--since must be earlier than --until");
        let span = range.start - self.tolerance_s()..=range.end + self.tolerance_s();
        let mut sides = self.sides(config, &span).await?;
        let kept_from = sides.kept_from().await?;
        ensure!(
            range.start >= kept_from || !self.vehicles.is_empty(),
            "history before {} has expired; begin there, or name vehicles that are under a hold",
            Utc(kept_from)
        );

        let named: Vec<_> = self.vehicles.iter().map(VehicleId::as_str).collect();
        let mut unknown = BTreeSet::from_iter(named.iter().copied());
        let (mut tally, mut ticker) = (Tally::default(), Ticker::start());
        for of in [Kind::Vehicles, Kind::Drivers] {
            let (mut after, mut done) = (String::new(), 0);
            loop {
                let vehicles = Some(named.clone()).filter(|named| !named.is_empty());
                let ids = sides.ids(&Page { of, after: &after, limit: PAGE, vehicles }).await?;
                let Some(last) = ids.last() else { break };
                (after, done) = (last.clone(), done + ids.len());
                unknown.retain(|id| !ids.iter().any(|known| known == id));

                let provinces = sides.ours.provinces(of, &ids, &(range.start..=range.end - 1)).await?;
                let wanted = ids.into_iter().zip(provinces).filter(|(_, province)| self.wants(province.as_deref()));
                let (ids, provinces): (Vec<_>, Vec<_>) = wanted.unzip();
                if of == Kind::Vehicles {
                    tally.recomputing += sides.recomputing(&ids).await?;
                }
                for ((id, province), items) in ids.iter().zip(provinces).zip(sides.items(of, &ids, &span).await?) {
                    tally.add(&format!("{}/{id}", of.name()), province, pair(items, self.tolerance_s()), &range, self);
                }
                ticker.tell(format_args!("comparing: {done} {} so far", of.name()));
            }
            ensure!(unknown.is_empty(), "neither side knows of {}", Vec::from_iter(unknown).join(", "));
        }
        Ok(tally.finding(&range, self))
    }
}
