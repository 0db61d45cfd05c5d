//! The gateway: events in over HTTP, records out to Kafka. It keeps nothing, and says 200 only for what
//! Kafka has confirmed.

mod access;
mod batch;
mod body;
mod kafka;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Serialize;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use wayfold_service::http::{Problem, serve};
use wayfold_service::kafka::{PublishError, Shipment};
use wayfold_service::metrics::{self, METRICS};
use wayfold_service::{Config, Health, config, now_ms};

use crate::access::{Access, Sender};
use crate::batch::{Admission, Format};
use crate::body::Upload;
use crate::kafka::Link;

/// Reading a body larger than this takes long enough to hold up other requests on the same thread.
const QUICK_BODY_BYTES: usize = 64 * 1024;

pub struct Gateway {
    limits: config::Gateway,
    access: Arc<Access>,
    retention: Duration,
    kafka: Arc<Link>,
    /// One permit for each byte that requests may hold.
    memory: Semaphore,
}

#[derive(Serialize)]
struct Receipt {
    accepted: usize,
    rejected: Vec<Rejection>,
}

#[derive(Serialize)]
struct Rejection {
    index: usize,
    reason: String,
}

impl Gateway {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            access: Access::open(config)?,
            limits: config.gateway.clone(),
            retention: config.retention,
            kafka: Link::open(&config.kafka)?,
            memory: Semaphore::new(config.gateway.max_buffered_bytes.min(Semaphore::MAX_PERMITS)),
        })
    }

    pub async fn run(self, listener: TcpListener, health: &Health, shutdown: CancellationToken) -> Result<()> {
        let (for_readiness, for_liveness) = (self.kafka.clone(), self.kafka.clone());
        health.unready_when(move || for_readiness.fault());
        let access = self.access.clone();
        health.unready_when(move || access.fault());
        health.dead_when(move || for_liveness.publisher.fatal_error());
        tracing::info!(address = %listener.local_addr()?, "the gateway is listening");
        let kafka = self.kafka.clone();
        let routes = Router::new().route("/v1/events", post(post_events)).with_state(Arc::new(self));
        tokio::join!(serve(listener, routes, shutdown.clone()), shutdown.run_until_cancelled(kafka.pulse()));
        Ok(())
    }

    async fn ingest(&self, headers: &HeaderMap, upload: &mut Upload) -> Result<Response, Problem> {
        let sender = self.access.sender(headers)?;
        let format = Format::of(headers)?;
        if let Some(fault) = self.kafka.outage() {
            return Err(unpublished(PublishError::Unconfirmed(fault)));
        }
        let body = upload.read(headers, &self.limits, &self.memory).await?;
        let mut shipment = self.kafka.publisher.shipment();
        let mut ship = || self.ship(&sender, format, &body.bytes, &mut shipment);
        let receipt = if body.bytes.len() > QUICK_BODY_BYTES { tokio::task::block_in_place(ship) } else { ship() }?;
        shipment.send().await.map_err(unpublished)?;
        METRICS.gateway_events.add(receipt.accepted as u64, &metrics::outcome("accepted"));
        METRICS.gateway_events.add(receipt.rejected.len() as u64, &metrics::outcome("rejected"));
        Ok(Json(receipt).into_response())
    }

    /// Sends nothing unless the whole body splits into events.
    fn ship(
        &self,
        sender: &Sender,
        format: Format,
        body: &[u8],
        shipment: &mut Shipment<'_>,
    ) -> Result<Receipt, Problem> {
        let events = format.split(body, self.limits.max_events)?;
        if !self.kafka.publisher.has_room_for(events.len()) {
            return Err(unpublished(PublishError::Full));
        }
        let known = self.access.known();
        let mut admission = Admission::new(format, now_ms(), self.retention, (&known, sender));
        let mut receipt = Receipt { accepted: 0, rejected: Vec::new() };
        for (index, bytes) in events.into_iter().enumerate() {
            match admission.judge(bytes) {
                Ok(record) => {
                    shipment.add_event(record, None);
                    receipt.accepted += 1;
                }
                Err(letter) => {
                    shipment.add_dead_letter(&letter);
                    receipt.rejected.push(Rejection { index, reason: letter.reason });
                }
            }
        }
        Ok(receipt)
    }
}

async fn post_events(State(gateway): State<Arc<Gateway>>, request: Request) -> Response {
    let started = Instant::now();
    let (head, body) = request.into_parts();
    let mut upload = Upload::new(&head.headers, body);
    let response = gateway.ingest(&head.headers, &mut upload).await.into_response();
    upload.discard_rest().await;
    METRICS.gateway_requests.add(1, &metrics::status(response.status()));
    METRICS.gateway_duration.record(started.elapsed().as_secs_f64(), &[]);
    response
}

fn unpublished(error: PublishError) -> Problem {
    let status = match error {
        PublishError::Full => StatusCode::TOO_MANY_REQUESTS,
        PublishError::Unconfirmed(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    Problem::new(status, format!("{error}; send the whole request again"))
}
