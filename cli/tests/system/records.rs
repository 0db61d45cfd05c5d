//! What the processor makes of records that are late, misplaced or poisonous.

use std::time::Duration;

use prost::Message;
use rdkafka::producer::{FutureProducer, FutureRecord};
use wayfold_proto::{partition_of, v1};

use crate::fleet::{Sent, days_ago, driving, folded};
use crate::world::{EVENTS, PARTITIONS, World};

const NO_BUDGET: (&str, &str) = ("PROCESSOR__STATE_ROWS_PER_S", "0");
const LONG_AGE: (&str, &str) = ("PROCESSOR__MAX_STATE_AGE", "1day");

#[tokio::test(flavor = "multi_thread")]
async fn unreadable_records_are_dead_lettered_and_misplaced_ones_forwarded() {
    let world = World::start(&[]).await;
    let sent: Sent = (0..4).map(|minute| driving("29A12345", days_ago(1) / 60 * 60, minute * 60)).collect();
    let good = |n: usize| v1::Event { source: "http".into(), ..v1::Event::of(&sent[n].0, &sent[n].1) };
    let home = partition_of(&sent[0].0, PARTITIONS);
    let records = [
        (home, good(0).encode_to_vec()),
        (home, b"not protobuf".to_vec()),
        (home, v1::Event { vehicle_id: "A\0".into(), ..good(0) }.encode_to_vec()),
        (home, v1::Event { ts: Some(days_ago(-1)), ..good(0) }.encode_to_vec()),
        (home, v1::Event { vehicle_id: "29a-123.45".into(), ..good(1) }.encode_to_vec()),
        ((home + 1) % PARTITIONS, good(2).encode_to_vec()),
        (home, good(3).encode_to_vec()),
    ];
    let producer: FutureProducer = world.kafka_client().create().unwrap();
    for (partition, payload) in &records {
        producer
            .send(FutureRecord::<(), _>::to(EVENTS).partition(*partition).payload(payload), Duration::ZERO)
            .await
            .unwrap();
    }

    let _processor = world.run("processor", &[]);
    world.sql_becomes("select sum(merged), sum(dead_letters), sum(forwarded) from batch_commit", "4|3|1").await;
    world.holds(&sent).await;
    assert_eq!(world.sql("select kafka_offset from dead_letter order by 1").await, "1\n2\n3");
    let mut letters = world.dead_letters();
    letters.sort_by_key(|letter| letter.offset);
    assert_eq!(letters.len(), 3);
    for ((letter, cause), (_, payload)) in
        letters.iter().zip(["Protobuf", "control character", "ahead"]).zip(&records[1..])
    {
        assert!(
            letter.reason.contains(cause) && letter.payload == *payload && letter.partition == Some(home),
            "{letter:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn values_that_postgresql_refuses_are_isolated_even_from_the_journal() {
    let world = World::start(&[]).await;
    let constraints = "alter table vehicle_state add check (vehicle_id <> 'BANNED'), add check (driver_id <> 'NOBODY');
                       alter table correction add check (extract(second from first_at) <> 13)";
    world.sql(constraints).await;
    let _processor = world.run("processor", &[NO_BUDGET, LONG_AGE]);
    let start = days_ago(2) / 60 * 60;
    let fleet = |second| (0..20).map(move |n| driving(&format!("V{n}"), start, second));
    let mut kept: Sent = (0..120).flat_map(|minute| fleet(minute * 60)).collect();
    world.http.send(&[kept.clone(), vec![driving("BANNED", start, 0), driving("BANNED", start, 60)]].concat()).await;
    world.holds(&kept).await;

    // It rests in the journal, where nothing checks it, until a violation makes its row due.
    let mut poison = driving("V3", start, 7200);
    poison.1.driver = wayfold_journey::Driver::new("nobody").unwrap();
    world.http.send(&[poison]).await;
    world.caught_up().await;
    assert_eq!(world.sql("select count(*) from dead_letter").await, "2");
    kept.extend(fleet(7500));
    world.http.send(&kept[kept.len() - 20..]).await;
    world.holds(&kept).await;

    world.http.send(&[driving("V5", start, 13), driving("V5", start, 14)]).await;
    world.sql_becomes("select count(*), (select sum(corrected_events) from partitions) from dead_letter", "4|1").await;
    let refused = world.dead_letters().into_iter().map(|letter| {
        assert!(letter.reason.contains("violates check constraint"), "{letter:?}");
        let event = v1::Event::decode(&letter.payload[..]).unwrap();
        format!("{} {}", event.vehicle_id, event.ts.unwrap() - start)
    });
    assert_eq!(
        Vec::from_iter(refused.collect::<std::collections::BTreeSet<_>>()),
        ["BANNED 0", "BANNED 60", "V3 7200", "V5 13"]
    );
    world.reconciles().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn late_events_revise_verdicts_within_the_look_back_and_show_while_they_wait_beyond_it() {
    let world = World::start(&[]).await;
    let _processor = world.run("processor", &[NO_BUDGET]);
    // Near the end of retention, and still not late: late is measured against the vehicle's own events.
    let start = days_ago(399);
    let minutes = |range: std::ops::Range<i64>| range.map(|minute| driving("A", start, minute * 60)).collect::<Sent>();
    let results = async |sent: &Sent| {
        let (_, timeline) = world.http.get(&format!("A/timeline?from={start}")).await;
        let expected = folded(&sent[0].0, &sent.iter().map(|(_, event)| event.clone()).collect::<Vec<_>>());
        assert_eq!((&timeline["violations"], &timeline["periods"]), (&expected["violations"], &expected["periods"]));
        timeline
    };
    let history = "select change, cause, notice->'violation'->>'kind' from violation_revision order by revision";

    let mut sent = [minutes(0..170), minutes(180..200)].concat();
    world.http.send(&sent).await;
    world.sql_becomes(history, "raised|live_data|data_loss").await;
    world.http.send(&minutes(170..180)).await;
    world.sql_becomes(history, "raised|live_data|data_loss\nwithdrawn|late_data|data_loss").await;
    sent.extend(minutes(170..180));
    assert_eq!(results(&sent).await["violations"], serde_json::json!([]));

    // A refold that fails holds up no other work, and is tried again at the next claim.
    world.sql("alter table track add constraint as_it_is check (start_state is null) not valid").await;
    world.http.send(&[driving("A", start, 90)]).await;
    world.sql_becomes("select fault like '%as_it_is%' from correction", "t").await;
    world.sql_becomes("select events_awaiting_correction from vehicles", "1").await;
    assert_eq!(results(&sent).await["events_awaiting_correction"], 1);
    let places = "select count(*), count(*) filter (where stored_in = 'correction') from events('A')";
    assert_eq!(world.sql(places).await, "201|1");

    world.sql("alter table track drop constraint as_it_is; update correction set events = '\\x07' || events").await;
    world.sql("update partition_owner set epoch = epoch + 1").await;
    world.sql_becomes("select fault like '%version 7%' from correction", "t").await;
    world.sql("update correction set events = substr(events, 2); update partition_owner set epoch = epoch + 1").await;
    world.sql_becomes(places, "201|0").await;
    assert_eq!(world.sql("select bool_and(overdue) from events('A')").await, "t");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_event_that_is_replayed_while_it_waits_still_counts_as_late_data() {
    let world = World::start(&[]).await;
    let processor = world.run("processor", &[]);
    let start = days_ago(3);
    let minutes = |range: std::ops::Range<i64>| range.map(|minute| driving("A", start, minute * 60)).collect::<Sent>();
    world.http.send(&[minutes(0..10), minutes(20..200)].concat()).await;
    world.caught_up().await;
    world.sql("alter table track add constraint as_it_is check (start_state is null) not valid").await;
    world.http.send(&minutes(10..20)).await;
    world.sql_becomes("select bool_and(fault is not null) from correction", "t").await;
    processor.end(nix::sys::signal::Signal::SIGTERM).await;

    world.rewind();
    let _processor = world.run("processor", &[]);
    world.sql_becomes("select count(*) > 0 from correction where cause = 'replay' and event_count > 0", "t").await;
    world.sql("alter table track drop constraint as_it_is; update partition_owner set epoch = epoch + 1").await;
    world.corrected().await;
    assert_eq!(world.sql("select sum(corrected_events), sum(corrected_duplicates) from partitions").await, "10|0");
    assert_eq!(world.sql("select cause from violation where kind = 'data_loss'").await, "late_data");
}
