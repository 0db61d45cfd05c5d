//! Creates the topics, or checks that existing ones are as safe as was asked for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;
use tokio::task::block_in_place;

use super::{ASK_TIMEOUT, TopicInfo, client_config, describe};
use crate::Config;

const SIDE_PARTITIONS: i32 = 4;
const DAY_MS: i64 = 86_400_000;
/// Any other value lets a broker drop records that nobody has read.
const SAFE_SETTINGS: [(&str, &str); 2] = [("retention.bytes", "-1"), ("unclean.leader.election.enable", "false")];

type Admin = AdminClient<DefaultClientContext>;

struct Wanted<'a> {
    name: &'a str,
    partitions: i32,
    replicas: i32,
    min_in_sync: i64,
    retention_ms: i64,
    cleanup: &'static str,
}

pub struct Topics {
    pub events: TopicInfo,
    pub access: TopicInfo,
    pub reports: TopicInfo,
}

pub async fn ensure_topics(config: &Config) -> Result<Topics> {
    let kafka = &config.kafka;
    let admin: Admin = client_config(kafka)?.create()?;
    let events = Wanted {
        name: &kafka.topic,
        partitions: kafka.partitions.get().into(),
        replicas: kafka.replicas.get().into(),
        min_in_sync: kafka.min_in_sync.get().into(),
        retention_ms: kafka.retention.as_millis() as i64,
        cleanup: "delete",
    };
    let dead_letters = Wanted {
        name: &kafka.dead_letter_topic,
        partitions: SIDE_PARTITIONS,
        // They may be the only copy of an event, so they are kept as long as the database keeps events.
        retention_ms: events.retention_ms.max(config.retention.as_millis() as i64),
        ..events
    };
    let info = ensure_topic(&admin, &events).await?;
    // More are the work of `repartition`, or else the database refuses them.
    ensure!(
        info.partitions >= events.partitions,
        "topic {} has {} partitions, but kafka.partitions is {}",
        events.name,
        info.partitions,
        events.partitions
    );
    ensure_topic(&admin, &dead_letters).await?;
    for name in [&kafka.notice_topic, &kafka.unread_topic] {
        ensure_topic(&admin, &Wanted { name, partitions: SIDE_PARTITIONS, ..events }).await?;
    }
    // These three are read through their first partition alone.
    let reports = ensure_topic(&admin, &Wanted { name: &kafka.report_topic, partitions: 1, ..events }).await?;
    let pulses = Wanted { name: &kafka.pulse_topic, partitions: 1, retention_ms: 2 * DAY_MS, ..events };
    ensure_topic(&admin, &pulses).await?;
    let access = ensure_topic(&admin, &Wanted { name: &kafka.access_topic, cleanup: "compact", ..pulses }).await?;
    Ok(Topics { events: info, access, reports })
}

/// With `dry_run`, Kafka only says whether it would.
pub async fn grow_events_topic(config: &Config, partitions: i32, dry_run: bool) -> Result<()> {
    let admin: Admin = client_config(&config.kafka)?.create()?;
    let order = NewPartitions::new(&config.kafka.topic, partitions as usize);
    match admin.create_partitions([&order], &patient().validate_only(dry_run)).await?.pop() {
        Some(Err((name, code))) => bail!("cannot add partitions to topic {name}: {code}"),
        _ => Ok(()),
    }
}

fn patient() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ASK_TIMEOUT)).operation_timeout(Some(ASK_TIMEOUT))
}

async fn ensure_topic(admin: &Admin, wanted: &Wanted<'_>) -> Result<TopicInfo> {
    let name = wanted.name;
    let options = patient();
    let metadata = || block_in_place(|| admin.inner().fetch_metadata(Some(name), ASK_TIMEOUT));
    // Asks first, so that topics made by a platform team need no right to create them.
    let found = metadata().context("cannot reach Kafka; check kafka.brokers")?;
    if found.topics().iter().all(|topic| topic.partitions().is_empty()) {
        create(admin, wanted, &options).await?;
    }

    // Brokers learn of a new topic a moment after the controller has made it.
    let deadline = Instant::now() + ASK_TIMEOUT;
    let replicas = loop {
        let found = metadata()?;
        match found.topics().iter().flat_map(|topic| topic.partitions()).map(|p| p.replicas().len()).min() {
            Some(replicas) => break replicas,
            None => ensure!(Instant::now() < deadline, "topic {name} did not appear"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };
    let described = admin.describe_configs(&[ResourceSpecifier::Topic(name)], &options).await?;
    let settings = described.into_iter().next().context("Kafka described no topic")??;
    let faults = wanted.faults(replicas, |key| settings.get(key).and_then(|entry| entry.value.as_deref()));
    ensure!(faults.is_empty(), "topic {name} could lose events: {}", faults.join("; "));
    block_in_place(|| describe(admin.inner(), name))
}

async fn create(admin: &Admin, wanted: &Wanted<'_>, options: &AdminOptions) -> Result<()> {
    let (min_in_sync, retention_ms) = (wanted.min_in_sync.to_string(), wanted.retention_ms.to_string());
    let topic = NewTopic::new(wanted.name, wanted.partitions, TopicReplication::Fixed(wanted.replicas))
        .set("min.insync.replicas", &min_in_sync)
        .set("retention.ms", &retention_ms)
        .set("cleanup.policy", wanted.cleanup);
    let topic = SAFE_SETTINGS.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
    match admin.create_topics([&topic], options).await?.pop() {
        Some(Err((name, RDKafkaErrorCode::InvalidReplicationFactor))) => bail!(
            "topic {name} needs {} brokers; to accept weaker durability, lower kafka.replicas and kafka.min_in_sync",
            wanted.replicas
        ),
        Some(Err((name, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
            bail!("cannot create topic {name}: {code}")
        }
        _ => Ok(()),
    }
}

impl Wanted<'_> {
    fn faults<'s>(&self, replicas: usize, setting: impl Fn(&str) -> Option<&'s str>) -> Vec<String> {
        let mut faults = Vec::new();
        if (replicas as i32) < self.replicas {
            faults.push(format!("it has {replicas} replicas, and kafka.replicas is {}", self.replicas));
        }
        let mut require = |key: &str, wanted: String, holds: &dyn Fn(&str) -> bool| {
            let value = setting(key).unwrap_or("unknown");
            if !holds(value) {
                faults.push(format!("{key} is {value}, and must be {wanted}"));
            }
        };
        let at_least = |least: i64| move |value: &str| value.parse().is_ok_and(|n: i64| n >= least || n == -1);
        require("min.insync.replicas", format!("at least {}", self.min_in_sync), &at_least(self.min_in_sync));
        require("retention.ms", format!("at least {}", self.retention_ms), &at_least(self.retention_ms));
        for (key, wanted) in SAFE_SETTINGS.into_iter().chain([("cleanup.policy", self.cleanup)]) {
            require(key, wanted.into(), &|value| value == wanted);
        }
        faults
    }
}
