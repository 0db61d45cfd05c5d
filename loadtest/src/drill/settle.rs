//! Waits until the deployment has nothing left to do.

use std::time::{Duration, Instant};

use anyhow::Result;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::task::block_in_place;
use wayfold_service::kafka::{ASK_TIMEOUT, Scanner};

use super::deployment::{Deployment, PARTITIONS};
use super::{PATIENCE, persist};

const POLL: Duration = Duration::from_millis(500);
/// Longer than every lease and timeout that a healed fault can have left running.
const STANDSTILL: Duration = Duration::from_secs(75);

/// Gives what was still undone, if the work has stood still or does not end.
pub async fn wait(deployment: &Deployment) -> Result<Option<String>> {
    let kafka = &deployment.config.kafka;
    let (events, group) = (Scanner::new(kafka, &kafka.topic)?, deployment.group()?);
    let (began, mut changed, mut last) = (Instant::now(), Instant::now(), Vec::new());
    loop {
        for node in deployment.nodes() {
            node.seize().await?;
        }
        let undone = persist("the servers", || undone(deployment, &events, &group)).await?;
        if undone != last {
            (changed, last) = (Instant::now(), undone);
        } else if last.is_empty() {
            return Ok(None);
        }
        if changed.elapsed() > STANDSTILL || began.elapsed() > 3 * PATIENCE {
            return Ok(Some(format!("the work does not end: {}", last.join(", "))));
        }
        tokio::time::sleep(POLL).await;
    }
}

/// In the order in which work flows, so that none slips between two questions.
async fn undone(deployment: &Deployment, events: &Scanner, group: &BaseConsumer) -> Result<Vec<String>> {
    let records: i64 = block_in_place(|| events.spans())?.values().map(|span| span.end).sum();
    let read: i64 = group_offsets(deployment, group)?.iter().sum();
    let sql = "select sum(next_offset)::int8 as committed, sum(unflushed_records)::int8 as unflushed_records,
                   (select count(*) from journal) as journal_rows, (select count(*) from correction) as corrections,
                   (select partitions_behind from recomputing) as partitions_on_old_rules,
                   (select count(*) from driver_queue) as driver_batches, (select count(*) from outbox) as notices
               from partitions";
    let row = deployment.rows(sql).await?.remove(0);
    let queues = row.columns().iter().skip(1).map(|column| (column.name(), row.get(column.name())));
    let lags = [("unread_records", records - read), ("uncommitted_records", records - row.get::<_, i64>(0))];
    let left = lags.into_iter().chain(queues).filter(|&(_, count)| count != 0);
    Ok(left.map(|(what, count)| format!("{count} {}", what.replace('_', " "))).collect())
}

/// By partition.
pub fn group_offsets(deployment: &Deployment, group: &BaseConsumer) -> Result<Vec<i64>> {
    let mut list = TopicPartitionList::new();
    list.add_partition_range(&deployment.config.kafka.topic, 0, i32::from(PARTITIONS) - 1);
    let committed = block_in_place(|| group.committed_offsets(list, ASK_TIMEOUT))?;
    committed
        .elements()
        .iter()
        .map(|entry| Ok(entry.error().map(|()| entry.offset().to_raw().unwrap_or(0).max(0))?))
        .collect()
}
