//! The gateway: events in from devices and providers, records out to Kafka. It keeps nothing, and acknowledges only
//! what Kafka has confirmed.
//!
//! Each way in (`http`, `amqp`, `devices`) reads its records and hands them to an `intake`, which has `admission` judge
//! them.

mod access;
mod admission;
mod amqp;
mod bulletin;
mod devices;
mod feed;
mod http;
mod intake;
mod kafka;
mod ports;
mod providers;
mod readmission;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
pub use ports::Ports;
pub use readmission::Readmission;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use wayfold_service::http::serve;
use wayfold_service::{Config, Health, config};

use crate::access::Access;
use crate::admission::Policy;
use crate::amqp::Queue;
use crate::bulletin::Bulletin;
use crate::devices::Roster;
use crate::kafka::Link;
use crate::providers::Providers;

const READINESS_POLL: Duration = Duration::from_millis(250);

pub struct Gateway {
    limits: config::Gateway,
    devices: config::Devices,
    policy: Policy,
    access: Arc<Access>,
    kafka: Arc<Link>,
    /// One permit for each byte that requests may hold.
    memory: Semaphore,
    providers: Providers,
    announced: feed::Announced,
    roster: Roster,
    queues: Vec<Queue>,
    bulletin: Bulletin,
}

impl Gateway {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(Self {
            queues: config.feeds.iter().map(|(provider, feed)| Queue::new(provider, feed)).collect::<Result<_>>()?,
            access: Access::open(config)?,
            limits: config.gateway.clone(),
            devices: config.devices.clone(),
            policy: Policy::of(config),
            kafka: Link::open(&config.kafka)?,
            memory: Semaphore::new(config.gateway.max_buffered_bytes.min(Semaphore::MAX_PERMITS)),
            providers: Providers::new(config.gateway.provider_events_per_s.get()),
            announced: Default::default(),
            roster: Roster::new(config.devices.fixes_per_s.get()),
            bulletin: Bulletin::new(config),
        })
    }

    pub async fn run(self, ports: Ports, health: &Health, shutdown: CancellationToken) -> Result<()> {
        let gateway = Arc::new(self);
        let (for_readiness, for_liveness) = (Arc::downgrade(&gateway), Arc::downgrade(&gateway));
        health.unready_when(move || for_readiness.upgrade().map_or(Some("stopped".into()), |gateway| gateway.fault()));
        health.dead_when(move || for_liveness.upgrade()?.kafka.publisher.fatal_error());
        for (protocol, address) in ports.devices() {
            tracing::info!(%address, "{protocol} is listening");
        }
        tracing::info!(address = %ports.http.address(), "the gateway is listening");
        tokio::join!(
            serve(ports.http, http::routes(gateway.clone()), shutdown.clone()),
            devices::serve(&gateway, ports.devices, &shutdown),
            join_all(gateway.queues.iter().map(|queue| queue.run(&gateway, &shutdown))),
            shutdown.run_until_cancelled(gateway.bulletin.run(&gateway)),
        );
        gateway.bulletin.publish(&gateway, true).await;
        Ok(())
    }

    /// Why it takes no events now.
    fn fault(&self) -> Option<String> {
        self.kafka.fault().or_else(|| self.access.fault())
    }

    async fn ready(&self) {
        while self.fault().is_some() {
            tokio::time::sleep(READINESS_POLL).await;
        }
    }
}
