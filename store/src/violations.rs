//! Violations by their ids. A trigger turns each write into a revision and its notices.

use std::fmt;
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use tokio_postgres::Row;
use wayfold_journey::{
    Amendment, Cause, Change, Driver, Key, Offence, Outcome, Recorded, RuleSet, Standing, VehicleId, Violation,
    ViolationKind, amend,
};

use crate::pool::Frame;
use crate::values::{driver_in, named, place_in, seconds_in, time, vehicle};
use crate::{Error, Lane, Result, columns};

/// Whom a violation, a warning or an entry of the audit log is about.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Vehicle(&'a VehicleId),
    Driver(&'a Driver),
}

impl fmt::Display for Subject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vehicle(id) => write!(f, "vehicles/{id}"),
            Self::Driver(id) => write!(f, "drivers/{}", id.as_str()),
        }
    }
}

/// One violation with its history.
pub struct Case {
    pub vehicle: Option<VehicleId>,
    pub driver: Option<Driver>,
    pub record: Recorded,
    /// As the API shows it.
    pub json: Value,
    /// Oldest first, each as it was sent to receivers.
    pub revisions: Vec<Value>,
}

impl Case {
    pub fn subject(&self) -> Subject<'_> {
        let driver = || Subject::Driver(self.driver.as_ref().expect("a violation has a vehicle or a driver"));
        self.vehicle.as_ref().map_or_else(driver, Subject::Vehicle)
    }
}

fn recorded(row: &Row) -> Result<Recorded> {
    let scaled = |column, scale: f64| row.try_get(column).map(|value: f64| (value * scale).round() as i64);
    let offence = match named(&ViolationKind::ALL, ViolationKind::name, row.get("kind"))? {
        ViolationKind::DataLoss => Offence::DataLoss,
        ViolationKind::CardConflict => Offence::CardConflict,
        ViolationKind::Speeding => {
            Offence::Speeding { excess_ckmh: scaled("excess_kmh", 100.0)?, limit_dkmh: scaled("limit_kmh", 10.0)? }
        }
        kind => Offence::Driving { kind, driver: driver_in(row)?, driving_s: row.try_get("driving_s")? },
    };
    let (start, end, status): (_, _, &str) =
        (seconds_in(row, "started_at"), seconds_in(row, "ended_at"), row.get("status"));
    let standing = Standing { doubtful: row.get("doubtful"), unconfirmed: row.get("unconfirmed") };
    let violation = Violation { offence, start, end, standing, open: status == "open" };
    Ok(Recorded { id: row.get("id"), violation, withdrawn: status == "withdrawn", excused: row.get("excused") })
}

fn case(row: &Row, revisions: Vec<Value>) -> Result<Case> {
    let vehicle = row.get::<_, Option<&str>>("vehicle_id").map(vehicle).transpose()?;
    Ok(Case { vehicle, driver: driver_in(row)?, record: recorded(row)?, json: row.get("json"), revisions })
}

/// A row to insert or update.
struct Put<'a> {
    id: Option<i64>,
    subject: Subject<'a>,
    violation: &'a Violation,
    withdrawn: bool,
    merged_into: Option<i64>,
    cause: Cause,
}

impl Put<'_> {
    fn status(&self) -> &'static str {
        match (self.withdrawn, self.violation.open) {
            (true, _) => "withdrawn",
            (false, true) => "open",
            (false, false) => "closed",
        }
    }

    fn driver(&self) -> Option<&str> {
        match (self.subject, &self.violation.offence) {
            (Subject::Driver(driver), _) | (_, Offence::Driving { driver: Some(driver), .. }) => Some(driver.as_str()),
            _ => None,
        }
    }

    fn speeding(&self) -> Option<(f64, f64)> {
        let Offence::Speeding { excess_ckmh, limit_dkmh } = self.violation.offence else { return None };
        Some((excess_ckmh as f64 / 100.0, limit_dkmh as f64 / 10.0))
    }
}

