//! Reads a stretch of a topic once, for the commands that look into one.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::follow::Quiet;
use super::{ASK_TIMEOUT, TopicInfo, describe, ungrouped};
use crate::config::Kafka;

/// By partition.
pub type Spans = BTreeMap<i32, Range<i64>>;

pub struct Scanned<'a> {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// All of its calls block.
pub struct Scanner {
    consumer: BaseConsumer<Quiet>,
    topic: String,
}

impl Scanner {
    pub fn new(config: &Kafka, topic: &str) -> Result<Self> {
        let consumer = ungrouped(config)?.set("enable.partition.eof", "true").create_with_context(Quiet)?;
        Ok(Self { consumer, topic: topic.into() })
    }

    pub fn describe(&self) -> Result<TopicInfo> {
        describe(self.consumer.client(), &self.topic)
    }

    /// The offsets that Kafka has now.
    pub fn spans(&self) -> Result<Spans> {
        let partitions = self.describe()?.partitions;
        let (first, end) = (self.offsets(partitions, Offset::Beginning)?, self.offsets(partitions, Offset::End)?);
        Ok((0..)
            .zip(first.into_iter().zip(end))
            .map(|(partition, (first, end))| (partition, first.unwrap_or(0)..end.unwrap_or(0)))
            .collect())
    }

    /// Of those, the ones from the first that Kafka took at or after this time.
    pub fn spans_since(&self, since_ms: i64) -> Result<Spans> {
        let mut spans = self.spans()?;
        let starts = self.offsets(spans.len() as i32, Offset::Offset(since_ms.max(0)))?;
        spans.values_mut().zip(starts).for_each(|(span, start)| span.start = start.unwrap_or(span.end).min(span.end));
        Ok(spans)
    }

    fn offsets(&self, partitions: i32, time: Offset) -> Result<Vec<Option<i64>>> {
        let mut list = TopicPartitionList::new();
        (0..partitions).try_for_each(|partition| list.add_partition_offset(&self.topic, partition, time))?;
        let list = self.consumer.offsets_for_times(list, ASK_TIMEOUT).context("cannot ask Kafka for its offsets")?;
        let offset = |partition| {
            let entry = list.find_partition(&self.topic, partition).context("Kafka left a partition out")?;
            entry.error().with_context(|| format!("partition {partition} of {}", self.topic))?;
            Ok(if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None })
        };
        (0..partitions).map(offset).collect()
    }

    /// Shows `visit` each record, in order within a partition, until it has had enough.
    pub fn scan(&self, mut spans: Spans, mut visit: impl FnMut(Scanned<'_>) -> Result<ControlFlow<()>>) -> Result<()> {
        spans.retain(|_, span| !span.is_empty());
        let mut list = TopicPartitionList::new();
        spans.iter().try_for_each(|(&number, span)| {
            list.add_partition_offset(&self.topic, number, Offset::Offset(span.start))
        })?;
        self.consumer.assign(&list)?;
        let mut deadline = Instant::now() + ASK_TIMEOUT;
        while !spans.is_empty() {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) => {
                    let (partition, offset) = (record.partition(), record.offset());
                    let Some(end) = spans.get(&partition).map(|span| span.end) else { continue };
                    let (key, value) = (record.key().unwrap_or_default(), record.payload().unwrap_or_default());
                    let timestamp_ms = record.timestamp().to_millis().unwrap_or(0);
                    if offset < end && visit(Scanned { partition, offset, timestamp_ms, key, value })?.is_break() {
                        break;
                    }
                    spans.retain(|&number, _| number != partition || offset + 1 < end);
                    deadline = Instant::now() + ASK_TIMEOUT;
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => drop(spans.remove(&partition)),
                _ => ensure!(Instant::now() < deadline, "Kafka has sent nothing of {} for {ASK_TIMEOUT:?}", self.topic),
            }
        }
        Ok(())
    }
}
