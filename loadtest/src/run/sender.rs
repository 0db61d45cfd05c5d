//! Posts requests on a schedule that does not wait for their answers.

use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use tokio::task::JoinSet;
use wayfold_journey::{Event, Position, VehicleId};
use wayfold_proto::{partition_of, split_batch, v1};
use wayfold_service::now_ms;

use super::body::{Body, Format};
use super::devices::Devices;
use super::latency::Sent;
use super::target::Target;
use crate::preload::Preloaded;
use crate::traffic::Reports;

const TICK: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(250);
const MAX_TRIES: u64 = 240;
/// Beyond either the sender falls behind its schedule, which the latencies then show. Both are within what a
/// gateway takes at once.
const MAX_REQUESTS_IN_FLIGHT: usize = 4_000;
const MAX_EVENTS_IN_FLIGHT: i64 = 400_000;

#[derive(Clone)]
pub struct Schedule {
    pub rate: u32,
    pub late_rate: u32,
    /// When backlogs are sent.
    pub late_span: Range<Duration>,
    pub hot_rate: u32,
    pub warm_up: Duration,
    pub length: Duration,
    pub format: Format,
    /// The most live events in a request or a message.
    pub batch: u32,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Receipt {
    #[serde(rename = "accepted")]
    pub acknowledged: i64,
    #[serde(skip)]
    pub retries: u64,
}

#[derive(Clone, Copy)]
enum Stream {
    Live,
    Late,
    Hot,
}

const STREAMS: [Stream; 3] = [Stream::Live, Stream::Late, Stream::Hot];

pub struct Sender {
    schedule: Schedule,
    client: Client,
    url: String,
    token: String,
    partitions: i32,
    reports: Reports,
    /// Each with its partition.
    backlogs: Vec<(i32, Vec<u8>)>,
    hot_vehicle: VehicleId,
    /// Of each stream.
    counts: [u64; 3],
    /// They carry the live stream, if there are any.
    pub devices: Option<Devices>,
}

impl Schedule {
    pub fn late_events(&self) -> u64 {
        self.due(Stream::Late, self.late_span.end)
    }

    /// How many events should have been sent by then.
    pub fn all_due(&self, elapsed: Duration) -> u64 {
        STREAMS.iter().map(|&stream| self.due(stream, elapsed.min(self.warm_up + self.length))).sum()
    }

    /// How many events of the stream should have been sent by then.
    fn due(&self, stream: Stream, elapsed: Duration) -> u64 {
        let (rate, sending) = match stream {
            Stream::Live => (self.rate, elapsed),
            Stream::Late => (self.late_rate, elapsed.min(self.late_span.end).saturating_sub(self.late_span.start)),
            Stream::Hot => (self.hot_rate, elapsed),
        };
        sending.as_millis() as u64 * u64::from(rate) / 1000
    }
}

impl Sender {
    pub fn new(target: &Target, partitions: i32, schedule: Schedule, fleet: Vec<Preloaded>, hot: VehicleId) -> Self {
        let (mut vehicles, mut backlogs) = (Vec::new(), Vec::new());
        for Preloaded { vehicle, backlog } in fleet {
            backlogs.extend((!backlog.is_empty()).then(|| (partition_of(&vehicle.id, partitions), backlog)));
            vehicles.push(vehicle);
        }
        fastrand::Rng::with_seed(0).shuffle(&mut backlogs);
        let (url, token) = (format!("{}/v1/events", target.ingest_url), target.token.clone());
        let (client, reports) = (target.client.clone(), Reports::new(vehicles));
        Self {
            schedule,
            client,
            url,
            token,
            partitions,
            reports,
            backlogs,
            hot_vehicle: hot,
            counts: [0; 3],
            devices: None,
        }
    }