impl Lane {
    /// For each subject, the violations that touch its span, withdrawn ones too.
    pub async fn recorded(&self, spans: &[(Subject<'_>, RangeInclusive<i64>)]) -> Result<Vec<Vec<Recorded>>> {
        let sql = r#"select n, v.* from unnest($1::text[], $2::timestamptz[], $3::timestamptz[]) with ordinality s (id, since, until, n)
                     cross join lateral (
                         select * from violation
                         where subject = s.id collate "C" and ended_at >= s.since and started_at <= s.until offset 0
                     ) v"#;
        let mut records = vec![Vec::new(); spans.len()];
        for row in
            self.query(sql, columns!(spans, |(id, s)| [id.to_string(), time(*s.start()), time(*s.end())])).await?
        {
            records[place_in(&row)].push(recorded(&row)?);
        }
        Ok(records)
    }

    /// Must run inside a transaction that is the only writer of these subjects' verdicts.
    pub async fn write_violations<'a>(
        &self,
        rules: &RuleSet,
        rule_generation: i32,
        subjects: impl Iterator<Item = (Subject<'a>, &'a [Change], Cause)>,
    ) -> Result<()> {
        let reach = |change: &Change| match change {
            Change::Put(Outcome::Violation(violation)) => Some((violation.start, violation.end)),
            Change::Remove(Key::Violation { start, .. }) => Some((*start, *start)),
            _ => None,
        };
        let touched = subjects.filter_map(|(subject, changes, cause)| {
            let (from, until) = changes.iter().filter_map(reach).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
            Some(((subject, from..=until), (changes, cause)))
        });
        let (spans, changes): (Vec<_>, Vec<_>) = touched.unzip();
        if spans.is_empty() {
            return Ok(());
        }
        let (records, mut puts) = (self.recorded(&spans).await?, Vec::new());
        for ((&(subject, _), (changes, cause)), records) in spans.iter().zip(changes).zip(&records) {
            puts.extend(amend(records, changes).into_iter().map(|amendment| match amendment {
                Amendment::Put(id, violation) => {
                    Put { id, subject, violation, withdrawn: false, merged_into: None, cause }
                }
                Amendment::Withdraw { id, merged_into } => {
                    let violation = &records.iter().find(|record| record.id == id).expect("it was given").violation;
                    Put { id: Some(id), subject, violation, withdrawn: true, merged_into, cause }
                }
            }));
        }
        if puts.is_empty() {
            return Ok(());
        }
        let sql = "with put as (
                       select * from unnest($1::int8[], $2::text[], $3::text[], $4::text[], $5::timestamptz[],
                           $6::timestamptz[], $7::text[], $8::bool[], $9::bool[], $10::text[], $11::int8[], $12::float8[],
                           $13::float8[], $14::int8[], $15::text[], $16::bool[], $17::int4[])
                       p (id, subject, vehicle_id, kind, started_at, ended_at, status, doubtful, unconfirmed, driver_id,
                          driving_s, excess_kmh, limit_kmh, merged_into, cause, overdue, rule_version)
                   ), updated as (
                       update violation v
                       set (started_at, ended_at, status, doubtful, unconfirmed, driver_id, driving_s, excess_kmh,
                            limit_kmh, merged_into, cause, overdue, rule_version, rule_generation, actor)
                         = (p.started_at, p.ended_at, p.status, p.doubtful, p.unconfirmed, p.driver_id, p.driving_s,
                            p.excess_kmh, p.limit_kmh, p.merged_into, p.cause, p.overdue, p.rule_version, $18, null)
                       from put p where v.id = p.id
                   )
                   insert into violation (subject, vehicle_id, kind, started_at, ended_at, status, doubtful, unconfirmed,
                       driver_id, driving_s, excess_kmh, limit_kmh, cause, overdue, rule_version, rule_generation)
                   select subject, vehicle_id, kind, started_at, ended_at, status, doubtful, unconfirmed,
                       driver_id, driving_s, excess_kmh, limit_kmh, cause, overdue, rule_version, $18::int4
                   from put where id is null";
        self.execute(
            sql,
            columns!(
                puts,
                |put| [
                    put.id,
                    put.subject.to_string(),
                    if let Subject::Vehicle(id) = put.subject { Some(id.as_str()) } else { None },
                    put.violation.kind().name(),
                    time(put.violation.start),
                    time(put.violation.end),
                    put.status(),
                    put.violation.standing.doubtful,
                    put.violation.standing.unconfirmed,
                    put.driver(),
                    if let Offence::Driving { driving_s, .. } = put.violation.offence { Some(driving_s) } else { None },
                    put.speeding().map(|(excess_kmh, _)| excess_kmh),
                    put.speeding().map(|(_, limit_kmh)| limit_kmh),
                    put.merged_into,
                    if put.cause == Cause::OverdueLateData { Cause::LateData } else { put.cause }.name(),
                    put.cause == Cause::OverdueLateData,
                    put.violation.judged_by(rules).number,
                ],
                rule_generation
            ),
        )
        .await?;
        Ok(())
    }

    pub async fn case(&self, id: i64) -> Result<Option<Case>> {
        let sql = "select v.*, violation_json(v) as json,
                       array(select notice from violation_revision where violation_id = v.id order by revision) as revisions
                   from violation v where id = $1";
        self.query(sql, &[&id]).await?.pop().map(|row| case(&row, row.get("revisions"))).transpose()
    }

    /// Those that overlap the range, withdrawn ones too, without their revisions.
    pub async fn cases(&self, subject: Subject<'_>, range: &std::ops::Range<i64>) -> Result<Vec<Case>> {
        let sql = "select v.*, violation_json(v) as json from violation v
                   where subject = $1 and ended_at > $2 and started_at < $3 order by started_at, kind, id";
        let rows = self.query(sql, &[&subject.to_string(), &time(range.start), &time(range.end)]).await?;
        rows.iter().map(|row| case(row, Vec::new())).collect()
    }

    /// The excusal covers the violation's interval as it is now.
    pub async fn excuse(&mut self, id: i64, reason: &str, actor: &str) -> Result<()> {
        self.transaction(Frame::WRITE, async |lane| {
            let excuse = "insert into excusal (subject, kind, started_at, ended_at, reason, actor)
                          select subject, kind, started_at, ended_at, $2, $3 from violation
                          where id = $1 and status <> 'withdrawn' and not excused for update
                          returning subject";
            let row = lane.query(excuse, &[&id, &reason, &actor]).await?.pop();
            let row = row.ok_or_else(|| Error::Invalid("the violation is withdrawn, or excused already".into()))?;
            let revise = "update violation set cause = 'person', overdue = false, actor = $2 where id = $1";
            lane.execute(revise, &[&id, &actor]).await?;
            lane.audit(actor, "excuse", &[(row.get(0), json!({"violation_id": id, "reason": reason}))]).await
        })
        .await
    }
}
