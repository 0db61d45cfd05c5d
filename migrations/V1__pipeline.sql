-- Hot tables have no foreign keys, which would take shared row locks. docs/sql.md describes each table.

-- A new one begins when the topic gets more partitions, or its offsets lose their meaning.
create table topic_generation (
    generation integer primary key,
    topic text not null,
    topic_id text not null,
    partitions integer not null,
    -- No processor claims a partition, since a command is preparing the next generation.
    closing boolean not null default false,
    created_at timestamptz not null default now()
);

-- The fence: a batch begins by updating its partition's row, on condition that nothing in it has changed.
create table partition_owner (
    generation integer not null references topic_generation,
    partition integer not null,
    epoch bigint not null default 0,
    -- Random, because a restored database can hand out an epoch twice.
    owner_token bigint,
    owner text,
    -- The lease. An idle owner renews it every few seconds.
    seen_at timestamptz,
    -- The cursor: every record below it is in this database.
    next_offset bigint not null default 0,
    -- No record below it is in the journal alone.
    flushed_offset bigint not null default 0,
    -- While a replay is under way, the next record of it.
    replaying_at bigint,
    -- When Kafka took the last record that was committed.
    read_until timestamptz,
    -- A hash of that record. A log that lost its end and grew again holds another at its offset.
    last_record bigint,
    -- The owner has queued the recomputing for every law_change up to this one.
    rule_generation integer not null default 1,
    silence_judged_until timestamptz,
    -- What became of the late events that waited in correction.
    corrected_events bigint not null default 0,
    corrected_duplicates bigint not null default 0,
    -- Events that a replay stored, and their first reading did not.
    regained_events bigint not null default 0,
    -- Events that were taken out again: moved, or made dead letters.
    removed_events bigint not null default 0,
    -- Offsets whose loss a person has accepted.
    lost_offsets bigint not null default 0,
    -- With the cursor, it adds up to the offsets that have been passed in all generations.
    earlier_offsets bigint not null default 0,
    primary key (generation, partition),
    check (flushed_offset <= next_offset)
) with (fillfactor = 20);

create table batch_commit (
    generation integer not null,
    partition integer not null,
    first_offset bigint not null,
    next_offset bigint not null,
    epoch bigint not null,
    committed_at timestamptz not null default now(),
    merged integer not null,
    duplicates integer not null,
    awaiting_correction integer not null,
    dead_letters integer not null,
    forwarded integer not null,
    primary key (generation, partition, first_offset)
);

-- A batch's events, until every vehicle in it has been written. The bytes of events up to ends[i] continue the
-- recent_events of slots[i], and the slots ascend. A batch is cut into rows that each fit a page.
create table journal (
    generation integer not null,
    partition integer not null,
    first_offset bigint not null,
    last_slot integer not null,
    committed_at timestamptz not null default now(),
    slots integer[] not null,
    ends integer[] not null,
    events bytea not null,
    primary key (generation, partition, first_offset, last_slot)
) with (
    toast_tuple_target = 8160,
    autovacuum_vacuum_scale_factor = 0.05,
    toast.autovacuum_vacuum_scale_factor = 0.05,
    toast.autovacuum_vacuum_cost_delay = 0
);
-- Compressing what is about to be deleted costs more than it saves.
alter table journal alter slots set storage external, alter ends set storage external, alter events set storage external;

-- No index may cover a column that an update changes, and pages keep room, so that updates stay on their page.
-- Each page then holds one dead row until its next update prunes it, which by default would keep vacuum running for ever.
create table vehicle_state (
    vehicle_id text collate "C" primary key,
    generation integer not null,
    partition integer not null,
    -- The vehicle's number in its partition's journal.
    slot integer not null,
    rule_generation integer not null,
    -- The row includes every event of the vehicle up to this offset of its generation.
    last_event_seq bigint not null,
    version bigint not null,
    written_at timestamptz not null default now(),
    newest_event_at timestamptz not null,
    status text,
    driver_id text,
    fix_at timestamptz,
    lat double precision,
    lon double precision,
    speed_kmh double precision,
    -- The results that are still open. Keeping them here makes a write one row instead of four.
    period_kind text,
    period_started_at timestamptz,
    period_ended_at timestamptz,
    spell_driver_id text,
    spell_started_at timestamptz,
    spell_ended_at timestamptz,
    spell_driving_s bigint,
    day date,
    slice_driving_s bigint,
    slice_distance_dm bigint,
    -- Events up to this time are in track; later ones are in recent_events.
    sealed_until timestamptz,
    fold_state bytea not null,
    base_state bytea not null,
    recent_events bytea not null
) with (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.6, autovacuum_analyze_scale_factor = 5);
-- Writers go by this one: a partition's entries lie together, so a batch touches few of its pages.
create unique index vehicle_state_by_slot on vehicle_state (generation, partition, slot);
alter table vehicle_state alter recent_events set storage external;

create table track (
    vehicle_id text collate "C" not null,
    first_at timestamptz not null,
    last_at timestamptz not null,
    event_count integer not null,
    rule_generation integer not null,
    start_state bytea not null,
    events bytea not null,
    primary key (vehicle_id, first_at)
) partition by range (first_at);
alter table track alter events set storage external;

create table closed_period (
    vehicle_id text collate "C" not null,
    started_at timestamptz not null,
    ended_at timestamptz not null,
    kind text not null,
    primary key (vehicle_id, ended_at)
) partition by range (ended_at);

