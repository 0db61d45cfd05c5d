//! Where a newly claimed partition is read from.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};
use wayfold_service::config::Kafka;
use wayfold_service::kafka::{ASK_TIMEOUT, client_config, describe};
use wayfold_store::{Claim, Setup, Topic};

use crate::Records;

/// Where work begins, and the proof that Kafka's offsets still mean what they meant.
pub struct Start {
    pub offset: i64,
    /// The offset and hash of the last committed record, until it has been read again.
    witness: Option<(i64, i64)>,
}

impl Start {
    pub fn read_from(&self) -> i64 {
        self.witness.map_or(self.offset, |(offset, _)| offset.min(self.offset))
    }

    /// Whether Kafka has yet to show the witness, with nothing to replay before it.
    pub fn awaits_witness(&self) -> bool {
        self.read_from() < self.offset
    }

    /// Lets no record from the cursor on pass before the witness has. A log that lost its end and has grown
    /// again looks sound by its offsets alone, and reading on would skip its new records.
    pub fn check(&mut self, records: Records) -> Result<Records> {
        let Some((offset, hash)) = self.witness else { return Ok(records) };
        let Some(found) = records.iter().find(|record| record.offset >= offset) else { return Ok(records) };
        ensure!(
            (found.offset, found.hash()) == (offset, hash),
            "Kafka's record at offset {offset} is not the one that was committed: its log has lost records; \
             see `wayfold accept-gap`"
        );
        self.witness = None;
        let mut wanted = Records::default();
        records.iter().filter(|record| record.offset >= self.offset).for_each(|record| wanted.push(&record));
        Ok(wanted)
    }
}

/// Asks Kafka questions in the group's name, without being a member.
pub struct Offsets(BaseConsumer);

impl Offsets {
    pub fn new(config: &Kafka) -> Result<Self> {
        Ok(Self(client_config(config)?.set("group.id", &config.group).set("enable.auto.commit", "false").create()?))
    }

    /// Blocks. `done` is how far this assignment has come, which is newer than the group's offset.
    pub fn start(&self, setup: &Setup, claim: &Claim, done: Option<i64>) -> Result<Start> {
        let (partition, cursor) = (claim.partition, claim.next_offset);
        // Nothing else serves this client's queue of errors.
        while self.0.poll(Duration::ZERO).is_some() {}
        let name = &setup.topic.name;
        let found = describe(self.0.client(), name)?;
        setup.check_topic(&Topic { name: name.clone(), id: found.id, partitions: found.partitions })?;
        let log = self.0.fetch_watermarks(name, partition, ASK_TIMEOUT).context("cannot ask Kafka for its offsets")?;
        let group = if done.is_some() { done } else { self.committed(name, partition)? };
        let offset = start(cursor, group.into_iter().chain(claim.replaying_at).min(), log)?;
        Ok(Start { offset, witness: claim.last_record.filter(|_| log.0 < cursor).map(|hash| (cursor - 1, hash)) })
    }

    /// Blocks.
    pub fn log_end(&self, topic: &str, partition: i32) -> Result<i64> {
        while self.0.poll(Duration::ZERO).is_some() {}
        Ok(self.0.fetch_watermarks(topic, partition, ASK_TIMEOUT)?.1)
    }

    fn committed(&self, topic: &str, partition: i32) -> Result<Option<i64>> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        let list = self.0.committed_offsets(list, ASK_TIMEOUT).context("cannot ask Kafka for the group's offset")?;
        let entry = list.find_partition(topic, partition).context("Kafka left the partition out")?;
        entry.error()?;
        Ok(if let Offset::Offset(offset) = entry.offset() { Some(offset) } else { None })
    }
}

/// The lower of the two: a restored database regains its events, and a rewind of the group is honoured.
fn start(cursor: i64, group: Option<i64>, (first, end): (i64, i64)) -> Result<i64> {
    ensure!(
        first <= cursor,
        "Kafka has deleted offsets {cursor} to {}, which the database never received; see `wayfold accept-gap`",
        first - 1
    );
    ensure!(
        cursor <= end,
        "the database has read up to offset {cursor}, but Kafka's log now ends at {end}; see `wayfold accept-gap`"
    );
    Ok(group.unwrap_or(cursor).clamp(first, cursor))
}

#[cfg(test)]
mod tests {
    use super::start;

    #[test]
    fn reading_starts_at_the_lower_offset_that_kafka_still_has() {
        assert_eq!(start(50, None, (10, 99)).unwrap(), 50);
        assert_eq!(start(50, Some(80), (10, 99)).unwrap(), 50);
        assert_eq!(start(50, Some(20), (10, 99)).unwrap(), 20);
        assert_eq!(start(50, Some(0), (10, 99)).unwrap(), 10);
    }

    #[test]
    fn a_cursor_outside_the_log_is_never_skipped_over() {
        assert!(start(5, Some(50), (10, 99)).unwrap_err().to_string().contains("deleted offsets 5 to 9"));
        assert!(start(100, Some(50), (10, 99)).unwrap_err().to_string().contains("ends at 99"));
    }
}
