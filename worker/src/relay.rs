//! Delivers the outbox: at least once, and each subject's messages in order.
//!
//! A relay leases receivers and runs a task for each, so that a slow one delays no other. A subject's next
//! message is not even read before the one before it has been delivered or has become a dead letter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use wayfold_service::Config;
use wayfold_service::config::Kafka;
use wayfold_service::kafka::Publisher;
use wayfold_service::metrics::{self, METRICS};
use wayfold_store::{Receiver, ReceiverKind, Store};

use crate::webhook::Webhook;
use crate::{Faults, RELAY_CONNECTIONS};

/// How long the receivers of a relay that has died wait for another.
const LEASE: Duration = Duration::from_secs(8);
const RENEWAL: Duration = Duration::from_secs(1);
/// After a small shipment, so that the next is worth its statements.
const GATHERING: Duration = Duration::from_millis(80);
const MESSAGES_PER_SHIPMENT: i64 = 5_000;

pub struct Relay {
    id: i64,
    pub store: Store,
    pub publisher: Publisher,
    kafka: Kafka,
    faults: Faults,
    /// By our clock, from before the lease was asked for. So a relay that wakes from a freeze sends nothing.
    leased_until: Mutex<Instant>,
}

impl Relay {
    pub fn new(config: &Config, faults: Faults) -> Result<Self> {
        Ok(Self {
            id: fastrand::i64(..),
            store: Store::new(config.database.url()?, RELAY_CONNECTIONS)?,
            publisher: Publisher::new(&config.kafka)?,
            kafka: config.kafka.clone(),
            faults,
            leased_until: Mutex::new(Instant::now()),
        })
    }

    pub fn holds_lease(&self) -> bool {
        *self.leased_until.lock() > Instant::now()
    }

    pub async fn run(self: &Arc<Self>, shutdown: &CancellationToken) {
        shutdown.run_until_cancelled(self.serve_leased()).await;
        let release = async { self.store.lane().await?.release_receivers(self.id).await };
        // If this fails, the leases run out by themselves.
        tokio::time::timeout(RENEWAL, release).await.ok();
    }

    async fn serve_leased(self: &Arc<Self>) {
        let mut serving = BTreeMap::<String, (Receiver, AbortOnDropHandle<()>)>::new();
        loop {
            let asked_at = Instant::now();
            let lease = async { Ok(self.store.lane().await?.lease_receivers(self.id, LEASE).await?) };
            if let Some(leased) = self.faults.note("leases", lease.await) {
                // After a lapse, another relay may have delivered what our tasks still hold.
                let lapsed = !self.holds_lease();
                for (name, _) in serving.extract_if(.., |_, (old, _)| lapsed || !leased.contains(old)) {
                    self.faults.note(&name, Ok(()));
                }
                *self.leased_until.lock() = asked_at + LEASE;
                for receiver in leased {
                    let start = || {
                        (receiver.clone(), AbortOnDropHandle::new(tokio::spawn(self.clone().serve(receiver.clone()))))
                    };
                    serving.entry(receiver.name.clone()).or_insert_with(start);
                }
            }
            tokio::time::sleep(RENEWAL).await;
        }
    }

    async fn serve(self: Arc<Self>, receiver: Receiver) {
        let (relay, name) = (&*self, receiver.name.as_str());
        match &receiver.kind {
            ReceiverKind::Topic => {
                relay.faults.repeat(name, || relay.ship(name, &relay.kafka.notice_topic, None)).await
            }
            ReceiverKind::Access => {
                relay.faults.repeat(name, || relay.ship(name, &relay.kafka.access_topic, Some(0))).await
            }
            ReceiverKind::Webhook { url, secret } => {
                if let Some(webhook) = relay.faults.note(name, Webhook::new(relay, &receiver, url, secret)) {
                    relay.faults.repeat(name, || webhook.deliver_due()).await;
                }
            }
        }
    }

    /// Kafka's outages pass, so nothing here ever becomes a dead letter.
    async fn ship(&self, receiver: &str, topic: &str, partition: Option<i32>) -> Result<bool> {
        let messages = self.store.lane().await?.deliverable(receiver, MESSAGES_PER_SHIPMENT).await?;
        if messages.is_empty() || !self.holds_lease() {
            return Ok(false);
        }
        let mut shipment = self.publisher.shipment();
        for message in &messages {
            shipment.add_bytes(topic, Some(&message.subject), partition, message.payload.as_deref().map(str::as_bytes));
        }
        shipment.send().await?;
        let ids: Vec<_> = messages.iter().map(|message| message.id).collect();
        self.store.lane().await?.delivered(receiver, &ids).await?;
        METRICS.worker_deliveries.add(ids.len() as u64, &metrics::outcome("delivered"));
        if (ids.len() as i64) < MESSAGES_PER_SHIPMENT {
            tokio::time::sleep(GATHERING).await;
        }
        Ok(true)
    }
}
