use prost::Message;
use wayfold_input::registry::Kind;
use wayfold_journey::{Cause, DAY_S, Position, Request, Utc};
use wayfold_protocols::clock::Binding;
use wayfold_simulator::plate;
use wayfold_store::{Counts, Reassigned, WarningKind};

use super::*;
use crate::Record;

const T0: i64 = 1_788_217_200;
const NOW_MS: i64 = 1_800_000_000_000;

struct Rig {
    partition: Partition,
    budget: Mutex<Allowance>,
    next_offset: i64,
    now_ms: i64,
}

fn policy() -> Policy {
    let config = Config::default();
    let topic = wayfold_store::Topic { name: "t".into(), id: "i".into(), partitions: 1 };
    Policy::new(
        &config,
        &Setup { rule_generation: 1, rules: RuleSet::built_in("vn").unwrap(), generation: 1, topic, is_closing: false },
    )
}

/// A vehicle that has driven at 60 km/h for so many seconds.
fn record(vehicle: u32, second: i64) -> Vec<u8> {
    let position = Position { lat_e7: 100_000_000 + second as i32 * 1500, lon_e7: 1_060_000_000 };
    let ts = T0 + second;
    let event = Event { ts, position, speed_dkmh: Some(600), valid: true, received_at: ts, ..Event::default() };
    v1::Event::of(&plate(vehicle), &event).encode_to_vec()
}

impl Rig {
    fn new(policy: Policy, rows_per_s: u32) -> Self {
        Self::under(&RuleSet::built_in("vn").unwrap(), policy, rows_per_s)
    }

    fn under(rules: &RuleSet, policy: Policy, rows_per_s: u32) -> Self {
        let partition = Recovery::new(policy, (0, 0), (rules, Vec::new()), Vec::new()).finish();
        Self { partition, budget: budget(rows_per_s), next_offset: 0, now_ms: NOW_MS }
    }

    fn plan(&mut self, payloads: impl IntoIterator<Item = Vec<u8>>) -> Plan {
        let mut records = Records::default();
        for payload in payloads {
            records.push(&Record { offset: self.next_offset, timestamp_ms: self.now_ms, payload: &payload });
            self.next_offset += 1;
        }
        self.partition.plan(&records, self.now_ms, &self.budget)
    }

    fn rows(&mut self, payloads: impl IntoIterator<Item = Vec<u8>>) -> usize {
        self.plan(payloads).commit.vehicles.len()
    }
}

fn counts(plan: &Plan) -> Counts {
    plan.commit.batch.unwrap().counts
}

#[test]
fn a_new_vehicle_is_written_at_once_and_then_waits_in_the_journal() {
    let mut rig = Rig::new(policy(), 0);
    assert_eq!(rig.plan([record(0, 0)]).commit.flushed_offset, 1);
    let commit = rig.plan([record(0, 1)]).commit;
    assert_eq!((commit.vehicles.len(), commit.journal.entries().count(), commit.flushed_offset), (0, 1, 1));
}

#[test]
fn write_through_leaves_nothing_unflushed() {
    let mut rig = Rig::new(Policy { write_through: true, ..policy() }, 0);
    for second in 0..3 {
        assert_eq!(rig.plan([record(0, second)]).commit.flushed_offset, second + 1);
    }
}

#[test]
fn no_row_falls_ten_minutes_behind_its_events_and_the_writes_are_spread() {
    let mut rig = Rig::new(policy(), 0);
    let mut written_in = vec![0; 500];
    rig.plan((0..500).map(|vehicle| record(vehicle, 0)));
    for minute in 1..40 {
        let writes = rig.plan((0..500).map(|vehicle| record(vehicle, minute * 60))).commit.vehicles;
        assert!((30..70).contains(&writes.len()), "{} rows in minute {minute}", writes.len());
        writes.iter().for_each(|write| written_in[write.slot as usize] = minute);
        assert!(written_in.iter().all(|written| minute - written < 10));
    }
}

