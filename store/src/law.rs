//! Rule sets and speed zones: publishing them, reading the newest, and the recomputing that follows.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use serde_json::{Value, json};
use tokio::task::block_in_place;
use wayfold_input::registry::{Kind, class_history};
use wayfold_journey::{Cause, ClassHistory, RuleError, RuleSet, SpeedZones, Utc, VehicleId};
use wayfold_proto::partition_of;

use crate::pool::Frame;
use crate::values::{maybe_seconds_in, named, seconds_in, time, vehicle};
use crate::{Claim, Error, Lane, Reassigned, Result, Setup, Subject, columns};

/// Generation and time of making: a restored database can hand out a generation twice.
type Stamp = Option<(i32, SystemTime)>;

/// The rule set as it was last read, with the stamps of its rules and its zones.
#[derive(Default)]
pub(crate) struct LawCache(tokio::sync::Mutex<Option<([Stamp; 2], RuleSet)>>);

/// What an owner has yet to queue.
pub struct LawChanges {
    pub for_all: Vec<(Cause, RangeInclusive<i64>)>,
    /// With the vehicle's classes as they are now.
    pub classes: Vec<(VehicleId, Cause, RangeInclusive<i64>, ClassHistory)>,
    pub reassigned: Vec<Reassigned>,
}

#[derive(Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Progress {
    pub partitions_behind: i64,
    pub vehicles_waiting: i64,
    pub driver_batches_waiting: i64,
    pub vehicles_failed: i64,
}

/// A version keeps its number for as long as its start, values and basis stay the same.
pub(crate) async fn insert_rule_set(lane: &Lane, generation: i32, rules: &RuleSet, actor: &str) -> Result<Vec<i32>> {
    let number = "with known as (
                      select number from rule_version where (holds_from, rule_values, basis) = ($1, $2, $3)
                  ), added as (
                      insert into rule_version (number, holds_from, rule_values, basis, published_by)
                      select (select coalesce(max(number), 0) + 1 from rule_version), $1, $2, $3, $4
                      where not exists (select from known) returning number
                  )
                  table known union all table added";
    let mut numbers = Vec::<i32>::new();
    for version in rules.versions() {
        let (values, basis) = (json!(version.values), json!(version.basis));
        numbers.push(lane.query(number, &[&time(version.from), &values, &basis, &actor]).await?[0].get(0));
    }
    let insert = "insert into rule_set (generation, name, definition, versions) values ($1, $2, $3, $4)";
    lane.execute(insert, &[&generation, &rules.name(), &rules.definition(), &numbers]).await?;
    Ok(numbers)
}

impl Lane {
    /// Of the newest change to rules, zones or the registry.
    pub async fn rule_generation(&mut self) -> Result<i32> {
        Ok(self.alone("select coalesce(max(generation), 0) from law_change", &[]).await?[0].get(0))
    }

    /// Run it inside a transaction with one snapshot, or under the lock of [`Frame::LAW`].
    pub async fn newest_law(&self) -> Result<(i32, RuleSet)> {
        let sql = "select (select max(generation) from law_change), r.generation, r.made_at, z.generation, z.made_at
                   from law_change r left join law_change z on z.generation = (select max(generation) from zone_set)
                   where r.generation = (select max(generation) from rule_set)";
        let row = self.query(sql, &[]).await?.pop().ok_or(Error::Setup("no rule set; run wayfold migrate".into()))?;
        let stamps = [1, 3].map(|column| row.get::<_, Option<i32>>(column).zip(row.get::<_, Option<_>>(column + 1)));
        let mut cache = self.shared.law.0.lock().await;
        let rules = match &*cache {
            Some((known, rules)) if *known == stamps => rules.clone(),
            cached => {
                let damaged = |error: RuleError| Error::Setup(format!("the stored rules or zones: {error}"));
                let [rule_generation, zone_generation] = stamps.map(|stamp| stamp.map(|(generation, _)| generation));
                let sql = "select definition, versions from rule_set where generation = $1";
                let stored = self.query(sql, &[&rule_generation]).await?;
                let mut rules = RuleSet::parse(stored[0].get(0)).map_err(damaged)?;
                let numbers: Vec<i32> = stored[0].get(1);
                rules.versions_mut().iter_mut().zip(numbers).for_each(|(version, number)| version.number = number);
                let zones = match cached {
                    Some((known, rules)) if known[1] == stamps[1] => rules.speed_zones().clone(),
                    _ => self.zones(zone_generation, &rules).await?.map_err(damaged)?,
                };
                rules.with_speed_zones(zones)
            }
        };
        *cache = Some((stamps, rules.clone()));
        Ok((row.get(0), rules))
    }

