//! The refold against the plain fold, with a model of the queue around it.

use std::ops::Range;

use fastrand::Rng;
use wayfold_journey::{
    Cause, ClassHistory, DAY_S, Event, Law, Ledger, Outcome, Placement, Refold, Request, Results, Rewrite, RuleSet,
    TIME_RANGE, Timeline, Utc, changed_span,
};
use wayfold_simulator::{Vehicle, plate};

use crate::stored::{LOOK_BACK, Stored, simulated};
use crate::trip::{HOUR, T0, Trip, built_in};

struct Owner {
    law: Law,
    ledger: Ledger,
    stored: Stored,
    journal: Vec<u8>,
    queue: Vec<Request>,
    rows_written: usize,
    /// The times whose events are another vehicle's, and those that have been taken out.
    disowned: Range<i64>,
    taken_out: Vec<Event>,
}

impl Owner {
    fn new(law: Law) -> Self {
        Self {
            law,
            ledger: Ledger::default(),
            stored: Stored::default(),
            journal: Vec::new(),
            queue: Vec::new(),
            rows_written: 0,
            disowned: 0..0,
            taken_out: Vec::new(),
        }
    }

    fn write(&mut self) {
        self.stored.write(&mut self.ledger, LOOK_BACK, &self.law);
        self.journal.clear();
    }

    fn take(&mut self, batch: &[Event], is_due: bool) {
        let (packed_before, mut late, mut too_late) = (self.ledger.packed().len(), Vec::new(), Vec::new());
        for event in batch.iter().cloned() {
            match self.ledger.place(&event) {
                Placement::Next => self.ledger.append(event, &self.law),
                Placement::Late => late.push(event),
                Placement::TooLate => too_late.push(event),
                Placement::Repeat => {}
            }
        }
        self.journal.extend_from_slice(&self.ledger.packed()[packed_before..]);
        Event::sort_and_dedup(&mut too_late);
        self.queue.extend((!too_late.is_empty()).then(|| Request::merge(Cause::LateData, too_late)));
        let inserted = self.ledger.merge(late, &self.law) > 0;
        if inserted || is_due || self.ledger.verdict_changed() || self.stored.snapshot.fold_state.is_empty() {
            self.write();
        }
    }

    fn restart(&mut self) {
        self.ledger = Ledger::open(self.stored.snapshot.clone()).unwrap();
        self.ledger.catch_up(&self.journal, &self.law).unwrap();
    }

    fn step(&mut self, max_requests: usize, max_rows: usize) {
        self.queue.sort_by_key(|request| request.from);
        let requests = &self.queue[..max_requests.min(self.queue.len())];
        let Some(first) = requests.first() else { return };
        let rows: Vec<_> =
            self.stored.tracks.values().filter(|row| row.last_ts >= first.from).take(max_rows).cloned().collect();
        let belongs = |event: &Event| !self.disowned.contains(&event.ts) || event.clock_shift_s != 0;
        let mut step = Refold::step(requests, &rows, &self.ledger, &self.law, &belongs).unwrap().unwrap();
        self.taken_out.append(&mut step.misplaced);
        self.queue.splice(..step.served, std::mem::take(&mut step.remaining));
        // No more than the database would give.
        let (span, zone) = (step.span(), self.law.zone());
        let stored = self.stored.outcomes().filter(|outcome| match (outcome, outcome.span(zone)) {
            (Outcome::Violation(_), own) => own.end >= *span.start() && own.start <= *span.end(),
            (Outcome::Slice(slice), _) => span.contains(&slice.end),
            (_, own) => span.contains(&own.end),
        });
        match step.finish(stored.collect(), &self.ledger) {
            Rewrite::Past(history) => {
                self.rows_written += history.tracks.len() + history.changes.len();
                self.stored.apply(history);
            }
            Rewrite::Ledger(ledger) => {
                self.rows_written += 1;
                self.ledger = *ledger;
                self.write();
            }
        }
    }

    fn finish(&mut self, max_rows: usize) {
        for _ in 0..5_000 {
            self.step(usize::MAX, max_rows);
        }
        assert!(self.queue.is_empty(), "the refold never ends: {:?}", self.queue[0]);
    }

    fn adopt(&mut self, rules: &RuleSet, classes: &ClassHistory) {
        let spans = [
            (Cause::RuleChange, self.law.rules().differs_from(rules)),
            (Cause::ClassChange, changed_span(&self.law.classes(), classes)),
        ];
        self.queue
            .extend(spans.into_iter().filter_map(|(cause, span)| Request::after_change(cause, span?, &self.ledger)));
        self.law = rules.law_of(classes);
    }

