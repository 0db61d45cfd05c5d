//! What every role shares: configuration, telemetry, health, tokens, HTTP serving and Kafka clients.

pub mod access;
mod allowance;
pub mod config;
mod health;
pub mod http;
pub mod kafka;
pub mod listen;
pub mod metrics;
pub mod report;
pub mod telemetry;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use allowance::Allowance;
pub use config::Config;
pub use health::Health;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// Runs `main` to its end, without then waiting for a call to Kafka that is still blocked.
pub fn block_on<T>(main: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(main);
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

/// Runs `role` as this process's whole work, with its telemetry and health routes, until a signal ends it.
pub fn run_role(
    name: &str,
    config: &Config,
    role: impl AsyncFnOnce(&Health, CancellationToken) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let telemetry = telemetry::Telemetry::start(&config.ops, name)?;
    block_on(async {
        let (health, shutdown) = (Health::default(), shutdown_on_signal()?);
        let listener = listen::Listener::bind(config.ops.port(), "ops", &config.tls)?;
        tracing::info!(address = %listener.address(), "metrics and health are served");
        // Answers to the last moment, so that a role that is finishing its work is not taken for dead.
        tokio::spawn(http::serve(listener, telemetry.routes(&health), CancellationToken::new()));
        role(&health, shutdown).await
    })
}

/// A token that is cancelled by SIGINT or SIGTERM.
pub fn shutdown_on_signal() -> std::io::Result<CancellationToken> {
    let shutdown = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    Ok(shutdown)
}
