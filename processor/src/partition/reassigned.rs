//! Where events belong whose device or provider has been corrected in the registry.
//!
//! A gateway stamps an event by the registry as it knows it then. The owner holds each event of a corrected sender
//! against the registry as it is now: as it arrives, even by a replay, and whenever a refold reads it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use wayfold_input::registry::Kind;
use wayfold_journey::{Cause, Event, VehicleId, admit};
use wayfold_proto::{partition_of, v1};
use wayfold_protocols::Origin;
use wayfold_protocols::clock::{Binding, set_time};
use wayfold_store::{Correction, Moved, Reassigned};

use super::law::recompute;
use super::{Partition, Vehicle};

#[derive(Default)]
pub(super) struct Reassignments {
    devices: HashMap<String, Vec<Binding>>,
    providers: HashMap<String, Vec<Binding>>,
}

impl Partition {
    pub fn learn(&mut self, reassigned: Vec<Reassigned>) {
        let Reassignments { devices, providers } = &mut self.reassignments;
        for Reassigned { kind, id, bindings, .. } in reassigned {
            (if kind == Kind::Devices { &mut *devices } else { &mut *providers }).insert(id, bindings);
        }
    }

    /// The refolds that take out what no longer belongs.
    pub(super) fn siftings(
        &self,
        Reassigned { kind, id, span, vehicles, any_vehicle, .. }: &Reassigned,
    ) -> Vec<Correction> {
        let listed =
            vehicles.iter().filter_map(|id| self.vehicles.place_of(id)).map(|place| &self.vehicles[place as usize]);
        // The registry may have been rewritten since it sent for them.
        let last_sent_for = |vehicle: &&Vehicle| {
            *any_vehicle
                || vehicle
                    .state
                    .ledger
                    .newest()
                    .is_some_and(|event| Origin::of(event.source.as_str()).provider == Some(id))
        };
        let others = (if *kind == Kind::Providers { &self.vehicles[..] } else { &[] }).iter().filter(last_sent_for);
        let each_once: BTreeMap<_, _> = listed.chain(others).map(|vehicle| (&vehicle.state.id, vehicle)).collect();
        each_once.into_values().filter_map(|vehicle| recompute(vehicle, Cause::Reassignment, span.clone())).collect()
    }

    /// The vehicle and the event as they should be, if they are not. An event stays as it is where the registry no
    /// longer knows its device, or would give it a time that cannot be: no correction may cost evidence.
    pub(super) fn rightful(&self, id: &VehicleId, event: &Event) -> Option<(VehicleId, Event)> {
        let (origin, bindings) = self.corrected_sender(event)?;
        let mut retimed = event.clone();
        let binding = set_time(&mut retimed, bindings, origin.usual_offset_s(), self.policy.retention);
        let vehicle = if origin.device.is_some() { binding?.id.as_ref()? } else { id };
        let differs = (vehicle, retimed.ts) != (id, event.ts);
        (differs && admit(&retimed, self.policy.retention).is_ok()).then(|| (vehicle.clone(), retimed))
    }

    pub(super) fn corrected_sender<'e>(&self, event: &'e Event) -> Option<(Origin<'e>, &[Binding])> {
        let Reassignments { devices, providers } = &self.reassignments;
        if devices.is_empty() && providers.is_empty() {
            return None;
        }
        let origin = Origin::of(event.source.as_str());
        let bindings = match origin.device {
            Some(device) => devices.get(device),
            None => providers.get(origin.provider?),
        };
        Some((origin, bindings?))
    }

    /// For what a refold has taken out: the originals to keep, and the records that carry them to their place.
    /// The offsets are for whoever sends those.
    pub fn send_off(&self, from: &VehicleId, misplaced: Vec<Event>, records: &mut Vec<v1::Event>) -> Vec<Moved> {
        let mut by_destination = BTreeMap::<_, Vec<_>>::new();
        for original in misplaced {
            let (to, event) = self.rightful(from, &original).expect("that is why it was taken out");
            records.push(v1::Event { is_moved: true, ..v1::Event::of(&to, &event) });
            by_destination.entry((to, event.ts - original.ts)).or_default().push(original);
        }
        by_destination
            .into_iter()
            .map(|((to, shift_s), events)| Moved {
                from: from.clone(),
                sent_until: (partition_of(&to, self.policy.partitions), 0),
                to,
                shift_s,
                events,
            })
            .collect()
    }
}