#[test]
fn no_row_falls_ten_minutes_behind_the_clock() {
    let mut rig = Rig::new(policy(), 0);
    rig.plan([record(0, 0)]);
    rig.plan([record(0, 1)]);
    rig.now_ms += 590_000;
    assert_eq!(rig.rows([]), 0);
    rig.now_ms += 6_000;
    assert_eq!(rig.rows([]), 1);
}

#[test]
fn the_journal_holds_at_most_sixteen_records_for_each_vehicle() {
    let mut rig = Rig::new(policy(), 0);
    let unflushed = (0..200).map(|second| {
        let flushed = rig.plan((0..10).map(|vehicle| record(vehicle, second))).commit.flushed_offset;
        rig.next_offset - flushed
    });
    assert_eq!(unflushed.max(), Some(160));
}

#[test]
fn a_fleet_that_reports_often_is_written_at_an_even_pace() {
    let mut rig = Rig::new(policy(), 0);
    rig.plan((0..800).map(|vehicle| record(vehicle, 0)));
    let rows: Vec<_> = (1..=160).map(|round| rig.rows((0..800).map(|vehicle| record(vehicle, round * 10)))).collect();
    assert!(rows.iter().all(|&rows| rows <= 110), "{rows:?}");
    assert!(rows[80..].iter().sum::<usize>() <= 80 * 54, "{rows:?}");
}

#[test]
fn the_budget_writes_the_oldest_changes_first() {
    let mut rig = Rig::new(policy(), 4);
    rig.plan((0..6).map(|vehicle| record(vehicle, 0)));
    (0..6).rev().for_each(|vehicle| drop(rig.plan([record(vehicle, 1)])));
    rig.now_ms += 1000;
    let slots = |rig: &mut Rig| rig.plan([]).commit.vehicles.iter().map(|write| write.slot).collect::<Vec<_>>();
    assert_eq!(slots(&mut rig), [4, 5], "the six new rows have used some of it");
    rig.now_ms += 1000;
    assert_eq!(slots(&mut rig), [0, 1, 2, 3]);
    assert!(!rig.partition.has_unwritten_rows());
}

#[test]
fn a_violation_is_written_with_its_batch() {
    let mut rig = Rig::new(Policy { max_state_age_s: 86_400, ..policy() }, 0);
    rig.plan([record(0, 0), record(0, 60)]);
    assert_eq!((rig.rows([record(0, 120)]), rig.rows([record(0, 300)])), (0, 1));
}

#[test]
fn each_record_is_counted_under_one_outcome() {
    let mut rig = Rig::new(policy(), 0);
    rig.plan((0..200).map(|minute| record(0, minute * 60)));
    let newest = 199 * 60;
    let seconds = [newest, newest - 60, newest - 600 + 1, newest - 600 + 1, newest + 60, 30, 30];
    let plan = rig.plan(seconds.map(|second| record(0, second)).into_iter().chain([b"\xff".to_vec()]));
    assert_eq!(
        counts(&plan),
        Counts { merged: 2, duplicates: 4, awaiting_correction: 1, dead_letters: 1, forwarded: 0 }
    );
    assert_eq!(plan.commit.corrections[0].request.events[0].ts, T0 + 30);
}

#[test]
fn replayed_records_are_merged_by_value_and_never_counted() {
    let mut rig = Rig::new(policy(), 0);
    let payloads = || [record(0, 0), b"\xff".to_vec(), record(0, 60)];
    rig.plan(payloads());
    rig.next_offset = 0;
    let commit = rig.plan(payloads()).commit;
    assert!(commit.batch.is_none() && commit.vehicles.is_empty());
    assert_eq!(commit.corrections[0].request, Request::recompute(Cause::Replay, T0..=T0 + 60));

    rig.next_offset = 1;
    let plan = rig.plan([b"\xff".to_vec(), record(0, 30), record(0, 61)]);
    let batch = plan.commit.batch.unwrap();
    assert_eq!(
        (batch.first_offset, batch.next_offset, batch.counts),
        (3, 4, Counts { merged: 1, ..Counts::default() })
    );
    assert_eq!((plan.replayed, plan.commit.vehicles.len(), plan.commit.dead_letters.len()), (2, 1, 0));
}

