//! `wayfold retention` and `wayfold hold`, and what must still work afterwards.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use wayfold_journey::{DAY_S, Event, Utc, Zone};

use crate::fleet::{Sent, by_vehicle, days_ago, driving, folded};
use crate::verdicts::{HOUR, assert_agrees, then_standing, trip};
use crate::world::World;

const VERDICTS: &str = "select id, subject, kind, status, revision from violation order by id";
const STORED: &str = "select (select count(*) from all_events) + (select coalesce(sum(events), 0) from expired_events)";

/// With a retention of 30 days, where the other roles have 400.
fn expire(world: &World, options: &str) -> (i32, Value) {
    let mut command = world.command("retention", &[("RETENTION", "30days")]);
    let output = command.args(options.split_whitespace()).arg("--json").output().unwrap();
    let printed = serde_json::from_slice(&output.stdout);
    (output.status.code().unwrap(), printed.unwrap_or_else(|_| String::from_utf8_lossy(&output.stderr).into()))
}

async fn settled(world: &World) {
    world.corrected().await;
    let waiting = "select sum(unflushed_records), (select count(*) from driver_queue) from partitions";
    world.sql_becomes(waiting, "0|0").await;
}

async fn evidence(world: &World, subject: &str) -> Value {
    let id = world.sql(&format!("select id from violation where subject = '{subject}' and driving_s > 0")).await;
    world.http.read(&format!("violations/{id}/evidence")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn expired_days_go_while_holds_verdicts_and_counts_stay_right() {
    let world = World::start(&[]).await;
    let (processor, _worker) = (world.run("processor", &[]), world.run("worker", &[]));
    let zone = Zone { utc_offset_s: 25_200 };
    let edge = zone.edge_of_retention(days_ago(0), Duration::from_secs(30 * DAY_S as u64), None);
    let too_long = |id, driver, start| then_standing(trip(id, driver, start, 270), 40);
    let mut across = too_long("ACROSS", "", edge - 2 * HOUR);
    let late = across.remove(125);
    let mut second_leg = then_standing(trip("SECOND", "D", edge - HOUR + 300, 190), 100);
    let late_stop = second_leg.remove(150);
    let (held, gone) = (too_long("29A12345", "H", edge - 3 * DAY_S), too_long("GONE", "G", edge - 3 * DAY_S));
    let first_leg = then_standing(trip("FIRST", "D", edge - 3 * HOUR, 120), 30);
    let mut sent = [held.clone(), gone.clone(), across, first_leg, second_leg].concat();
    world.http.send(&sent).await;
    settled(&world).await;
    let verdicts = world.sql(VERDICTS).await;
    assert!(verdicts.contains("drivers/D|continuous_driving|closed"), "{verdicts}");

    let (status, placed) = world.tool("hold place 29a-123.45 TYPO --reason case-12 --by An");
    assert_eq!((status, &placed["unknown_vehicles"]), (3, &json!(["TYPO"])), "{placed}");
    assert_eq!(world.tool("hold place GONE --reason trial --dry-run").0, 0);
    assert_eq!(world.tool("hold list").1["holds"].as_array().unwrap().len(), 2);

    let (status, refusal) = expire(&world, "");
    assert!(status == 1 && refusal.as_str().unwrap().contains("has been keeping 400"), "{refusal}");
    assert_agrees(&world.tool("retention").1, json!({"tables": [], "events": 0}));
    let tracks = world.sql("select count(*) from track").await;
    let (_, foreseen) = expire(&world, "--shorten --dry-run");
    assert_eq!((&foreseen["kept_from"], foreseen["tables"].as_array().unwrap().len()), (&json!(Utc(edge)), 10));

    // A reader stays in the way.
    let reader = world.session().await;
    reader.batch_execute("begin; lock table track in access share mode").await.unwrap();
    let (status, blocked) = expire(&world, "--shorten --patience 2s");
    assert!(status == 3 && blocked["obstacles"][0].as_str().unwrap().contains("gave up"), "{blocked}");
    assert_eq!(world.sql("select count(*) from track").await, tracks);
    reader.batch_execute("commit").await.unwrap();

    // As a crash leaves it, and then two runs at once.
    world.sql("select detach_day_table(min(name)) from day_tables where parent = 'track'").await;
    let runs =
        std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| expire(&world, ""))).map(|run| run.join().unwrap()));
    assert_eq!((runs[0].0, runs[1].0), (0, 0), "{runs:?}");
    let expired: i64 = runs.iter().map(|(_, report)| report["events"].as_i64().unwrap()).sum();
    assert_eq!(world.sql("select sum(events) from expired_events").await, expired.to_string());
    assert_eq!(world.sql(STORED).await, sent.len().to_string());
    let before_edge = format!(
        "select vehicle_id from track where first_at < '{0}' union select vehicle_id from closed_slice where ended_at <= '{0}'
         union select vehicle_id from closed_stint where ended_at < '{0}'",
        Utc(edge)
    );
    assert_eq!(world.sql(&before_edge).await, "29A12345");
    assert_eq!(world.sql("select count(*) from pg_tables where tablename ~ '^(spared|expired)_.*[0-9]$'").await, "0");
    assert_agrees(&expire(&world, "").1, json!({"tables": [], "events": 0}));

    world.holds(&held).await;
    assert_agrees(&evidence(&world, "vehicles/29A12345").await, json!({"reproduced": true, "expired": false}));
    for subject in ["vehicles/GONE", "vehicles/ACROSS", "drivers/D"] {
        assert_agrees(&evidence(&world, subject).await, json!({"reproduced": false, "expired": true}));
    }

    // Late events on both sides of the edge, and a vehicle that is back with its last events on a day that has gone.
    let too_old = driving("GONE", edge - 3 * DAY_S, 30);
    let (id, last) = gone.last().unwrap();
    let back = then_standing(vec![(id.clone(), Event { ts: days_ago(1), ..last.clone() })], 100);
    let more: Sent = [vec![late, late_stop], back].concat();
    world.http.send(&[&more[..], &[too_old]].concat()).await;
    sent.extend(more);
    settled(&world).await;
    assert_eq!(world.sql(STORED).await, sent.len().to_string());
    assert!(world.dead_letters()[0].reason.contains("has expired"));
    let (id, events) = by_vehicle(&sent).pop_last().unwrap();
    let spell = world.http.read(&format!("vehicles/{id}/timeline?from={}", Utc(edge))).await;
    assert_eq!(spell["spells"], folded(&id, &events)["spells"]);
    assert_eq!(world.sql(VERDICTS).await, verdicts);

    // New rules for all time, and a replay of all that has expired.
    let rules = world.file("rules.toml", "name = 'x'\nextends = 'vn'\n[[version]]\ngap_s = 130\n");
    world.admin(&format!("rules publish {rules} --yes")).unwrap();
    assert!(processor.end(Signal::SIGTERM).await.success());
    world.rewind();
    let _processor = world.run("processor", &[]);
    crate::process::eventually("the replay's end", async || {
        (world.group_offset() > sent.len() as i64).then_some(()).ok_or(String::new())
    })
    .await;
    settled(&world).await;
    assert_eq!(world.sql(VERDICTS).await, verdicts);
    assert_eq!(world.sql(&format!("{STORED}, count(*) from dead_letter")).await, format!("{}|1", sent.len()));
    world.holds(&held).await;
    world.reconciles().await;

    let hold = world.sql("select id from legal_hold where vehicle_id = '29A12345'").await;
    assert_eq!(world.tool(&format!("hold release {hold} --reason closed --by An")).0, 0);
    assert_eq!(world.tool(&format!("hold release {hold} --reason closed")).0, 1);
    assert_eq!(expire(&world, "").0, 0);
    assert_eq!(world.sql(&before_edge).await, "");
    assert_eq!(world.sql(STORED).await, sent.len().to_string());
    let audit = "select action, actor from audit where subject = 'vehicles/29A12345' and action <> 'read' order by id";
    assert_eq!(world.sql(audit).await, "hold|An (command line)\nrelease|An (command line)");

    // The rules reach a vehicle of which no track row is left.
    let rules = world.file("rules.toml", "name = 'x'\nextends = 'vn'\n[[version]]\ngap_s = 140\n");
    world.admin(&format!("rules publish {rules} --yes")).unwrap();
    assert_eq!(world.sql(VERDICTS).await, verdicts);

    world.reconciles().await;
    old_rows_are_merged_and_swept(&world).await;
}

