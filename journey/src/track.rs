//! Rows of events that have left the look-back.

use crate::pack::Pack;
use crate::{DAY_S, Event, Fold, Law, Outcome};

/// Smaller rows cost more in overhead than in data.
pub(crate) const MIN_TRACK_EVENTS: usize = 64;
/// Keeps a row quick to unpack, and within a page of PostgreSQL's.
const MAX_TRACK_EVENTS: usize = 256;

/// Events of one day. Those of one second are never parted, so that a time says where an event is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Track {
    pub first_ts: i64,
    pub last_ts: i64,
    pub count: i32,
    /// The fold before the first of them.
    pub start_state: Vec<u8>,
    pub events: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct TrackWriter {
    rows: Vec<Track>,
    /// The last row's events, while more may join them.
    open: Option<Pack>,
}

impl TrackWriter {
    /// Folds the events into rows of even size. They top up the open row if they fit.
    pub fn fold_in(&mut self, mut events: &[Event], fold: &mut Fold, law: &Law, closed: &mut Vec<Outcome>) {
        while let Some(first) = events.first() {
            let day_start = law.zone().midnight_before(first.ts);
            let in_day = events.partition_point(|event| event.ts < day_start + DAY_S);
            let last_ts = events[in_day.div_ceil(in_day.div_ceil(MAX_TRACK_EVENTS)) - 1].ts;
            let (taken, later) = events.split_at(events.partition_point(|event| event.ts <= last_ts));
            let fits = |row: &Track| row.first_ts >= day_start && row.count as usize + taken.len() <= MAX_TRACK_EVENTS;
            if self.open.is_none() || !self.rows.last().is_some_and(fits) {
                self.end_row();
                let start_state = fold.encode();
                self.rows.push(Track { first_ts: first.ts, last_ts, count: 0, start_state, events: Vec::new() });
            }
            let pack = self.open.get_or_insert_default();
            pack.reserve(taken.len());
            taken.iter().for_each(|event| pack.push(event.clone(), fold.push(event, law, closed)));
            let row = self.rows.last_mut().expect("an open row is the last");
            (row.last_ts, row.count) = (last_ts, row.count + taken.len() as i32);
            events = later;
        }
    }

    /// Has the rows end at `last_ts`, though the events there have gone to another vehicle or time.
    pub fn reach(&mut self, last_ts: i64, fold: &Fold, law: &Law) {
        self.end_row();
        match self.rows.last_mut().filter(|row| row.first_ts >= law.zone().midnight_before(last_ts)) {
            Some(row) => row.last_ts = last_ts,
            None => {
                let start_state = fold.encode();
                self.rows.push(Track { first_ts: last_ts, last_ts, count: 0, start_state, events: Vec::new() });
            }
        }
    }

    pub fn end_row(&mut self) {
        if let (Some(pack), Some(row)) = (self.open.take(), self.rows.last_mut()) {
            row.events = pack.into_bytes();
        }
    }

    pub fn finish(mut self) -> Vec<Track> {
        self.end_row();
        self.rows
    }
}
