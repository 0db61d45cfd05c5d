//! Times events by their partitions' cursors: the nth record sent to a partition is committed once its cursor has
//! moved by n.

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde::Serialize;

/// What one tick of the schedule has sent, of one kind.
pub struct Sent {
    /// From the start of the schedule.
    pub scheduled: Duration,
    /// Whether its events are live and within the window.
    pub is_timed: bool,
    /// How many go to each partition.
    pub records: Vec<u32>,
}

struct Pending {
    next_offset: i64,
    scheduled: Duration,
    timed: u32,
}

#[derive(Clone, Copy, Serialize)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

/// How many took each whole number of milliseconds.
#[derive(Default)]
pub struct Histogram(BTreeMap<u64, u64>);

impl Histogram {
    pub fn add(&mut self, latency: Duration, count: u32) {
        *self.0.entry(latency.as_millis() as u64).or_default() += u64::from(count);
    }

    /// `None` if it is empty.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let total: u64 = self.0.values().sum();
        let at = |percent: u64| {
            let mut below = 0;
            let reaches = |&(_, count): &(&u64, &u64)| {
                below += count;
                below * 100 >= total * percent
            };
            self.0.iter().find(reaches).map(|(&ms, _)| ms)
        };
        Some(Percentiles { p50: at(50)?, p99: at(99)?, max: at(100)? })
    }
}

pub struct Latencies {
    sent: mpsc::Receiver<Sent>,
    /// For each partition, the offset after its last record sent, and the ticks whose records are not all committed.
    partitions: Vec<(i64, VecDeque<Pending>)>,
    last_commit: Instant,
    /// The hot vehicle's.
    watched_partition: usize,
    pub all: Histogram,
    pub of_watched: Histogram,
    /// By the second of the schedule in which they were due.
    pub by_second: BTreeMap<u64, Histogram>,
}

impl Latencies {
    pub fn new(cursors: &[i64], watched_partition: usize) -> (Self, mpsc::Sender<Sent>) {
        let ((sender, sent), (all, of_watched, by_second)) = (mpsc::channel(), Default::default());
        let partitions = cursors.iter().map(|&cursor| (cursor, VecDeque::new())).collect();
        (Self { sent, partitions, last_commit: Instant::now(), watched_partition, all, of_watched, by_second }, sender)
    }

    /// `now` is from the start of the schedule.
    pub fn note(&mut self, cursors: &[i64], now: Duration) {
        for Sent { scheduled, is_timed, records } in self.sent.try_iter() {
            for ((total, pending), count) in self.partitions.iter_mut().zip(records).filter(|&(_, count)| count > 0) {
                *total += i64::from(count);
                pending.push_back(Pending { next_offset: *total, scheduled, timed: if is_timed { count } else { 0 } });
            }
        }
        for (partition, ((_, pending), &cursor)) in self.partitions.iter_mut().zip(cursors).enumerate() {
            while let Some(Pending { scheduled, timed, .. }) =
                pending.pop_front_if(|oldest| oldest.next_offset <= cursor)
            {
                self.last_commit = Instant::now();
                if timed > 0 {
                    let histograms = [&mut self.all, self.by_second.entry(scheduled.as_secs()).or_default()];
                    let watched = (partition == self.watched_partition).then_some(&mut self.of_watched);
                    histograms.into_iter().chain(watched).for_each(|histogram| histogram.add(now - scheduled, timed));
                }
            }
        }
    }

    pub fn is_settled(&self) -> bool {
        self.partitions.iter().all(|(_, pending)| pending.is_empty())
    }

    pub fn is_stuck(&self, patience: Duration) -> bool {
        self.last_commit.elapsed() > patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_timed_from_its_schedule_until_the_cursor_has_passed_its_request() {
        let ((mut latencies, sent), at) = (Latencies::new(&[0, 7], 1), Duration::from_millis);
        for (ms, is_timed, records) in [(0, false, [500, 0]), (10, true, [98, 1]), (20, true, [0, 1])] {
            sent.send(Sent { scheduled: at(ms), is_timed, records: records.into() }).unwrap();
        }
        for (ms, cursors) in [(30, [597, 7]), (50, [598, 7]), (110, [598, 8]), (920, [598, 9])] {
            assert!(latencies.all.percentiles().is_none() || ms > 50);
            latencies.note(&cursors, at(ms));
        }
        let Percentiles { p50, p99, max } = latencies.all.percentiles().unwrap();
        assert_eq!((p50, p99, max, latencies.is_settled()), (40, 100, 900, true));
        assert_eq!(latencies.of_watched.percentiles().unwrap().p50, 100);
    }
}
