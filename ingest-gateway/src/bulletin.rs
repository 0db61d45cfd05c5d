//! What a gateway says of itself each second: a pulse for the processors, and reports for the workers.

use std::time::Duration;

use wayfold_service::Config;

use crate::Gateway;

const INTERVAL: Duration = Duration::from_secs(1);
/// A feed is named this often in the time after which it counts as dead. Processors read two days of pulses.
const NAMINGS_BEFORE_DEATH: i64 = 20;

pub struct Bulletin {
    pulse_topic: String,
    pulses_per_naming: i64,
}

impl Bulletin {
    pub fn new(config: &Config) -> Self {
        let pulses_per_naming = (config.warnings.dead_feed_s() / NAMINGS_BEFORE_DEATH).max(1);
        Self { pulse_topic: config.kafka.pulse_topic.clone(), pulses_per_naming }
    }

    pub async fn run(&self, gateway: &Gateway) {
        for number in 0.. {
            self.publish(gateway, number % self.pulses_per_naming == 0).await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// The pulse shows that events could be taken, and from which providers they came. So processors can tell a silent
    /// vehicle from a dead feed and from our own outage.
    pub async fn publish(&self, gateway: &Gateway, names_feeds: bool) {
        if gateway.kafka.fault().is_none() {
            let heard = if names_feeds { gateway.providers.take_heard() } else { String::new() };
            let mut shipment = gateway.kafka.publisher.shipment();
            shipment.add_bytes(&self.pulse_topic, None, Some(0), Some(heard.as_bytes()));
            let reports = gateway.providers.take_reports().into_iter().chain(gateway.roster.take_reports());
            reports.for_each(|report| shipment.add_report(&report));
            // A pulse that is lost says just what it should, and these reports are not evidence.
            shipment.send().await.ok();
        }
    }
}
