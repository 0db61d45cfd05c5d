use wayfold_journey::DAY_S;
use wayfold_simulator::{Habit, Vehicle};

use super::*;

const START: i64 = 1_800_000_000;

/// Judges a day of one vehicle that was stored without a fault, once `change` has had its way.
fn verdict(change: impl FnOnce(&mut Record, &mut Stored)) -> Verdict {
    let rules = RuleSet::built_in(RuleSet::DEFAULT).unwrap();
    let mut vehicle = Vehicle::new(1, 0, START, 60).with_habit(Habit::Speeds);
    let (id, events) = (vehicle.id.clone(), vehicle.events_until(START + DAY_S));
    let timeline = json!(Timeline::of(id.clone(), events.clone(), &rules.unregistered_law()));
    let lists =
        ["periods", "spells", "violations", "days"].map(|list| (list, timeline[list].as_array().unwrap().clone()));
    let notices: Vec<_> = (1..3).map(|revision| json!({"violation": {"id": 1}, "revision": revision})).collect();
    let mut record = Record {
        acknowledged: events.iter().rev().chain(&events[..9]).map(|event| (id.clone(), event.clone())).collect(),
        unreadable: [(vec![1], true), (vec![2], false)].into(),
        ..Record::default()
    };
    let mut stored = Stored {
        counted: Counted { events: events.len() as i64, records: 7, breaches: 0 },
        records: 7,
        vehicles: [(id.as_str().into(), lists.into())].into(),
        events: [(id, events)].into(),
        dead_letters: vec![vec![1]],
        published_letters: vec![vec![1], vec![1]],
        delivered: [&notices[..], &notices].concat(),
        notices,
        ..Stored::default()
    };
    change(&mut record, &mut stored);
    Verdict::of(&record, &stored, &rules)
}

fn events(stored: &mut Stored) -> &mut Vec<Event> {
    stored.events.values_mut().next().unwrap()
}

fn rows<'a>(stored: &'a mut Stored, list: &str) -> &'a mut Vec<Value> {
    stored.vehicles.values_mut().next().unwrap().get_mut(list).unwrap()
}

#[test]
fn an_unacknowledged_event_may_be_stored_or_not() {
    let found = verdict(|record, _| {
        let (id, stored) = record.acknowledged.remove(0);
        let absent = Event { ts: stored.ts + 60, ..stored.clone() };
        record.unacknowledged = vec![(id.clone(), stored), (id, absent)];
    });
    assert_eq!((found.unacknowledged, found.unacknowledged_stored, found.first_difference), (2, 1, None));
}

#[test]
fn a_restore_excuses_only_the_notices_that_it_took() {
    let forgotten = verdict(|record, stored| record.notices_before_restores.extend(stored.notices.pop()));
    assert_eq!(forgotten.first_difference, None);
    assert_eq!(verdict(|_, stored| drop(stored.notices.pop())).mismatched_deliveries, 1);
}

#[test]
fn each_difference_is_counted_and_named() {
    type Change = fn(&mut Stored);
    let cases: [(Change, &str, &str); 14] = [
        (|s| drop(events(s).remove(5)), "lost", "is not stored"),
        (|s| events(s)[5].heading = None, "lost", "is not stored"),
        (|s| events(s).extend_from_within(5..6), "double_counted", "stored twice"),
        (|s| s.counted.events += 1, "double_counted", "events instead of"),
        (|s| s.counted.records += 1, "double_counted", "8 records instead of 7"),
        (|s| events(s).push(Event::default()), "mismatched_vehicles", "never sent"),
        (|s| drop(rows(s, "violations").pop()), "mismatched_vehicles", "have null instead of"),
        (|s| rows(s, "days")[0]["driving_s"] = json!(1), "mismatched_vehicles", "the days of"),
        (
            |s| drop(s.drivers.insert("D".into(), [("violations", vec![json!({})])].into())),
            "mismatched_drivers",
            "of D",
        ),
        (|s| s.delivered.reverse(), "mismatched_deliveries", "after its next revision"),
        (|s| s.delivered.retain(|notice| notice["revision"] == 2), "mismatched_deliveries", "never delivered"),
        (|s| s.dead_letters.push(vec![1]), "mismatched_dead_letters", "not one dead letter"),
        (|s| s.dead_letters.push(vec![3]), "mismatched_dead_letters", "a sound record"),
        (|s| s.counted.breaches = 1, "fence_breaches", "passed the fence"),
    ];
    for (change, figure, words) in cases {
        let found = json!(verdict(|_, stored| change(stored)));
        assert!(found[figure] == 1 && found["first_difference"].as_str().unwrap().contains(words), "{figure}: {found}");
    }
}
