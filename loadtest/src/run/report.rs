//! What a run's samples say. No I/O.

use std::time::Duration;

use serde::Serialize;

use super::latency::{Histogram, Latencies, Percentiles};
use super::sender::{Receipt, Schedule};
use super::tally::Tally;
use crate::meter::Costs;
use crate::output::Panel;

/// A burst is over once no second's p99 reaches this.
const RECOVERED_MS: u64 = 500;

/// One for each second of the schedule, and on until all has been applied.
pub struct Sample {
    pub at: Duration,
    pub tally: Tally,
    /// Events that are due by the schedule and not committed, whether or not they could be sent.
    pub lag: i64,
    pub processor_bytes: u64,
}

#[derive(Serialize)]
struct Debts {
    lag: i64,
    unflushed: i64,
    late_waiting: i64,
    spells_waiting: i64,
}

#[derive(Serialize)]
struct Burst {
    /// Both are from the burst's end.
    recovered_after_s: u64,
    applied_after_s: u64,
}

#[derive(Serialize)]
pub struct Report {
    /// Live ones that were committed, and late ones that were applied.
    events_per_s: f64,
    /// Records that were committed, of which the late ones may still wait.
    ingested_per_s: f64,
    late_applied_per_s: f64,
    /// Of live events, from their scheduled send to their commit.
    latency_ms: Option<Percentiles>,
    /// Of those on the hot vehicle's partition, whether or not it sends.
    neighbour_latency_ms: Option<Percentiles>,
    api_latency_ms: Option<Percentiles>,
    pub lost: i64,
    /// Requests that got 429 or 503, and were sent again.
    retries: u64,
    at_start: Debts,
    at_end: Debts,
    burst: Option<Burst>,
    #[serde(flatten)]
    costs: Costs,
    track_bytes_per_event: Option<f64>,
    /// Of the gateway's memory, for each device that has logged in and is idle.
    connection_bytes: Option<u64>,
}

pub struct Observed {
    pub samples: Vec<Sample>,
    pub latencies: Latencies,
    pub api_latencies: Histogram,
    pub receipt: Receipt,
}

impl Sample {
    fn debts(&self) -> Debts {
        let Self { tally, lag, .. } = self;
        Debts {
            lag: *lag,
            unflushed: tally.unflushed,
            late_waiting: tally.late_waiting(),
            spells_waiting: tally.spells_waiting,
        }
    }
}

impl Observed {
    /// The samples at the window's two ends.
    fn edges(&self, schedule: &Schedule) -> [&Sample; 2] {
        [schedule.warm_up, schedule.warm_up + schedule.length]
            .map(|edge| self.samples.iter().find(|sample| sample.at >= edge).expect("the whole window was sampled"))
    }

    pub fn events(&self, schedule: &Schedule) -> u64 {
        let [first, last] = self.edges(schedule);
        (last.tally.applied() - first.tally.applied()) as u64
    }

    pub fn report(
        &self,
        schedule: &Schedule,
        costs: Costs,
        track_bytes_per_event: Option<f64>,
        connection_bytes: Option<u64>,
    ) -> Report {
        let [first, last] = self.edges(schedule);
        let per_s = |count: fn(&Tally) -> i64| {
            ((count(&last.tally) - count(&first.tally)) as f64 / (last.at - first.at).as_secs_f64()).round()
        };
        Report {
            events_per_s: per_s(Tally::applied),
            ingested_per_s: per_s(|tally| tally.cursors.iter().sum()),
            late_applied_per_s: per_s(Tally::corrected),
            latency_ms: self.latencies.all.percentiles(),
            neighbour_latency_ms: self.latencies.of_watched.percentiles(),
            api_latency_ms: self.api_latencies.percentiles(),
            lost: self.receipt.acknowledged - self.samples.last().map_or(0, |sample| sample.tally.applied()),
            retries: self.receipt.retries,
            at_start: first.debts(),
            at_end: last.debts(),
            burst: (schedule.late_span.end < schedule.warm_up + schedule.length)
                .then(|| self.burst(schedule.late_span.end)),
            costs,
            track_bytes_per_event,
            connection_bytes,
        }
    }

    fn p99_by_second(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.latencies.by_second.iter().filter_map(|(&second, histogram)| Some((second, histogram.percentiles()?.p99)))
    }

    fn burst(&self, end: Duration) -> Burst {
        let last_slow = self.p99_by_second().rfind(|&(_, p99)| p99 >= RECOVERED_MS).map(|(second, _)| second);
        let last_waiting = self.samples.iter().rfind(|sample| sample.tally.late_waiting() > 0).map(|s| s.at.as_secs());
        let [recovered_after_s, applied_after_s] =
            [last_slow, last_waiting].map(|last| last.map_or(0, |second| (second + 1).saturating_sub(end.as_secs())));
        Burst { recovered_after_s, applied_after_s }
    }

    /// Against the seconds of the schedule.
    pub fn panels(&self) -> Vec<Panel> {
        let panel = |title: &str, points| Panel { title: title.into(), points, names: Vec::new() };
        let each =
            |value: fn(&Sample) -> i64| self.samples.iter().map(|s| (s.at.as_secs_f64(), value(s) as f64)).collect();
        let rate = |pair: &[Sample]| {
            let applied = (pair[1].tally.applied() - pair[0].tally.applied()) as f64;
            (pair[1].at.as_secs_f64(), applied / (pair[1].at - pair[0].at).as_secs_f64())
        };
        let panels = [
            panel("Events applied each second", self.samples.windows(2).map(rate).collect()),
            panel(
                "p99 of each second's live events, in ms",
                self.p99_by_second().map(|(x, y)| (x as f64, y as f64)).collect(),
            ),
            panel("Late events waiting", each(|sample| sample.tally.late_waiting())),
            panel("The processor's peak memory, in MB", each(|sample| sample.processor_bytes as i64 / 1_000_000)),
        ];
        panels.into_iter().filter(|panel| panel.points.iter().any(|&(_, y)| y > 0.0)).collect()
    }
}
