//! A refold's step for a vehicle in memory. Memory changes only once the step has been committed.

use wayfold_journey::{History, Outcome, Refold, Rewrite, Track, VehicleId};
use wayfold_store::{StoredVehicle, VehicleWrite, Waiting};

use super::intake::unpanicked;
use super::{Partition, Vehicle};

pub enum Rewritten {
    Past(History),
    /// The vehicle as it will be, and the write that makes it so.
    Whole(Box<(StoredVehicle, VehicleWrite)>),
}

impl Partition {
    fn vehicle(&self, id: &VehicleId) -> Option<&Vehicle> {
        self.vehicles.place_of(id).map(|place| &self.vehicles[place as usize])
    }

    pub fn refold(&self, Waiting { id, requests, .. }: &Waiting, rows: &[Track]) -> Result<Option<Refold>, String> {
        let Vehicle { state, law, .. } = self.vehicle(id).ok_or("the vehicle has no row in vehicle_state")?;
        let belongs = |event: &_| self.rightful(id, event).is_none();
        unpanicked(|| Refold::step(requests, rows, &state.ledger, law, &belongs))?.map_err(|error| error.to_string())
    }

    pub fn rewrite(&self, id: &VehicleId, step: Refold, stored: Vec<Outcome>) -> Rewritten {
        let Vehicle { state, law, .. } = self.vehicle(id).expect("it has been refolded");
        match step.finish(stored, &state.ledger) {
            Rewrite::Past(history) => Rewritten::Past(history),
            Rewrite::Ledger(ledger) => {
                let mut state = StoredVehicle { id: id.clone(), ledger: *ledger, ..*state };
                let write = state.seal(self.cursor - 1, self.policy.look_back, law);
                Rewritten::Whole(Box::new((state, write)))
            }
        }
    }

    pub fn install(&mut self, state: StoredVehicle) {
        let place = self.place_of(&state.id);
        let vehicle = &mut self.vehicles[place as usize];
        vehicle.state = state;
        self.policy.note_written(vehicle);
    }
}
