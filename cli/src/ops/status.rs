//! `wayfold status`: how the pipeline stands, and what looks wrong.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::task::block_in_place;
use wayfold_service::kafka::{Scanned, Scanner};
use wayfold_service::{Config, now_ms};
use wayfold_store::{PartitionState, Queues};

use super::gap::{Gap, gaps};
use super::{Finding, Tool, events_topic, open};
use crate::output::table;

/// An idle owner passes the fence every 5 s.
const MAX_UNSEEN_S: i64 = 15;
pub const MAX_LAG_S: i64 = 60;
const MAX_QUEUE_AGE_S: i64 = 300;
/// The noisiest vehicles are looked for among each partition's last records, if those are this young.
const SAMPLE_RECORDS: i64 = 5_000;
const SAMPLE_MS: i64 = 60_000;
const NOISIEST: usize = 5;
/// More than a device's backlog comes to, over the sample's time.
const FLOOD_PER_S: f64 = 100.0;
const COLUMNS: [&str; 8] =
    ["partition", "owner", "epoch", "lag_events", "lag_s", "unflushed_records", "corrections", "replaying_at"];

#[derive(clap::Args)]
pub struct Status {}

#[derive(Serialize)]
struct Standing {
    #[serde(flatten)]
    state: PartitionState,
    /// All three are unknown while Kafka cannot be read.
    gap: Option<Gap>,
    lag_events: Option<i64>,
    /// The age of the first record that is not committed.
    lag_s: Option<i64>,
}

#[derive(Serialize)]
struct Noise {
    vehicle_id: String,
    partition: i32,
    events_per_s: f64,
}

impl Standing {
    fn problem(&self) -> Option<String> {
        let PartitionState { unseen_s, failed_corrections, correction_age_s, .. } = self.state;
        Some(match self.gap {
            Some(Gap::Deleted) => "Kafka has deleted records that were never read; see `wayfold accept-gap`".into(),
            Some(_) => "Kafka has lost the end of its log; see `wayfold accept-gap`".into(),
            _ if unseen_s.is_none_or(|unseen| unseen > MAX_UNSEEN_S) => "no processor is at work".into(),
            _ if self.lag_s > Some(MAX_LAG_S) => format!("over {MAX_LAG_S} s behind"),
            _ if failed_corrections > 0 => "a refold has failed; see correction.fault".into(),
            _ if correction_age_s > Some(MAX_QUEUE_AGE_S) => format!("late data has waited over {MAX_QUEUE_AGE_S} s"),
            _ => return None,
        })
    }
}

fn problems(partitions: &[Standing], queues: &Queues, noisiest: &[Noise], quarantined: &[Value]) -> Vec<String> {
    let mut by_problem = BTreeMap::<_, Vec<_>>::new();
    for (problem, standing) in partitions.iter().filter_map(|standing| Some((standing.problem()?, standing))) {
        by_problem.entry(problem).or_default().push(standing.state.partition.to_string());
    }
    let mut problems: Vec<_> =
        by_problem.iter().map(|(problem, numbers)| format!("partition {}: {problem}", numbers.join(", "))).collect();
    for (age_s, what) in [(queues.outbox_age_s, "a notice"), (queues.driver_age_s, "a driver")] {
        let too_long = age_s.filter(|&age_s| age_s > MAX_QUEUE_AGE_S);
        problems.extend(too_long.map(|age_s| format!("{what} has waited {age_s} s for a worker")));
    }
    if queues.undeliverable > 0 {
        problems.push(format!("{} notices could not be delivered", queues.undeliverable));
    }
    let is_free = |noise: &&Noise| quarantined.iter().all(|entry| entry["vehicle_id"] != noise.vehicle_id);
    let floods = noisiest.iter().filter(|noise| noise.events_per_s > FLOOD_PER_S).filter(is_free);
    problems.extend(floods.map(|noise| format!("{:?} sends {} events/s", noise.vehicle_id, noise.events_per_s)));
    problems
}

