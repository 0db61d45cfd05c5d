//! Writes records to Kafka, and tells when all of a group have been confirmed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use prost::Message;
use rdkafka::producer::Producer;
use wayfold_proto::{partition_of_key, v1};

use super::client_config;
use super::dispatch::{Confirmations, Dispatcher, Parcel, Record};
use crate::config::Kafka;
use crate::now_ms;
use crate::report::Report;

const MAX_QUEUED_KIB: &str = "131072";
/// librdkafka looks for expired records once a second.
const EXPIRY_SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum PublishError {
    #[error("the queue to Kafka is full")]
    Full,
    /// The records may have been written all the same.
    #[error("Kafka has not confirmed: {0}")]
    Unconfirmed(String),
}

pub struct Publisher {
    dispatcher: Arc<Dispatcher>,
    config: Kafka,
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.dispatcher.close();
    }
}

impl Publisher {
    pub fn new(config: &Kafka) -> anyhow::Result<Self> {
        let producer = client_config(config)?
            .set("acks", "all")
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("compression.type", "lz4")
            // Only for a wave's records of one partition to come in.
            .set("linger.ms", "1")
            .set("batch.size", "65536")
            .set("message.timeout.ms", config.delivery_timeout.as_millis().to_string())
            .set("queue.buffering.max.messages", config.max_queued_records.to_string())
            .set("queue.buffering.max.kbytes", MAX_QUEUED_KIB)
            .create_with_context(Confirmations)?;
        let dispatcher = Dispatcher::start(producer, config.max_queued_records.get() as usize)?;
        Ok(Self { dispatcher, config: config.clone() })
    }

    pub fn shipment(&self) -> Shipment<'_> {
        Shipment { publisher: self, parcel: Parcel::default() }
    }

    /// Whether this many more records would fit, so that a shipment is seldom put together in vain.
    pub fn has_room_for(&self, records: usize) -> bool {
        self.dispatcher.has_room_for(records)
    }

    /// Blocks while it asks Kafka whether the events topic can take records.
    pub fn probe(&self, timeout: Duration) -> Result<(), String> {
        let name = &self.config.topic;
        let metadata =
            self.dispatcher.producer.client().fetch_metadata(Some(name), timeout).map_err(|error| error.to_string())?;
        match metadata.topics().iter().flat_map(|topic| topic.partitions()).any(|partition| partition.leader() >= 0) {
            true => Ok(()),
            false => Err(format!("topic {name} is missing or has no leader; has wayfold migrate run?")),
        }
    }

    /// After a fatal error, every later send fails.
    pub fn fatal_error(&self) -> Option<String> {
        self.dispatcher
            .producer
            .client()
            .fatal_error()
            .map(|(_, reason)| format!("the Kafka producer failed: {reason}"))
    }
}

/// Records that are sent and confirmed together.
pub struct Shipment<'a> {
    publisher: &'a Publisher,
    parcel: Parcel,
}

/// The copy is confirmed on its own.
impl Clone for Shipment<'_> {
    fn clone(&self) -> Self {
        let (bytes, records) = (self.parcel.bytes.clone(), self.parcel.records.clone());
        Self { publisher: self.publisher, parcel: Parcel { bytes, records, countdown: Arc::default() } }
    }
}

impl Shipment<'_> {
    pub fn is_empty(&self) -> bool {
        self.parcel.records.is_empty()
    }

    /// `event.vehicle_id` must be normalised. Without a partition, its key decides.
    pub fn add_event(&mut self, event: &v1::Event, partition: Option<i32>) {
        let value = self.write(|bytes| event.encode_raw(bytes));
        self.add(&self.publisher.config.topic, Some(&event.vehicle_id), partition, Some(value));
    }

    pub fn add_dead_letter(&mut self, letter: &v1::DeadLetter) {
        let value = self.write(|bytes| letter.encode_raw(bytes));
        self.add(&self.publisher.config.dead_letter_topic, None, None, Some(value));
    }

    /// For a frame that is sound but gives no event.
    pub fn add_unread(&mut self, letter: &v1::DeadLetter) {
        let value = self.write(|bytes| letter.encode_raw(bytes));
        self.add(&self.publisher.config.unread_topic, None, None, Some(value));
    }

    pub fn add_report(&mut self, report: &Report) {
        self.add_bytes(&self.publisher.config.report_topic, None, Some(0), Some(&report.encode(now_ms() / 1000)));
    }

    pub fn add_bytes(&mut self, topic: &str, key: Option<&str>, partition: Option<i32>, value: Option<&[u8]>) {
        let value = value.map(|value| self.copy(value));
        self.add(topic, key, partition, value);
    }

    fn add(&mut self, topic: &str, key: Option<&str>, partition: Option<i32>, value: Option<Range<u32>>) {
        let partitions = self.publisher.config.partitions.get().into();
        let group = partition.or(key.map(|key| partition_of_key(key, partitions))).unwrap_or(0) as u16;
        let last_topic = self.parcel.records.last().map(|last| last.topic.clone());
        let topic = last_topic
            .filter(|last| self.parcel.slice(last) == topic.as_bytes())
            .unwrap_or_else(|| self.copy(topic.as_bytes()));
        let key = key.map(|key| self.copy(key.as_bytes()));
        self.parcel.records.push(Record { topic, key, value, partition, group });
    }

    fn copy(&mut self, from: &[u8]) -> Range<u32> {
        self.write(|bytes| bytes.extend_from_slice(from))
    }

    fn write(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<u32> {
        let start = self.parcel.bytes.len() as u32;
        write(&mut self.parcel.bytes);
        start..self.parcel.bytes.len() as u32
    }

    /// Sends them at once. The future succeeds only when all in-sync replicas hold every record, and dropping it does
    /// not withdraw them.
    pub fn send(self) -> impl Future<Output = Result<(), PublishError>> + use<> {
        let (countdown, timeout) =
            (self.parcel.countdown.clone(), self.publisher.config.delivery_timeout + EXPIRY_SLACK);
        let submitted = if self.is_empty() { Ok(()) } else { self.publisher.dispatcher.submit(self.parcel) };
        async move {
            submitted?;
            let settled = async {
                while countdown.pending.load(Ordering::Acquire) > 0 {
                    countdown.settled.notified().await;
                }
            };
            if tokio::time::timeout(timeout, settled).await.is_err() {
                return Err(PublishError::Unconfirmed(format!("no answer within {timeout:?}")));
            }
            countdown.failure.get().cloned().map_or(Ok(()), Err)
        }
    }
}