    fn assert_equals_the_fold_of(&mut self, mut events: Vec<Event>, seed: u64) {
        let expected = Timeline::of(plate(7), events.clone(), &self.law).results;
        for when in ["before the last write", "after it"] {
            let found = Results::new(&plate(7), self.ledger.results(self.stored.outcomes()));
            macro_rules! compare {
                ($($list:ident),+) => {$(
                    let only = |a: &Results, b: &Results| a.$list.iter().find(|entry| !b.$list.contains(entry)).cloned();
                    assert_eq!((only(&found, &expected), only(&expected, &found)), (None, None), "seed {seed}, {when}");
                )+};
            }
            compare!(periods, spells, stints, days, violations);
            self.write();
        }
        let standing = self.stored.violations.iter().filter(|record| !record.withdrawn);
        assert_eq!(standing.clone().count(), expected.violations.len(), "seed {seed}: a violation is stored twice");
        assert_eq!(
            standing.filter(|r| r.violation.open).count(),
            self.ledger.fold().open_violations().count(),
            "seed {seed}"
        );
        Event::sort_and_dedup(&mut events);
        assert!(self.stored.events() == events, "seed {seed}: an event was lost or repeated");
    }
}

fn changed_rules(span: (i64, i64), rng: &mut Rng) -> RuleSet {
    let changes = [
        "continuous_driving_s = 3000",
        "class.unknown.limit_kmh = 50",
        "class.unknown.rest_s = 300",
        "class.unknown.rest_s = 2400",
        "stop_fixes = 4",
        "gap_s = 20",
        "impossible_kmh = 70",
    ];
    let (from, change) = (rng.i64(span.0..span.1), changes[rng.usize(..changes.len())]);
    let mut text = format!("name = 'x'\nextends = 'vn'\n[[version]]\n[[version]]\nfrom = '{}'\n{change}\n", Utc(from));
    if rng.bool() {
        text += &format!("[[version]]\nfrom = '{}'\n", Utc(from + rng.i64(1..5 * HOUR)));
        text += "continuous_driving_s = 14400\nstop_fixes = 2\ngap_s = 120\nimpossible_kmh = 200\n";
        text += "class.unknown = { rest_s = 900, limit_kmh = 90 }";
    }
    RuleSet::parse(&text).unwrap()
}

fn run(seed: u64, law_changes: bool) -> Owner {
    let mut rng = Rng::with_seed(seed);
    let mut owner = Owner::new(built_in(["vn", "three-fix"][seed as usize % 2]).unregistered_law());
    let mut events = simulated(seed, &mut rng);
    events.sort_by(Event::order);
    let span = (events[0].ts, events[events.len() - 1].ts);
    let size = [1, 7, 50, 300][rng.usize(..4)];
    let mut chunks: Vec<_> = events.chunks(size).chain(events.chunks(size).step_by(9)).collect();
    // From a few late chunks to no order at all.
    let disorder = [20, 4, 1][rng.usize(..3)];
    chunks.sort_by_cached_key(|chunk| {
        chunk[0].ts + if rng.u8(..disorder) == 0 { rng.i64(0..span.1 - span.0) } else { 0 }
    });
    for chunk in &chunks {
        owner.take(chunk, rng.u8(..3) == 0);
        if law_changes && rng.usize(..chunks.len()) < 3 {
            let class = ["taxi", "tanker", "unknown"][rng.usize(..3)];
            match rng.bool() {
                true => owner.adopt(&changed_rules(span, &mut rng), &owner.law.classes()),
                false => owner.adopt(&owner.law.rules().clone(), &vec![(rng.i64(span.0..span.1), class.into())]),
            }
        }
        while rng.usize(..50 + size) < size {
            owner.step([1, 3, usize::MAX][rng.usize(..3)], rng.usize(2..8));
        }
        if rng.u8(..10) == 0 {
            owner.restart();
        }
    }
    owner.finish(rng.usize(2..8));
    owner.assert_equals_the_fold_of(events, seed);
    owner
}

fn seeds() -> Range<u64> {
    0..std::env::var("REFOLD_SEEDS").map_or(150, |count| count.parse().unwrap())
}

#[test]
fn events_in_any_order_give_the_plain_folds_results() {
    let withdrawn = |owner: Owner| owner.stored.violations.iter().filter(|record| record.withdrawn).count();
    assert!(seeds().map(|seed| withdrawn(run(seed, false))).sum::<usize>() > 100);
}

#[test]
fn so_they_do_while_rules_and_classes_change() {
    seeds().for_each(|seed| drop(run(seed, true)));
}

