-- Violations with their history, warnings, and the outbox that tells others of both.

create table receiver (
    name text primary key,
    -- 'access' is the topic from which gateways learn tokens and devices. It gets no notices.
    kind text not null check (kind in ('webhook', 'topic', 'access')),
    url text,
    secret text,
    wants_doubtful boolean not null default false,
    concurrency integer not null default 4,
    per_second integer not null default 50,
    max_attempts integer not null default 20,
    paused_until timestamptz,
    -- One relay serves a receiver at a time, so its limits hold for all of them together.
    leased_by bigint,
    leased_until timestamptz,
    -- Of the access topic, which is filled anew if it has been made again.
    topic_id text
);
insert into receiver (name, kind) values ('topic', 'topic'), ('access', 'access');

-- A row goes once it is delivered. Writers of one subject hold its fence or its violation's row, so ids give the order
-- of its notices.
create table outbox (
    receiver text not null,
    id bigint generated always as identity,
    subject text collate "C" not null,
    payload jsonb,
    queued_at timestamptz not null default now(),
    attempts integer not null default 0,
    due_at timestamptz not null default now(),
    last_error text,
    dead boolean not null default false,
    primary key (receiver, dead, id)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
create index outbox_by_subject on outbox (subject, id) where not dead;

-- Open, closed and withdrawn ones alike, and conflicts of cards.
create table violation (
    id bigint generated always as identity primary key,
    -- 'vehicles/ID' or 'drivers/ID'.
    subject text collate "C" not null,
    vehicle_id text collate "C",
    kind text not null,
    started_at timestamptz not null,
    ended_at timestamptz not null,
    status text not null check (status in ('open', 'closed', 'withdrawn')),
    doubtful boolean not null,
    unconfirmed boolean not null,
    excused boolean not null default false,
    -- Those that overlap it, whether or not they cover it.
    excusals jsonb,
    driver_id text collate "C",
    driving_s bigint,
    excess_kmh double precision,
    limit_kmh double precision,
    merged_into bigint,
    -- The rest is of the latest revision.
    revision integer not null default 1,
    change text not null,
    was_ever_firm boolean not null,
    -- Whoever was told of a firm violation must also hear that it no longer is, and how it ends.
    concerns_all boolean not null,
    cause text not null,
    overdue boolean not null,
    actor text,
    rule_generation integer not null,
    rule_version integer not null
) with (fillfactor = 85);
create index violation_by_subject on violation (subject, ended_at);
create index violation_by_vehicle on violation (vehicle_id);

-- It belongs to an interval and not to an id, so it holds for whatever recomputing makes of that interval.
create table excusal (
    id bigint generated always as identity primary key,
    subject text collate "C" not null,
    kind text not null,
    started_at timestamptz not null,
    ended_at timestamptz not null,
    reason text not null,
    actor text not null,
    made_at timestamptz not null default now()
);
create index excusal_by_subject on excusal (subject);

create table violation_revision (
    violation_id bigint not null,
    revision integer not null,
    made_at timestamptz not null,
    change text not null,
    cause text not null,
    concerns_all boolean not null,
    -- As receivers get it.
    notice jsonb not null,
    primary key (violation_id, revision)
);

create function violation_json(v violation) returns jsonb language sql stable
return jsonb_strip_nulls(jsonb_build_object(
    'id', v.id, 'vehicle_id', v.vehicle_id, 'driver_id', v.driver_id, 'kind', v.kind, 'status', v.status,
    'start', utc(v.started_at), 'end', utc(v.ended_at), 'doubtful', v.doubtful, 'unconfirmed', v.unconfirmed,
    'excused', v.excused, 'driving_s', v.driving_s, 'excess_kmh', v.excess_kmh, 'limit_kmh', v.limit_kmh,
    'merged_into', v.merged_into, 'revision', v.revision, 'rule_version', v.rule_version, 'excusals', v.excusals
));

-- Triggers, so that not even a change by hand goes unrecorded or untold.
create function name_revision() returns trigger language plpgsql set search_path from current as $$
declare
    stood boolean := tg_op = 'UPDATE' and old.status <> 'withdrawn';
begin
    if current_setting('application_name') <> 'wayfold' then
        new.cause := 'person';
        new.actor := session_user;
    end if;
    new.revision := coalesce(old.revision, 0) + 1;
    new.excused := false;
    new.excusals := null;
    if exists (select from excusal e where e.subject = new.subject) then
        -- Driving offends only past its limit, so an earlier start is covered as long as that part alone is lawful.
        select bool_or(new.ended_at <= e.ended_at and extract(epoch from e.started_at - new.started_at) <= coalesce((
                select (rule_values->>(new.kind || '_s'))::bigint from rule_version
                where number = new.rule_version and new.driving_s is not null
            ), 0)) is true,
            jsonb_agg(jsonb_build_object('start', utc(e.started_at), 'end', utc(e.ended_at), 'reason', e.reason,
                'by', e.actor, 'at', utc(e.made_at)) order by e.id)
        into new.excused, new.excusals
        from excusal e
        where e.subject = new.subject and e.kind = new.kind and e.started_at < new.ended_at and new.started_at < e.ended_at;
    end if;
    new.change := case
        when new.status = 'withdrawn' then 'withdrawn'
        when not stood then 'raised'
        when new.cause = 'person' and new.excused and not old.excused then 'excused'
        when new.cause <> 'live_data' or new.started_at <> old.started_at then 'revised'
        when old.status = 'open' and new.status = 'closed' then 'closed'
        when new.ended_at > old.ended_at and (old.doubtful, old.unconfirmed) = (new.doubtful, new.unconfirmed)
            then 'extended'
        else 'revised'
    end;
    new.was_ever_firm := not (new.doubtful or new.unconfirmed) or old.was_ever_firm is true;
    new.concerns_all := not (new.doubtful or new.unconfirmed) or stood and not (old.doubtful or old.unconfirmed)
        or new.was_ever_firm and new.change in ('withdrawn', 'excused');
    return new;
end $$;

create function record_revisions() returns trigger language plpgsql set search_path from current as $$
begin
    with notices as (
        select v.id, v.revision, v.change, v.cause, v.subject, v.concerns_all, jsonb_strip_nulls(jsonb_build_object(
            'format_version', 1, 'key', gen_random_uuid(), 'type', 'violation', 'subject', v.subject, 'at', utc(now()),
            'revision', v.revision, 'change', v.change, 'cause', v.cause, 'overdue', v.overdue, 'by', v.actor,
            'rule_version', v.rule_version, 'rule_generation', v.rule_generation, 'violation', violation_json(v)
        )) as notice
        from written v order by v.started_at
    ), recorded as (
        insert into violation_revision select id, revision, now(), change, cause, concerns_all, notice from notices
    )
    insert into outbox (receiver, subject, payload)
    select r.name, n.subject, n.notice from notices n
    join receiver r on r.kind <> 'access' and (n.concerns_all or r.wants_doubtful);
    return null;
end $$;

create trigger name_revision before insert or update on violation for each row execute function name_revision();
create trigger record_inserts after insert on violation referencing new table as written execute function record_revisions();
create trigger record_updates after update on violation referencing new table as written execute function record_revisions();
create trigger unchangeable before delete on violation for each row execute function refuse_change();
create trigger unchangeable before update or delete on violation_revision for each row execute function refuse_change();
create trigger unchangeable before update or delete on excusal for each row execute function refuse_change();

create table warning (
    id bigint generated always as identity primary key,
    subject text collate "C" not null,
    kind text not null check (kind in ('rest_due', 'silence', 'no_valid_data', 'feed_silence', 'clock_offset')),
    -- The start of the driving, the silence or the day. One warning is given for each.
    since timestamptz not null,
    vehicle_id text collate "C",
    driver_id text collate "C",
    -- The fields of its kind.
    detail jsonb not null,
    made_at timestamptz not null default now(),
    key uuid not null default gen_random_uuid(),
    unique (subject, kind, since)
);

create function warning_json(w warning) returns jsonb language sql stable
return jsonb_strip_nulls(jsonb_build_object(
    'id', w.id, 'kind', w.kind, 'since', utc(w.since), 'at', utc(w.made_at), 'vehicle_id', w.vehicle_id,
    'driver_id', w.driver_id
) || w.detail);

create function send_warnings() returns trigger language plpgsql set search_path from current as $$
begin
    insert into outbox (receiver, subject, payload)
    select r.name, w.subject, jsonb_build_object(
        'format_version', 1, 'key', w.key, 'type', 'warning', 'subject', w.subject, 'at', utc(w.made_at),
        'warning', warning_json(w)
    )
    from written w join receiver r on r.kind <> 'access';
    return null;
end $$;

create trigger send_warnings after insert on warning referencing new table as written execute function send_warnings();
