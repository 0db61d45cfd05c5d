//! Reads one partition from offsets that the reader keeps itself, outside any group.

use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::ungrouped;
use crate::config::Kafka;

pub struct Tail {
    consumer: BaseConsumer,
    topic: String,
    partition: i32,
    /// No record from here on has been handed out.
    position: Option<i64>,
}

impl Tail {
    pub fn new(config: &Kafka, topic: &str, partition: i32) -> Result<Self> {
        let consumer = ungrouped(config)?.set("fetch.wait.max.ms", "100").create()?;
        Ok(Self { consumer, topic: topic.into(), partition, position: None })
    }

    /// Up to `limit` of the records from `from` on that have been fetched, each with its offset. It never waits.
    pub fn take(&mut self, from: i64, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        if self.position.is_none_or(|position| position > from) {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(&self.topic, self.partition, Offset::Offset(from))?;
            self.consumer.assign(&list)?;
        }
        // The client logs its errors, and recovers from them by itself.
        let fetched = std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)).flatten();
        let wanted = fetched.filter(|record| record.offset() >= from).take(limit);
        let records: Vec<_> =
            wanted.map(|record| (record.offset(), record.payload().unwrap_or_default().into())).collect();
        self.position = Some(records.last().map_or(from, |(offset, _)| offset + 1));
        Ok(records)
    }
}
