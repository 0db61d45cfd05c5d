//! A running fold that tolerates duplicates and late events, and knows what has yet to be stored.
//!
//! It keeps the vehicle's recent events and the fold's state before them. A late event is merged into
//! those, they are folded again, and the difference is noted as changes to the stored results.

use std::cmp::Ordering;

use crate::change::{difference, net};
use crate::fold::Verdicts;
use crate::recent::Recent;
use crate::{Cause, Change, Event, Fold, FormatError, History, Key, Law, LookBack, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// After every event so far: [`Ledger::append`] it.
    Next,
    /// The newest event again.
    Repeat,
    /// Among the recent events, or one of them: [`Ledger::merge`] it.
    Late,
    /// Among those that have moved to tracks.
    TooLate,
}

/// A ledger as it is stored.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub fold_state: Vec<u8>,
    /// The fold before `recent`. Empty while nothing has moved to a track.
    pub base_state: Vec<u8>,
    pub recent: Vec<u8>,
    /// The time of the last event that moved to a track.
    pub sealed_until: Option<i64>,
}

/// All that must be written, together, to bring storage up to a ledger.
#[derive(Clone, Debug)]
pub struct Sealed {
    pub snapshot: Snapshot,
    /// Its changes include the open violations.
    pub history: History,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    fold: Fold,
    recent: Recent,
    sealed_until: Option<i64>,
    /// Since the last seal, oldest first.
    changes: Vec<Change>,
    verdict_changed: bool,
    /// What merges and refolds have left to be written. Boxed, because it is seldom there.
    revision: Option<Box<History>>,
}

impl Ledger {
    pub fn open(snapshot: Snapshot) -> Result<Self, FormatError> {
        Ok(Self {
            fold: Fold::decode(&snapshot.fold_state)?,
            recent: Recent::open(snapshot.base_state, &snapshot.recent)?,
            sealed_until: snapshot.sealed_until,
            ..Self::default()
        })
    }

    pub fn fold(&self) -> &Fold {
        &self.fold
    }

    pub fn newest_ts(&self) -> Option<i64> {
        self.recent.newest().map(|event| event.ts).or(self.sealed_until)
    }

    /// Whether a violation was raised, closed, withdrawn or judged anew since the last seal.
    pub fn verdict_changed(&self) -> bool {
        self.verdict_changed
    }

    pub fn newest(&self) -> Option<&Event> {
        self.recent.newest()
    }

    /// Events up to this time are in tracks.
    pub fn sealed_until(&self) -> Option<i64> {
        self.sealed_until
    }

    pub fn recent_events(&self) -> Vec<Event> {
        self.recent.events()
    }

    pub fn place(&self, event: &Event) -> Placement {
        if self.sealed_until.is_some_and(|until| event.ts <= until) {
            return Placement::TooLate;
        }
        match self.recent.newest().map(|newest| event.order(newest)) {
            None | Some(Ordering::Greater) => Placement::Next,
            Some(Ordering::Equal) => Placement::Repeat,
            Some(Ordering::Less) => Placement::Late,
        }
    }

    /// Takes an event whose placement is `Next`. If this panics, [`Ledger::repair`] undoes it.
    pub fn append(&mut self, event: Event, law: &Law) {
        debug_assert_eq!(self.place(&event), Placement::Next);
        let (verdicts, mut closed) = (self.fold.verdicts(), Vec::new());
        self.recent.fold_in(event, &mut self.fold, law, &mut closed);
        self.note(verdicts, closed);
    }

    /// The recent events. Between two seals, appending only adds bytes to their end, and those added bytes
    /// are all that a journal needs. A merge rewrites them, so it must be followed by a seal.
    pub fn packed(&self) -> &[u8] {
        self.recent.packed()
    }

    /// Appends again the events whose bytes were added to [`Ledger::packed`] after this ledger was stored.
    pub fn catch_up(&mut self, journalled: &[u8], law: &Law) -> Result<(), FormatError> {
        let (verdicts, mut closed) = (self.fold.verdicts(), Vec::new());
        self.recent.catch_up(journalled, &mut self.fold, law, &mut closed)?;
        self.note(verdicts, closed);
        Ok(())
    }

