//! The events that a vehicle keeps in memory, and where they will be cut into track rows.
//!
//! A row needs the fold's state before it. That is noted as the live fold passes, so that no event is folded twice.

use crate::pack::{Pack, unpack};
use crate::track::MIN_TRACK_EVENTS;
use crate::{Event, Fold, FormatError, Law, Outcome, Track, Zone};

/// Only a flood within one second gets this far, since a row ends at the first new second after it is full.
const MAX_BYTES: usize = 64 * 1024;

/// How far behind its newest event a vehicle can still merge a late one: at least the shorter of the two.
#[derive(Clone, Copy, Debug)]
pub struct LookBack {
    pub seconds: i64,
    pub events: usize,
}

/// Consecutive events.
#[derive(Clone, Copy, Debug, Default)]
struct Run {
    count: usize,
    first_ts: i64,
    last_ts: i64,
}

impl Run {
    fn add(&mut self, ts: i64) {
        if self.count == 0 {
            self.first_ts = ts;
        }
        (self.count, self.last_ts) = (self.count + 1, ts);
    }

    fn ends_before(&self, ts: i64, zone: Zone) -> bool {
        self.count > 0
            && ts > self.last_ts
            && (self.count >= MIN_TRACK_EVENTS || zone.day_of(ts) != zone.day_of(self.first_ts))
    }
}

#[derive(Clone, Debug, Default)]
struct Rows {
    /// Oldest first, each with the fold after it.
    full: Vec<(Run, Box<[u8]>)>,
    open: Run,
}

impl Rows {
    /// `fold` has yet to take the event.
    fn note(&mut self, ts: i64, fold: &Fold, zone: Zone) {
        if self.open.ends_before(ts, zone) {
            self.close(fold);
        }
        self.open.add(ts);
    }

    fn close(&mut self, fold: &Fold) {
        self.full.reserve_exact(self.full.len().max(1));
        self.full.push((std::mem::take(&mut self.open), fold.encode().as_slice().into()));
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Recent {
    pack: Pack,
    rows: Rows,
    /// The fold before the first event. Encoded, because it is seldom read; empty for a blank one.
    base_state: Box<[u8]>,
    /// Stored events come as one run, without the states between them.
    may_lack_cuts: bool,
}

impl Recent {
    pub fn open(base_state: Vec<u8>, packed: &[u8]) -> Result<Self, FormatError> {
        if !base_state.is_empty() {
            Fold::decode(&base_state)?;
        }
        let mut recent = Self { base_state: base_state.into(), may_lack_cuts: true, ..Self::default() };
        recent.pack.extend(packed, |event| recent.rows.open.add(event.ts))?;
        Ok(recent)
    }

    /// `fold` goes from `base_state` through the events. Also gives the results that they close.
    pub fn folding(base_state: Box<[u8]>, events: Vec<Event>, fold: &mut Fold, law: &Law) -> (Self, Vec<Outcome>) {
        let (mut recent, mut closed) = (Self { base_state, ..Self::default() }, Vec::new());
        events.into_iter().for_each(|event| recent.fold_in(event, fold, law, &mut closed));
        (recent, closed)
    }

    pub fn fold_in(&mut self, event: Event, fold: &mut Fold, law: &Law, closed: &mut Vec<Outcome>) {
        self.rows.note(event.ts, fold, law.zone());
        let dropped = fold.push(&event, law, closed);
        self.pack.push(event, dropped);
    }

    /// Folds in events that were packed to follow ours.
    pub fn catch_up(
        &mut self,
        packed: &[u8],
        fold: &mut Fold,
        law: &Law,
        closed: &mut Vec<Outcome>,
    ) -> Result<(), FormatError> {
        self.pack.extend(packed, |event| {
            self.rows.note(event.ts, fold, law.zone());
            fold.push(event, law, closed);
        })
    }

    /// Folds the packed events again to find their rows, and gives the state after them.
    pub fn retrace(&mut self, law: &Law) -> Fold {
        let mut fold = self.base();
        self.rows = Self::folding(Box::default(), self.events(), &mut fold, law).0.rows;
        fold
    }

    pub fn events(&self) -> Vec<Event> {
        unpack(self.packed()).expect("a pack in memory was written or checked by this build")
    }

    pub fn packed(&self) -> &[u8] {
        self.pack.bytes()
    }

    pub fn newest(&self) -> Option<&Event> {
        self.pack.last()
    }

    pub fn base_state(&self) -> &[u8] {
        &self.base_state
    }

    /// Whether it has the same events, and the same states before them and wherever both have noted one.
    pub fn is_like(&self, other: &Self) -> bool {
        let agrees =
            |(run, state): &(Run, _)| other.rows.full.iter().all(|(r, s)| r.last_ts != run.last_ts || s == state);
        self.base_state == other.base_state && self.packed() == other.packed() && self.rows.full.iter().all(agrees)
    }

    pub fn base(&self) -> Fold {
        match self.base_state.is_empty() {
            true => Fold::default(),
            false => Fold::decode(&self.base_state).expect("checked when it was opened"),
        }
    }

    /// Takes out the full rows that have left the look-back. `fold` is the state after all events.
    pub fn cut(&mut self, look_back: LookBack, fold: &Fold, law: &Law) -> Vec<Track> {
        let (first, zone) = (self.rows.full.first().map_or(self.rows.open, |(run, _)| *run), law.zone());
        let is_one_row = first.count <= MIN_TRACK_EVENTS && zone.day_of(first.first_ts) == zone.day_of(first.last_ts);
        if std::mem::take(&mut self.may_lack_cuts) && !is_one_row {
            self.retrace(law);
        }
        let Rows { full, open } = &self.rows;
        let mut later = full.iter().map(|(run, _)| run.count).sum::<usize>() + open.count;
        let has_left = |(run, _): &&(Run, _)| {
            later -= run.count;
            later >= look_back.events || run.last_ts < open.last_ts - look_back.seconds
        };
        let mut tracks = self.take_rows(full.iter().take_while(has_left).count());
        if self.packed().len() > MAX_BYTES {
            self.rows.close(fold);
            tracks.extend(self.take_rows(self.rows.full.len()));
        }
        tracks
    }

    fn take_rows(&mut self, count: usize) -> Vec<Track> {
        if count == 0 {
            return Vec::new();
        }
        let staying = self.rows.full.split_off(count);
        let track = |(Run { count, first_ts, last_ts }, state_after)| {
            let start_state = Some(std::mem::replace(&mut self.base_state, state_after)).filter(|s| !s.is_empty());
            let start_state = start_state.map_or_else(|| Fold::default().encode(), Vec::from);
            Track { first_ts, last_ts, count: count as i32, start_state, events: self.pack.split_off_front(count) }
        };
        std::mem::replace(&mut self.rows.full, staying).into_iter().map(track).collect()
    }
}
