//! Kafka clients, with the settings that the promises rest on.

mod describe;
mod dispatch;
mod follow;
mod publisher;
mod topics;

use std::time::Duration;

pub use describe::{TopicInfo, describe};
pub use follow::{Followed, follow};
pub use publisher::{PublishError, Publisher, Shipment};
use rdkafka::ClientConfig;
pub use topics::{Topics, ensure_topics};

use crate::config::Kafka;

/// For calls that ask the cluster a question.
pub const ASK_TIMEOUT: Duration = Duration::from_secs(10);

pub fn client_config(config: &Kafka) -> anyhow::Result<ClientConfig> {
    let mut client = ClientConfig::new();
    client
        .set("bootstrap.servers", config.brokers()?)
        .set("client.id", "wayfold")
        .set("allow.auto.create.topics", "false")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "1000");
    Ok(client)
}