    async fn zones(
        &self,
        generation: Option<i32>,
        rules: &RuleSet,
    ) -> Result<std::result::Result<Arc<SpeedZones>, RuleError>> {
        let row = self.query("select geojson from zone_set where generation = $1", &[&generation]).await?.pop();
        Ok(row.map_or(Ok(Arc::default()), |row| block_in_place(|| SpeedZones::parse(row.get(0), rules)).map(Arc::new)))
    }

    /// Must run in a [`Frame::LAW`].
    pub(crate) async fn next_generation(
        &self,
        cause: Cause,
        span: Option<RangeInclusive<i64>>,
        actor: &str,
    ) -> Result<i32> {
        let sql = "insert into law_change (generation, cause, since, until, made_by)
                   select max(generation) + 1, $1, $2, $3, $4 from law_change returning generation";
        let (since, until) = span.map(|span| (time(*span.start()), time(*span.end()))).unzip();
        Ok(self.query(sql, &[&cause.name(), &since, &until, &actor]).await?[0].get(0))
    }

    /// Says why `rules` cannot follow those in force, if they cannot.
    pub async fn check_succession(&self, old: &RuleSet, new: &RuleSet) -> Result<()> {
        if new.zone() != old.zone() {
            return Err(Error::Invalid("utc_offset_s cannot change: stored days and table partitions go by it".into()));
        }
        let in_use =
            "select distinct attributes->>'class' from registry where kind = 'vehicles' and attributes ? 'class'";
        for row in self.query(in_use, &[]).await? {
            if new.class_named(row.get(0)).ok() != Some(row.get(0)) {
                return Err(Error::Invalid(format!("registered vehicles need the class {}", row.get::<_, &str>(0))));
            }
        }
        let generation = self.query("select max(generation) from zone_set", &[]).await?[0].get(0);
        let zones = self.zones(generation, new).await?;
        zones.map(drop).map_err(|error| Error::Invalid(format!("the speed zones in force do not fit: {error}")))
    }

    /// `seen` is what the publisher was shown a preview against. With `geojson`, it is the zones that are published.
    pub async fn publish(&mut self, seen: &RuleSet, new: &RuleSet, geojson: Option<&str>, actor: &str) -> Result<i32> {
        self.transaction(Frame::LAW, async |lane| {
            let (_, old) = lane.newest_law().await?;
            if old.definition() != seen.definition() || !Arc::ptr_eq(old.speed_zones(), seen.speed_zones()) {
                return Err(Error::Invalid("someone else has published since the preview; run it again".into()));
            }
            let span = block_in_place(|| old.differs_from(new));
            let recomputes = span.as_ref().map(|span| [Utc(*span.start()), Utc(*span.end())]);
            let cause = if geojson.is_some() { Cause::ZoneChange } else { Cause::RuleChange };
            let generation = lane.next_generation(cause, span, actor).await?;
            let (subject, what) = if let Some(geojson) = geojson {
                let count = new.speed_zones().count() as i32;
                lane.execute("insert into zone_set values ($1, $2, $3)", &[&generation, &count, &geojson]).await?;
                ("zones", json!({"zones": count}))
            } else {
                lane.check_succession(&old, new).await?;
                ("rules", json!({"name": new.name(), "versions": insert_rule_set(lane, generation, new, actor).await?}))
            };
            let detail = json!({"generation": generation, "recomputes": recomputes, subject: what});
            lane.audit(actor, "publish", &[(subject.into(), detail)]).await?;
            Ok(generation)
        })
        .await
    }

    /// Has the owners fold these vehicles again, or all if none is named.
    pub async fn recompute(&mut self, ids: &[VehicleId], span: RangeInclusive<i64>, actor: &str) -> Result<()> {
        self.transaction(Frame::LAW, async |lane| {
            let partitions = crate::setup::read(lane).await?.topic.partitions;
            let spans: Vec<_> =
                ids.iter().map(|id| (partition_of(id, partitions), id.as_str(), span.clone())).collect();
            let generation =
                lane.next_generation(Cause::Recompute, ids.is_empty().then(|| span.clone()), actor).await?;
            lane.queue_vehicles(generation, &spans).await?;
            let detail = json!({"generation": generation, "since": Utc(*span.start()), "until": Utc(*span.end())});
            let subjects = ids.iter().map(|id| Subject::Vehicle(id).to_string());
            let subjects = subjects.chain(ids.is_empty().then(|| "vehicles".into()));
            lane.audit(actor, "recompute", &subjects.map(|subject| (subject, detail.clone())).collect::<Vec<_>>()).await
        })
        .await
    }

