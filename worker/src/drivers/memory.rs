//! The lone spells that this worker has seen. Nearly all that is queued is their growth, which then costs no query.

use foldhash::HashMap;
use wayfold_journey::{Driver, VehicleId};
use wayfold_store::DriverState;

/// Take 170 MB. Beyond so many, it begins again.
const MAX_DRIVERS: usize = 3_500_000;

#[derive(Default)]
pub struct Memory {
    /// It equals the database as this round left it.
    round: i64,
    lone_spells: HashMap<Driver, (VehicleId, i64)>,
}

impl Memory {
    /// Forgets all if the database's last round is not ours: another worker ran, ours failed, or a backup was restored.
    pub fn begin_round(&mut self, round: i64, last_committed: i64) {
        if std::mem::replace(&mut self.round, round) != last_committed || self.lone_spells.len() > MAX_DRIVERS {
            self.lone_spells.clear();
        }
    }

    /// Without the driver's vehicles.
    pub fn state_of(&self, driver: &Driver) -> DriverState {
        DriverState { vehicles: Vec::new(), lone_spell: self.lone_spells.get(driver).cloned() }
    }

    pub fn note(&mut self, driver: &Driver, state: &DriverState) {
        match state.lone_spell.clone() {
            Some(spell) => self.lone_spells.insert(driver.clone(), spell),
            None => self.lone_spells.remove(driver),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_only_while_every_round_has_been_ours() {
        let driver = Driver::new("D").unwrap().unwrap();
        let state = DriverState { vehicles: Vec::new(), lone_spell: Some((VehicleId::new("A").unwrap(), 5)) };
        let mut memory = Memory::default();
        memory.begin_round(1, 0);
        memory.note(&driver, &state);
        memory.begin_round(2, 1);
        assert_eq!(memory.state_of(&driver), state);
        memory.begin_round(3, 1);
        assert_eq!(memory.state_of(&driver), DriverState::default());
    }
}
