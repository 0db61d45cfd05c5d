//! Serving HTTP within bounds, the bearer token, and the one shape of an error.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::listen::Listener;

const MAX_CONNECTIONS: u32 = 10_000;
const MAX_HEAD_BYTES: usize = 64 * 1024;
/// Also ends an idle connection, so it is longer than the usual minute between two reports.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// The client's address, among each request's extensions.
#[derive(Clone, Copy)]
pub struct Peer(pub SocketAddr);

/// Serves until `shutdown`, then lets the requests in progress finish.
pub async fn serve(listener: Listener, routes: Router, shutdown: CancellationToken) {
    let routes =
        routes.fallback(async || Problem::new(StatusCode::NOT_FOUND, "no such route")).method_not_allowed_fallback(
            async || Problem::new(StatusCode::METHOD_NOT_ALLOWED, "wrong method for this route"),
        );
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
    let accept = async || (connections.clone().acquire_owned().await, listener.accept().await);
    while let Some((permit, arrival)) = shutdown.run_until_cancelled(accept()).await {
        let (routes, shutdown) = (TowerToHyperService::new(routes.clone()), shutdown.clone());
        tokio::spawn(async move {
            let Some((stream, peer)) = shutdown.run_until_cancelled(arrival.open()).await.flatten() else { return };
            let answer = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(Peer(peer));
                routes.call(request)
            });
            let connection = hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIMEOUT)
                .max_buf_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), answer);
            let mut connection = std::pin::pin!(connection);
            if shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                connection.await.ok();
            }
            drop(permit);
        });
    }
    drop(listener);
    if tokio::time::timeout(SHUTDOWN_GRACE, connections.acquire_many(MAX_CONNECTIONS)).await.is_err() {
        tracing::warn!("stopping with requests unanswered");
    }
}

/// An answer other than success, sent as `{"error": …}`.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    message: String,
    retry_after_s: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), retry_after_s: None }
    }

    /// For a 429 whose end is known.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after_s: Some(wait.as_secs() + 1), ..self }
    }

    pub fn invalid_token() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "the token is not valid: it is unknown, has expired or was revoked")
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(serde_json::json!({ "error": self.message }))).into_response();
        let (name, value) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, self.retry_after_s.unwrap_or(1).into()),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, 5.into()),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str, Problem> {
    let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let missing = "a token is required: send the header Authorization: Bearer TOKEN";
    token.ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, missing))
}

/// For our own roles on loopback: past any proxy, and with no need of the system's certificates.
pub fn loopback_client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(120)).build();
    client.expect("these settings are valid")
}
