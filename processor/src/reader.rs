//! The group member: one thread that polls Kafka, fills the feeds, and starts and ends their workers.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use wayfold_service::kafka::client_config;
use wayfold_service::metrics::METRICS;
use wayfold_service::{Config, Health};

use crate::feed::{BatchRule, Feed, Need, Record};

/// How often the feeds' needs are met.
const TURN: Duration = Duration::from_millis(25);
/// Reading the clock for every record would cost as much as copying it.
const RECORDS_PER_CLOCK_READ: usize = 256;
const SEEK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long revoked workers have to finish their open batches.
const HANDOVER: Duration = Duration::from_secs(10);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);
const STUCK: Duration = Duration::from_secs(300);

type Work = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Assigned {
    feed: Arc<Feed>,
    worker: JoinHandle<()>,
    paused: bool,
    stored: Option<i64>,
}

struct Member {
    topic: String,
    rule: BatchRule,
    runtime: Handle,
    work: Box<dyn Fn(Arc<Feed>) -> Work + Send + Sync>,
    /// Locked by the polling thread alone, on which the rebalance callback runs too.
    assigned: Mutex<BTreeMap<i32, Assigned>>,
    shutdown: CancellationToken,
}

/// Joins the group, and runs `work` for each partition that it assigns, until `shutdown`.
pub async fn consume<W: Future<Output = ()> + Send + 'static>(
    config: &Config,
    health: &Health,
    shutdown: CancellationToken,
    work: impl Fn(Arc<Feed>) -> W + Send + Sync + 'static,
) -> Result<()> {
    let member = Member {
        topic: config.kafka.topic.clone(),
        rule: BatchRule {
            max_records: config.processor.batch_events.get(),
            wait: config.processor.batch_wait,
            first_tick: Instant::now(),
        },
        runtime: Handle::current(),
        work: Box::new(move |feed| Box::pin(work(feed))),
        assigned: Mutex::default(),
        shutdown,
    };
    let session_ms = config.processor.session_timeout.as_millis();
    let consumer: BaseConsumer<Member> = client_config(&config.kafka)?
        .set("group.id", &config.kafka.group)
        // With this protocol the client sets the session timeout, so a takeover is quick on any cluster.
        .set("group.protocol", "classic")
        .set("partition.assignment.strategy", "cooperative-sticky")
        .set("session.timeout.ms", session_ms.to_string())
        .set("heartbeat.interval.ms", (session_ms / 5).min(1000).to_string())
        // Commits only what `store_offsets` was given, and does so once more when a partition is revoked.
        .set("enable.auto.commit", "true")
        .set("enable.auto.offset.store", "false")
        .set("auto.commit.interval.ms", "1000")
        .set("auto.offset.reset", "error")
        .set("check.crcs", "true")
        // Without a least size, the broker would answer a fetch for every request that it takes.
        .set("fetch.min.bytes", "131072")
        .set("fetch.wait.max.ms", "25")
        .set("fetch.queue.backoff.ms", "5")
        // Twice the gateway's batch, so that each fetch serves every partition and a backlog starves none.
        // No larger, because a fetched record takes about ten times its size in the client's queue.
        .set("max.partition.fetch.bytes", "131072")
        .set("queued.min.messages", "20000")
        .create_with_context(member)?;
    consumer.subscribe(&[&config.kafka.topic])?;

    let last_turn = Arc::new(Mutex::new(Instant::now()));
    let watched = last_turn.clone();
    health.dead_when(move || (watched.lock().elapsed() > STUCK).then(|| "the Kafka reader is stuck".into()));
    let (finished, outcome) = tokio::sync::oneshot::channel();
    let (left, leaving) = tokio::sync::oneshot::channel::<()>();
    std::thread::Builder::new().name("kafka-reader".into()).spawn(move || {
        let outcome = poll(&consumer, &last_turn);
        let member = consumer.context();
        let all = member.assigned.lock().keys().copied().collect();
        member.hand_over(&consumer, all, HANDOVER);
        finished.send(outcome).ok();
        drop((consumer, left));
    })?;
    let outcome = outcome.await?;
    // Closing waits for the coordinator without a limit. Our work is in the database either way.
    if tokio::time::timeout(LEAVE_TIMEOUT, leaving).await.is_err() {
        tracing::warn!("Kafka did not confirm that we left the group");
    }
    outcome
}

fn poll(consumer: &BaseConsumer<Member>, last_turn: &Mutex<Instant>) -> Result<()> {
    let member = consumer.context();
    while !member.shutdown.is_cancelled() {
        let turn = Instant::now();
        *last_turn.lock() = turn;
        member.assigned.lock().values_mut().for_each(|assigned| member.serve(consumer, assigned));
        for count in 1.. {
            // Without a timeout the client spares itself a look at the clock.
            match consumer.poll(Duration::ZERO).or_else(|| consumer.poll(TURN)) {
                Some(Ok(message)) => {
                    if let Some(assigned) = member.assigned.lock().get(&message.partition()) {
                        assigned.feed.offer(&Record {
                            offset: message.offset(),
                            timestamp_ms: message.timestamp().to_millis().unwrap_or(0),
                            payload: message.payload().unwrap_or_default(),
                        });
                    }
                }
                Some(Err(error)) => survive(error)?,
                None => break,
            }
            if (count < RECORDS_PER_CLOCK_READ || count % RECORDS_PER_CLOCK_READ == 0) && turn.elapsed() > TURN {
                break;
            }
        }
    }
    Ok(())
}

