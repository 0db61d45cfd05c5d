//! Closed periods, spells, stints and slices of days.

use std::ops::RangeInclusive;

use futures_util::try_join;
use tokio_postgres::Row;
use wayfold_journey::{
    Change, Driver, History, Key, Label, Outcome, Period, RuleSet, Slice, Spell, Stint, TIME_RANGE, VehicleId,
};

use crate::values::{driver, driver_in, named, place_in, seconds_in, time};
use crate::{Lane, Result, Subject, columns};

/// A table of results that go by their end.
pub(crate) struct Table {
    name: &'static str,
    columns: &'static str,
    /// All but the key.
    values: &'static [&'static str],
    read: fn(&Row) -> Result<Outcome>,
}

pub(crate) const PERIODS: Table = Table {
    name: "closed_period",
    columns: "started_at, ended_at, kind",
    values: &["started_at", "kind"],
    read: |row| {
        let (start, end) = (seconds_in(row, "started_at"), seconds_in(row, "ended_at"));
        Ok(Outcome::Period(Period { label: named(&Label::ALL, Label::name, row.get("kind"))?, start, end }))
    },
};
pub(crate) const SPELLS: Table = Table {
    name: "closed_spell",
    columns: "started_at, ended_at, driver_id, driving_s",
    values: &["started_at", "driver_id", "driving_s"],
    read: |row| {
        let (start, end) = (seconds_in(row, "started_at"), seconds_in(row, "ended_at"));
        Ok(Outcome::Spell(Spell { driver: driver_in(row)?, start, end, driving_s: row.get("driving_s") }))
    },
};
const STINTS: Table = Table {
    name: "closed_stint",
    columns: "*",
    values: &["started_at", "spell_started_at", "proven_s", "rest_s", "possible_rest_s", "carded", "driver_id"],
    read: |row| stint(row).map(Outcome::Stint),
};
pub(crate) const SLICES: Table = Table {
    name: "closed_slice",
    columns: "day - date 'epoch' as day_number, ended_at, driving_s, distance_dm",
    values: &["driving_s", "distance_dm"],
    read: |row| {
        let (day, end) = (row.get("day_number"), seconds_in(row, "ended_at"));
        Ok(Outcome::Slice(Slice { day, end, driving_s: row.get("driving_s"), distance_dm: row.get("distance_dm") }))
    },
};

impl Table {
    fn inserting(&self, insert: &str, overwrite: bool) -> String {
        if !overwrite {
            return insert.into();
        }
        let set: Vec<_> = self.values.iter().map(|column| format!("{column} = excluded.{column}")).collect();
        format!("{insert} on conflict (vehicle_id, ended_at) do update set {}", set.join(", "))
    }
}

pub(crate) fn stint(row: &Row) -> Result<Stint> {
    Ok(Stint {
        driver: driver(row.get("driver_id"))?,
        spell_start: seconds_in(row, "spell_started_at"),
        start: seconds_in(row, "started_at"),
        end: seconds_in(row, "ended_at"),
        carded: row.get("carded"),
        proven_s: row.get("proven_s"),
        rest_s: row.get("rest_s"),
        possible_rest_s: row.get("possible_rest_s"),
    })
}

pub type Span<'a> = (&'a VehicleId, RangeInclusive<i64>);

