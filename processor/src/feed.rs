//! The bounded queue of batches between the reader and one partition's worker.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

const MAX_BATCH_BYTES: usize = 2 << 20;
/// One waits for a lane, and one fills.
const MAX_BATCHES: usize = 2;
/// A full feed holds up the reader, which costs nothing, rather than pausing, which discards what was
/// fetched. Only a worker that takes nothing for this long is paused, so that the others go on.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Record<'a> {
    pub offset: i64,
    /// Kafka's own timestamp.
    pub timestamp_ms: i64,
    pub payload: &'a [u8],
}

impl Record<'_> {
    /// Stored, so it must never change.
    pub fn hash(&self) -> i64 {
        murmur2::murmur64a(self.payload, self.timestamp_ms as u64) as i64
    }
}

/// Consecutive records of one partition, still encoded.
#[derive(Debug, Default)]
pub struct Records {
    payloads: Vec<u8>,
    /// Offset, timestamp, and the end of the payload.
    index: Vec<(i64, i64, usize)>,
}

impl Records {
    pub fn push(&mut self, record: &Record<'_>) {
        self.payloads.extend_from_slice(record.payload);
        self.index.push((record.offset, record.timestamp_ms, self.payloads.len()));
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Record<'_>> + ExactSizeIterator {
        self.index.iter().enumerate().map(|(place, &(offset, timestamp_ms, end))| {
            let start = place.checked_sub(1).map_or(0, |previous| self.index[previous].2);
            Record { offset, timestamp_ms, payload: &self.payloads[start..end] }
        })
    }

