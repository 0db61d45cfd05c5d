-- What people query. Each view says how current it is.

-- Reads the packed events of docs/formats.md.
create function unpack_events(pack bytea)
returns table (
    ts timestamptz, lat double precision, lon double precision, speed_kmh double precision, driver_id text,
    valid boolean, heading integer, ignition boolean, source text, received_at timestamptz, dropped text,
    clock_reading timestamp
) language plpgsql immutable strict parallel safe as $$
declare
    at integer := 1;
    mask integer;
    -- Interval, latitude, longitude, speed, heading, delay of receipt, flags.
    numbers bigint[] := array[0, 0, 0, 0, 0, 0, 0];
    seconds bigint := 0;
    zigzag bigint;
    shift integer;
    byte bigint;
    has_position boolean;
begin
    if length(pack) > 0 and get_byte(pack, 0) <> 1 then
        raise 'packed events of version % need a newer schema', get_byte(pack, 0);
    end if;
    -- Reads a value that is stored out of line once, instead of once for each byte.
    pack := pack || ''::bytea;
    while at < length(pack) loop
        mask := get_byte(pack, at);
        at := at + 1;
        for field in 1..7 loop
            continue when mask & (1 << (field - 1)) = 0;
            zigzag := 0;
            shift := 0;
            loop
                byte := get_byte(pack, at);
                at := at + 1;
                zigzag := zigzag | ((byte & 127) << shift);
                shift := shift + 7;
                exit when byte < 128;
            end loop;
            numbers[field] := numbers[field] + ((zigzag >> 1) # -(zigzag & 1));
        end loop;
        if mask >= 128 then
            driver_id := nullif(convert_from(substr(pack, at + 2, get_byte(pack, at)), 'UTF8'), '');
            at := at + 1 + get_byte(pack, at);
            source := nullif(convert_from(substr(pack, at + 2, get_byte(pack, at)), 'UTF8'), '');
            at := at + 1 + get_byte(pack, at);
        end if;
        seconds := seconds + numbers[1];
        ts := to_timestamp(seconds);
        valid := numbers[7] & 1 <> 0;
        has_position := valid or numbers[2] <> 0 or numbers[3] <> 0;
        lat := case when has_position then numbers[2] / 1e7::float8 end;
        lon := case when has_position then numbers[3] / 1e7::float8 end;
        speed_kmh := case when numbers[7] & 2 <> 0 then numbers[4] / 10::float8 end;
        heading := case when numbers[7] & 4 <> 0 then numbers[5] end;
        ignition := case when numbers[7] & 8 <> 0 then numbers[7] & 16 <> 0 end;
        received_at := to_timestamp(seconds + numbers[6]);
        dropped := (array['no_fix', 'outside_region', 'bad_speed', 'same_time', 'frozen', 'jump'])[(numbers[7] >> 5) & 7];
        clock_reading := to_timestamp(seconds - (numbers[7] >> 8)) at time zone 'UTC';
        return next;
    end loop;
end $$;

-- The bytes that continue a vehicle's recent_events up to the last commit, or null if its row is current.
create function journalled(vehicle text) returns bytea language sql stable
begin atomic
    select string_agg(substr(j.events, before + 1, j.ends[place] - before), ''::bytea order by j.first_offset)
    from vehicle_state s
    join journal j on (j.generation, j.partition) = (s.generation, s.partition) and j.first_offset > s.last_event_seq
        and j.last_slot >= s.slot
    cross join lateral (select width_bucket(s.slot, j.slots) as place) binary_search
    cross join lateral (select coalesce(j.ends[place - 1], 0) as before) previous
    where s.vehicle_id = vehicle and j.slots[place] = s.slot;
end;

create view rules_in_force as
select v.* from rule_version v where v.number in (select unnest(versions) from (
    select versions from rule_set order by generation desc limit 1
) newest);

-- Every event of a vehicle with since <= ts < until, once, current to the last commit.
create function events(vehicle text, since timestamptz default '-infinity', until timestamptz default 'infinity')
returns table (
    ts timestamptz, lat double precision, lon double precision, speed_kmh double precision, driver_id text,
    valid boolean, heading integer, ignition boolean, source text, received_at timestamptz, dropped text,
    clock_reading timestamp, overdue boolean, stored_in text
) language sql stable
begin atomic
    select distinct on (e.ts, e.speed_kmh is null, coalesce(e.lat, 0), coalesce(e.lon, 0), e.speed_kmh,
                        coalesce(e.driver_id, '') collate "C", e.valid)
        e.*,
        extract(epoch from e.received_at - e.ts) > (
            select (v.rule_values->>'resend_s')::bigint from rules_in_force v
            where v.holds_from <= e.ts order by v.holds_from desc limit 1
        ),
        packs.stored_in
    from (
        select 1, 'track', t.events from track t
        where t.vehicle_id = vehicle and t.first_at > since - interval '24 hours' and t.first_at < until
            and t.last_at >= since
        union all
        select 2, 'vehicle_state', s.recent_events from vehicle_state s where s.vehicle_id = vehicle
        union all
        select 3, 'journal', s.recent_events || journalled(vehicle) from vehicle_state s where s.vehicle_id = vehicle
        union all
        select 4, 'correction', c.events from correction c
        where c.vehicle_id = vehicle and c.first_at < until and c.last_at >= since
    ) packs (rank, stored_in, pack)
    cross join unpack_events(packs.pack) e
    where e.ts >= since and e.ts < until
    order by e.ts, e.speed_kmh is null, coalesce(e.lat, 0), coalesce(e.lon, 0), e.speed_kmh,
        coalesce(e.driver_id, '') collate "C", e.valid, packs.rank, e.received_at;
end;

create view all_events as
select s.vehicle_id, e.* from vehicle_state s cross join events(s.vehicle_id) e;

create view moved_events as
select m.vehicle_id, e.*, m.to_vehicle_id, e.ts + make_interval(secs => m.shift_s) as to_ts, m.moved_at
from moved_event m cross join unpack_events(m.events) e;

create view partitions as
select generation, partition, owner, epoch, seen_at, read_until, next_offset,
    next_offset - flushed_offset as unflushed_records, rule_generation, corrected_events, corrected_duplicates
from partition_owner;

create view vehicles as
select s.vehicle_id, s.status, s.driver_id, s.fix_at, s.lat, s.lon, s.speed_kmh,
    s.newest_event_at as as_of,
    s.written_at,
    journalled(s.vehicle_id) is null as current,
    (select coalesce(sum(c.event_count), 0) from correction c where c.vehicle_id = s.vehicle_id and c.cause <> 'replay')
        as events_awaiting_correction,
    exists (select from correction c where c.vehicle_id = s.vehicle_id)
        or exists (
            select from moved_event m where (m.generation, m.to_partition) = (p.generation, p.partition)
                and m.to_offset > p.next_offset and m.to_vehicle_id = s.vehicle_id
        )
        or p.rule_generation < (select max(generation) from law_change) as recomputing,
    p.read_until as partition_read_until,
    p.seen_at as partition_seen_at
from vehicle_state s
join partition_owner p using (generation, partition);

create view periods as
select vehicle_id, p.kind, p.started_at, p.ended_at, false as open, s.newest_event_at as as_of
from closed_period p join vehicle_state s using (vehicle_id)
union all
select vehicle_id, period_kind, period_started_at, period_ended_at, true, newest_event_at
from vehicle_state where period_kind is not null;

create view spells as
select vehicle_id || '-' || extract(epoch from started_at)::bigint as journey_id, *
from (
    select vehicle_id, p.driver_id, p.started_at, p.ended_at, p.driving_s, false as open, s.newest_event_at as as_of
    from closed_spell p join vehicle_state s using (vehicle_id)
    union all
    select vehicle_id, spell_driver_id, spell_started_at, spell_ended_at, spell_driving_s, true, newest_event_at
    from vehicle_state where spell_started_at is not null
) spell;

create view days as
select vehicle_id, day, sum(driving_s)::bigint as driving_s, sum(distance_dm) / 10::float8 as distance_m,
    bool_or(open) as open, max(as_of) as as_of
from (
    select vehicle_id, d.day, d.driving_s, d.distance_dm, false as open, s.newest_event_at as as_of
    from closed_slice d join vehicle_state s using (vehicle_id)
    union all
    select vehicle_id, day, slice_driving_s, slice_distance_dm, true, newest_event_at from vehicle_state
) slice
group by vehicle_id, day having sum(driving_s + distance_dm) > 0;

create view violations as
select v.id, vehicle_id, v.kind, v.started_at, v.ended_at, v.doubtful, v.unconfirmed, v.excused, v.driver_id,
    v.driving_s, v.excess_kmh, v.limit_kmh, v.status = 'open' as open, s.newest_event_at as as_of
from violation v join vehicle_state s using (vehicle_id)
where v.status <> 'withdrawn';

create view driver_violations as
select id, driver_id, kind, started_at, ended_at, doubtful, unconfirmed, excused, driving_s, status = 'open' as open
from violation where vehicle_id is null and status <> 'withdrawn' and kind <> 'card_conflict';

create view card_conflicts as
select id, driver_id, started_at, ended_at from violation where kind = 'card_conflict' and status <> 'withdrawn';

-- All zeros once every result follows the newest rules, zones and registry.
create view recomputing as
select
    (select count(*) from partition_owner where rule_generation < (select max(generation) from law_change))
        as partitions_behind,
    (select count(*) from (
        select vehicle_id from correction
        where cause in ('rule_change', 'zone_change', 'class_change', 'reassignment', 'recompute')
            and not held and fault is null
        union
        select m.to_vehicle_id from partition_owner p join moved_event m
        on (m.generation, m.to_partition) = (p.generation, p.partition) and m.to_offset > p.next_offset
    ) waiting) as vehicles_waiting,
    (select count(*) from driver_queue where causes && '{rule_change,zone_change,class_change,reassignment,recompute}')
        as driver_batches_waiting,
    (select count(distinct vehicle_id) from correction where fault is not null) as vehicles_failed;
