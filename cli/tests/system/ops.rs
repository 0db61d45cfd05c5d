//! The commands for a bad day, while the processors run.

use nix::sys::signal::Signal;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::{Value, json};
use wayfold_journey::{DAY_S, Event, pack};
use wayfold_proto::partition_of;
use wayfold_simulator::{Habit, Vehicle};

use crate::faults::{BEHIND, commits_go_on, under_load};
use crate::fleet::{Sent, days_ago, driving};
use crate::process::{eventually, finish};
use crate::world::{EVENTS, PARTITIONS, World};

fn minutes(id: &str, start: i64, range: std::ops::Range<i64>) -> Sent {
    range.map(|minute| driving(id, start, minute * 60)).collect()
}

fn total(found: &Value, field: &str) -> i64 {
    found["partitions"].as_array().unwrap().iter().map(|row| row[field].as_i64().unwrap()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_under_load_mends_results_and_outlives_its_processor() {
    let (world, processor, load) = under_load(&BEHIND).await;
    load.runs(200).await;
    world.sql_becomes("select count(*) > 0 from closed_spell", "t").await;
    world.sql("update closed_spell set driving_s = 1").await;
    assert!(world.tool("replay --offset 0 --partition 9").1.as_str().unwrap().contains("no partition 9"));
    let (_, planned) = world.tool("replay --since 1h --partition 1,2 --dry-run");
    assert_eq!(planned["partitions"].as_array().unwrap().len(), 2);
    assert_eq!(world.sql("select count(replaying_at), (select count(*) from audit) from partition_owner").await, "0|0");

    assert_eq!(world.tool("replay --offset 0 --partition 0,1").0, 0);
    processor.signal(Signal::SIGSTOP);
    assert_eq!(world.tool("replay --since 1h --partition 2,3 --no-wait").0, 0);
    processor.end(Signal::SIGKILL).await;
    let _processor = world.run("processor", &BEHIND);
    world.sql_becomes("select count(replaying_at) from partition_owner", "0").await;
    world.equals_the_fold_of(&load.finish().await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fourteen_days_reconcile_and_each_row_that_is_altered_by_hand_is_found_and_repaired() {
    let world = World::start(&[]).await;
    let (_processor, _worker) = (world.run("processor", &[]), world.run("worker", &[]));
    let (start, mut sent) = (days_ago(15), Sent::new());
    let habits = [Habit::Lawful, Habit::Speeds, Habit::SkipsRests].into_iter().cycle();
    let mut fleet: Vec<_> =
        (0..9).zip(habits).map(|(n, habit)| Vehicle::new(4, n, start, 60).with_habit(habit)).collect();
    for day in 0..14 {
        let mut events = Sent::new();
        for (number, vehicle) in fleet.iter_mut().enumerate() {
            let reports: Vec<_> = (0..DAY_S / 60).filter_map(|_| vehicle.step()).collect();
            // On weekends all are out, and three times as many as on other days.
            let is_out = number < 3 || day % 7 >= 5;
            events.extend(reports.into_iter().filter(|_| is_out).map(|event| (vehicle.id.clone(), event)));
        }
        for events in events.chunks(5_000) {
            world.http.send(events).await;
        }
        sent.extend(events);
    }
    world.equals_the_fold_of(&sent).await;
    assert!(total(&world.reconciles().await, "stored") > 50_000);
    assert_eq!(world.tool("reconcile --since 5d").0, 0);

    let one = |table: &str, condition: &str| {
        format!(
            "where (tableoid, ctid) = (select tableoid, ctid from {table} where {condition} order by vehicle_id limit 1)"
        )
    };
    let alterations = [
        format!("update closed_spell set driving_s = driving_s + 1 {}", one("closed_spell", "true")),
        format!("delete from closed_period {}", one("closed_period", "kind = 'stop'")),
        format!("update closed_slice set distance_dm = 7 {}", one("closed_slice", "true")),
        format!("update closed_stint set proven_s = 7 {}", one("closed_stint", "true")),
        format!(
            "update violation set status = 'withdrawn' {}",
            one("violation", "kind = 'speeding' and status = 'closed'")
        ),
        format!("update vehicle_state set slice_driving_s = -1 {}", one("vehicle_state", "true")),
    ];
    for alteration in alterations {
        world.sql(&alteration).await;
        let (status, found) = world.tool("reconcile --repair --dry-run");
        assert_eq!((status, found["folds"]["mismatches"].as_array().unwrap().len()), (3, 1), "{alteration}: {found}");
        let (status, found) = world.tool("reconcile --repair");
        assert_eq!((status, &found["repaired"]), (0, &json!(1)), "{alteration}: {found}");
    }
    world.equals_the_fold_of(&sent).await;

    world.sql("update violation set status = 'withdrawn' where kind = 'speeding' and status = 'closed'").await;
    let withdrawn = world.sql("select count(*) - 1 from violation_revision where cause = 'person'").await;
    assert!(world.tool("recompute --vehicle NOBODY").1.as_str().unwrap().contains("no event of NOBODY"));
    assert_eq!(world.tool("recompute --all --dry-run").1["vehicles"], 9);
    assert_eq!(world.tool("recompute --all").1["revisions"].to_string(), withdrawn);
    assert_eq!(world.tool("recompute --all --since 10d --until 8d").1["revisions"], 0);
    world.reconciles().await;

    // No repair can bring an event back.
    let gone = world.sql(&format!("delete from track {} returning event_count", one("track", "true"))).await;
    let (status, found) = world.tool("reconcile --repair");
    assert_eq!((status, total(&found, "missing").to_string()), (3, gone));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_is_named_set_aside_and_released_whole() {
    let world = World::start(&[]).await;
    let start = days_ago(3);
    let seconds = |range: std::ops::Range<i64>| range.map(|second| driving("HOT", start, second)).collect::<Sent>();
    world.http.send(&seconds(0..5_000)).await;
    let (status, found) = world.tool("status");
    assert_eq!((status, total(&found, "lag_events")), (3, 5_000));
    assert_eq!(found["noisiest"][0]["vehicle_id"], "HOT");
    assert_eq!(found["problems"][0], "partition 0, 1, 2, 3: no processor is at work");
    assert!(world.tool("quarantine place HOT --reason flood").1.as_str().unwrap().contains("no event of HOT"));

    let processor = world.run("processor", &[]);
    world.caught_up().await;
    assert_eq!(world.tool("quarantine place HOT --reason flood --dry-run").0, 0);
    assert_eq!(world.tool("quarantine place HOT --reason flood").0, 0);
    let mut sent = [seconds(5_000..9_000), minutes("CALM", start, 0..100)].concat();
    world.http.send(&sent).await;
    world.caught_up().await;
    processor.end(Signal::SIGKILL).await;
    let _processor = world.run("processor", &[]);
    world.http.send(&seconds(8_000..10_000)).await;
    world.caught_up().await;
    let held =
        "select events_awaiting_correction, extract(epoch from as_of)::int8 from vehicles where vehicle_id = 'HOT'";
    world.sql_becomes(held, &format!("6000|{}", start + 4_999)).await;
    let found = eventually("a quiet status", async || match world.tool("status") {
        (0, found) => Ok(found),
        (_, found) => Err(found.to_string()),
    });
    assert_eq!(found.await["quarantined"][0]["events"], 6_000);
    let (status, found) = world.tool("reconcile");
    assert_eq!((status, total(&found, "waiting"), &found["folds"]["recomputing"]), (3, 6_000, &json!(["HOT"])));

    assert_eq!(world.tool("quarantine release HOT").1["events"], 6_000);
    assert!(world.tool("quarantine release HOT").1.as_str().unwrap().contains("not in quarantine"));
    sent.extend(seconds(0..10_000));
    world.equals_the_fold_of(&sent).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_topic_grows_under_load_and_an_interrupted_step_is_finished() {
    let (world, processor, load) = under_load(&BEHIND).await;
    let _second = world.run("processor", &BEHIND);
    let plates: String = (0..30).map(|n| format!("{},\n", Vehicle::new(9, n, 0, 60).id)).collect();
    world.import("vehicles", format!("vehicle_id,class\n{plates}")).await;
    assert!(world.tool("repartition 2").1.as_str().unwrap().contains("takes none away"));
    assert!(world.tool("repartition 8 --dry-run").1["moved"].as_u64() > Some(0));
    assert_eq!(world.tool("repartition 8").0, 0);
    commits_go_on(&world, &load).await;

    // As if it had ended after Kafka's part, or partitions had been added by hand.
    world.sql("update topic_generation set closing = true").await;
    world.kafka_tool("TopicCommand", &format!("--alter --topic {EVENTS} --partitions 12"));
    processor.readiness_becomes(503, "repartition").await;
    assert!(world.tool("status").1["problems"][0].as_str().unwrap().contains("has 12 partitions instead of 8"));
    assert_eq!(world.tool("repartition 12").0, 0);
    commits_go_on(&world, &load).await;

    let sent = load.finish().await;
    world.holds(&sent).await;
    let found = world.reconciles().await;
    assert_eq!(found["partitions"][1]["partitions"], json!([1, 5, 9]));
    assert!(total(&found, "forwarded") > 0);
    let homes = "select count(*), count(*) filter (where r.partition = s.partition)
                 from vehicle_state s join registry r on r.id = s.vehicle_id";
    assert_eq!(world.sql(homes).await, "30|30");
    finish(&mut world.command("migrate", &[])).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_kafka_deleted_or_a_topic_made_again_stop_the_work_until_a_person_accepts_it() {
    let mut world = World::start(&[]).await;
    let start = days_ago(1);
    let admin: AdminClient<_> = world.kafka_client().create().unwrap();
    world.http.send(&minutes("A", start, 0..10)).await;
    let mut before = TopicPartitionList::new();
    let partition = partition_of(&driving("A", 0, 0).0, PARTITIONS);
    before.add_partition_offset(EVENTS, partition, Offset::Offset(4)).unwrap();
    admin.delete_records(&before, &AdminOptions::new()).await.unwrap();
    let settings = [("PROCESSOR__STATE_ROWS_PER_S", "0")];
    let processor = world.run("processor", &settings);
    processor.readiness_becomes(503, "deleted offsets 0 to 3").await;
    let (_, metrics) = processor.ops("/metrics").await;
    assert!(metrics.lines().any(|line| line.contains("paused_partitions") && line.ends_with(" 1")), "{metrics}");
    assert!(world.tool("status").1["problems"].to_string().contains("never read"));
    // A correction had taken this one out of its vehicle, and it was among them.
    let (id, event) = driving("MOVED", start, 0);
    let moved = format!(
        "insert into moved_event (vehicle_id, to_vehicle_id, shift_s, rule_generation, generation, to_partition, to_offset,
             event_count, events) values ('MOVED', 'MOVED', 0, 1, 1, {partition}, 2, 1, '\\x{}')",
        hex::encode(pack(&[Event { received_at: start, ..event.clone() }]))
    );
    world.sql(&moved).await;
    assert!(world.tool("repartition 8").1.as_str().unwrap().contains(" first"));
    let gaps = json!([{"partition": partition, "gap": "deleted", "cursor": 0, "goes_on_at": 4}]);
    assert_eq!(world.tool("accept-gap --reason outage --dry-run").1["gaps"], gaps);
    assert_eq!(world.tool("accept-gap --reason outage").1["gaps"], gaps);
    world.holds(&minutes("A", start, 4..10)).await;
    assert_eq!(world.sql(&format!("select count(*) from events('{id}')")).await, "1");
    world.http.send(&minutes("A", start, 10..12)).await;
    assert_eq!(total(&world.reconciles().await, "lost"), 4);
    world.sql("update topic_generation set closing = true").await;
    assert_eq!(world.tool("accept-gap --reason again").1["gaps"], json!([]));
    assert_eq!(world.sql("select closing from topic_generation").await, "f");

    processor.end(Signal::SIGKILL).await;
    world.gateway.signal(Signal::SIGKILL);
    admin.delete_topics(&[EVENTS], &AdminOptions::new()).await.unwrap();
    eventually("a new topic", async || match finish(&mut world.command("migrate", &[])) {
        Err(error) if error.contains("made again") => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
    world.gateway = world.run("gateway", &[]);
    world.http.ingest_url = world.gateway.url("gateway is listening").await;
    world.http.send(&minutes("A", start, 11..14)).await;
    let processor = world.run("processor", &settings);
    processor.readiness_becomes(503, "made again").await;
    assert_eq!(world.tool("accept-gap --reason deleted").1["gaps"][0]["gap"], "another_topic");
    world.holds(&minutes("A", start, 4..14)).await;
    assert_eq!(total(&world.reconciles().await, "received"), 16);
    assert_eq!(world.sql("select count(*) from audit where action = 'accept_gap'").await, "2");
}
