//! The queue of drivers whose spells have changed, and what judging them reads.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use wayfold_journey::{Cause, Drive, Driver, Fold, Touch, VehicleId};

use crate::pool::Frame;
use crate::results::stint;
use crate::values::{driver, maybe_seconds_in, named, place_in, seconds, time, vehicle};
use crate::{Lane, Result, columns};

const MAX_QUEUE_ROWS: i64 = 2_000;
const MAX_VEHICLES_OF_A_PERSON: usize = 1_000;

pub struct QueuedTouch {
    pub vehicle: VehicleId,
    pub touch: Touch,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DriverState {
    pub vehicles: Vec<VehicleId>,
    /// The vehicle and start of the newest spell, if a whole rest parts it from all others.
    pub lone_spell: Option<(VehicleId, i64)>,
}

impl DriverState {
    /// Such as a card number that devices have from the factory. Judging it would hold up all drivers.
    pub fn is_no_person(&self) -> bool {
        self.vehicles.len() > MAX_VEHICLES_OF_A_PERSON
    }
}

impl Frame {
    /// Workers take turns. The snapshot begins after the lock, and holds both the queue and the spells in it.
    pub const JUDGE: Self = Self {
        begin: "begin isolation level repeatable read; set local statement_timeout = '60s'; set local jit = off;
                set local idle_in_transaction_session_timeout = '30s'; set local enable_seqscan = off;
                set local enable_bitmapscan = off; lock table driver_turn in exclusive mode",
        end: "commit",
        timeout: Duration::from_secs(120),
    };
}

impl Lane {
    pub async fn queue_drivers(&self, touches: &[(&VehicleId, &Touch)]) -> Result<()> {
        if !touches.is_empty() {
            let sql = "insert into driver_queue (drivers, vehicles, spell_starts, since, until, causes)
                       values ($1, $2, $3, $4, $5, $6)";
            self.execute(
                sql,
                columns!(touches, |(id, t)| [
                    t.driver.as_str(),
                    id.as_str(),
                    time(t.spell_start),
                    time(t.from),
                    time(t.until),
                    t.cause.name()
                ]),
            )
            .await?;
        }
        Ok(())
    }

