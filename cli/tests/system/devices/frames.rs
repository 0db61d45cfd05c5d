//! What becomes of single frames: bad records, wrong clocks, unknown types.

use serde_json::json;
use wayfold_journey::{Event, Position};
use wayfold_simulator::wire::{Frame, Wire, gt06, teltonika};

use super::{Depot, TELTONIKA, bare, exchange, fix, of};
use crate::process::eventually;
use crate::verdicts::{HOUR, assert_agrees};
use crate::world::client;

const ROLLOVER_S: i64 = 1024 * 7 * 24 * HOUR;

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_record_blocks_nothing_and_a_wrong_clock_is_repaired_or_flagged() {
    let depot = Depot::start(&[]).await;
    let _processor = depot.run("processor", &[]);
    let [imei, concox] = [1, 2].map(|number| TELTONIKA.device_id(number));
    depot.register("devices", format!("imei,vehicle\n{imei},A\n{concox},B\nphone,C")).await;

    let mut stream = depot.connect("teltonika").await;
    exchange(&mut stream, &teltonika::login(&imei)).await;
    let good = [fix(-90), fix(-60), fix(-30)];
    let off_the_earth = Event { position: Position { lat_e7: 950_000_000, lon_e7: 1 }, ..fix(-80) };
    let rolled_over = Event { ts: good[1].ts - ROLLOVER_S, ..good[1].clone() };
    let records = [good[0].clone(), fix(20 * 365 * 24 * HOUR), off_the_earth, rolled_over];
    let mut damaged = TELTONIKA.frames(&imei, &mut 0, &[fix(-10)]).remove(0).bytes;
    damaged[20] ^= 1;
    let text = teltonika::framed(b"\x0d\x01\x06\0\0\0\x02hi\x01");
    for bytes in [damaged, text.clone()] {
        exchange(&mut stream, &Frame { bytes, ack: Vec::new() }).await;
    }
    for events in [&records[..], &good[2..]] {
        exchange(&mut stream, &TELTONIKA.frames(&imei, &mut 0, events)[0]).await;
    }
    assert_eq!(depot.in_kafka(), bare(of("A", &good)));
    let mut letters = depot.dead_letters();
    letters.sort_by_key(|letter| letter.event.is_some());
    assert!(
        letters.len() == 2 && letters[0].reason.contains("lat must be") && letters[1].reason.contains("ahead"),
        "{letters:?}"
    );
    assert!(
        letters.iter().all(|letter| letter.source == format!("teltonika device={imei}") && letter.payload.len() == 47)
    );
    assert_eq!(
        depot.letters("wayfold.unread-frames").iter().map(|letter| &letter.payload).collect::<Vec<_>>(),
        [&text]
    );
    for outcome in ["damaged", "unknown_type"] {
        assert_eq!(depot.metric(&["frames_total", outcome]).await, 1);
    }
    let shifts = "select extract(epoch from ts - (clock_reading at time zone 'UTC'))::int8, dropped from events('A')";
    depot.sql_becomes(shifts, &format!("0|\n{ROLLOVER_S}|frozen\n0|frozen")).await;

    let phone = async |query: &str| {
        client().get(format!("http://{}/gps?{query}", depot.ports["osmand"])).send().await.unwrap().status()
    };
    assert_eq!(
        [phone("id=phone&lat=north&lon=1").await, phone("id=phone").await, phone("lat=1&lon=1").await],
        [200, 200, 400]
    );
    assert_eq!((depot.dead_letters().len(), depot.in_kafka().len()), (3, 3));

    // Set to Vietnam's time, it sends nothing but the future.
    let mut stream = depot.connect("gt06").await;
    exchange(&mut stream, &gt06::login(&concox, 1)).await;
    let warnings = eventually("the clock flagged", async || {
        exchange(&mut stream, &Wire::Gt06.frames(&concox, &mut 1, &[fix(7 * HOUR)])[0]).await;
        Some(depot.http.read("warnings").await).filter(|found| found["warnings"][0].is_object()).ok_or(String::new())
    });
    let flag = json!({"kind": "clock_offset", "device_id": concox, "hours_ahead": 7, "clock_offset": "+07:00"});
    assert_agrees(&warnings.await, json!({"warnings": [flag]}));
    depot.register("devices", format!("imei,vehicle,clock offset\n{concox},B,UTC+7")).await;
    let local = fix(7 * HOUR);
    exchange(&mut stream, &Wire::Gt06.frames(&concox, &mut 1, std::slice::from_ref(&local))[0]).await;
    depot.sql_becomes("select extract(epoch from ts)::int8 from events('B')", &(local.ts - 7 * HOUR).to_string()).await;

    // What it sent before that is among the dead letters.
    let (status, reasons) = depot.tool("dlq reasons");
    let (ahead, example) = (&reasons["reasons"][0], reasons["reasons"][0]["example"].as_str().unwrap());
    assert!(status == 0 && ahead["reason"].as_str().unwrap().starts_with("ts is … s ahead"), "{reasons}");
    assert!(depot.tool(&format!("dlq show {example}")).1["payload_hex"].as_str().unwrap().len() > 70);
    assert_agrees(
        &depot.tool("dlq list --device phone --since 1h").1,
        json!({"letters": [{"source": "osmand device=PHONE"}]}),
    );
    assert_agrees(&depot.tool("dlq list --unread").1, json!({"letters": [{"reason": "its type 0x0d is not read"}]}));
    let (sent, before) = (ahead["count"].as_u64().unwrap() - 1, depot.in_kafka());
    assert_eq!(
        depot.tool(&format!("dlq resend --device {concox} --dry-run")),
        (0, json!({"sent": sent, "dry_run": true, "refused": []}))
    );
    assert_eq!(depot.in_kafka(), before);
    let (status, resent) = depot.tool("dlq resend");
    assert!(status == 3 && resent["sent"] == sent && resent["refused"].as_array().unwrap().len() == 3, "{resent}");
    let on_time = "select count(*) >= 5, max(abs(extract(epoch from received_at - ts))) < 100 from events('B')";
    depot.sql_becomes(on_time, "t|t").await;
}
