//! The one way in which stored history changes, for late data, replay, and changes of the law and the registry.
//!
//! A step starts from the state in a track row, merges the events that wait, and folds on until its state is the
//! one that the next row has stored. If it runs out of rows first, it gives that row the new state and asks for
//! another step from there. So each step is short, and whole in one transaction.

use std::ops::RangeInclusive;

use crate::fold::Frontier;
use crate::track::TrackWriter;
use crate::{
    Cause, DAY_S, Event, Fold, FormatError, History, Law, Ledger, Outcome, TIME_RANGE, Track, difference, unpack,
};

/// Waiting work for one vehicle. Requests may be served in any order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub cause: Cause,
    pub from: i64,
    pub until: i64,
    /// To be merged, in order. Without any, all from `from` to `until` is folded again.
    pub events: Vec<Event>,
    /// How far an unfinished refold has replaced results. Until the fold is past that, meeting a stored
    /// state proves nothing, since what that state led to may have been replaced.
    pub rewritten_until: Option<i64>,
}

impl Request {
    /// `events` are in order, and not empty.
    pub fn merge(cause: Cause, events: Vec<Event>) -> Self {
        Self { cause, from: events[0].ts, until: events[events.len() - 1].ts, events, rewritten_until: None }
    }

    pub fn recompute(cause: Cause, span: RangeInclusive<i64>) -> Self {
        Self { cause, from: *span.start(), until: *span.end(), events: Vec::new(), rewritten_until: None }
    }

    /// For a change of the law within `span`, unless the vehicle has no event that late.
    pub fn after_change(cause: Cause, span: RangeInclusive<i64>, ledger: &Ledger) -> Option<Self> {
        // Events that move to tracks meanwhile may be folded by the new law, and the live fold after them is not.
        // Meeting a stored state would then prove nothing, so a span that ends near the ledger goes on through it.
        let until = if Some(span.end() + DAY_S) > ledger.sealed_until() { TIME_RANGE.end } else { *span.end() };
        (ledger.newest_ts() >= Some(*span.start())).then(|| Self::recompute(cause, *span.start()..=until))
    }

    /// Late data has a driver waiting for it, and a refold that has begun leaves its vehicle half old and half new.
    pub fn can_wait(&self) -> bool {
        (self.events.is_empty() || self.cause == Cause::Replay) && self.rewritten_until.is_none()
    }

    /// Whether it needs the events after `done` and up to `last_ts`.
    fn needs(&self, done: i64, last_ts: i64) -> bool {
        match self.events.get(self.events.partition_point(|event| event.ts <= done)) {
            Some(event) => event.ts <= last_ts,
            None => self.from <= last_ts && self.until > done,
        }
    }

    fn after(&self, done: i64) -> Option<Self> {
        let events: Vec<_> = self.events.iter().filter(|event| event.ts > done).cloned().collect();
        (self.until > done).then(|| match events.is_empty() {
            true => Self::recompute(self.cause, done + 1..=self.until),
            false => Self::merge(self.cause, events),
        })
    }
}

/// A step that has been folded, and has yet to be compared with the stored results.
pub struct Refold {
    /// So many of the requests, from the first, give way to `remaining`.
    pub served: usize,
    pub remaining: Vec<Request>,
    /// Of the late events that were merged.
    pub new_events: usize,
    pub duplicates: usize,
    /// Replayed events that were not stored.
    pub regained: usize,
    /// Events that were taken out, since they belong to another vehicle or time.
    pub misplaced: Vec<Event>,
    history: History,
    found: Vec<Outcome>,
    start: Frontier,
    /// `None` if the step went through the ledger.
    end: Option<Frontier>,
    ledger: Option<Ledger>,
    /// Of the ledger before the step and after it.
    newest_ts: i64,
}

/// What a step writes.
pub enum Rewrite {
    Past(History),
    /// Takes the place of the vehicle's ledger, and must be sealed at once.
    Ledger(Box<Ledger>),
}

