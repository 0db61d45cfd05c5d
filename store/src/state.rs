//! Rows of `vehicle_state`.

use std::time::SystemTime;

use tokio_postgres::Row;
use wayfold_journey::{Driver, Fix, Label, Law, Ledger, LookBack, Period, Sealed, Slice, Snapshot, Spell, VehicleId};

use crate::commit::{Part, each};
use crate::values::{seconds, time, vehicle};
use crate::{Claim, Error, Lane, Result, columns};

pub(crate) const STORED_COLUMNS: &str =
    "vehicle_id, slot, version, last_event_seq, fold_state, base_state, recent_events, sealed_until";

#[derive(Clone, Debug)]
pub struct StoredVehicle {
    pub id: VehicleId,
    pub slot: i32,
    /// How often the row has been written.
    pub version: i64,
    pub last_event_seq: i64,
    pub ledger: Ledger,
}

impl StoredVehicle {
    pub(crate) fn from_row(row: &Row) -> Result<Self> {
        let snapshot = Snapshot {
            fold_state: row.get(4),
            base_state: row.get(5),
            recent: row.get(6),
            sealed_until: row.get::<_, Option<SystemTime>>(7).map(seconds),
        };
        Ok(Self {
            id: vehicle(row.get(0))?,
            slot: row.get(1),
            version: row.get(2),
            last_event_seq: row.get(3),
            ledger: Ledger::open(snapshot)?,
        })
    }

    /// A vehicle that has no row yet.
    pub fn new(id: VehicleId, slot: i32) -> Self {
        Self { id, slot, version: 0, last_event_seq: -1, ledger: Ledger::default() }
    }

    /// The next version of its rows, which include its events up to `last_event_seq`.
    pub fn seal(&mut self, last_event_seq: i64, look_back: LookBack, law: &Law) -> VehicleWrite {
        self.version += 1;
        self.last_event_seq = last_event_seq;
        let sealed = self.ledger.seal(look_back, law);
        let fold = self.ledger.fold();
        VehicleWrite {
            id: self.id.clone(),
            slot: self.slot,
            version: self.version,
            last_event_seq,
            newest_ts: self.ledger.newest_ts().unwrap_or(0),
            status: fold.status(),
            driver: fold.driver().cloned(),
            fix: fold.last_fix().copied(),
            period: fold.open_period(),
            spell: fold.open_spell().cloned(),
            slice: fold.open_slice(),
            sealed,
        }
    }
}

#[derive(Clone, Debug)]
pub struct VehicleWrite {
    pub id: VehicleId,
    pub slot: i32,
    pub sealed: Sealed,
    version: i64,
    last_event_seq: i64,
    pub newest_ts: i64,
    status: Option<Label>,
    driver: Option<Driver>,
    fix: Option<Fix>,
    period: Option<Period>,
    spell: Option<Spell>,
    slice: Option<Slice>,
}

/// What an insert and an update both set.
macro_rules! written {
    () => {
        "last_event_seq, version, newest_event_at, status, driver_id, fix_at, lat, lon, speed_kmh,
         period_kind, period_started_at, period_ended_at,
         spell_driver_id, spell_started_at, spell_ended_at, spell_driving_s, day, slice_driving_s, slice_distance_dm,
         sealed_until, fold_state, base_state, recent_events"
    };
}

/// In the select list, `unnest` streams its rows; in `from` it would first copy them all.
macro_rules! rows {
    () => {
        concat!(
            "(select unnest($1::text[]), unnest($2::int4[]), unnest($3::int8[]), unnest($4::int8[]),
                unnest($5::timestamptz[]), unnest($6::text[]), unnest($7::text[]), unnest($8::timestamptz[]),
                unnest($9::float8[]), unnest($10::float8[]), unnest($11::float8[]), unnest($12::text[]),
                unnest($13::timestamptz[]), unnest($14::timestamptz[]), unnest($15::text[]),
                unnest($16::timestamptz[]), unnest($17::timestamptz[]), unnest($18::int8[]),
                date 'epoch' + unnest($19::int4[]), unnest($20::int8[]), unnest($21::int8[]),
                unnest($22::timestamptz[]), unnest($23::bytea[]), unnest($24::bytea[]), unnest($25::bytea[]),
                unnest($26::int4[])
             ) v (vehicle_id, slot, ",
            written!(),
            ", partition)"
        )
    };
}

