//! Reads all that a settled deployment holds.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use prost::Message;
use serde_json::Value;
use tokio::task::block_in_place;
use wayfold_journey::{VehicleId, unpack};
use wayfold_proto::v1;
use wayfold_service::kafka::{Scanned, Scanner};

use super::deployment::Deployment;
use super::persist;
use super::verdict::{Counted, Lists, Stored};

const SPAN: &str = "utc(started_at) as start, utc(ended_at) as end";
const VERDICT: &str = "kind, doubtful, unconfirmed, driver_id, driving_s";

pub async fn read(deployment: &Deployment) -> Result<Stored> {
    let mut stored = Stored::default();
    // The packs themselves, since the SQL function `events` would hide a second copy.
    let packs = "select vehicle_id, events from track union all select vehicle_id, recent_events from vehicle_state";
    for row in deployment.rows(packs).await? {
        stored.events.entry(VehicleId::new(row.get(0))?).or_default().extend(unpack(row.get(1))?);
    }
    for (view, columns, order) in [
        ("periods", format!("{SPAN}, kind"), "start"),
        ("spells", format!("{SPAN}, journey_id, driver_id, driving_s"), "start"),
        ("violations", format!("{SPAN}, {VERDICT}, excess_kmh, limit_kmh"), "start, kind"),
        ("days", "day as date, driving_s, distance_m".into(), "date"),
    ] {
        let rows = format!("select vehicle_id as subject, {columns} from {view}");
        add_list(deployment, &mut stored.vehicles, view, &rows, order).await?;
    }
    let rows = format!("select driver_id as subject, {SPAN}, {VERDICT} from driver_violations");
    add_list(deployment, &mut stored.drivers, "violations", &rows, "start, kind").await?;

    let counts = "select (select coalesce(sum(merged), 0) from batch_commit)::int8 + sum(corrected_events)::int8,
                      (select coalesce(sum(next_offset - first_offset), 0) from batch_commit)::int8,
                      (select last_value * is_called::int4 from drill_breaches)
                  from partitions";
    let counts = deployment.rows(counts).await?.remove(0);
    stored.counted = Counted { events: counts.get(0), records: counts.get(1), breaches: counts.get(2) };
    let letters = deployment.rows("select payload from dead_letter").await?;
    stored.dead_letters = letters.iter().map(|row| row.get(0)).collect();
    stored.notices = notices(deployment).await?;

    let kafka = &deployment.config.kafka;
    stored.records = records(deployment, &kafka.topic, |_| Ok(())).await?.len() as i64;
    stored.delivered = records(deployment, &kafka.notice_topic, |value| Ok(serde_json::from_slice(value)?)).await?;
    let letter = |value: &[u8]| Ok(v1::DeadLetter::decode(value)?.payload.to_vec());
    stored.published_letters = records(deployment, &kafka.dead_letter_topic, letter).await?;
    Ok(stored)
}

/// Every revision's. The drill's vehicles live in the past, which gives no warnings.
pub async fn notices(deployment: &Deployment) -> Result<Vec<Value>> {
    let rows = deployment.rows("select notice from violation_revision order by violation_id, revision").await?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

async fn add_list(
    deployment: &Deployment,
    subjects: &mut BTreeMap<String, Lists>,
    list: &'static str,
    rows: &str,
    order: &str,
) -> Result<()> {
    let sql = format!("select subject, to_jsonb(r) - 'subject' from ({rows}) r order by {order}");
    for row in deployment.rows(&sql).await? {
        subjects.entry(row.get(0)).or_default().entry(list).or_default().push(row.get(1));
    }
    Ok(())
}

/// In order within each partition.
async fn records<T>(deployment: &Deployment, topic: &str, read: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
    let scan = || {
        let (scanner, mut all) = (Scanner::new(&deployment.config.kafka, topic)?, Vec::new());
        scanner.scan(scanner.spans()?, |Scanned { value, .. }| {
            all.push(read(value)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(all)
    };
    persist(topic, || async { block_in_place(scan) }).await
}