create table closed_spell (
    vehicle_id text collate "C" not null,
    started_at timestamptz not null,
    ended_at timestamptz not null,
    driving_s bigint not null,
    driver_id text collate "C",
    primary key (vehicle_id, ended_at)
) partition by range (ended_at);

create table closed_stint (
    vehicle_id text collate "C" not null,
    started_at timestamptz not null,
    ended_at timestamptz not null,
    spell_started_at timestamptz not null,
    proven_s bigint not null,
    rest_s bigint not null,
    possible_rest_s bigint,
    carded boolean not null,
    driver_id text collate "C" not null,
    primary key (vehicle_id, ended_at)
) partition by range (ended_at);

-- A day's totals, three hours at a time.
create table closed_slice (
    vehicle_id text collate "C" not null,
    ended_at timestamptz not null,
    driving_s bigint not null,
    distance_dm bigint not null,
    day date not null,
    primary key (vehicle_id, ended_at)
) partition by range (ended_at);

-- Creates a day's partitions, for any date. Attaching, unlike "create table … partition of", lets writers go on.
create function ensure_day(day date, begins timestamptz) returns void
language plpgsql security definer set search_path from current set lock_timeout = '10s' as $$
declare
    parent text;
    child text;
begin
    foreach parent in array array['track', 'closed_period', 'closed_spell', 'closed_stint', 'closed_slice'] loop
        child := parent || to_char(day, '_YYYYMMDD');
        continue when to_regclass(child) is not null;
        execute format('lock table only %I in share update exclusive mode', parent);
        continue when to_regclass(child) is not null;
        -- Keeps a full track row on its page, instead of in pieces in a second table.
        execute format('create table %I (like %I including all) with (toast_tuple_target = 8160)', child, parent);
        if parent = 'closed_slice' then
            -- Lets a condition on the day leave out the other partitions.
            execute format('alter table %I add check (day between %L and %L)', child, day - 1, day);
        end if;
        execute format('alter table %I attach partition %I for values from (%L) to (%L)',
            parent, child, begins, begins + interval '24 hours');
    end loop;
end $$;

revoke execute on function ensure_day from public;

-- The queue of refolds: late or replayed events to merge, or, without events, a span to fold again.
create table correction (
    generation integer not null,
    partition integer not null,
    vehicle_id text collate "C" not null,
    id bigint generated always as identity,
    cause text not null,
    -- Late data has a driver waiting for it. Recomputing takes what time is left.
    can_wait boolean not null,
    -- Until its vehicle is released from quarantine.
    held boolean not null,
    first_at timestamptz not null,
    last_at timestamptz not null,
    rewritten_until timestamptz,
    event_count integer not null,
    queued_at timestamptz not null default now(),
    -- Why the last try failed. The row then waits for the partition's next claim.
    fault text,
    events bytea not null,
    primary key (vehicle_id, first_at, id)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
create index correction_queue on correction (generation, partition, held, can_wait, id);
create index correction_begun on correction (vehicle_id) where rewritten_until is not null;
alter table correction alter events set storage external;

-- An owner reads these when it claims a partition, so whoever changes them raises its epoch.
create table quarantine (
    vehicle_id text collate "C" primary key,
    reason text not null,
    placed_by text not null,
    placed_at timestamptz not null default now()
);

-- Events as they were stored before the registry gave them another vehicle or time.
create table moved_event (
    id bigint generated always as identity primary key,
    vehicle_id text collate "C" not null,
    to_vehicle_id text collate "C" not null,
    -- Added to the time of each.
    shift_s bigint not null,
    moved_at timestamptz not null default now(),
    rule_generation integer not null,
    -- They travel through Kafka, and have arrived once this partition's cursor is at this offset.
    generation integer not null,
    to_partition integer not null,
    to_offset bigint not null,
    event_count integer not null,
    events bytea not null
);
create index moved_event_by_vehicle on moved_event (vehicle_id);
create index moved_event_under_way on moved_event (generation, to_partition, to_offset);

-- The spells that one transaction changed. Appending takes no lock that another partition could want.
create table driver_queue (
    id bigint generated always as identity primary key,
    queued_at timestamptz not null default now(),
    drivers text[] not null,
    vehicles text[] not null,
    spell_starts timestamptz[] not null,
    since timestamptz[] not null,
    until timestamptz[] not null,
    causes text[] not null
) with (autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_scale_factor = 0.02);
alter table driver_queue alter drivers set storage external, alter vehicles set storage external,
    alter spell_starts set storage external, alter since set storage external, alter until set storage external,
    alter causes set storage external;

-- Locked by the worker whose turn it is. Its one row names the last round, so a worker sees whether that was its own.
create table driver_turn (round bigint not null);
insert into driver_turn values (0);

create table driver_state (
    driver_id text collate "C" primary key,
    -- All that the driver has ever had a spell on.
    vehicles text[] not null,
    -- The newest spell, if a whole rest parts it from all others. While it only grows, there is nothing to judge.
    lone_vehicle_id text,
    lone_started_at timestamptz
) with (fillfactor = 80);

create table dead_letter (
    id bigint generated always as identity primary key,
    generation integer not null,
    partition integer not null,
    -- Null for an event that was merged, and taken out again when PostgreSQL refused its vehicle's rows.
    kafka_offset bigint,
    recorded_at timestamptz not null default now(),
    reason text not null,
    payload bytea not null
);