    fn note(&mut self, verdicts: Verdicts, closed: Vec<Outcome>) {
        self.verdict_changed |=
            verdicts != self.fold.verdicts() || closed.iter().any(|outcome| outcome.violation().is_some());
        if !closed.is_empty() {
            self.changes.reserve_exact(closed.len().max(self.changes.len() / 2));
            self.changes.extend(closed.into_iter().map(Change::Put));
        }
    }

    /// Rebuilds the fold from the events that it took whole.
    pub fn repair(&mut self, law: &Law) {
        self.fold = self.recent.retrace(law);
    }

    /// Merges events that are not `TooLate`, and returns how many were new. A panic changes nothing.
    pub fn merge(&mut self, mut late: Vec<Event>, law: &Law) -> usize {
        let known = self.recent.events();
        Event::sort_and_dedup(&mut late);
        late.retain(|event| {
            crate::Guard::DuplicateCheck.is_off() || known.binary_search_by(|probe| probe.order(event)).is_err()
        });
        if late.is_empty() {
            return 0;
        }
        let mut merged = [known.as_slice(), &late].concat();
        merged.sort_by(Event::order);

        let (_, before) = self.refolded(self.base(), known, law);
        let (refolded, after) = self.refolded(self.base(), merged, law);

        let changes = difference(&before, &after);
        let cause = Cause::of_late(&late, law.rules());
        let revision = self.revision.get_or_insert_default();
        revision.revises = true;
        if changes.iter().any(|change| matches!(change.key(), Key::Violation { .. })) {
            (revision.cause, self.verdict_changed) = (revision.cause.max(cause), true);
        }
        revision.touch_drivers((&before, &self.fold), (&after, &refolded.fold), cause);
        self.changes.extend(changes);
        (self.fold, self.recent) = (refolded.fold, refolded.recent);
        late.len()
    }

    /// A ledger with these recent events after this state, and the results that they leave to be stored.
    pub(crate) fn refolded(&self, mut fold: Fold, events: Vec<Event>, law: &Law) -> (Self, Vec<Outcome>) {
        let base_state = self.sealed_until.map_or(Box::default(), |_| fold.encode().into());
        let (recent, mut stored) = Recent::folding(base_state, events, &mut fold, law);
        stored.extend(fold.open_violations().map(Outcome::Violation));
        (Self { fold, recent, sealed_until: self.sealed_until, ..Self::default() }, stored)
    }

    pub(crate) fn folds_like(&self, other: &Self) -> bool {
        self.fold == other.fold && self.recent.is_like(&other.recent)
    }

    /// Has the next seal write `history` too.
    pub(crate) fn carrying(self, mut history: History) -> Self {
        Self { changes: std::mem::take(&mut history.changes), revision: Some(history.into()), ..self }
    }

    /// The vehicle's results now, given closed results and violations as stored at the last seal.
    pub fn results(&self, stored: impl IntoIterator<Item = Outcome>) -> Vec<Outcome> {
        let stored = stored.into_iter().map(Change::Put);
        let all = stored.chain(self.changes.iter().cloned()).chain(self.fold.open().map(Change::Put));
        let outcomes = net(all.collect()).into_iter().filter_map(|change| match change {
            Change::Put(outcome) => Some(outcome),
            Change::Remove(_) => None,
        });
        outcomes.collect()
    }

    /// Hands over everything unstored. If it then fails to be stored, this ledger must be discarded.
    pub fn seal(&mut self, look_back: LookBack, law: &Law) -> Sealed {
        let mut history = self.revision.take().map(|history| *history).unwrap_or_default();
        let tracks = self.recent.cut(look_back, &self.fold, law);
        self.sealed_until = tracks.last().map(|track| track.last_ts).or(self.sealed_until);
        history.tracks.extend(tracks);
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(self.fold.open_violations().map(|violation| Change::Put(Outcome::Violation(violation))));
        history.changes = net(changes);
        history.touch_live_drivers(&self.fold);
        self.verdict_changed = false;
        Sealed {
            snapshot: Snapshot {
                fold_state: self.fold.encode(),
                base_state: self.recent.base_state().to_vec(),
                recent: self.recent.packed().to_vec(),
                sealed_until: self.sealed_until,
            },
            history,
        }
    }

    /// The fold before the recent events.
    pub fn base(&self) -> Fold {
        self.recent.base()
    }
}
