//! Asks the API for vehicles' days, on a schedule that does not wait for the answers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;
use wayfold_journey::DAY_S;

use super::latency::Histogram;
use super::sender::Schedule;
use super::target::Target;
use crate::traffic::Fleet;

/// Times those of the window, from their schedule to the end of their answer.
pub async fn read(
    target: &Target,
    fleet: Fleet,
    rate: u32,
    schedule: &Schedule,
    started: Instant,
) -> Result<Histogram> {
    let (mut rng, mut asked, mut latencies) =
        (fastrand::Rng::with_seed(fleet.seed), JoinSet::new(), Histogram::default());
    let requests = (schedule.warm_up + schedule.length).as_secs() as u32 * rate;
    for scheduled in (0..requests).map(|number| Duration::from_secs(number.into()) / rate) {
        tokio::time::sleep_until((started + scheduled).into()).await;
        let id = fleet.plate(fleet.vehicles - 1 - rng.u32(..fleet.read_vehicles));
        let (from, to) = (fleet.start - DAY_S, fleet.start + DAY_S);
        let url = format!("{}/v1/vehicles/{id}/timeline?from={from}&to={to}", target.api_url);
        let request = target.client.get(url).bearer_auth(&target.token);
        asked.spawn(async move {
            let timeline: serde_json::Value = request.send().await?.error_for_status()?.json().await?;
            ensure!(timeline["periods"][0].is_object(), "the timeline of {id} is empty");
            Ok((scheduled, started.elapsed() - scheduled))
        });
    }
    for answer in asked.join_all().await {
        let (scheduled, latency) = answer?;
        if scheduled >= schedule.warm_up {
            latencies.add(latency, 1);
        }
    }
    Ok(latencies)
}
