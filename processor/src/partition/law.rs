//! Adopts new rules, zones and entries of the registry.

use std::ops::RangeInclusive;

use wayfold_journey::{Cause, Request, RuleSet};
use wayfold_store::{Correction, LawChanges};

use super::{Partition, Vehicle};

impl Partition {
    /// Judges by these from now on, and gives the refolds that bring the stored results into line.
    pub fn adopt(&mut self, rules: &RuleSet, changes: LawChanges) -> Vec<Correction> {
        if !self.rules.is(rules) {
            let laws = self.vehicles.iter_mut().map(|vehicle| &mut vehicle.law).chain(self.expected.values_mut());
            laws.for_each(|law| *law = rules.law_of(&law.classes()));
            self.rules = rules.clone();
        }
        let mut corrections = Vec::new();
        for (cause, span) in changes.for_all {
            corrections.extend(self.vehicles.iter().filter_map(|vehicle| recompute(vehicle, cause, span.clone())));
        }
        for (id, cause, span, classes) in changes.classes {
            let law = rules.law_of(&classes);
            match self.vehicles.place_of(&id).map(|place| &mut self.vehicles[place as usize]) {
                Some(vehicle) => {
                    vehicle.law = law;
                    corrections.extend(recompute(vehicle, cause, span));
                }
                None => drop(self.expected.insert(id, law)),
            }
        }
        corrections.extend(changes.reassigned.iter().flat_map(|reassigned| self.siftings(reassigned)));
        self.learn(changes.reassigned);
        corrections
    }
}

pub(super) fn recompute(
    Vehicle { state, .. }: &Vehicle,
    cause: Cause,
    span: RangeInclusive<i64>,
) -> Option<Correction> {
    Some(Correction { id: state.id.clone(), request: Request::after_change(cause, span, &state.ledger)? })
}
