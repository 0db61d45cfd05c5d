//! Takes reports to whichever gateway answers, and records what became of them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use prost::Message;
use serde_json::{Value, json};
use wayfold_journey::{Event, VehicleId};
use wayfold_proto::{PROTOBUF, v1};
use wayfold_service::http::loopback_client;

use super::PATIENCE;
use super::deployment::Deployment;
use super::rounds::{Reports, Rounds};

const PAUSE: Duration = Duration::from_millis(200);
/// Longer than a gateway waits for Kafka.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(6);
const MAX_REQUEST_EVENTS: usize = 2_000;

/// Sends until `end`, and then what is left.
pub async fn send(deployment: &Deployment, mut rounds: Rounds, end: impl Future<Output = ()>) -> Result<()> {
    let (began, mut end) = (Instant::now(), std::pin::pin!(end));
    let (client, waiting) = (loopback_client(), Reports::new());
    let mut courier = Courier { deployment, client, waiting, turn: 0, outages: 0, failure: None };
    while end.as_mut().now_or_never().is_none() {
        courier.waiting.extend(rounds.until(began.elapsed()));
        courier.try_once().await?;
    }
    courier.waiting.extend(rounds.finish());
    let ended = Instant::now();
    while !courier.waiting.is_empty() {
        ensure!(ended.elapsed() < 2 * PATIENCE, "no gateway takes events: {:?}", courier.failure);
        courier.try_once().await?;
    }
    Ok(())
}

struct Courier<'a> {
    deployment: &'a Deployment,
    client: reqwest::Client,
    waiting: Reports,
    turn: usize,
    outages: usize,
    failure: Option<anyhow::Error>,
}

impl Courier<'_> {
    async fn try_once(&mut self) -> Result<()> {
        tokio::time::sleep(PAUSE).await;
        let count = self.waiting.len().min(MAX_REQUEST_EVENTS);
        if count == 0 {
            return Ok(());
        }
        self.turn += 1;
        let answer = self.post(&self.waiting[..count]).await;
        let mut record = self.deployment.record.lock();
        match answer {
            Ok(receipt) => {
                ensure!(receipt == json!({"accepted": count, "rejected": []}), "a gateway answered {receipt}");
                record.acknowledged.extend(self.waiting.drain(..count));
                self.failure = None;
            }
            Err(error) => {
                let is_new = self.failure.replace(error).is_none();
                self.outages += usize::from(is_new);
                // Some senders never try again, which leaves events that may be stored or not.
                if is_new && self.outages.is_multiple_of(4) {
                    record.unacknowledged.extend(self.waiting.drain(..count));
                }
            }
        }
        Ok(())
    }

    async fn post(&self, reports: &[(VehicleId, Event)]) -> Result<Value> {
        let gateways = &self.deployment.gateways;
        let address = gateways[self.turn % gateways.len()].port.address;
        let batch = v1::EventBatch { events: reports.iter().map(|(id, event)| v1::Event::of(id, event)).collect() };
        let request = self.client.post(format!("http://{address}/v1/events")).timeout(REQUEST_TIMEOUT);
        let request = request.bearer_auth(&self.deployment.config.gateway.token.0).header("content-type", PROTOBUF);
        Ok(request.body(batch.encode_to_vec()).send().await?.error_for_status()?.json().await?)
    }
}