#[test]
fn an_event_that_panics_the_fold_is_set_aside_in_order_or_late() {
    // From second 1000 on, a gap divides by zero. No rule file may say so.
    let versions = [1000, 1100].map(|second| format!("[[version]]\nfrom = '{}'\n", Utc(T0 + second))).concat();
    let mut rules = RuleSet::parse(&format!("name = 'x'\nextends = 'vn'\n[[version]]\n{versions}")).unwrap();
    rules.versions_mut()[1].rules.gap_dkmh = 0;

    let mut rig = Rig::under(&rules, policy(), 0);
    let in_order = rig.plan([0, 60, 1000, 1200].map(|second| record(0, second)));
    let late = rig.plan([30, 1010, 90].map(|second| record(0, second)));
    for (plan, merged, offset) in [(in_order, 3, 2), (late, 2, 5)] {
        assert_eq!(counts(&plan), Counts { merged, dead_letters: 1, ..Counts::default() });
        let letter = &plan.commit.dead_letters[0];
        assert_eq!(
            (letter.offset, letter.reason.as_str()),
            (Some(offset), "the fold panicked: attempt to divide by zero")
        );
    }
    let mut clean = Rig::under(&rules, policy(), 0);
    clean.plan([0, 30, 60, 90, 1200].map(|second| record(0, second)));
    assert_eq!(rig.partition.vehicles[0].state.ledger.fold(), clean.partition.vehicles[0].state.ledger.fold());
}

#[test]
fn a_rest_is_warned_of_once_and_never_from_a_backlog() {
    let warned_minutes = |delay_s: i64| {
        let mut rig = Rig::new(policy(), 0);
        let is_warned = |&minute: &i64| {
            rig.now_ms = (T0 + minute * 60 + delay_s) * 1000;
            !rig.plan([record(0, minute * 60)]).commit.warnings.is_empty()
        };
        (0..300).filter(is_warned).collect::<Vec<_>>()
    };
    assert_eq!((warned_minutes(5), warned_minutes(3600)), (vec![225], vec![]));
}

#[test]
fn silence_is_warned_of_once_and_only_after_we_have_listened_that_long() {
    let mut rig = Rig::new(policy(), 0);
    rig.plan([record(0, 0), record(1, 0), record(1, 600)]);
    let judge = |since, until, judged_until: &mut _| {
        let warnings = rig.partition.silence_warnings(
            Listening { since: T0 + since, until: T0 + until },
            &Feeds::default(),
            judged_until,
        );
        warnings.into_iter().map(|warning| (warning.kind, warning.since - T0)).collect::<Vec<_>>()
    };
    let mut judged_until = None;
    assert_eq!(judge(-9000, 1799, &mut judged_until), []);
    assert_eq!(judge(-9000, 1800, &mut judged_until), [(WarningKind::Silence, 0)]);
    assert_eq!(judge(2000, 3799, &mut judged_until), [], "the gateways were away until second 2000");
    assert_eq!(judge(2000, 3800, &mut judged_until), [(WarningKind::Silence, 600)]);

    let midnight = 18 * 3600;
    assert_eq!(judge(2000, midnight + DAY_S - 1, &mut judged_until), []);
    assert_eq!(judge(2000, midnight + DAY_S, &mut judged_until), vec![(WarningKind::NoValidData, midnight); 2]);
    assert_eq!(judge(2000, midnight + DAY_S + 60, &mut judged_until), []);
}

#[test]
fn a_vehicle_that_a_refold_wrote_while_it_was_due_is_written_once() {
    let mut rig = Rig::new(Policy { write_through: true, ..policy() }, 0);
    rig.plan([record(0, 0)]);
    rig.partition.touch(0, 1, NOW_MS, true);
    rig.partition.install(rig.partition.vehicles[0].state.clone());
    assert_eq!(rig.rows([record(0, 60)]), 1);
}