/// The waiting events, as they are merged in.
struct Waiting<'a> {
    events: std::iter::Peekable<std::vec::IntoIter<(&'a Event, Cause)>>,
    new_events: usize,
    duplicates: usize,
    regained: usize,
    cause: Cause,
    belongs: &'a dyn Fn(&Event) -> bool,
    misplaced: Vec<Event>,
}

impl<'a> Waiting<'a> {
    fn of(requests: &'a [Request], belongs: &'a dyn Fn(&Event) -> bool) -> Self {
        let mut events: Vec<_> = requests.iter().flat_map(|r| r.events.iter().map(|event| (event, r.cause))).collect();
        events.sort_by(|(a, _), (b, _)| a.order(b).then(a.received_at.cmp(&b.received_at)));
        let events = events.into_iter().peekable();
        Self { events, new_events: 0, duplicates: 0, regained: 0, cause: Cause::Replay, belongs, misplaced: Vec::new() }
    }

    /// Of two copies, the stored one stays. So what does not belong goes first, or it would take its like with it.
    fn merge_into(&mut self, known: &mut Vec<Event>, last_ts: i64) {
        self.misplaced.extend(known.extract_if(.., |event| !(self.belongs)(event)));
        let stored = known.len();
        while let Some((event, cause)) = self.events.next_if(|(event, _)| event.ts <= last_ts) {
            let is_known = known[..stored].binary_search_by(|probe| probe.order(event)).is_ok()
                || known[stored..].last().is_some_and(|added| added.order(event).is_eq());
            let (belongs, is_counted) = ((self.belongs)(event), cause != Cause::Replay);
            if is_known && belongs {
                self.duplicates += usize::from(is_counted);
            } else {
                (if belongs { &mut *known } else { &mut self.misplaced }).push(event.clone());
                *(if is_counted { &mut self.new_events } else { &mut self.regained }) += 1;
                self.cause = self.cause.max(cause);
            }
        }
        if known.len() > stored {
            known.sort_by(Event::order);
        }
    }
}

