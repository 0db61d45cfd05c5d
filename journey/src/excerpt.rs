//! A stretch of one vehicle's events, taken out of its history.

use crate::{Change, Driver, Event, Fold, Law, Outcome, difference};

pub struct Excerpt {
    /// The fold before the first event.
    pub start: Fold,
    /// Consecutive, in the method's order.
    pub events: Vec<Event>,
}

impl Excerpt {
    /// With all that is open at its end.
    pub fn outcomes(&self, law: &Law) -> Vec<Outcome> {
        let (mut fold, mut outcomes) = (self.start.clone(), Vec::new());
        self.events.iter().for_each(|event| _ = fold.push(event, law, &mut outcomes));
        outcomes.extend(fold.open());
        outcomes
    }

    /// Stored results that end earlier owe nothing to these events.
    pub fn results_from(&self) -> i64 {
        self.start.frontier().settled_until()
    }

    /// What would turn a vehicle's results into those of this excerpt, which must end with its newest event.
    pub fn corrections_to(&self, mut results: Vec<Outcome>, law: &Law) -> Vec<Change> {
        let start = self.start.frontier();
        results.retain(|outcome| !start.has_passed(outcome));
        difference(&results, &self.outcomes(law))
    }

    /// The events from the first fix on, of which a blank fold drops the same. Also gives whoever had logged in
    /// before them, unless that fix names a driver itself.
    pub fn into_standalone(mut self, law: &Law) -> (Option<Driver>, Vec<Event>) {
        let first = self.events.iter().position(|event| self.start.push(event, law, &mut Vec::new()).is_none());
        let events = self.events.split_off(first.unwrap_or(self.events.len()));
        (self.start.driver().filter(|_| events.first().is_some_and(|fix| fix.driver.is_none())).cloned(), events)
    }

    /// Forgets the events before `ts`, all but what they leave in the fold.
    pub fn skip_to(&mut self, ts: i64, law: &Law) {
        let earlier = self.events.drain(..self.events.partition_point(|event| event.ts < ts));
        earlier.for_each(|event| _ = self.start.push(&event, law, &mut Vec::new()));
    }
}
