//! Reads a small topic from its beginning and then for ever, outside any group.

use std::sync::Weak;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::ungrouped;
use crate::config::Kafka;

const POLL: Duration = Duration::from_millis(50);

pub trait Followed: Send + Sync + 'static {
    fn take(&self, key: &[u8], value: Option<&[u8]>, timestamp_ms: i64);

    /// Called whenever all that the topic has was taken.
    fn reached_end(&self) {}
}

/// The client would log each arrival at the end as an error.
pub(super) struct Quiet;

impl ClientContext for Quiet {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::PartitionEOF) {
            tracing::warn!(%error, reason, "a topic cannot be followed");
        }
    }
}

impl ConsumerContext for Quiet {}

/// Follows the topic's first partition on a thread of its own, for as long as `follower` lives.
pub fn follow(config: &Kafka, topic: &str, follower: Weak<impl Followed>) -> anyhow::Result<()> {
    let consumer: BaseConsumer<Quiet> =
        ungrouped(config)?.set("enable.partition.eof", "true").create_with_context(Quiet)?;
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, Offset::Beginning)?;
    consumer.assign(&list)?;
    std::thread::Builder::new().name("kafka-follow".into()).spawn(move || {
        while let (polled, Some(follower)) = (consumer.poll(POLL), follower.upgrade()) {
            match polled {
                Some(Ok(record)) => {
                    let timestamp_ms = record.timestamp().to_millis().unwrap_or(0);
                    follower.take(record.key().unwrap_or_default(), record.payload(), timestamp_ms);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => follower.reached_end(),
                // Other errors have been logged, and the client recovers from them by itself.
                _ => {}
            }
        }
    })?;
    Ok(())
}
