use fastrand::Rng;
use wayfold_journey::{
    Driver, Event, Fold, FormatError, Ledger, LookBack, Placement, Position, Results, Source, TIME_RANGE, Timeline,
    pack, unpack,
};
use wayfold_simulator::{Vehicle, plate};

use crate::stored::{LOOK_BACK, Stored, simulated};
use crate::trip::{HOUR, T0, Trip, built_in};

#[test]
fn late_and_repeated_events_give_the_plain_folds_results() {
    const LOOK_BACK: LookBack = LookBack { seconds: 1800, events: usize::MAX };
    let mut revisions = 0;
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let law = built_in(["vn", "three-fix"][seed as usize % 2]).unregistered_law();
        let mut events = simulated(seed, &mut rng);
        let mut arrivals = [events.as_slice(), &events[..200]].concat();
        arrivals.sort_by_cached_key(|event| event.ts + if rng.u8(..16) == 0 { rng.i64(0..=1800) } else { 0 });

        let (mut ledger, mut stored, mut rest) = (Ledger::default(), Stored::default(), arrivals.as_slice());
        let mut journal = Vec::new();
        while let Some(batch) = rest.split_off(..rng.usize(1..20).min(rest.len().max(1))) {
            let (packed_before, mut late) = (ledger.packed().len(), Vec::new());
            for event in batch {
                match ledger.place(event) {
                    Placement::Next => ledger.append(event.clone(), &law),
                    Placement::Late => late.push(event.clone()),
                    Placement::Repeat => {}
                    Placement::TooLate => panic!("seed {seed}: an event within the look-back was too late"),
                }
            }
            journal.extend_from_slice(&ledger.packed()[packed_before..]);
            let inserted = ledger.merge(late, &law) > 0;
            if inserted || ledger.verdict_changed() || rng.u8(..3) == 0 || stored.snapshot.fold_state.is_empty() {
                revisions +=
                    usize::from(ledger.clone().seal(LOOK_BACK, &law).history.cause >= wayfold_journey::Cause::LateData);
                stored.write(&mut ledger, LOOK_BACK, &law);
                journal.clear();
            }
            if rng.u8(..10) == 0 {
                ledger = Ledger::open(stored.snapshot.clone()).unwrap();
                ledger.catch_up(&journal, &law).unwrap();
            }
        }

        let expected = Timeline::of(plate(7), events.clone(), &law).results;
        let shown = |ledger: &Ledger, stored: &Stored| Results::new(&plate(7), ledger.results(stored.outcomes()));
        assert_eq!(shown(&ledger, &stored), expected, "seed {seed}, before the last write");
        stored.write(&mut ledger, LOOK_BACK, &law);
        assert_eq!(shown(&ledger, &stored), expected, "seed {seed}");
        Event::sort_and_dedup(&mut events);
        assert!(stored.events() == events, "seed {seed}: an event was lost or repeated");
    }
    assert!(revisions > 20, "late events revised only {revisions} verdicts");
}

#[test]
fn a_track_row_is_of_one_day_and_starts_from_the_state_before_it() {
    let law = built_in("vn").unregistered_law();
    let (mut ledger, mut stored) = (Ledger::default(), Stored::default());
    for batch in Vehicle::new(1, 1, T0, 60).events_until(T0 + 50 * HOUR).chunks(10) {
        batch.iter().for_each(|event| ledger.append(event.clone(), &law));
        stored.write(&mut ledger, LOOK_BACK, &law);
        // A stored ledger does not say where its rows end.
        if batch[0].ts / 600 % 3 == 0 {
            ledger = Ledger::open(stored.snapshot.clone()).unwrap();
        }
    }
    let mut fold = Fold::default();
    for pair in Vec::from_iter(stored.tracks.values()).windows(2) {
        let (track, day) = (pair[0], law.zone().day_of(pair[0].first_ts));
        assert_eq!(Fold::decode(&track.start_state).unwrap(), fold);
        assert!(track.start_state.len() < 256, "the state grows");
        assert_eq!(law.zone().day_of(track.last_ts), day);
        assert!(track.count == 64 || law.zone().day_of(pair[1].first_ts) > day);
        unpack(&track.events).unwrap().iter().for_each(|event| _ = fold.push(event, &law, &mut Vec::new()));
    }
    assert!(stored.tracks.len() > 30);
}

#[test]
fn a_flooding_vehicle_stays_within_its_bytes_even_in_one_second() {
    let law = built_in("vn").unregistered_law();
    for seconds in [0, 1] {
        let events = Trip::parked().steps(30_000, seconds, 3.0, 10.0).events;
        let (mut ledger, mut stored) = (Ledger::default(), Stored::default());
        ledger.merge(events.clone(), &law);
        stored.write(&mut ledger, LOOK_BACK, &law);
        assert!(stored.snapshot.recent.len() <= 512);
        assert!(stored.events() == events);
        assert_eq!(Ledger::open(stored.snapshot).unwrap().place(&events[0]), Placement::TooLate);
    }
}

#[test]
fn raising_and_closing_a_violation_is_urgent_and_extending_it_is_not() {
    let law = built_in("vn").unregistered_law();
    let mut ledger = Ledger::default();
    let mut urgent_minutes = Vec::new();
    for event in Trip::moving().drive(250).steps(20, 60, 0.0, 0.0).events {
        let minute = (event.ts - T0) / 60;
        ledger.append(event, &law);
        urgent_minutes.extend(ledger.verdict_changed().then_some(minute));
        ledger.seal(LOOK_BACK, &law);
    }
    assert_eq!(urgent_minutes, [241, 252 + 15]);
}

#[test]
fn any_event_survives_packing_and_damage_never_panics() {
    let mut rng = Rng::with_seed(5);
    let mut event = || Event {
        clock_shift_s: [0, -25_200, rng.i32(..)][rng.usize(..3)],
        ts: rng.i64(TIME_RANGE),
        position: Position { lat_e7: rng.i32(..), lon_e7: rng.i32(..) },
        speed_dkmh: rng.bool().then(|| rng.i32(..)),
        driver: Driver::new(["", "-", "Đ1", "0079"][rng.usize(..4)]).unwrap(),
        valid: rng.bool(),
        heading: rng.bool().then(|| rng.i32(..)),
        ignition: rng.bool().then(|| rng.bool()),
        source: Source::new(["", "http"][rng.usize(..2)]).unwrap(),
        received_at: rng.i64(TIME_RANGE),
    };
    let events: Vec<_> = std::iter::repeat_with(&mut event).take(50).collect();
    let bytes = pack(&events);
    assert_eq!(unpack(&bytes).unwrap(), events);
    for place in 1..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[place] = !damaged[place];
        assert_ne!(unpack(&damaged).as_ref(), Ok(&events));
    }
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    assert_eq!(unpack(&[2, 0]), Err(FormatError::Version { format: "packed events", found: 2 }));
    assert_eq!(Fold::decode(&[2, 0]), Err(FormatError::Version { format: "fold state", found: 2 }));
}
