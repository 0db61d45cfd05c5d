//! What `wayfold diff` reads, a page of vehicles or drivers at a time.

use std::ops::RangeInclusive;

use wayfold_input::registry::Kind;
use wayfold_input::results::{Item, Reported, kind_named};
use wayfold_journey::{FormatError, Outcome, Spell};

use crate::values::{driver, driver_in, place_in, seconds_in, time, vehicle};
use crate::{Lane, Result, Row, Subject, columns};

/// Asks for the ids of vehicles or drivers that follow `after`.
pub struct Page<'a> {
    pub of: Kind,
    pub after: &'a str,
    pub limit: i64,
    /// Only these, and whoever has driven them.
    pub vehicles: Option<Vec<&'a str>>,
}

fn ids(rows: Vec<Row>) -> Vec<String> {
    rows.iter().map(|row| row.get(0)).collect()
}

impl Lane {
    pub async fn known_ids(&mut self, Page { of, after, limit, vehicles }: &Page<'_>) -> Result<Vec<String>> {
        let (table, id, is_named) = match of {
            Kind::Drivers => ("driver_state", "driver_id", "vehicles && $3"),
            _ => ("vehicle_state", "vehicle_id", "vehicle_id = any($3)"),
        };
        let filter = if vehicles.is_some() { is_named } else { "$3::text[] is null" };
        let sql = format!("select {id} from {table} where {id} > $1 and {filter} order by 1 limit $2");
        self.alone(&sql, &[after, limit, vehicles]).await.map(ids)
    }

    /// For each id, its own or its operator's, by the last entry that holds in the span.
    pub async fn provinces(
        &mut self,
        of: Kind,
        ids: &[String],
        span: &RangeInclusive<i64>,
    ) -> Result<Vec<Option<String>>> {
        let sql = r#"select normalize(coalesce(own.attributes->>'province', operator.attributes->>'province'))
                     from unnest($2::text[]) with ordinality w (id, n)
                     left join lateral (
                         select attributes from registry
                         where kind = $1 and id = w.id collate "C" and valid_from <= $4 and valid_until > $3
                         order by valid_from desc limit 1
                     ) own on true
                     left join lateral (
                         select attributes from registry
                         where kind = 'operators' and id = own.attributes->>'operator_id' and valid_from <= $4 and valid_until > $3
                         order by valid_from desc limit 1
                     ) operator on true
                     order by n"#;
        let rows = self.alone(sql, &[&of.name(), &ids, &time(*span.start()), &time(*span.end())]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// For each id, the spells and standing violations that touch the span, as far as the vehicles' rows have them.
    pub async fn spells_and_violations(
        &self,
        of: Kind,
        ids: &[String],
        span: &RangeInclusive<i64>,
    ) -> Result<Vec<Vec<Outcome>>> {
        let (vehicles, drivers): (Vec<_>, Vec<_>) = match of {
            Kind::Drivers => (Vec::new(), ids.iter().map(|id| driver(id)).collect::<Result<_>>()?),
            _ => (ids.iter().map(|id| vehicle(id)).collect::<Result<_>>()?, Vec::new()),
        };
        let subjects = vehicles.iter().map(Subject::Vehicle).chain(drivers.iter().map(Subject::Driver));
        let mut outcomes: Vec<Vec<_>> = Vec::new();
        for records in self.recorded(&subjects.map(|subject| (subject, span.clone())).collect::<Vec<_>>()).await? {
            outcomes
                .push(records.into_iter().filter(|r| !r.withdrawn).map(|r| Outcome::Violation(r.violation)).collect());
        }
        let sql = r#"select n, s.* from unnest($1::text[]) with ordinality w (id, n) cross join lateral (
                         select * from spells where vehicle_id = w.id collate "C" and ended_at >= $2 and started_at <= $3 offset 0
                     ) s"#;
        for row in
            self.query(sql, columns!(vehicles, |id| [id.as_str()], time(*span.start()), time(*span.end()))).await?
        {
            let (start, end) = (seconds_in(&row, "started_at"), seconds_in(&row, "ended_at"));
            let spell = Spell { driver: driver_in(&row)?, start, end, driving_s: row.get("driving_s") };
            outcomes[place_in(&row)].push(Outcome::Spell(spell));
        }
        Ok(outcomes)
    }

    /// Those of these vehicles whose results a correction has yet to reach.
    pub async fn recomputing_among(&mut self, vehicles: &[String]) -> Result<Vec<String>> {
        self.alone("select vehicle_id from vehicles where vehicle_id = any($1) and recomputing", &[&vehicles])
            .await
            .map(ids)
    }

    /// Makes this session's own table for another system's results, which sorts a file of any size.
    pub async fn begin_reported(&mut self) -> Result<()> {
        self.close_when_dropped();
        let sql = r#"create temporary table reported (
                         subject text, id text collate "C", line bigint generated always as identity, kind text,
                         started_at timestamptz, ended_at timestamptz, driving_s bigint, driver_id text,
                         primary key (subject, id, line)
                     )"#;
        self.alone(sql, &[]).await.map(drop)
    }

    pub async fn add_reported(&mut self, rows: &[Reported]) -> Result<()> {
        let sql = "insert into reported (subject, id, kind, started_at, ended_at, driving_s, driver_id)
                   select * from unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[], $5::timestamptz[],
                       $6::int8[], $7::text[])";
        self.alone(
            sql,
            columns!(rows, |Reported { of, id, item }| [
                of.name(),
                id,
                item.kind,
                time(item.start),
                time(item.end),
                item.driving_s,
                &item.driver
            ]),
        )
        .await
        .map(drop)
    }

    /// Autovacuum does not see the table, and without statistics each page would read all of it.
    pub async fn finish_reported(&mut self) -> Result<()> {
        self.alone("analyze reported", &[]).await.map(drop)
    }

    /// A file does not say which drivers are those of named vehicles, so it then gives none.
    pub async fn reported_ids(&mut self, Page { of, after, limit, vehicles }: &Page<'_>) -> Result<Vec<String>> {
        let sql = "select distinct id from reported
                   where subject = $1 and id > $2 and ($4::text[] is null or subject = 'vehicles' and id = any($4))
                   order by id limit $3";
        self.alone(sql, &[&of.name(), after, limit, vehicles]).await.map(ids)
    }

    pub async fn reported(&mut self, of: Kind, ids: &[String]) -> Result<Vec<Vec<Item>>> {
        let sql = r#"select n, r.* from unnest($2::text[]) with ordinality w (id, n)
                     cross join lateral (select * from reported where subject = $1 and id = w.id collate "C" offset 0) r"#;
        let mut items = vec![Vec::new(); ids.len()];
        for row in self.alone(sql, &[&of.name(), &ids]).await? {
            items[place_in(&row)].push(Item {
                kind: kind_named(row.get("kind")).map_err(|_| FormatError::Damaged("kind of result"))?,
                start: seconds_in(&row, "started_at"),
                end: seconds_in(&row, "ended_at"),
                driving_s: row.get("driving_s"),
                driver: row.get("driver_id"),
                verdict: None,
            });
        }
        Ok(items)
    }
}