/// Lets the planner leave out the partitions of all other days.
fn bounds(spans: &[Span<'_>]) -> (i64, i64) {
    spans
        .iter()
        .fold((TIME_RANGE.end, TIME_RANGE.start), |(from, until), (_, s)| (from.min(*s.start()), until.max(*s.end())))
}

impl Lane {
    /// For each span, the closed results that end in it, and the standing violations that touch it.
    pub async fn stored_outcomes(&self, spans: &[Span<'_>]) -> Result<Vec<Vec<Outcome>>> {
        let subjects: Vec<_> = spans.iter().map(|(id, span)| (Subject::Vehicle(id), span.clone())).collect();
        let (periods, spells, stints, slices, violations) = try_join!(
            self.ending_in(&PERIODS, spans),
            self.ending_in(&SPELLS, spans),
            self.ending_in(&STINTS, spans),
            self.ending_in(&SLICES, spans),
            self.recorded(&subjects),
        )?;
        let standing = |records: Vec<wayfold_journey::Recorded>| {
            records.into_iter().filter(|record| !record.withdrawn).map(|r| Outcome::Violation(r.violation)).collect()
        };
        let mut outcomes: Vec<Vec<_>> = violations.into_iter().map(standing).collect();
        [periods, spells, stints, slices]
            .into_iter()
            .flatten()
            .for_each(|(place, outcome)| outcomes[place].push(outcome));
        Ok(outcomes)
    }

    pub(crate) async fn ending_in(&self, table: &Table, spans: &[Span<'_>]) -> Result<Vec<(usize, Outcome)>> {
        let Table { name, columns, read, .. } = table;
        let sql = format!(
            r#"select n, t.* from unnest($1::text[], $2::timestamptz[], $3::timestamptz[]) with ordinality s (id, since, until, n)
               cross join lateral (
                   select {columns} from {name} where vehicle_id = s.id collate "C" and ended_at between s.since and s.until
                       and ended_at between $4 and $5 offset 0
               ) t"#
        );
        let (from, until) = bounds(spans);
        let rows = self
            .query(
                &sql,
                columns!(spans, |(id, s)| [id.as_str(), time(*s.start()), time(*s.end())], time(from), time(until)),
            )
            .await?;
        rows.iter().map(|row| Ok((place_in(row), read(row)?))).collect()
    }

    /// Must run inside a transaction, after the days' partitions have been made. Without `overwrite` it is
    /// cheaper, and gives [`Error::Exists`](crate::Error::Exists) for a result that is stored already.
    pub async fn write_results(
        &self,
        rules: &RuleSet,
        rule_generation: i32,
        histories: &[(&VehicleId, &History)],
        overwrite: bool,
    ) -> Result<()> {
        let (mut periods, mut spells, mut stints, mut slices) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut gone_periods, mut gone_spells, mut gone_stints, mut gone_slices) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (id, history) in histories {
            let id = id.as_str();
            for change in &history.changes {
                match change {
                    Change::Put(Outcome::Period(period)) => periods.push((id, period)),
                    Change::Put(Outcome::Spell(spell)) => spells.push((id, spell)),
                    Change::Put(Outcome::Stint(stint)) => stints.push((id, stint)),
                    Change::Put(Outcome::Slice(slice)) => slices.push((id, slice)),
                    Change::Remove(Key::Period { end }) => gone_periods.push((id, *end)),
                    Change::Remove(Key::Spell { end }) => gone_spells.push((id, *end)),
                    Change::Remove(Key::Stint { end }) => gone_stints.push((id, *end)),
                    Change::Remove(Key::Slice { end }) => gone_slices.push((id, *end)),
                    Change::Put(Outcome::Violation(_)) | Change::Remove(Key::Violation { .. }) => {}
                }
            }
        }

        for (table, gone) in
            [(PERIODS, gone_periods), (SPELLS, gone_spells), (STINTS, gone_stints), (SLICES, gone_slices)]
        {
            self.delete_by_time(table.name, "ended_at", &gone).await?;
        }

        if !periods.is_empty() {
            let sql = "insert into closed_period (vehicle_id, started_at, ended_at, kind)
                   select unnest($1::text[]), unnest($2::timestamptz[]), unnest($3::timestamptz[]), unnest($4::text[])";
            self.execute(
                &PERIODS.inserting(sql, overwrite),
                columns!(periods, |&(id, p)| [id, time(p.start), time(p.end), p.label.name()]),
            )
            .await?;
        }
        if !spells.is_empty() {
            let sql = "insert into closed_spell (vehicle_id, started_at, ended_at, driving_s, driver_id)
                   select unnest($1::text[]), unnest($2::timestamptz[]), unnest($3::timestamptz[]),
                       unnest($4::int8[]), unnest($5::text[])";
            self.execute(
                &SPELLS.inserting(sql, overwrite),
                columns!(spells, |&(id, s)| [
                    id,
                    time(s.start),
                    time(s.end),
                    s.driving_s,
                    s.driver.as_ref().map(Driver::as_str)
                ]),
            )
            .await?;
        }
        if !slices.is_empty() {
            let sql = "insert into closed_slice (vehicle_id, ended_at, day, driving_s, distance_dm)
                       select unnest($1::text[]), unnest($2::timestamptz[]), date 'epoch' + unnest($3::int4[]),
                           unnest($4::int8[]), unnest($5::int8[])";
            self.execute(
                &SLICES.inserting(sql, overwrite),
                columns!(slices, |&(id, s)| [id, time(s.end), s.day, s.driving_s, s.distance_dm]),
            )
            .await?;
        }
        if !stints.is_empty() {
            let sql = "insert into closed_stint
                   select unnest($1::text[]), unnest($2::timestamptz[]), unnest($3::timestamptz[]),
                       unnest($4::timestamptz[]), unnest($5::int8[]), unnest($6::int8[]), unnest($7::int8[]),
                       unnest($8::bool[]), unnest($9::text[])";
            self.execute(
                &STINTS.inserting(sql, overwrite),
                columns!(stints, |&(id, s)| [
                    id,
                    time(s.start),
                    time(s.end),
                    time(s.spell_start),
                    s.proven_s,
                    s.rest_s,
                    s.possible_rest_s,
                    s.carded,
                    s.driver.as_str()
                ]),
            )
            .await?;
        }
        let verdicts =
            histories.iter().map(|(id, history)| (Subject::Vehicle(id), history.changes.as_slice(), history.cause));
        self.write_violations(rules, rule_generation, verdicts).await
    }

    /// From a table that is partitioned by `column`. Gives the number of rows that were there.
    pub(crate) async fn delete_by_time(&self, table: &str, column: &str, gone: &[(&str, i64)]) -> Result<u64> {
        if !gone.is_empty() {
            let sql = format!(
                r#"delete from {table} t using unnest($1::text[], $2::timestamptz[]) gone (vehicle_id, at)
                   where t.vehicle_id = gone.vehicle_id collate "C" and t.{column} = gone.at and t.{column} between $3 and $4"#
            );
            let times = || gone.iter().map(|&(_, ts)| time(ts));
            return self.execute(&sql, columns!(gone, |&(id, ts)| [id, time(ts)], times().min(), times().max())).await;
        }
        Ok(0)
    }
}