const INSERT: &str = concat!(
    "insert into vehicle_state (vehicle_id, slot, ",
    written!(),
    ", partition, generation, rule_generation) select v.*, $27::int4, $28::int4 from ",
    rows!(),
    " on conflict do nothing"
);

const UPDATE: &str = concat!(
    "update vehicle_state s set written_at = now(), rule_generation = $28, (",
    written!(),
    ") = (v.last_event_seq, v.version, v.newest_event_at, v.status, v.driver_id, v.fix_at, v.lat, v.lon, v.speed_kmh,
          v.period_kind, v.period_started_at, v.period_ended_at, v.spell_driver_id, v.spell_started_at,
          v.spell_ended_at, v.spell_driving_s, v.day, v.slice_driving_s, v.slice_distance_dm,
          v.sealed_until, v.fold_state, v.base_state, v.recent_events) from ",
    rows!(),
    // `is true` hides the primary key from the planner.
    " where s.generation = $27 and s.partition = v.partition and s.slot = v.slot and (s.vehicle_id = v.vehicle_id) is true
        and s.version = v.version - 1 and s.last_event_seq <= v.last_event_seq"
);

pub(crate) async fn write_states(lane: &Lane, parts: &[Part<'_>]) -> Result<()> {
    let Claim { generation, rule_generation, .. } = parts[0].0;
    let vehicles = each(parts, |commit| &commit.vehicles);
    let (new, known): (Vec<_>, Vec<_>) = vehicles.into_iter().partition(|(_, vehicle)| vehicle.version == 1);
    for (sql, rows) in [(INSERT, new), (UPDATE, known)] {
        if rows.is_empty() {
            continue;
        }
        let written = lane
            .execute(
                sql,
                columns!(
                    rows,
                    |(claim, v)| [
                        v.id.as_str(),
                        v.slot,
                        v.last_event_seq,
                        v.version,
                        time(v.newest_ts),
                        v.status.map(Label::name),
                        v.driver.as_ref().map(Driver::as_str),
                        v.fix.map(|fix| time(fix.ts)),
                        v.fix.map(|fix| fix.position.lat()),
                        v.fix.map(|fix| fix.position.lon()),
                        v.fix.map(|fix| f64::from(fix.speed_dkmh) / 10.0),
                        v.period.map(|period| period.label.name()),
                        v.period.map(|period| time(period.start)),
                        v.period.map(|period| time(period.end)),
                        v.spell.as_ref().and_then(|spell| spell.driver.as_ref().map(Driver::as_str)),
                        v.spell.as_ref().map(|spell| time(spell.start)),
                        v.spell.as_ref().map(|spell| time(spell.end)),
                        v.spell.as_ref().map(|spell| spell.driving_s),
                        v.slice.map(|slice| slice.day),
                        v.slice.map(|slice| slice.driving_s),
                        v.slice.map(|slice| slice.distance_dm),
                        v.sealed.snapshot.sealed_until.map(time),
                        v.sealed.snapshot.fold_state.as_slice(),
                        v.sealed.snapshot.base_state.as_slice(),
                        v.sealed.snapshot.recent.as_slice(),
                        claim.partition,
                    ],
                    generation,
                    rule_generation,
                ),
            )
            .await?;
        if written != rows.len() as u64 {
            return Err(Error::Fenced("a vehicle's row is not as this owner left it"));
        }
    }
    Ok(())
}
