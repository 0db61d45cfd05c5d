//! Watches Kafka, so that during an outage senders are refused at once instead of waiting for a timeout.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use wayfold_service::config::Kafka;
use wayfold_service::kafka::Publisher;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Link {
    pub publisher: Publisher,
    /// `None` until the first probe has ended.
    last_probe: watch::Sender<Option<Result<(), String>>>,
}

impl Link {
    pub fn open(config: &Kafka) -> anyhow::Result<Arc<Self>> {
        let link = Arc::new(Self { publisher: Publisher::new(config)?, last_probe: watch::Sender::new(None) });
        let watched = Arc::downgrade(&link);
        std::thread::Builder::new().name("kafka-probe".into()).spawn(move || probe(&watched))?;
        Ok(link)
    }

    /// Why Kafka is known to be unable to take events.
    pub fn outage(&self) -> Option<String> {
        self.last_probe.borrow().clone()?.err()
    }

    /// Why it is not known to be able to.
    pub fn fault(&self) -> Option<String> {
        self.last_probe.borrow().clone().map_or(Some("Kafka has not answered yet".into()), Result::err)
    }

    pub async fn outage_begins(&self) {
        self.last_probe.subscribe().wait_for(|probe| matches!(probe, Some(Err(_)))).await.ok();
    }
}

fn probe(link: &Weak<Link>) {
    while let Some(link) = link.upgrade() {
        let probe = link.publisher.probe(PROBE_TIMEOUT);
        match (link.outage(), &probe) {
            (None, Err(fault)) => tracing::warn!(%fault, "refusing events until Kafka answers"),
            (Some(_), Ok(())) => tracing::info!("Kafka answers again"),
            _ => {}
        }
        // Every connection of a device may be waiting for a change.
        link.last_probe.send_if_modified(|last| last.replace(probe.clone()) != Some(probe));
        drop(link);
        std::thread::sleep(PROBE_INTERVAL);
    }
}