    pub async fn send(mut self, started: Instant, sent: mpsc::Sender<Sent>) -> Result<Receipt> {
        let Schedule { warm_up, length, .. } = self.schedule;
        let (mut in_flight, mut total) = (JoinSet::new(), Receipt::default());
        let add = |total: &mut Receipt, receipt: Receipt| {
            total.acknowledged += receipt.acknowledged;
            total.retries += receipt.retries;
        };
        for scheduled in (1..).map(|tick| TICK * tick).take_while(|&scheduled| scheduled <= warm_up + length) {
            tokio::time::sleep_until((started + scheduled).into()).await;
            for stream in STREAMS {
                let (bodies, records) = match stream {
                    Stream::Live if self.devices.is_some() => {
                        (Vec::new(), self.tell_devices(scheduled, &mut in_flight))
                    }
                    _ => self.bodies(stream, scheduled),
                };
                sent.send(Sent {
                    scheduled,
                    is_timed: matches!(stream, Stream::Live) && scheduled > warm_up,
                    records,
                })?;
                for body in bodies {
                    let (events, (content_type, bytes)) = (body.events, body.finish());
                    let request =
                        self.client.post(&self.url).bearer_auth(&self.token).header("content-type", content_type);
                    in_flight.spawn(post(request.body(Bytes::from(bytes)), events));
                }
            }
            loop {
                let unanswered = self.counts.iter().sum::<u64>() as i64 - total.acknowledged;
                let is_full = in_flight.len() > MAX_REQUESTS_IN_FLIGHT || unanswered > MAX_EVENTS_IN_FLIGHT;
                let Some(done) = (if is_full { in_flight.join_next().await } else { in_flight.try_join_next() }) else {
                    break;
                };
                add(&mut total, done??);
            }
        }
        while let Some(done) = in_flight.join_next().await {
            add(&mut total, done??);
        }
        if let Some(devices) = &self.devices {
            devices.settle().await?;
        }
        Ok(total)
    }

    /// Has them send all that is due, and gives how many of those events go to each partition.
    fn tell_devices(&mut self, scheduled: Duration, in_flight: &mut JoinSet<Result<Receipt>>) -> Vec<u32> {
        let (mut records, batch) = (vec![0; self.partitions as usize], self.schedule.batch);
        let (due, count) = (self.schedule.due(Stream::Live, scheduled), &mut self.counts[Stream::Live as usize]);
        while let Some(devices) = self.devices.as_ref().filter(|_| *count < due) {
            let (vehicle, events) = self.reports.next_run(batch as usize);
            records[partition_of(&vehicle.id, self.partitions) as usize] += batch;
            *count += u64::from(batch);
            in_flight.spawn(devices.send(vehicle.number(), events));
        }
        records
    }

    /// All that is due of the stream, and how many of its events go to each partition.
    fn bodies(&mut self, stream: Stream, scheduled: Duration) -> (Vec<Body>, Vec<u32>) {
        let (mut bodies, mut records) = (Vec::<Body>::new(), vec![0; self.partitions as usize]);
        let (due, count) = (self.schedule.due(stream, scheduled), &mut self.counts[stream as usize]);
        let mut record = v1::Event::default();
        while *count < due && !(matches!(stream, Stream::Late) && self.backlogs.is_empty()) {
            if bodies.last().is_none_or(|body| body.events >= self.schedule.batch) {
                bodies.push(Body::new(if let Stream::Late = stream { Format::Protobuf } else { self.schedule.format }));
            }
            let body = bodies.last_mut().expect("one was just made if there was none");
            let before = body.events;
            let partition = match stream {
                Stream::Live => {
                    let partition = partition_of(self.reports.next_into(&mut record), self.partitions);
                    body.push(&record);
                    partition
                }
                Stream::Late => {
                    let (partition, backlog) = self.backlogs.pop().expect("there is one");
                    body.append(&backlog, split_batch(&backlog).count() as u32);
                    partition
                }
                Stream::Hot => {
                    record.fill(&self.hot_vehicle, &flooding(*count));
                    body.push(&record);
                    partition_of(&self.hot_vehicle, self.partitions)
                }
            };
            records[partition as usize] += body.events - before;
            *count += u64::from(body.events - before);
        }
        (bodies, records)
    }
}

/// A device in a loop. Its events share their second, and each has a position of its own, in no order.
fn flooding(number: u64) -> Event {
    let position = Position { lat_e7: 210_000_000 + (number * 7_919 % 100_003) as i32, lon_e7: 1_058_000_000 };
    Event { ts: now_ms() / 1000, position, speed_dkmh: Some(0), valid: true, ..Event::default() }
}

async fn post(request: RequestBuilder, events: u32) -> Result<Receipt> {
    for retries in 0..MAX_TRIES {
        let response = request.try_clone().expect("the body is in memory").send().await?;
        if ![StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE].contains(&response.status()) {
            let receipt: Receipt = response.error_for_status()?.json().await?;
            ensure!(receipt.acknowledged == i64::from(events), "the gateway rejected simulated events");
            return Ok(Receipt { retries, ..receipt });
        }
        tokio::time::sleep(RETRY).await;
    }
    anyhow::bail!("the gateway refused a request {MAX_TRIES} times")
}
