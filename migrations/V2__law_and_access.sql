-- Rules, zones and the registry; who may do what; and who did.

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise '% on % is refused: these rows are evidence', tg_op, tg_table_name;
end $$;

-- Times as the API writes them.
create function utc(at timestamptz) returns text language sql stable strict parallel safe
return to_char(at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"');

-- Each change to what vehicles are judged by. Writers lock the table, so generations commit in their order.
create table law_change (
    generation integer primary key,
    cause text not null check (cause in ('rule_change', 'zone_change', 'class_change', 'reassignment', 'recompute')),
    -- What every vehicle must have folded again. Null if that is nothing, or only what class_change and
    -- reassignment list.
    since timestamptz,
    until timestamptz,
    made_by text not null,
    made_at timestamptz not null default clock_timestamp()
);

create table rule_version (
    number integer primary key,
    holds_from timestamptz not null,
    rule_values jsonb not null,
    basis jsonb not null,
    published_by text not null,
    published_at timestamptz not null default now()
);

create table rule_set (
    generation integer primary key references law_change,
    name text not null,
    definition text not null,
    -- The numbers of the definition's versions, in its order.
    versions integer[] not null
);

create table zone_set (
    generation integer primary key references law_change,
    zones integer not null,
    geojson text not null
);

-- A vehicle whose class has changed, or that a person has asked to have recomputed.
create table class_change (
    partition integer not null,
    generation integer not null,
    vehicle_id text collate "C" not null,
    since timestamptz not null,
    until timestamptz not null,
    primary key (partition, generation, vehicle_id)
);

-- A vehicle that may hold events of a device whose entries have changed. For a provider, whose vehicles may be in any
-- partition, both are null. The rows stay, since a replay brings the events back as they were first taken.
create table reassignment (
    generation integer not null,
    kind text not null,
    id text collate "C" not null,
    partition integer,
    vehicle_id text collate "C",
    -- The provider has been free to send for vehicles that are not registered to it.
    any_vehicle boolean not null,
    since timestamptz not null,
    until timestamptz not null
);
create index reassignment_by_partition on reassignment (partition, generation);
create index reassignment_by_id on reassignment (kind, id);

-- The entries of one id never overlap. Change them only through Wayfold, which recomputes and tells the gateways.
create table registry (
    kind text not null check (kind in ('vehicles', 'drivers', 'operators', 'devices', 'providers')),
    id text collate "C" not null,
    valid_from timestamptz not null,
    valid_until timestamptz not null,
    -- Of a vehicle, so that an owner can load the classes of its own.
    partition integer,
    attributes jsonb not null,
    primary key (kind, id, valid_from)
);
create index registry_by_partition on registry (partition) where partition is not null;
create index registry_by_vehicle on registry ((attributes->>'vehicle_id')) where kind = 'devices';
create index registry_by_operator on registry ((attributes->>'operator_id'), kind, id);

create table token (
    id bigint generated always as identity primary key,
    name text not null,
    -- SHA-256. A token is 256 random bits, so a slow hash would add nothing.
    hash text not null unique,
    role text not null check (role in ('administrator', 'inspector', 'operator', 'provider')),
    -- The operator that it reads for, or the provider to whose vehicles it is limited.
    owner_id text check (role <> 'operator' or owner_id is not null),
    created_at timestamptz not null default now(),
    expires_at timestamptz,
    revoked_at timestamptz
);

create table audit (
    id bigint generated always as identity primary key,
    at timestamptz not null default now(),
    actor text not null,
    action text not null,
    subject text collate "C" not null,
    detail jsonb not null
);
create index audit_by_subject on audit (subject, id);

create trigger unchangeable before update or delete on rule_version for each row execute function refuse_change();
create trigger unchangeable before update or delete on rule_set for each row execute function refuse_change();
create trigger unchangeable before update or delete on zone_set for each row execute function refuse_change();
create trigger unchangeable before update or delete on moved_event for each row execute function refuse_change();
create trigger unchangeable before update or delete on audit for each row execute function refuse_change();

-- What a gateway must know of a token's hash, a vehicle, a device or a provider. Null once there is nothing.
create function access_record(kind text, id text) returns jsonb language sql stable
return case kind
    when 'tokens' then (
        select jsonb_build_object('provider_id', t.owner_id, 'expires_at', extract(epoch from t.expires_at)::bigint)
        from token t where t.hash = access_record.id and t.revoked_at is null and t.role in ('provider', 'administrator')
    )
    else (
        select jsonb_agg(jsonb_strip_nulls(jsonb_build_object('from', extract(epoch from r.valid_from)::bigint,
            'until', extract(epoch from r.valid_until)::bigint, 'id', link,
            'offset_s', extract(epoch from (r.attributes->>'clock_offset')::interval)::integer,
            'terminal_id', r.attributes->'terminal_id', 'events_per_s', (r.attributes->>'events_per_s')::bigint
        )) order by r.valid_from)
        from registry r, coalesce(r.attributes->>'provider_id', r.attributes->>'vehicle_id') link
        where r.kind = access_record.kind and r.id = access_record.id collate "C" and (link is not null or r.kind = 'providers')
    )
end;