#[test]
fn events_that_are_taken_out_or_given_another_time_leave_no_trace_where_they_were() {
    for seed in seeds() {
        let mut rng = Rng::with_seed(seed);
        let mut events = simulated(seed, &mut rng);
        Event::sort_and_dedup(&mut events);
        let (late, on_time): (Vec<_>, Vec<_>) = events.iter().cloned().partition(|_| rng.u8(..20) == 0);
        let mut owner = having_taken(&on_time);
        owner.take(&late, true);
        let mut edge = || [0, events[rng.usize(..events.len())].ts, TIME_RANGE.end][rng.usize(..3)];
        let (a, b, shift) = (edge(), edge(), [None, Some(-HOUR), Some(7 * HOUR)][rng.usize(..3)]);
        owner.disowned = a.min(b)..a.max(b);
        owner.queue.extend(Request::after_change(Cause::Reassignment, a.min(b)..=a.max(b), &owner.ledger));
        let shifted =
            |event: &Event| shift.map(|s| Event { ts: event.ts + s, clock_shift_s: s as i32, ..event.clone() });
        while !owner.queue.is_empty() {
            owner.step([1, usize::MAX][rng.usize(..2)], rng.usize(2..8));
            let mut back: Vec<_> = owner.taken_out.drain(..).filter_map(|event| shifted(&event)).collect();
            Event::sort_and_dedup(&mut back);
            owner.queue.extend((!back.is_empty()).then(|| Request::merge(Cause::Reassignment, back)));
            if rng.u8(..5) == 0 {
                owner.restart();
            }
        }
        let (gone, mut kept): (Vec<_>, Vec<_>) = events.into_iter().partition(|e| owner.disowned.contains(&e.ts));
        kept.extend(gone.iter().filter_map(shifted));
        owner.assert_equals_the_fold_of(kept.clone(), seed);

        // What is left still takes late data.
        owner.disowned = 0..0;
        owner.take(&gone, true);
        owner.finish(rng.usize(2..8));
        owner.assert_equals_the_fold_of([kept, gone].concat(), seed);
    }
}

#[test]
fn a_change_within_the_look_back_reaches_the_live_fold_though_its_events_have_moved_on() {
    let events = Trip::moving().drive(150).pause(360).drive(200).events;
    let mut owner = having_taken(&events[..160]);
    owner.adopt(&built_in("vn"), &vec![(events[145].ts, "taxi".into()), (events[159].ts, "unknown".into())]);
    events[160..].chunks(10).for_each(|chunk| owner.take(chunk, true));
    owner.finish(128);
    owner.assert_equals_the_fold_of(events, 0);
}

fn having_taken(events: &[Event]) -> Owner {
    let mut owner = Owner::new(built_in("vn").unregistered_law());
    events.chunks(10).for_each(|chunk| owner.take(chunk, true));
    owner
}

#[test]
fn a_backlog_rewrites_its_own_hours_and_not_the_month() {
    let events = Vehicle::new(1, 7, T0, 60).events_until(T0 + 30 * DAY_S);
    let mut owner = having_taken(&[&events[..2000], &events[2050..]].concat());
    let before = owner.stored.tracks.clone();
    owner.take(&events[2000..2050], false);
    owner.step(1, 128);
    assert!(owner.queue.is_empty());
    let mut rewritten = owner.stored.tracks.values().filter(|row| before.get(&row.first_ts) != Some(row));
    assert!(rewritten.all(|row| (events[1900].ts..events[2050].ts + 5 * HOUR).contains(&row.first_ts)));
    owner.assert_equals_the_fold_of(events, 0);
}

#[test]
fn folding_again_by_the_same_law_writes_nothing() {
    let events = Vehicle::new(2, 7, T0, 60).events_until(T0 + 3 * DAY_S);
    let mut owner = having_taken(&events);
    owner.queue.push(Request::recompute(Cause::Replay, TIME_RANGE.start..=TIME_RANGE.end));
    owner.take(&events, false);
    owner.finish(5);
    assert_eq!(owner.rows_written, 0);
}

#[test]
fn a_change_of_law_reaches_the_state_at_which_a_row_is_yet_to_be_cut() {
    // Too brief to be a violation, and under way as the first row fills.
    let events = Trip::moving().steps(60, 5, 70.0, 50.0).steps(2, 5, 140.0, 100.0).steps(80, 5, 70.0, 50.0).events;
    let lenient = "name = 'x'\nextends = 'vn'\n[[version]]\nclass.unknown.limit_kmh = 120";
    let lenient = RuleSet::parse(lenient).unwrap();
    let mut owner = having_taken(&events[..70]);
    owner.adopt(&lenient, &Vec::new());
    owner.finish(128);
    owner.take(&events[70..], true);
    let mut on_time = Owner::new(lenient.unregistered_law());
    on_time.take(&events, true);
    assert_eq!(owner.stored.tracks, on_time.stored.tracks);
    assert_ne!(owner.stored.tracks, having_taken(&events).stored.tracks);
}