    pub fn next_offset(&self) -> Option<i64> {
        self.index.last().map(|(offset, ..)| offset + 1)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Position {
    /// The worker wants nothing.
    #[default]
    Stopped,
    /// The worker wants records from this offset, and Kafka's client is somewhere else.
    Wanted(i64),
    /// The client delivers in order, and this is the lowest offset not yet delivered.
    Reading(i64),
}

#[derive(Default)]
struct Inbox {
    position: Position,
    /// Each with the time at which it falls due.
    batches: VecDeque<(Instant, Records)>,
    done: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchRule {
    pub max_records: usize,
    pub wait: Duration,
    pub first_tick: Instant,
}

impl BatchRule {
    /// All partitions go by one clock, so that their batches can share a transaction.
    fn next_tick(self) -> Instant {
        let now = Instant::now();
        now + self.wait - Duration::from_nanos(((now - self.first_tick).as_nanos() % self.wait.as_nanos()) as u64)
    }

    fn is_full(self, (_, records): &(Instant, Records)) -> bool {
        records.index.len() >= self.max_records || records.payloads.len() >= MAX_BATCH_BYTES
    }
}

/// What the reader must do for a feed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Pause,
    Seek(i64),
}

/// Lives from one assignment of a partition to its revocation.
pub struct Feed {
    pub partition: i32,
    /// Cancelled when the worker is to finish its open batch and return.
    pub revoked: CancellationToken,
    rule: BatchRule,
    inbox: Mutex<Inbox>,
    filled: Notify,
    emptied: Condvar,
}

/// The worker's side.
impl Feed {
    /// Forgets what was read, and reads from `offset`.
    pub fn start_at(&self, offset: i64) {
        self.reset(Position::Wanted(offset));
    }

    /// Forgets what was read, and pauses the partition.
    pub fn stop(&self) {
        self.reset(Position::Stopped);
    }

    fn reset(&self, position: Position) {
        let mut inbox = self.inbox.lock();
        inbox.position = position;
        inbox.batches.clear();
        self.emptied.notify_one();
    }

    /// Returns when a batch is full or has waited long enough. It goes on growing until it is taken.
    pub async fn batch_due(&self) {
        loop {
            let oldest = self.inbox.lock().batches.front().map(|batch| (batch.0, self.rule.is_full(batch)));
            match oldest {
                None => self.filled.notified().await,
                Some((_, true)) => return,
                Some((due, false)) => {
                    if due <= Instant::now()
                        || tokio::time::timeout_at(due.into(), self.filled.notified()).await.is_err()
                    {
                        return;
                    }
                }
            }
        }
    }

    /// How many records the oldest batch has so far.
    pub fn batch_size(&self) -> usize {
        self.inbox.lock().batches.front().map_or(0, |(_, records)| records.index.len())
    }

    /// The oldest batch, which may be empty.
    pub fn take(&self) -> Records {
        let batch = self.inbox.lock().batches.pop_front();
        self.emptied.notify_one();
        batch.map(|(_, records)| records).unwrap_or_default()
    }

    /// Lets the group's offset move to `next_offset`. Call it only after the database has committed.
    pub fn mark_done(&self, next_offset: i64) {
        self.inbox.lock().done = Some(next_offset);
    }

    pub fn done(&self) -> Option<i64> {
        self.inbox.lock().done
    }
}

/// The reader's side.
impl Feed {
    pub(crate) fn new(partition: i32, rule: BatchRule) -> Self {
        let (revoked, inbox, filled, emptied) = Default::default();
        Self { partition, revoked, rule, inbox, filled, emptied }
    }

    fn has_room(&self, inbox: &Inbox) -> bool {
        inbox.batches.len() < MAX_BATCHES || inbox.batches.back().is_some_and(|batch| !self.rule.is_full(batch))
    }

    /// Takes the record only if it continues the worker's sequence. One that finds no room is read again later.
    pub(crate) fn offer(&self, record: &Record<'_>) {
        let mut inbox = self.inbox.lock();
        if !self.has_room(&inbox) && matches!(inbox.position, Position::Reading(_)) {
            self.emptied.wait_while_for(&mut inbox, |inbox| !self.has_room(inbox), PATIENCE);
        }
        let Position::Reading(next) = inbox.position else { return };
        if record.offset < next {
            return;
        }
        if !self.has_room(&inbox) {
            inbox.position = Position::Wanted(next);
            return;
        }
        inbox.position = Position::Reading(record.offset + 1);
        let begins = inbox.batches.back().is_none_or(|batch| self.rule.is_full(batch));
        if begins {
            inbox.batches.push_back((self.rule.next_tick(), Records::default()));
        }
        let batch = inbox.batches.back_mut().expect("one was just made if there was none");
        batch.1.push(record);
        if begins || self.rule.is_full(batch) {
            self.filled.notify_one();
        }
    }

    pub(crate) fn need(&self) -> Need {
        let inbox = self.inbox.lock();
        match inbox.position {
            Position::Reading(_) => Need::Nothing,
            Position::Wanted(offset) if self.has_room(&inbox) => Need::Seek(offset),
            Position::Wanted(_) | Position::Stopped => Need::Pause,
        }
    }

    /// The client now stands at `offset`, which helps only if the worker still wants that.
    pub(crate) fn sought(&self, offset: i64) {
        let mut inbox = self.inbox.lock();
        if inbox.position == Position::Wanted(offset) {
            inbox.position = Position::Reading(offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed() -> Feed {
        Feed::new(0, BatchRule { max_records: 2, wait: Duration::from_millis(1), first_tick: Instant::now() })
    }

    fn offer(feed: &Feed, offsets: &[i64]) {
        offsets.iter().for_each(|&offset| feed.offer(&Record { offset, timestamp_ms: 0, payload: b"x" }));
    }

    fn taken(feed: &Feed) -> Vec<i64> {
        feed.take().iter().map(|record| record.offset).collect()
    }

    #[test]
    fn records_from_before_a_seek_never_reach_the_worker() {
        let feed = feed();
        offer(&feed, &[0]);
        feed.start_at(5);
        offer(&feed, &[9]);
        feed.start_at(3);
        feed.sought(5);
        offer(&feed, &[5]);
        assert_eq!(feed.need(), Need::Seek(3));
        feed.sought(3);
        offer(&feed, &[2, 3, 3, 6]);
        assert_eq!(taken(&feed), [3, 6]);
    }

    #[test]
    fn a_stuck_worker_is_paused_and_loses_nothing() {
        let feed = feed();
        feed.start_at(0);
        feed.sought(0);
        offer(&feed, &[0, 1, 2, 3, 4, 5]);
        assert_eq!(feed.need(), Need::Pause);
        assert_eq!(taken(&feed), [0, 1]);
        assert_eq!(feed.need(), Need::Seek(4));
        assert_eq!(taken(&feed), [2, 3]);
    }
}
