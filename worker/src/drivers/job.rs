//! What one driver's judging must read, and which of the stored violations it may change. No I/O.

use std::ops::{Range, RangeInclusive};

use wayfold_journey::{
    Cause, Change, DAY_S, Drive, Driver, Duty, Outcome, Recorded, RuleSet, TIME_RANGE, Violation, ViolationKind,
    difference,
};
use wayfold_store::{DriverState, QueuedTouch};

/// Holds a lawful chain of spells whole. It is widened for one that runs over its edge.
const FIRST_MARGIN_S: i64 = 5 * 3600;
const WIDEST_MARGIN_S: i64 = 64 * DAY_S;
/// A conflict that has lasted a day is extended by no less, or a shared card would get a revision in every round.
const LONG_CONFLICT_STEP_S: i64 = 3600;

pub struct Job<'a> {
    pub driver: &'a Driver,
    pub state: DriverState,
    pub stored_state: DriverState,
    /// Chains and conflicts that touch this may have changed.
    pub touched: RangeInclusive<i64>,
    /// It, in whole days or weeks where those have limits.
    pub terms: RangeInclusive<i64>,
    pub cause: Cause,
    margin_s: i64,
}

pub fn touches(span: &Range<i64>, other: &RangeInclusive<i64>) -> bool {
    span.start <= *other.end() && span.end >= *other.start()
}

/// The span in whole weeks if any of them, or a day of theirs, has a limit.
fn whole_terms(span: &RangeInclusive<i64>, rules: &RuleSet) -> Option<RangeInclusive<i64>> {
    let weeks = rules.zone().whole_weeks(&(*span.start()..span.end() + 1));
    let weeks = weeks.start..=weeks.end - 1;
    let mut versions = rules.during(weeks.clone()).map(|version| &version.rules);
    versions.any(|rules| rules.daily_driving_s.or(rules.weekly_driving_s).is_some()).then_some(weeks)
}

impl<'a> Job<'a> {
    /// `None` if all that has happened is that a lone spell has grown, or the card is not judged.
    pub fn new(driver: &'a Driver, queued: &[&QueuedTouch], mut state: DriverState, rules: &RuleSet) -> Option<Self> {
        let from = queued.iter().map(|q| q.touch.from).min()? - rules.longest_rest_s();
        let until = queued.iter().map(|q| q.touch.until).max()? + rules.longest_rest_s();
        let cause = queued.iter().map(|q| q.touch.cause).max()?;
        let terms = whole_terms(&(from..=until), rules);
        let is_lone = |q: &&QueuedTouch| state.lone_spell == Some((q.vehicle.clone(), q.touch.spell_start));
        if state.is_no_person() || cause == Cause::LiveData && terms.is_none() && queued.iter().all(is_lone) {
            return None;
        }
        let stored_state = state.clone();
        state.vehicles.extend(queued.iter().map(|q| q.vehicle.clone()));
        state.vehicles.sort();
        state.vehicles.dedup();
        let terms = terms.unwrap_or(from..=until);
        Some(Self { driver, state, stored_state, touched: from..=until, terms, cause, margin_s: FIRST_MARGIN_S })
    }

    fn is_live(&self) -> bool {
        self.cause == Cause::LiveData
    }

    /// For live data it is open-ended, to see whether any spell is newer.
    pub fn window(&self) -> RangeInclusive<i64> {
        self.terms.start() - self.margin_s..=if self.is_live() {
            TIME_RANGE.end
        } else {
            self.terms.end() + self.margin_s
        }
    }

    pub fn widened(self) -> Self {
        Self { margin_s: self.margin_s * 4, ..self }
    }

    /// `None` if something that it touches runs out of the window, which must then be widened.
    pub fn changes(&self, duty: &Duty<'_>, recorded: Vec<Recorded>, rules: &RuleSet, edge: i64) -> Option<Vec<Change>> {
        let inner = self.window().start() + rules.longest_rest_s()..self.window().end() - rules.longest_rest_s();
        let is_seen = |ts| inner.contains(&ts) || self.margin_s >= WIDEST_MARGIN_S;
        let mut chains = duty.chains.iter().map(|chain| &chain.span).filter(|span| touches(span, &self.touched));
        chains.all(|span| is_seen(span.start) && is_seen(span.end)).then_some(())?;

        let standing = recorded.into_iter().filter(|record| !record.withdrawn).map(|record| record.violation);
        let standing: Vec<_> = standing.filter(|violation| self.owns(violation)).collect();
        let mut found: Vec<_> = duty.violations().into_iter().filter(|violation| self.owns(violation)).collect();
        // A conflict has no total, so beyond the window its record is as good as its stints.
        let conflict_at =
            |ts| standing.iter().find(|v| v.kind() == ViolationKind::CardConflict && (v.start..=v.end).contains(&ts));
        for conflict in found.iter_mut().filter(|violation| violation.kind() == ViolationKind::CardConflict) {
            if !is_seen(conflict.start) {
                conflict.start = conflict_at(inner.start)?.start;
            }
            if !is_seen(conflict.end) {
                conflict.end = conflict_at(inner.end)?.end;
            }
            let is_long =
                |old: &&Violation| self.is_live() && old.start == conflict.start && old.end - old.start > DAY_S;
            let long = conflict_at(conflict.start).filter(is_long);
            conflict.end = long
                .map(|old| old.end)
                .filter(|end| (0..LONG_CONFLICT_STEP_S).contains(&(conflict.end - end)))
                .unwrap_or(conflict.end);
        }
        // What is left of a verdict's stints says nothing against it, so it stays as it is on both sides.
        let frozen: Vec<_> = standing.iter().chain(&found).filter(|v| v.may_rest_on_expired(edge, rules)).collect();
        let is_free = |violation: &&Violation| !frozen.iter().any(|other| other.overlaps(violation));
        let [before, after] = [&standing, &found]
            .map(|all| all.iter().filter(is_free).cloned().map(Outcome::Violation).collect::<Vec<_>>());
        Some(difference(&before, &after))
    }

    fn owns(&self, violation: &Violation) -> bool {
        let is_term = matches!(violation.kind(), ViolationKind::DailyDriving | ViolationKind::WeeklyDriving);
        match is_term {
            true => self.terms.contains(&violation.start),
            false => touches(&(violation.start..violation.end), &self.touched),
        }
    }

    pub fn note_lone_spell(&mut self, drives: &[Drive], rules: &RuleSet) {
        let newest = drives.iter().max_by_key(|drive| drive.stint.end).filter(|_| self.is_live());
        let spell = newest.map(|drive| (drive.vehicle.clone(), drive.stint.spell_start));
        self.state.lone_spell = spell.filter(|(vehicle, start)| {
            let rested_from = start - rules.longest_rest_s();
            let is_apart =
                |d: &Drive| (&d.vehicle, d.stint.spell_start) == (vehicle, *start) || d.stint.end <= rested_from;
            self.window().contains(&rested_from) && drives.iter().all(is_apart)
        });
    }
}
