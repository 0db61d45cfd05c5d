//! The routes that providers post to.

pub mod body;
mod events;
pub mod format;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde::Serialize;
use wayfold_service::http::Problem;
use wayfold_service::kafka::PublishError;
use wayfold_service::metrics::{self, METRICS};

use self::body::Upload;
use self::format::Format;
use crate::{Gateway, feed};

/// Reading more than this takes long enough to hold up other requests on the same thread.
const QUICK_BYTES: usize = 64 * 1024;

#[derive(Default, Serialize)]
pub struct Receipt {
    accepted: usize,
    rejected: Vec<Rejection>,
    /// Messages of a type that is not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<usize>,
}

#[derive(Serialize)]
struct Rejection {
    index: usize,
    reason: String,
}

impl Receipt {
    pub fn note(&mut self, index: usize, outcome: Result<(), String>) {
        match outcome {
            Ok(()) => self.accepted += 1,
            Err(reason) => self.rejected.push(Rejection { index, reason }),
        }
    }
}

#[derive(Clone, Copy)]
enum Route {
    Events,
    Feed,
}

pub fn routes(gateway: Arc<Gateway>) -> Router {
    let handler = |route| {
        post(async move |State(gateway): State<Arc<Gateway>>, request: Request| {
            let (started, (head, body)) = (Instant::now(), request.into_parts());
            let mut upload = Upload::new(&head.headers, body);
            let answer = ingest(&gateway, route, &head.headers, &mut upload).await.map(Json);
            finish(started, upload, answer).await
        })
    };
    Router::new()
        .route("/v1/events", handler(Route::Events))
        .route("/v1/feed", handler(Route::Feed))
        .with_state(gateway)
}

pub async fn finish(started: Instant, upload: Upload, answer: impl IntoResponse) -> Response {
    let response = answer.into_response();
    upload.discard_rest().await;
    METRICS.gateway_requests.add(1, &metrics::status(response.status()));
    METRICS.gateway_duration.record(started.elapsed().as_secs_f64(), &[]);
    response
}

async fn ingest(gateway: &Gateway, route: Route, headers: &HeaderMap, upload: &mut Upload) -> Result<Receipt, Problem> {
    let (protocol, protobuf) = match route {
        Route::Events => ("http", Format::EventBatch),
        Route::Feed => (wayfold_protocols::feed::NAME, Format::OneMessage),
    };
    let (sender, format) = (gateway.access.sender(headers, protocol)?, Format::of(headers, protobuf)?);
    gateway.kafka.outage().map_or(Ok(()), |fault| Err(unpublished(PublishError::Unconfirmed(fault))))?;
    let wait = gateway.providers.wait(&sender, &gateway.access);
    if !wait.is_zero() {
        let message = "this provider is over its quota; send the whole request again";
        return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, message).retry_after(wait));
    }
    let body = upload.read(headers, &gateway.limits, &gateway.memory).await?;
    // Nothing is sent unless the whole body splits.
    let parts = aside(body.bytes.len(), || format.split(&body.bytes, gateway.limits.max_events))?;
    if !gateway.kafka.publisher.has_room_for(parts.len()) {
        return Err(unpublished(PublishError::Full));
    }
    gateway.providers.charge(&sender, parts.len());
    let (receipt, consignment) = match route {
        Route::Events => aside(body.bytes.len(), || events::take_in(gateway, &sender, format.content_type(), &parts)),
        Route::Feed => {
            let messages: Vec<_> = parts.into_iter().map(|bytes| (format.content_type(), bytes)).collect();
            feed::take_in(gateway, &sender, &messages).await.map_err(unpublished)?
        }
    };
    gateway.providers.note(&sender, &consignment.send().await.map_err(unpublished)?);
    Ok(receipt)
}

/// Does work on so many bytes where it holds up nobody.
pub fn aside<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > QUICK_BYTES { tokio::task::block_in_place(work) } else { work() }
}

pub fn unpublished(error: PublishError) -> Problem {
    let status = match error {
        PublishError::Full => StatusCode::TOO_MANY_REQUESTS,
        PublishError::Unconfirmed(_) => StatusCode::SERVICE_UNAVAILABLE,
    };
    Problem::new(status, format!("{error}; send the whole request again"))
}
