//! Hands the records of all shipments to Kafka's client in waves, partition by partition.
//!
//! The client sends a request for each partition, and small ones cost the broker more than their records. Its own
//! remedy is to make every record linger. Here a wave is followed by a pause that grows with it, so a lone record
//! leaves at once. A partition's records then also lie together in memory, where the client reads them four times.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::ClientContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use tokio::sync::Notify;

use super::PublishError;
use crate::now_ms;

const PAUSE_PER_PARTITION: Duration = Duration::from_micros(300);
const PAUSE_PER_RECORD: Duration = Duration::from_micros(8);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// So many make requests of a good size, and end a pause.
const FULL_WAVE: usize = 20_000;
/// A partition's records are scattered over the parcels, so each is asked of memory so many turns early.
const PREFETCH_DISTANCE: usize = 6;

/// One countdown for a whole shipment costs less than a future for each record.
#[derive(Default)]
pub struct Countdown {
    pub pending: AtomicUsize,
    pub failure: OnceLock<PublishError>,
    pub settled: Notify,
}

impl Countdown {
    fn settle(&self, error: Option<&KafkaError>) {
        if let Some(error) = error {
            self.failure.get_or_init(|| match error {
                KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => PublishError::Full,
                error => PublishError::Unconfirmed(error.to_string()),
            });
        }
        if self.pending.fetch_sub(1, Ordering::AcqRel) == 1 {
            self.settled.notify_one();
        }
    }
}

pub struct Confirmations;

impl ClientContext for Confirmations {}

impl ProducerContext for Confirmations {
    type DeliveryOpaque = Arc<Countdown>;

    fn delivery(&self, result: &DeliveryResult<'_>, countdown: Arc<Countdown>) {
        countdown.settle(result.as_ref().err().map(|(error, _)| error));
    }
}

/// Its ranges are of its parcel's bytes.
#[derive(Clone)]
pub struct Record {
    pub topic: Range<u32>,
    pub key: Option<Range<u32>>,
    pub value: Option<Range<u32>>,
    pub partition: Option<i32>,
    /// The partition that it probably goes to. Records with one key have the same, and keep their order.
    pub group: u16,
}

#[derive(Default)]
pub struct Parcel {
    pub bytes: Vec<u8>,
    pub records: Vec<Record>,
    pub countdown: Arc<Countdown>,
}

impl Parcel {
    pub fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.bytes[range.start as usize..range.end as usize]
    }
}

#[derive(Default)]
struct Queue {
    parcels: Vec<Parcel>,
    records: usize,
    is_closed: bool,
}

pub struct Dispatcher {
    pub producer: ThreadedProducer<Confirmations>,
    max_records: usize,
    queue: Mutex<Queue>,
    filled: Condvar,
}

impl Dispatcher {
    /// Its thread runs until [`Dispatcher::close`].
    pub fn start(producer: ThreadedProducer<Confirmations>, max_records: usize) -> std::io::Result<Arc<Self>> {
        let dispatcher = Arc::new(Self { producer, max_records, queue: Mutex::default(), filled: Condvar::new() });
        let running = dispatcher.clone();
        std::thread::Builder::new().name("kafka-dispatch".into()).spawn(move || running.run())?;
        Ok(dispatcher)
    }

    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.filled.notify_one();
    }

    pub fn has_room_for(&self, records: usize) -> bool {
        self.fits(&self.queue.lock(), records)
    }

    fn fits(&self, queue: &Queue, records: usize) -> bool {
        self.producer.in_flight_count() as usize + queue.records + records <= self.max_records
    }

    /// Takes all of it or none.
    pub fn submit(&self, parcel: Parcel) -> Result<(), PublishError> {
        let mut queue = self.queue.lock();
        if !self.fits(&queue, parcel.records.len()) {
            return Err(PublishError::Full);
        }
        parcel.countdown.pending.store(parcel.records.len(), Ordering::Release);
        queue.records += parcel.records.len();
        queue.parcels.push(parcel);
        if queue.parcels.len() == 1 || queue.records >= FULL_WAVE {
            self.filled.notify_one();
        }
        Ok(())
    }

    fn run(&self) {
        let mut paused_until = Instant::now();
        loop {
            let mut queue = self.queue.lock();
            self.filled.wait_while_until(&mut queue, |queue| queue.records < FULL_WAVE, paused_until);
            self.filled.wait_while(&mut queue, |queue| queue.parcels.is_empty() && !queue.is_closed);
            if queue.is_closed {
                return;
            }
            let (started, parcels, records) = (Instant::now(), std::mem::take(&mut queue.parcels), queue.records);
            drop(queue);
            let partitions = self.send(&parcels);
            // Only now, so that they are counted all the way.
            self.queue.lock().records -= records;
            let pause = PAUSE_PER_PARTITION * partitions + PAUSE_PER_RECORD * records as u32;
            paused_until = started + pause.min(LONGEST_PAUSE);
        }
    }

    /// Returns how many partitions they were for.
    fn send(&self, parcels: &[Parcel]) -> u32 {
        let mut groups = Vec::<Vec<(&Parcel, Record)>>::new();
        for parcel in parcels {
            for record in &parcel.records {
                groups.resize_with(groups.len().max(usize::from(record.group) + 1), Vec::new);
                groups[usize::from(record.group)].push((parcel, record.clone()));
            }
        }
        let (now_ms, mut ahead) = (now_ms(), groups.iter().flatten().skip(PREFETCH_DISTANCE));
        for (parcel, Record { topic, key, value, partition, .. }) in groups.iter().flatten() {
            if let Some((parcel, Record { value: Some(value), .. })) = ahead.next() {
                // Its key follows it.
                let ends = parcel.slice(value).as_ptr_range();
                [ends.start, ends.end].into_iter().for_each(branches::prefetch_read_data::<u8, 0>);
            }
            let topic = str::from_utf8(parcel.slice(topic)).expect("it was given as text");
            let mut record = BaseRecord::with_opaque_to(topic, parcel.countdown.clone()).timestamp(now_ms);
            [record.key, record.payload] = [key, value].map(|range| range.as_ref().map(|range| parcel.slice(range)));
            record.partition = *partition;
            if let Err((error, _)) = self.producer.send(record) {
                parcel.countdown.settle(Some(&error));
            }
        }
        groups.iter().filter(|group| !group.is_empty()).count() as u32
    }
}