fn measure_lag(scanner: &Scanner, partitions: &mut [Standing]) -> Result<()> {
    let mut unread = scanner.spans()?;
    let mut gaps = gaps(scanner, &unread, partitions.iter().map(|standing| &standing.state))?;
    for (standing, log) in partitions.iter_mut().zip(unread.values_mut()) {
        let first = standing.state.next_offset.clamp(log.start, log.end);
        standing.gap = gaps.remove(&standing.state.partition);
        (standing.lag_events, standing.lag_s) = (Some(log.end - first), Some(0));
        *log = first..log.end.min(first + 1);
    }
    let now_ms = now_ms();
    scanner.scan(unread, |record| {
        partitions[record.partition as usize].lag_s = Some((now_ms - record.timestamp_ms).max(0) / 1000);
        Ok(ControlFlow::Continue(()))
    })
}

fn noisiest(scanner: &Scanner) -> Result<Vec<Noise>> {
    let now_ms = now_ms();
    let mut spans = scanner.spans_since(now_ms - SAMPLE_MS)?;
    spans.values_mut().for_each(|span| span.start = span.start.max(span.end - SAMPLE_RECORDS));
    let (mut counts, mut first_ms) = (HashMap::<_, u32>::new(), HashMap::new());
    scanner.scan(spans.clone(), |Scanned { partition, timestamp_ms, key, .. }| {
        first_ms.entry(partition).or_insert(timestamp_ms);
        *counts.entry((partition, key.to_vec())).or_default() += 1;
        Ok(ControlFlow::Continue(()))
    })?;
    let noise = counts.into_iter().map(|((partition, key), count)| {
        let is_cut = spans[&partition].end - spans[&partition].start == SAMPLE_RECORDS;
        let sampled_ms = if is_cut { (now_ms - first_ms[&partition]).max(1) } else { SAMPLE_MS };
        let events_per_s = (f64::from(count) * 1e5 / sampled_ms as f64).round() / 100.0;
        Noise { vehicle_id: String::from_utf8_lossy(&key).into(), partition, events_per_s }
    });
    let mut noise: Vec<_> = noise.collect();
    noise.sort_by(|a, b| b.events_per_s.total_cmp(&a.events_per_s).then_with(|| a.vehicle_id.cmp(&b.vehicle_id)));
    noise.truncate(NOISIEST);
    Ok(noise)
}

impl Tool for Status {
    async fn run(&self, config: &Config) -> Result<Finding> {
        let (store, setup) = open(config, 1).await?;
        // Before the cursors are read, so that the time to connect does not count as lag.
        let scanner = block_in_place(|| events_topic(config, &setup));
        let mut lane = store.lane().await?;
        let (queues, quarantined) = (lane.queues().await?, lane.quarantines().await?);
        let standing = |state| Standing { state, gap: None, lag_events: None, lag_s: None };
        let mut partitions: Vec<_> = lane.partition_states(&setup).await?.into_iter().map(standing).collect();
        let heard = block_in_place(|| {
            scanner.and_then(|scanner| measure_lag(&scanner, &mut partitions).and_then(|()| noisiest(&scanner)))
        });
        let (noisiest, mut wrong) = match heard {
            Ok(noisiest) => (noisiest, Vec::new()),
            Err(error) => (Vec::new(), vec![format!("{error:#}")]),
        };
        wrong.extend(setup.check_open().err().map(|error| error.to_string()));
        wrong.extend(problems(&partitions, &queues, &noisiest, &quarantined));

        let json = json!({
            "partitions": partitions, "queues": [queues], "noisiest": noisiest, "quarantined": quarantined, "problems": wrong,
        });
        let tables = [
            ("partitions", &COLUMNS[..]),
            ("queues", &["outbox", "outbox_age_s", "undeliverable", "driver_batches", "driver_age_s"]),
            ("noisiest", &["vehicle_id", "partition", "events_per_s"]),
            ("quarantined", &super::quarantine::COLUMNS),
        ];
        let mut text = String::new();
        for (name, columns) in tables {
            if let Some(rows) = json[name].as_array().filter(|rows| !rows.is_empty()) {
                text += &format!("{name}:\n{}\n", table(rows, columns));
            }
        }
        text += &if wrong.is_empty() { "Nothing looks wrong.".into() } else { wrong.join("\n") };
        let mut json = json;
        json["queues"] = json["queues"][0].take();
        Ok(Finding { json, text, is_well: wrong.is_empty() })
    }
}