    /// How many revisions of violations such orders have ever made.
    pub async fn recomputed_revisions(&mut self) -> Result<i64> {
        let sql = "select count(*) from violation_revision where cause = 'recompute'";
        self.transaction(Frame::CENSUS, async |lane| Ok(lane.query(sql, &[]).await?[0].get(0))).await
    }

    /// Each is a partition, one of its vehicles, and what that must have folded again.
    pub(crate) async fn queue_vehicles(
        &self,
        generation: i32,
        spans: &[(i32, &str, RangeInclusive<i64>)],
    ) -> Result<()> {
        let sql = "insert into class_change (partition, vehicle_id, since, until, generation)
                   select distinct *, $5::int4 from unnest($1::int4[], $2::text[], $3::timestamptz[], $4::timestamptz[])";
        self.execute(sql, columns!(spans, |(p, id, s)| [p, id, time(*s.start()), time(*s.end())], generation))
            .await
            .map(drop)
    }

    /// Every version ever published, and each set of zones.
    pub async fn publications(&mut self) -> Result<Value> {
        let sql = "select jsonb_build_object(
                       'name', (select name from rule_set order by generation desc limit 1),
                       'versions', (select jsonb_agg(jsonb_build_object(
                           'number', number, 'from', utc(nullif(holds_from, 'epoch')), 'values', rule_values,
                           'basis', basis, 'published_by', published_by, 'published_at', utc(published_at),
                           'in_force', number in (select number from rules_in_force)) order by number) from rule_version),
                       'zone_sets', (select coalesce(jsonb_agg(jsonb_build_object(
                           'generation', generation, 'zones', zones, 'published_by', made_by, 'published_at', utc(made_at))
                           order by generation), '[]') from zone_set join law_change using (generation)))";
        Ok(self.json(sql, &[]).await?.remove(0))
    }

    /// Of the newest set, or of the one with this generation.
    pub async fn zone_file(&mut self, generation: Option<i32>) -> Result<Option<String>> {
        let sql =
            "select geojson from zone_set where generation = coalesce($1, generation) order by generation desc limit 1";
        Ok(self.alone(sql, &[&generation]).await?.pop().map(|row| row.get(0)))
    }

    pub async fn progress(&mut self) -> Result<Progress> {
        let row = self.alone("select * from recomputing", &[]).await?.remove(0);
        Ok(Progress {
            partitions_behind: row.get(0),
            vehicles_waiting: row.get(1),
            driver_batches_waiting: row.get(2),
            vehicles_failed: row.get(3),
        })
    }

    /// Those after the claim's generation, up to the setup's.
    pub async fn law_changes(&mut self, claim: &Claim, setup: &Setup) -> Result<LawChanges> {
        let (after, up_to) = (claim.rule_generation, setup.rule_generation);
        self.transaction(Frame::SCAN, async |lane| {
            let reassigned = lane.reassigned(claim, after + 1..=up_to).await?;
            let mut changes = LawChanges { for_all: Vec::new(), classes: Vec::new(), reassigned };
            let sql = "select cause, since, until from law_change where generation > $1 and generation <= $2";
            for row in lane.query(sql, &[&after, &up_to]).await? {
                if let Some(since) = maybe_seconds_in(&row, "since") {
                    let cause = named(&Cause::ALL, Cause::name, row.get("cause"))?;
                    changes.for_all.push((cause, since..=seconds_in(&row, "until")));
                }
            }
            let sql = "select vehicle_id, cause, min(c.since) as since, max(c.until) as until
                       from class_change c join law_change using (generation)
                       where partition = $1 and generation > $2 and generation <= $3 group by vehicle_id, cause";
            let rows = lane.query(sql, &[&claim.partition, &after, &up_to]).await?;
            let entries = lane.entries(Kind::Vehicles, &rows.iter().map(|row| row.get(0)).collect::<Vec<_>>()).await?;
            for row in &rows {
                let classes = entries.get::<str>(row.get(0)).map(|entries| class_history(entries)).unwrap_or_default();
                changes.classes.push((
                    vehicle(row.get(0))?,
                    named(&Cause::ALL, Cause::name, row.get("cause"))?,
                    seconds_in(row, "since")..=seconds_in(row, "until"),
                    classes,
                ));
            }
            Ok(changes)
        })
        .await
    }
}