    /// Takes the oldest touches off the queue, about `limit` of them. Must run in a [`Frame::JUDGE`].
    pub async fn take_touches(&self, limit: i64) -> Result<Vec<QueuedTouch>> {
        let sql = "delete from driver_queue where id = any(array(
                       select id from (
                           select id, sum(cardinality(since)) over (order by id) - cardinality(since) as earlier
                           from driver_queue order by id limit $1
                       ) oldest where earlier < $2::int8
                   )) returning drivers, vehicles, spell_starts, since, until, causes";
        let mut touches = Vec::new();
        for row in self.query(sql, &[&MAX_QUEUE_ROWS, &limit]).await? {
            let [drivers, vehicles, causes]: [Vec<&str>; 3] = [0, 1, 5].map(|column| row.get(column));
            let [spell_starts, since, until]: [Vec<SystemTime>; 3] = [2, 3, 4].map(|column| row.get(column));
            for place in 0..drivers.len() {
                let touch = Touch {
                    driver: driver(drivers[place])?,
                    spell_start: seconds(spell_starts[place]),
                    from: seconds(since[place]),
                    until: seconds(until[place]),
                    cause: named(&Cause::ALL, Cause::name, causes[place])?,
                };
                touches.push(QueuedTouch { vehicle: vehicle(vehicles[place])?, touch });
            }
        }
        Ok(touches)
    }

    /// Names this round, and gives the name of the last one that committed. Must run in a [`Frame::JUDGE`].
    pub async fn begin_round(&self, round: i64) -> Result<i64> {
        let sql = "update driver_turn set round = $1 returning (select round from driver_turn)";
        Ok(self.query(sql, &[&round]).await?[0].get(0))
    }

    /// One for each, blank for a driver who is new.
    pub async fn driver_states(&self, drivers: &[&Driver]) -> Result<Vec<DriverState>> {
        let sql = r#"select n, d.* from unnest($1::text[]) with ordinality w (id, n)
                     cross join lateral (select * from driver_state where driver_id = w.id collate "C" offset 0) d"#;
        let mut states = vec![DriverState::default(); drivers.len()];
        for row in self.query(sql, columns!(drivers, |driver| [driver.as_str()])).await? {
            let lone_vehicle = row.get::<_, Option<&str>>("lone_vehicle_id").map(vehicle).transpose()?;
            states[place_in(&row)] = DriverState {
                vehicles: row.get::<_, Vec<&str>>("vehicles").into_iter().map(vehicle).collect::<Result<_>>()?,
                lone_spell: lone_vehicle.zip(maybe_seconds_in(&row, "lone_started_at")),
            };
        }
        Ok(states)
    }

    pub async fn write_driver_states(&self, states: &[(&Driver, &DriverState)]) -> Result<()> {
        // Arrays of arrays must be rectangular. No id holds a space.
        let sql = "insert into driver_state
                   select id, string_to_array(vehicles, ' '), lone_vehicle_id, lone_started_at
                   from unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[])
                       d (id, vehicles, lone_vehicle_id, lone_started_at)
                   on conflict (driver_id) do update set (vehicles, lone_vehicle_id, lone_started_at)
                       = (excluded.vehicles, excluded.lone_vehicle_id, excluded.lone_started_at)";
        self.execute(
            sql,
            columns!(states, |(driver, state)| [
                driver.as_str(),
                state.vehicles.iter().map(VehicleId::as_str).collect::<Vec<_>>().join(" "),
                state.lone_spell.as_ref().map(|(vehicle, _)| vehicle.as_str()),
                state.lone_spell.as_ref().map(|&(_, start)| time(start)),
            ]),
        )
        .await
        .map(drop)
    }

    /// For each driver, the stints on these vehicles that touch the span, as far as the vehicles' rows have them.
    pub async fn drives(&self, wanted: &[(&Driver, &[VehicleId], RangeInclusive<i64>)]) -> Result<Vec<Vec<Drive>>> {
        let links = wanted.iter().enumerate().flat_map(|(n, (d, ids, s))| ids.iter().map(move |id| (n, *d, id, s)));
        let links: Vec<_> = links.collect();
        let folds = "select vehicle_id, fold_state from vehicle_state where vehicle_id = any($1)";
        // A stint of any length may hold the span's end, and then it is the vehicle's next.
        let stints = r#"select n, t.*
                        from unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[])
                            with ordinality w (vehicle, driver, since, until, n)
                        cross join lateral (
                            (select * from closed_stint where vehicle_id = w.vehicle collate "C" and ended_at >= $5
                                 and ended_at between w.since and w.until)
                            union all
                            (select * from closed_stint where vehicle_id = w.vehicle collate "C" and ended_at >= $5
                                 and ended_at > w.until order by ended_at limit 1)
                        ) t
                        where t.driver_id = w.driver collate "C" and t.started_at <= w.until"#;
        let earliest = links.iter().map(|(.., span)| time(*span.start())).min();
        let rows = self
            .query(
                stints,
                columns!(links, |(_, d, id, s)| [id.as_str(), d.as_str(), time(*s.start()), time(*s.end())], earliest),
            )
            .await?;
        let mut open = BTreeMap::new();
        for row in self.query(folds, columns!(links, |(_, _, id, _)| [id.as_str()])).await? {
            open.insert(vehicle(row.get(0))?, Fold::decode(row.get(1))?);
        }

        let mut drives = vec![Vec::new(); wanted.len()];
        let mut add = |link: usize, stint: wayfold_journey::Stint| {
            let (place, driver, id, span) = links[link];
            let spell_is_open = open.get(id).and_then(Fold::open_spell).is_some_and(|s| s.start == stint.spell_start);
            if stint.driver == *driver && stint.start <= *span.end() && stint.end >= *span.start() {
                drives[place].push(Drive { vehicle: id.clone(), stint, spell_is_open });
            }
        };
        for row in rows {
            add(place_in(&row), stint(&row)?);
        }
        for (link, (_, _, id, _)) in links.iter().enumerate() {
            open.get(*id).and_then(Fold::open_stint).into_iter().for_each(|stint| add(link, stint));
        }
        Ok(drives)
    }
}