async fn old_rows_are_merged_and_swept(world: &World) {
    // Ten batches a second for an hour and a half, of a generation that has ended, with one gap in its offsets.
    let old = "insert into topic_generation values (0, 'old', 'old', 1);
        insert into batch_commit
        select 0, 0, n * 5, n * 5 + 5, 1, date_trunc('hour', now()) - interval '3 days' + n * interval '100 ms', 1, 1, 1, 1, 1
        from generate_series(0, 53999) n where n <> 100;
        insert into provider_hour values (now() - interval '50 days', 'P', null, '{}'), (now(), 'P', null, '{}');
        insert into warning (subject, kind, since, vehicle_id, detail, made_at)
        select id, 'silence', now(), id, '{}', now() - interval '50 days' from unnest('{GONE,TYPO}'::text[]) id;
        insert into dead_letter (generation, partition, kafka_offset, reason, payload) values (0, 0, 1, 'old', '');
        update dead_letter set recorded_at = now() - interval '50 days'";
    world.sql(old).await;
    let expected = json!({"merged_batches": 53_996, "rows": {"provider_hour": 1, "warning": 1, "dead_letter": 1}});
    assert_agrees(&expire(world, "--dry-run").1, expected.clone());
    assert_agrees(&expire(world, "").1, expected);
    let merged =
        "select first_offset, next_offset, merged, forwarded from batch_commit where generation = 0 order by 1";
    assert_eq!(world.sql(merged).await, "0|500|100|100\n505|180000|35899|35899\n180000|270000|18000|18000");
}
