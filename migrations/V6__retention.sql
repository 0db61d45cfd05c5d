-- What expires, what is spared, and what has gone. docs/runbooks/retention.md describes the steps.

-- One row.
create table retention (
    -- The edge, which is the start of a Monday. Nothing before it is folded or judged again, whether or not it is gone.
    kept_from timestamptz not null,
    -- The longest that has been configured, so that a run with the wrong settings does not take it for granted.
    promised_s bigint not null
);
insert into retention values ('epoch', 0);

create table legal_hold (
    id bigint generated always as identity primary key,
    vehicle_id text collate "C" not null,
    reason text not null,
    placed_by text not null,
    placed_at timestamptz not null default now(),
    release_reason text,
    released_by text,
    released_at timestamptz
);
create trigger unchangeable before delete on legal_hold for each row execute function refuse_change();

create function held_vehicles() returns text[] language sql stable
return array(select distinct vehicle_id from legal_hold where released_at is null);

create function hold_json(h legal_hold) returns jsonb language sql stable
return jsonb_build_object(
    'id', h.id, 'vehicle_id', h.vehicle_id, 'reason', h.reason, 'placed_by', h.placed_by, 'placed_at', utc(h.placed_at),
    'release_reason', h.release_reason, 'released_by', h.released_by, 'released_at', utc(h.released_at)
);

-- The events of dropped track rows, by their vehicle's Kafka partition and their own day.
create table expired_events (
    generation integer not null,
    partition integer not null,
    day date not null,
    events bigint not null,
    primary key (generation, partition, day)
);

-- Day partitions that are detached, and have yet to be counted and dropped.
create table detached_table (
    name text primary key,
    parent text not null,
    day date not null,
    -- Their rows live on in the table that took its place.
    spared text[] not null
);

create view day_tables as
select c.relname::text as name, p.relname::text as parent, to_date(right(c.relname, 8), 'YYYYMMDD') as day,
    pg_get_expr(c.relpartbound, c.oid) as bounds
from pg_inherits i join pg_class c on c.oid = i.inhrelid join pg_class p on p.oid = i.inhparent
where i.inhparent in ('track'::regclass, 'closed_period'::regclass, 'closed_spell'::regclass, 'closed_stint'::regclass,
    'closed_slice'::regclass)
-- Keeps a condition on the day from being tried on the names of other tables.
offset 0;

create function has_only_held_rows(child text) returns boolean language plpgsql set search_path from current as $$
declare
    answer boolean;
begin
    execute format('select exists (select from %1$I) and not exists (select from %1$I where vehicle_id <> all($1))', child)
        into answer using held_vehicles();
    return answer;
end $$;

-- Makes or updates the table that is to take a day partition's place. Rows that are there already stay as they are,
-- so that a reader whose snapshot is older than the exchange still sees them.
create function spare_held_rows(child text) returns void language plpgsql set search_path from current as $$
declare
    spare text := 'spared_' || child;
begin
    execute format('create table if not exists %I (like %I including all) with (toast_tuple_target = 8160)', spare, child);
    execute format(
        'with held as (select * from %2$I where vehicle_id = any($1))
         delete from %1$I s where not exists (select from held h where h.vehicle_id = s.vehicle_id and h::text = s::text)',
        spare, child) using held_vehicles();
    execute format('insert into %I select * from %I where vehicle_id = any($1) on conflict do nothing', spare, child)
        using held_vehicles();
end $$;

-- Exchanges a day partition for its held rows. "Detach concurrently" would hide those for a while, so this locks the
-- parent, and gives up before the writers that queue behind it do.
create function detach_day_table(child text) returns void
language plpgsql set search_path from current set lock_timeout = '10s' as $$
declare
    old day_tables;
    spare text := 'spared_' || child;
    has_rows boolean;
begin
    select * into strict old from day_tables where name = child;
    lock table legal_hold in share mode;
    -- Sends autovacuum away, which takes a second, while that holds up nobody.
    execute format('lock table %I, %I in share update exclusive mode', child, spare);
    set local lock_timeout = '500ms';
    execute format('lock table only %I in access exclusive mode', old.parent);
    perform spare_held_rows(child);
    execute format('alter table %I detach partition %I', old.parent, child);
    execute format('alter table %I rename to %I', child, 'expired_' || child);
    insert into detached_table values ('expired_' || child, old.parent, old.day, held_vehicles());
    execute format('select exists (select from %I)', spare) into has_rows;
    if has_rows then
        execute format('alter table %I rename to %I', spare, child);
        execute format('alter table %I attach partition %I %s', old.parent, child, old.bounds);
    else
        execute format('drop table %I', spare);
    end if;
end $$;

-- Gives the number of events that went with it. Counting is slow, but nobody else uses the table any longer.
create function drop_detached_table(detached text) returns bigint language plpgsql set search_path from current as $$
declare
    old detached_table;
    total bigint := 0;
begin
    delete from detached_table where name = detached returning * into strict old;
    if old.parent = 'track' then
        execute format(
            'with gone as (
                 select generation, partition, $1 as day, sum(event_count) as events
                 from %I join vehicle_state using (vehicle_id) where vehicle_id <> all($2) group by 1, 2
             ), recorded as (
                 insert into expired_events as e select * from gone
                 on conflict (generation, partition, day) do update set events = e.events + excluded.events
             )
             select coalesce(sum(events), 0) from gone', detached) into total using old.day, old.spared;
    end if;
    execute format('drop table %I', detached);
    return total;
end $$;
