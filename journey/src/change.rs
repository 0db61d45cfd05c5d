//! What must be written to bring a vehicle's stored history up to date, and why.

use std::collections::BTreeMap;

use crate::{Driver, Event, Fold, Key, Outcome, RuleSet, Spell, Stint, Track};

/// Where several meet in one change, the last of this list is recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    #[default]
    LiveData,
    Replay,
    /// A person has asked for it.
    Recompute,
    LateData,
    /// Late data that came after the legal time for resending.
    OverdueLateData,
    /// The registry has given events another vehicle or another time.
    Reassignment,
    ClassChange,
    ZoneChange,
    RuleChange,
}

impl Cause {
    pub const ALL: [Self; 9] = [
        Self::LiveData,
        Self::Replay,
        Self::Recompute,
        Self::LateData,
        Self::OverdueLateData,
        Self::Reassignment,
        Self::ClassChange,
        Self::ZoneChange,
        Self::RuleChange,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LiveData => "live_data",
            Self::Replay => "replay",
            Self::Recompute => "recompute",
            Self::LateData => "late_data",
            Self::OverdueLateData => "overdue_late_data",
            Self::Reassignment => "reassignment",
            Self::ClassChange => "class_change",
            Self::ZoneChange => "zone_change",
            Self::RuleChange => "rule_change",
        }
    }

    pub fn of_late(events: &[Event], rules: &RuleSet) -> Self {
        if events.iter().any(|event| event.is_overdue(rules)) { Self::OverdueLateData } else { Self::LateData }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Outcome),
    Remove(Key),
}

impl Change {
    pub fn key(&self) -> Key {
        match self {
            Self::Put(outcome) => outcome.key(),
            Self::Remove(key) => *key,
        }
    }
}

/// What turns `before` into `after`.
pub fn difference(before: &[Outcome], after: &[Outcome]) -> Vec<Change> {
    let mut before: BTreeMap<_, _> = before.iter().map(|outcome| (outcome.key(), outcome)).collect();
    let changed = after.iter().filter(|&outcome| before.remove(&outcome.key()) != Some(outcome));
    let mut changes: Vec<_> = changed.cloned().map(Change::Put).collect();
    changes.extend(before.into_keys().map(Change::Remove));
    changes
}

/// Keeps the last change to each key, in the order of keys.
pub(crate) fn net(mut changes: Vec<Change>) -> Vec<Change> {
    changes.reverse();
    changes.sort_by_key(Change::key);
    changes.dedup_by_key(|change| change.key());
    changes
}

/// A part of a spell that has changed, so that its driver's hours must be judged again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    pub driver: Driver,
    pub spell_start: i64,
    pub from: i64,
    pub until: i64,
    pub cause: Cause,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The first times of stored rows that give way to `tracks`.
    pub replaced_tracks: Vec<i64>,
    pub tracks: Vec<Track>,
    /// At most one for each key.
    pub changes: Vec<Change>,
    /// Whether they come of folding again, and so may take the place of stored results.
    pub revises: bool,
    /// Of the changes to violations.
    pub cause: Cause,
    pub touches: Vec<Touch>,
}

impl History {
    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty() && self.changes.is_empty() && self.touches.is_empty()
    }

    /// Touches the stints that only one side has. Under a new rule or build, those that both have may count differently too.
    pub(crate) fn touch_drivers(&mut self, before: (&[Outcome], &Fold), after: (&[Outcome], &Fold), cause: Cause) {
        let [before, after] = [before, after].map(|(outcomes, fold)| {
            let closed = outcomes.iter().filter_map(|o| if let Outcome::Stint(s) = o { Some(s.clone()) } else { None });
            let stints = closed.chain(fold.open_stint()).map(|stint| (stint.end, stint));
            (stints.collect::<BTreeMap<_, _>>(), fold.open_spell())
        });
        for ((ours, open), (theirs, their_open)) in [(&before, &after), (&after, &before)] {
            let differs = |stint: &&Stint| {
                matches!(cause, Cause::RuleChange | Cause::Recompute) || theirs.get(&stint.end) != Some(stint)
            };
            touch(&mut self.touches, ours.values().filter(differs).map(|stint| Touch::of(stint, cause)));
            touch(&mut self.touches, open.filter(|_| open != their_open).and_then(|s| Touch::at_end_of(s, cause)));
        }
    }

    pub(crate) fn touch_live_drivers(&mut self, fold: &Fold) {
        let cause = Cause::LiveData;
        let closed = self.changes.iter().filter_map(|change| match change {
            Change::Put(Outcome::Stint(stint)) => Some(Touch::of(stint, cause)),
            Change::Put(Outcome::Spell(spell)) => Touch::at_end_of(spell, cause),
            _ => None,
        });
        touch(&mut self.touches, closed.chain(fold.open_stint().map(|stint| Touch::of(&stint, cause))));
    }
}

/// Keeps one touch for each spell.
fn touch(touches: &mut Vec<Touch>, more: impl IntoIterator<Item = Touch>) {
    for new in more {
        match touches.iter_mut().rfind(|old| old.spell_start == new.spell_start && old.driver == new.driver) {
            Some(old) => {
                (old.from, old.until) = (old.from.min(new.from), old.until.max(new.until));
                old.cause = old.cause.max(new.cause);
            }
            None => touches.push(new),
        }
    }
}

impl Touch {
    fn of(stint: &Stint, cause: Cause) -> Self {
        Self {
            driver: stint.driver.clone(),
            spell_start: stint.spell_start,
            from: stint.start,
            until: stint.end,
            cause,
        }
    }

    fn at_end_of(spell: &Spell, cause: Cause) -> Option<Self> {
        Some(Self { driver: spell.driver.clone()?, spell_start: spell.start, from: spell.end, until: spell.end, cause })
    }
}