/// Lets pass the errors from which the client recovers by itself, and which it has logged.
fn survive(error: KafkaError) -> Result<()> {
    match error {
        KafkaError::MessageConsumptionFatal(code) => bail!("the Kafka consumer failed: {code}"),
        // The client names no partition and will not read it again. A claim finds out which it is.
        KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset) => {
            bail!("Kafka no longer has the next record of a partition; start the processor again to see which")
        }
        // The client would fetch it again for ever, or skip it.
        KafkaError::MessageConsumption(
            code @ (RDKafkaErrorCode::BadMessage | RDKafkaErrorCode::BadCompression | RDKafkaErrorCode::NotImplemented),
        ) => bail!("Kafka sent a batch that cannot be read ({code}); a broker's log may be damaged"),
        _ => Ok(()),
    }
}

impl Member {
    fn list(&self, partition: i32, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition, offset).expect("no offset of ours is negative");
        list
    }

    /// A step that fails is tried again in the next turn.
    fn serve(&self, consumer: &BaseConsumer<Self>, assigned: &mut Assigned) {
        let partition = assigned.feed.partition;
        match assigned.feed.need() {
            Need::Pause if !assigned.paused => {
                assigned.paused = consumer.pause(&self.list(partition, Offset::Invalid)).is_ok();
            }
            // Always seeks after resuming, so that nothing rests on where the client thinks it paused.
            Need::Seek(offset) => {
                assigned.paused = false;
                let resumed = consumer.resume(&self.list(partition, Offset::Invalid));
                match resumed.and_then(|()| consumer.seek(&self.topic, partition, Offset::Offset(offset), SEEK_TIMEOUT))
                {
                    Ok(()) => assigned.feed.sought(offset),
                    Err(error) => tracing::debug!(partition, %error, "cannot seek yet"),
                }
            }
            Need::Pause | Need::Nothing => {}
        }
        self.store_offset(consumer, assigned);
    }

    fn store_offset(&self, consumer: &BaseConsumer<Self>, assigned: &mut Assigned) {
        if let Some(done) = assigned.feed.done().filter(|&done| Some(done) != assigned.stored)
            && consumer.store_offsets(&self.list(assigned.feed.partition, Offset::Offset(done))).is_ok()
        {
            assigned.stored = Some(done);
        }
    }

    fn take_on(&self, partitions: Vec<i32>) {
        for partition in partitions {
            let feed = Arc::new(Feed::new(partition, self.rule));
            let worker = self.runtime.spawn((self.work)(feed.clone()));
            self.assigned.lock().insert(partition, Assigned { feed, worker, paused: false, stored: None });
            METRICS.processor_partitions.add(1, &[]);
        }
    }

    /// Gives the workers `grace` to finish, and then ends them. The fence makes either safe.
    fn hand_over(&self, consumer: &BaseConsumer<Self>, partitions: Vec<i32>, grace: Duration) {
        let leaving: Vec<_> =
            partitions.iter().filter_map(|partition| self.assigned.lock().remove(partition)).collect();
        leaving.iter().for_each(|assigned| assigned.feed.revoked.cancel());
        let deadline = Instant::now() + grace;
        for mut assigned in leaving {
            while !assigned.worker.is_finished() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            assigned.worker.abort();
            self.store_offset(consumer, &mut assigned);
            METRICS.processor_partitions.add(-1, &[]);
        }
    }
}

impl ClientContext for Member {}

impl ConsumerContext for Member {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, change: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions: Vec<_> = list.elements().iter().map(|element| element.partition()).collect();
        let outcome = if change == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            if !partitions.is_empty() && !self.shutdown.is_cancelled() {
                tracing::info!(?partitions, "assigned");
                self.take_on(partitions);
            }
            // Nothing is taken until the worker has said where to start. The beginning is always in range.
            list.set_all_offsets(Offset::Beginning).and_then(|()| consumer.incremental_assign(list))
        } else {
            let lost = consumer.assignment_lost();
            tracing::info!(?partitions, lost, "revoked");
            self.hand_over(consumer, partitions, if lost { Duration::ZERO } else { HANDOVER });
            consumer.incremental_unassign(list)
        };
        if let Err(error) = outcome {
            tracing::error!(%error, "the rebalance failed");
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        match result {
            Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => {}
            Err(error) => tracing::warn!(%error, "offsets were not committed; some records may be read again"),
        }
    }
}
