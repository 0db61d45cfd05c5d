//! `wayfold diff` against a file, a rule set and a shadow deployment.

use serde_json::{Value, json};
use wayfold_journey::Utc;

use crate::fleet::Sent;
use crate::process::finish;
use crate::verdicts::{HOUR, assert_agrees, midnight, then_standing, trip};
use crate::world::World;

/// More than a page.
const SHORT_TRIPS: usize = 230;
const THREE_HOURS: &str = "name = 'x'\nextends = 'vn'\n[[version]]\ncontinuous_driving_s = 10800\n";

fn differences(found: &Value) -> Vec<String> {
    let line = |d: &Value| ["subject", "kind", "difference"].map(|field| d[field].as_str().unwrap()).join(" ");
    found["differences"].as_array().unwrap_or_else(|| panic!("{found}")).iter().map(line).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn it_finds_what_differs_from_a_file_from_other_rules_and_from_a_shadow() {
    let world = World::start(&[]).await;
    let _roles = [world.run("processor", &[]), world.run("worker", &[])];
    world.import("operators", "operator_id,name,province\nHX,Xe,Huế").await;
    world.import("vehicles", "plate,class,operator_id,province\n29A12345,,,Hà Nội\nFIRST,,HX,\nSECOND,,HX,").await;
    world.import("drivers", "driver_id,name,operator_id\nD,An,HX").await;
    let start = midnight(3) + 6 * HOUR;
    let short = (0..SHORT_TRIPS).flat_map(|n| then_standing(trip(&format!("V{n}"), "", start, 5), 3));
    let long = [("29A12345", "L", start, 270), ("FIRST", "D", start, 100), ("SECOND", "D", start + 6300, 100)];
    let long =
        long.into_iter().flat_map(|(id, driver, start, minutes)| then_standing(trip(id, driver, start, minutes), 40));
    world.http.send(&long.chain(short).collect::<Sent>()).await;
    world.corrected().await;
    let waiting = "select sum(unflushed_records), (select count(*) from driver_queue) from partitions";
    world.sql_becomes(waiting, "0|0").await;
    let diff = |words: &str| world.tool(&format!("diff --since {} {words}", Utc(start - HOUR)));

    // As a spreadsheet saves it, in local time, and 30 s behind.
    let export = "select concat_ws(';', lower(replace(vehicle_id, '29A123', '29A-123.')), kind,
            started_at at time zone 'UTC' + '07:00:30', ended_at at time zone 'UTC' + '07:00:30', driving_s)
        from (select vehicle_id, 'Trip' as kind, started_at, ended_at, driving_s from spells
              union all select vehicle_id, kind, started_at, ended_at, driving_s from violations) r order by md5(r::text)";
    let rows = world.sql(export).await;
    let file =
        |rows: &str| world.file("theirs.csv", format!("\u{feff}Trips\r\nPlate;Type;Start;End;driving_s\r\n{rows}"));
    let against_file =
        |rows: &str, words: &str| diff(&format!("--file {} --local-time --tolerance {words}", file(rows)));
    let (status, found) = against_file(&rows, "30");
    assert_eq!((status, &found["same"]), (0, &json!(SHORT_TRIPS + 4)), "{found}");
    let (status, found) = against_file(&rows, "29 --limit 5");
    assert_eq!((status, &found["different"], differences(&found).len()), (3, &json!(SHORT_TRIPS + 4), 5));

    let altered = rows.replace("v99;", "v990;").replace("continuous_driving", "speeding");
    let (_, found) = against_file(&altered, "30 --by-province");
    let expected = [
        "vehicles/29A12345 continuous_driving only_ours",
        "vehicles/29A12345 speeding only_theirs",
        "vehicles/V99 trip only_ours",
        "vehicles/V990 trip only_theirs",
    ];
    assert_eq!(differences(&found), expected);
    assert_agrees(&found["groups"][1], json!({"province": "Huế", "kind": "trip", "same": 2, "only_ours": 0}));
    assert_agrees(&against_file(&altered, "30 --province huế").1, json!({"same": 2, "different": 0}));
    assert_eq!(against_file(&altered, "30 --vehicle 29a-123.45 --kind trip").0, 0);
    assert_eq!(against_file(&rows, "30 --province Nowhere").0, 3);
    assert_eq!(against_file(&rows, "30 --vehicle TYPO").0, 1);

    let rules = world.file("rules.toml", THREE_HOURS);
    assert_agrees(&diff("--rules vn").1, json!({"same": SHORT_TRIPS + 4, "different": 0}));
    let (status, by_rules) = diff(&format!("--rules {rules}"));
    assert_eq!((status, differences(&by_rules)), (3, vec!["drivers/D continuous_driving only_theirs".to_owned()]));
    let (_, reversed) = diff(&format!("--our-rules {rules} --rules vn --vehicle first"));
    assert_eq!(differences(&reversed), ["drivers/D continuous_driving only_ours"]);

    // A shadow that reads the same events by the other rules must differ in just that way.
    world.sql("create database shadow").await;
    let url = world.stack.postgres.url_of("shadow");
    let settings = [("DATABASE__URL", url.as_str()), ("KAFKA__GROUP", "shadow"), ("RULES", &rules)];
    finish(&mut world.command("migrate", &settings)).unwrap();
    let against =
        |url: &str| diff(&format!("--deployment {}", world.file("shadow.toml", format!("database.url = '{url}'"))));
    assert_agrees(&against(&url).1, json!({"same": 0, "different": SHORT_TRIPS + 4}));
    let _shadow = [world.run("processor", &settings), world.run("worker", &settings)];
    crate::process::eventually("the shadow catch up", async || {
        let (_, found) = against(&url);
        (found["groups"] == by_rules["groups"]).then_some(()).ok_or(found.to_string())
    })
    .await;
    assert!(against(&world.stack.postgres.url()).1.as_str().unwrap().contains("our own database"));
}
