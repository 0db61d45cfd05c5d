//! Kafka clients, with the settings that the promises rest on.

mod describe;
mod dispatch;
mod follow;
mod publisher;
mod scan;
mod tail;
mod topics;

use std::time::Duration;

pub use describe::{TopicInfo, describe};
pub use follow::{Followed, follow};
pub use publisher::{PublishError, Publisher, Shipment};
use rdkafka::ClientConfig;
pub use scan::{Scanned, Scanner, Spans};
pub use tail::Tail;
pub use topics::{Topics, ensure_topics, grow_events_topic};

use crate::config::Kafka;

/// For calls that ask the cluster a question.
pub const ASK_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client_config(config: &Kafka) -> anyhow::Result<ClientConfig> {
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", config.brokers()?)
        .set("client.id", "wayfold")
        .set("allow.auto.create.topics", "false")
        // How soon producers and the group follow a topic that has grown.
        .set("topic.metadata.refresh.interval.ms", "5000")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "1000");
    Ok(client)
}

/// For a consumer that neither joins a group nor commits.
fn ungrouped(config: &Kafka) -> anyhow::Result<ClientConfig> {
    let mut client = client_config(config)?;
    client
        // The client wants one all the same.
        .set("group.id", format!("{}.followers", config.group))
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("fetch.queue.backoff.ms", "10");
    Ok(client)
}