impl Refold {
    /// `requests` are ordered by `from`. `rows` are consecutive, from the first that ends at or after the first
    /// request's `from`. Gives `None` if they are too few to get anywhere.
    pub fn step(
        requests: &[Request],
        rows: &[Track],
        ledger: &Ledger,
        law: &Law,
        belongs: &dyn Fn(&Event) -> bool,
    ) -> Result<Option<Self>, FormatError> {
        let before_start = requests[0].from - 1;
        let reaches_ledger = Some(rows.last().map_or(before_start, |row| row.last_ts)) >= ledger.sealed_until();
        if !reaches_ledger && rows.len() < 2 {
            return Ok(None);
        }
        let mut fold = rows.first().map_or(Ok(ledger.base()), |row| Fold::decode(&row.start_state))?;
        let start = fold.frontier();
        let (mut waiting, mut writer, mut found) = (Waiting::of(requests, belongs), TrackWriter::default(), Vec::new());
        let (mut done, mut taken) = (before_start, 0);
        let is_settled = |fold: &Fold, done| {
            let mut begun = requests.iter().filter(|request| request.from <= done);
            begun.all(|request| request.rewritten_until < Some(fold.frontier().settled_until()))
        };
        let is_needed = |done, last_ts| requests.iter().any(|request| request.needs(done, last_ts));

        let mut paused_at = None;
        for row in rows {
            let agrees = fold.encode() == row.start_state;
            let rejoined = agrees && is_settled(&fold, done);
            let is_boundary = !reaches_ledger && taken + 1 == rows.len();
            if is_boundary || rejoined && !is_needed(done, row.last_ts) {
                paused_at = (!rejoined).then_some(row);
                break;
            }
            // Rows that must be written anyway are joined. The others keep their bounds, and may stay as they are.
            if agrees {
                writer.end_row();
            }
            let mut events = unpack(&row.events)?;
            waiting.merge_into(&mut events, row.last_ts);
            writer.fold_in(&events, &mut fold, law, &mut found);
            (done, taken) = (row.last_ts, taken + 1);
        }
        // The last row is known by its end.
        if taken > 0 && Some(done) == ledger.sealed_until() {
            writer.reach(done, &fold, law);
        }

        let mut step_ledger = None;
        let mut end = Some(fold.frontier());
        if taken == rows.len() && (fold != ledger.base() || !is_settled(&fold, done) || is_needed(done, TIME_RANGE.end))
        {
            let mut events = ledger.recent_events();
            waiting.merge_into(&mut events, TIME_RANGE.end);
            let (refolded, stored) = ledger.refolded(fold.clone(), events, law);
            found.extend(stored);
            (step_ledger, end, done) = (Some(refolded), None, TIME_RANGE.end);
        }

        let served = requests.partition_point(|request| request.from <= done);
        let recomputing = requests[..served].iter().filter(|request| request.events.is_empty());
        let causes =
            recomputing.map(|request| request.cause).chain(waiting.misplaced.first().map(|_| Cause::Reassignment));
        let cause = causes.fold(waiting.cause, Cause::max);
        let mut remaining: Vec<_> = requests[..served].iter().filter_map(|request| request.after(done)).collect();
        let mut tracks = writer.finish();
        if let Some(row) = paused_at {
            tracks.push(Track { start_state: fold.encode(), ..row.clone() });
            taken += 1;
            let mut until = row.first_ts;
            // What the ledger has open from before here, it would write over this step's results. So it
            // starts blank until the refold reaches it.
            let base = ledger.base();
            if base.last_fix().is_some() && base.frontier().settled_until() <= done {
                step_ledger = Some(ledger.refolded(Fold::default(), ledger.recent_events(), law).0);
                until = TIME_RANGE.end;
            }
            let earlier = requests[..served].iter().filter_map(|request| request.rewritten_until);
            let rewritten_until = Some(earlier.fold(done, i64::max));
            remaining.push(Request { rewritten_until, ..Request::recompute(cause, done + 1..=until) });
        }

        let (kept, replaced): (Vec<_>, Vec<_>) = rows[..taken].iter().partition(|&row| tracks.contains(row));
        tracks.retain(|track| !kept.contains(&track));
        let replaced_tracks = replaced.iter().map(|row| row.first_ts).collect();
        let history = History { replaced_tracks, tracks, cause, revises: true, ..History::default() };
        let Waiting { new_events, duplicates, regained, misplaced, .. } = waiting;
        let newest_ts = ledger.newest_ts().max(step_ledger.as_ref().and_then(Ledger::newest_ts)).unwrap_or(0);
        let ledger = step_ledger;
        Ok(Some(Self {
            served,
            remaining,
            new_events,
            duplicates,
            regained,
            misplaced,
            history,
            found,
            start,
            end,
            ledger,
            newest_ts,
        }))
    }

    /// The stored results that this step replaces all end within this span, or are violations that touch it.
    pub fn span(&self) -> RangeInclusive<i64> {
        self.start.settled_until()..=self.end.map_or(self.newest_ts, |end| end.counted_until)
    }

    /// `stored` has at least the closed results and standing violations of [`Refold::span`].
    pub fn finish(self, mut stored: Vec<Outcome>, old: &Ledger) -> Rewrite {
        let Self { mut history, found, start, end, ledger, .. } = self;
        stored.retain(|outcome| !start.has_passed(outcome) && end.is_none_or(|end| end.has_passed(outcome)));
        history.changes = difference(&stored, &found);
        let blank = Fold::default();
        let (before, after) = ledger.as_ref().map_or((&blank, &blank), |new| (old.fold(), new.fold()));
        history.touch_drivers((&stored, before), (&found, after), history.cause);
        // The vehicle's row also has copies of its open results, which only writing it can mend.
        let is_asked_for = history.cause == Cause::Recompute;
        match ledger {
            Some(new) if is_asked_for || !history.changes.is_empty() || !new.folds_like(old) => {
                Rewrite::Ledger(new.carrying(history).into())
            }
            _ => Rewrite::Past(history),
        }
    }
}
