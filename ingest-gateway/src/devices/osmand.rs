//! Phones over HTTP. They send a request again until it gets a 2xx, so a bad fix gets one too.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Extension, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use tokio::sync::Semaphore;
use wayfold_protocols::{Counts, Station, osmand};
use wayfold_service::config;
use wayfold_service::http::{self, Peer, Problem};
use wayfold_service::kafka::PublishError;
use wayfold_service::listen::Listener;

use super::Hall;
use super::session::{End, Session, count_frames};
use crate::Gateway;
use crate::http::body::Upload;
use crate::http::{aside, finish, unpublished};

const MAX_BODY_BYTES: usize = 1 << 20;
/// Apart from the providers', since nobody shows a token here.
const MAX_BUFFERED_BYTES: usize = 64 << 20;

struct Door {
    gateway: Arc<Gateway>,
    limits: config::Gateway,
    memory: Semaphore,
}

pub async fn serve(hall: &Hall, listener: Listener) {
    let limits = config::Gateway {
        max_body_bytes: MAX_BODY_BYTES,
        max_unpacked_bytes: MAX_BODY_BYTES,
        ..hall.gateway.limits.clone()
    };
    let door = Door { gateway: hall.gateway.clone(), limits, memory: Semaphore::new(MAX_BUFFERED_BYTES) };
    let handler = get(answer).post(answer);
    let routes = Router::new().route("/", handler.clone()).route("/{*any}", handler).with_state(Arc::new(door));
    http::serve(listener, routes, hall.shutdown.clone()).await;
}

async fn answer(State(door): State<Arc<Door>>, Extension(peer): Extension<Peer>, request: Request) -> Response {
    let (started, (head, body)) = (Instant::now(), request.into_parts());
    let mut upload = Upload::new(&head.headers, body);
    let answer = door.ingest(peer, &head, &mut upload).await;
    finish(started, upload, answer).await
}

impl Door {
    async fn ingest(&self, Peer(peer): Peer, head: &Parts, upload: &mut Upload) -> Result<(), Problem> {
        self.gateway.fault().map_or(Ok(()), |fault| Err(unpublished(PublishError::Unconfirmed(fault))))?;
        let body = upload.read(&head.headers, &self.limits, &self.memory).await?;
        let content_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let is_json =
            content_type.is_some_and(|name| name.to_ascii_lowercase().contains("json")) && !body.bytes.is_empty();
        let read = |station: &mut dyn Station| match is_json {
            true => osmand::read_json(&body.bytes, station),
            false => osmand::read_form(&[head.uri.query().unwrap_or("").as_bytes(), &body.bytes].join(&b'&'), station),
        };
        let (mut session, bytes) = (Session::new(osmand::NAME, peer, None), body.bytes.len());
        let (named, turn) = aside(bytes, || session.hear(&self.gateway, bytes, read));
        count_frames(
            osmand::NAME,
            Counts { frames: named.is_ok().into(), damaged: named.is_err().into(), rubbish_bytes: 0 },
        );
        named.map_err(Problem::bad_request)?;
        let status = match session.end().inspect(|end| end.count(osmand::NAME)) {
            None => return turn.consignment.send().await.map(drop).map_err(unpublished),
            Some(End::TooFast) => {
                return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "this device is over its rate"));
            }
            Some(_) if is_json => StatusCode::NOT_FOUND,
            Some(_) => StatusCode::BAD_REQUEST,
        };
        Err(Problem::new(status, "this device is not registered"))
    }
}