fn device_7_has(bindings: Vec<Binding>) -> Vec<Reassigned> {
    let (kind, id) = (Kind::Devices, "7".into());
    vec![Reassigned { kind, id, bindings, span: 0..=0, vehicles: Vec::new(), any_vehicle: false }]
}

fn from_source(source: &str, record: &[u8]) -> v1::Event {
    v1::Event { source: source.into(), ..v1::Event::decode(record).unwrap() }
}

#[test]
fn a_dead_feed_is_one_warning_and_its_vehicles_get_their_time_again_when_it_is_back() {
    let mut rig = Rig::new(policy(), 0);
    let sent = [(0, "feed provider=P"), (1, "feed provider=P"), (2, "feed provider=Q")];
    rig.plan(sent.map(|(vehicle, source)| from_source(source, &record(vehicle, 0)).encode_to_vec()));
    let (span, mut judged_until) = (|since, until| Listening { since: T0 + since, until: T0 + until }, None);
    let mut judge = |until, p_is_alive: Listening| {
        let feeds = [("P".into(), p_is_alive), ("Q".into(), span(-9000, until))].into_iter().collect();
        let warnings = rig.partition.silence_warnings(span(-9000, until), &feeds, &mut judged_until);
        warnings.into_iter().map(|warning| (warning.kind, warning.vehicle)).collect::<Vec<_>>()
    };
    assert_eq!(judge(599, span(-9000, 0)), []);
    assert_eq!(judge(600, span(-9000, 0)), [(WarningKind::FeedSilence { provider: "P".into() }, None)]);
    assert_eq!(judge(2000, span(-9000, 0)), [(WarningKind::Silence, Some(plate(2)))]);
    assert_eq!(judge(4799, span(3000, 4799)), []);
    assert_eq!(judge(4800, span(3000, 4800)), [0, 1].map(|vehicle| (WarningKind::Silence, Some(plate(vehicle)))));
}

#[test]
fn an_event_of_a_corrected_device_goes_where_the_registry_now_says_unless_that_cannot_be() {
    let mut rig = Rig::new(policy(), 0);
    let entry = |from, until, hours: i32| Binding {
        from: T0 + from,
        until: T0 + until,
        id: Some(plate(1)),
        offset_s: Some(hours * 3600),
        ..Binding::default()
    };
    let bindings = vec![entry(-3600, -3000, 1), entry(7200, 9000, -1)];
    rig.partition.learn(device_7_has(bindings));
    let mut newest = |source, second| {
        rig.plan([from_source(source, &record(0, second)).encode_to_vec()]);
        let newest = |number| {
            Some(
                rig.partition.vehicles[rig.partition.vehicles.place_of(&plate(number))? as usize]
                    .state
                    .ledger
                    .newest_ts()?
                    - T0,
            )
        };
        [newest(0), newest(1)]
    };
    assert_eq!(newest("gt06 device=7", 0), [None, Some(-3600)]);
    assert_eq!(newest("gt06 device=8", 60), [Some(60), Some(-3600)]);
    assert_eq!(newest("gt06 device=7", 900), [Some(900), Some(-3600)], "no entry holds");
    assert_eq!(newest("gt06 device=7", 3600), [Some(3600), Some(-3600)], "it would be an hour ahead of its receipt");
}

#[test]
fn an_event_is_not_taken_for_a_copy_of_one_that_is_about_to_be_moved() {
    let mut rig = Rig::new(policy(), 0);
    let misplaced = from_source("gt06 device=7", &record(0, 0));
    rig.plan([misplaced.encode_to_vec()]);
    let bindings = vec![Binding { until: i64::MAX, id: Some(plate(0)), offset_s: Some(3600), ..Binding::default() }];
    rig.partition.learn(device_7_has(bindings));
    let counts = counts(&rig.plan([v1::Event { clock_shift_s: -3600, ..misplaced }.encode_to_vec()]));
    assert_eq!((counts.duplicates, counts.awaiting_correction), (0, 1));
}
