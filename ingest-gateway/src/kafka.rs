//! Watches Kafka, so that during an outage a request is refused at once instead of waiting for a timeout.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use wayfold_service::config::Kafka;
use wayfold_service::kafka::Publisher;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const PULSE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Link {
    pulse_topic: String,
    pub publisher: Publisher,
    /// `None` until the first probe has ended.
    last_probe: Mutex<Option<Result<(), String>>>,
}

impl Link {
    pub fn open(config: &Kafka) -> anyhow::Result<Arc<Self>> {
        let link = Arc::new(Self {
            pulse_topic: config.pulse_topic.clone(),
            publisher: Publisher::new(config)?,
            last_probe: Mutex::default(),
        });
        let watched = Arc::downgrade(&link);
        std::thread::Builder::new().name("kafka-probe".into()).spawn(move || watch(&watched))?;
        Ok(link)
    }

    /// Shows the processors that events could be taken, so that they can tell a silent vehicle from our own outage.
    pub async fn pulse(&self) {
        loop {
            if self.fault().is_none() {
                let mut shipment = self.publisher.shipment();
                shipment.add_bytes(&self.pulse_topic, None, Some(0), Some(&[]));
                // A pulse that is lost says just what it should.
                shipment.send().await.ok();
            }
            tokio::time::sleep(PULSE_INTERVAL).await;
        }
    }

    /// Why Kafka is known to be unable to take events.
    pub fn outage(&self) -> Option<String> {
        self.last_probe.lock().clone()?.err()
    }

    /// Why it is not known to be able to.
    pub fn fault(&self) -> Option<String> {
        self.last_probe.lock().clone().map_or(Some("Kafka has not answered yet".into()), Result::err)
    }
}

fn watch(link: &Weak<Link>) {
    while let Some(link) = link.upgrade() {
        let probe = link.publisher.probe(PROBE_TIMEOUT);
        match (link.outage(), &probe) {
            (None, Err(fault)) => tracing::warn!(%fault, "refusing events until Kafka answers"),
            (Some(_), Ok(())) => tracing::info!("Kafka answers again"),
            _ => {}
        }
        *link.last_probe.lock() = Some(probe);
        drop(link);
        std::thread::sleep(PROBE_INTERVAL);
    }
}
