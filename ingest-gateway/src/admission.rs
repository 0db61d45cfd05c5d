//! Whose an event is, when it happened, and whether it is taken. No I/O.

use std::time::Duration;

use wayfold_input::Named;
use wayfold_journey::{DeviceId, Event, Source, VehicleId, admit};
use wayfold_protocols::Origin;
use wayfold_protocols::clock::set_time;
use wayfold_service::Config;

use crate::access::Known;

#[derive(Clone)]
pub struct Sender {
    pub protocol: &'static str,
    pub provider: Option<VehicleId>,
    /// Lifts a provider's limit to its own vehicles.
    pub any_vehicle: bool,
}

impl Sender {
    pub fn anyone(protocol: &'static str) -> Self {
        Self { protocol, provider: None, any_vehicle: true }
    }

    /// The provider to whose vehicles it is limited.
    pub fn limit(&self) -> Option<&VehicleId> {
        self.provider.as_ref().filter(|_| !self.any_vehicle)
    }

    fn origin<'a>(&'a self, device: Option<&'a DeviceId>) -> Origin<'a> {
        let provider = self.provider.as_ref().map(VehicleId::as_str);
        Origin { protocol: self.protocol, provider, device: device.map(DeviceId::key) }
    }

    pub fn source(&self, device: Option<&DeviceId>) -> Source {
        self.origin(device).source()
    }
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub retention: Duration,
    pub accepts_unregistered: bool,
}

impl Policy {
    pub fn of(config: &Config) -> Self {
        Self { retention: config.retention, accepts_unregistered: config.devices.accept_unregistered }
    }
}

pub struct Admission<'a> {
    policy: Policy,
    sender: &'a Sender,
    usual_offset_s: i32,
}

impl<'a> Admission<'a> {
    pub fn new(policy: Policy, sender: &'a Sender) -> Self {
        Self { policy, sender, usual_offset_s: sender.origin(None).usual_offset_s() }
    }

    /// Sets the event's time, and gives its vehicle.
    pub fn judge<'k>(&self, known: &'k Known, named: &'k Named, event: &mut Event) -> Result<&'k VehicleId, String> {
        let bindings = match (named, &self.sender.provider) {
            (Named::Device(device), _) => known.device(device),
            (Named::Vehicle(_), Some(provider)) => known.provider(provider),
            (Named::Vehicle(_), None) => &[],
        };
        let binding = set_time(event, bindings, self.usual_offset_s, self.policy.retention);
        admit(event, self.policy.retention).map_err(|error| error.to_string())?;
        let vehicle = match (named, binding.and_then(|binding| binding.id.as_ref())) {
            (Named::Vehicle(vehicle), _) | (Named::Device(_), Some(vehicle)) => vehicle,
            (Named::Device(device), None) if self.policy.accepts_unregistered => device.as_vehicle(),
            (Named::Device(device), None) => {
                return Err(format!("device {} is in no registered vehicle at that time", device.key()));
            }
        };
        let is_its_own = |provider: &VehicleId| {
            known
                .vehicle(vehicle.as_str())
                .iter()
                .any(|link| link.holds_at(event.ts) && link.id.as_ref() == Some(provider))
        };
        match self.sender.limit().is_none_or(is_its_own) {
            true => Ok(vehicle),
            false => Err(format!("{vehicle} is not registered to this provider at that time")),
        }
    }
}
