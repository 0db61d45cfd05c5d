//! Judges dead letters again, by the registry as it is now and by their own time of receipt.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use wayfold_input::Named;
use wayfold_journey::{DeviceId, Source, VehicleId, admit};
use wayfold_proto::v1;
use wayfold_protocols::{Origin, Protocol, feed};
use wayfold_service::Config;

use crate::access::Access;
use crate::admission::{Admission, Policy, Sender};

const LOADING_TIME: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(50);

pub struct Readmission {
    access: Arc<Access>,
    policy: Policy,
    /// The providers whose queues may send for any vehicle.
    unlimited: Vec<VehicleId>,
}

impl Readmission {
    pub async fn open(config: &Config) -> Result<Self> {
        let access = Access::follow(config, None)?;
        let loaded = async {
            while access.fault().is_some() {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::time::timeout(LOADING_TIME, loaded).await.context("the access topic cannot be read")?;
        let unlimited = config.feeds.iter().filter(|(_, feed)| feed.any_vehicle).map(|(id, _)| VehicleId::new(id));
        Ok(Self { access, policy: Policy::of(config), unlimited: unlimited.collect::<Result<_, _>>()? })
    }

    /// The record to send, or why it is still refused.
    pub fn judge(&self, letter: &v1::DeadLetter) -> Result<v1::Event, String> {
        let mut record = letter.event.clone().unwrap_or_default();
        // A processor refuses whole records, which a gateway has admitted or never seen.
        if letter.partition.is_some() {
            record.read(&letter.payload).map_err(|error| error.to_string())?;
        } else if letter.event.is_none() {
            return Err(letter.reason.clone());
        }
        let received_at_ms = Some(record.received_at_ms)
            .filter(|&ms| ms != 0 && letter.event.is_none())
            .unwrap_or(letter.received_at_ms);
        let (mut vehicle, mut event) =
            v1::Event { received_at_ms, ..record }.to_event().map_err(|error| error.to_string())?;
        if letter.event.is_some() {
            let origin = Origin::of(&letter.source);
            let named = match origin.device {
                Some(_) => Named::Device(DeviceId::new(vehicle.as_str()).map_err(|error| error.to_string())?),
                None => Named::Vehicle(vehicle),
            };
            event.source = Source::new(&letter.source).map_err(|error| error.to_string())?;
            vehicle = Admission::new(self.policy, &self.sender(origin)?)
                .judge(&self.access.known(), &named, &mut event)?
                .clone();
        }
        admit(&event, self.policy.retention).map_err(|error| error.to_string())?;
        Ok(v1::Event { received_at_ms, ..v1::Event::of(&vehicle, &event) })
    }

    fn sender(&self, origin: Origin<'_>) -> Result<Sender, String> {
        let provider = origin.provider.map(VehicleId::new).transpose().map_err(|error| error.to_string())?;
        let any_vehicle =
            origin.protocol == feed::NAME && provider.as_ref().is_some_and(|id| self.unlimited.contains(id));
        // Only its usual offset matters here.
        Ok(Sender {
            protocol: Protocol::named(origin.protocol).map_or("", |protocol| protocol.name),
            provider,
            any_vehicle,
        })
    }
}
