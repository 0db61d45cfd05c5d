-- What gateways report through Kafka.

-- Its one row moves with what the reports change, so that each counts once.
create table report_cursor (topic_id text, next_offset bigint not null);
insert into report_cursor values (null, 0);

-- Only those that were last seen are kept.
create table unregistered_device (
    device_id text collate "C" primary key,
    protocol text not null,
    address text not null,
    attempts bigint not null,
    first_seen_at timestamptz not null,
    last_seen_at timestamptz not null
);

create table provider_hour (
    hour timestamptz not null,
    provider_id text collate "C" not null,
    last_heard_at timestamptz,
    figures jsonb not null,
    primary key (hour, provider_id)
);

-- What a feed last said of an entry, where that differs from the registry. A declined one stays, so that hearing it
-- again asks nobody.
create table proposal (
    id bigint generated always as identity primary key,
    source text not null,
    kind text not null,
    entry_id text collate "C" not null,
    attributes jsonb not null,
    proposed_at timestamptz not null,
    declined boolean not null default false,
    unique (kind, entry_id, source)
);
