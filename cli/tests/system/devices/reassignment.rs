//! The registry is corrected after the events have been stored.

use nix::sys::signal::Signal;
use serde_json::json;
use wayfold_journey::{Event, Utc};
use wayfold_simulator::wire::{Wire, feed};

use super::{Depot, JT808, TELTONIKA, of};
use crate::fleet::{Sent, by_vehicle, days_ago};
use crate::process::eventually;
use crate::verdicts::{HOUR, then_standing, trip};
use crate::world::answer;

/// Over four hours of driving, and then two of standing in which every fix is like the others.
fn long_trip(wire: Wire, start: i64) -> Vec<Event> {
    then_standing(trip("ANY", "", start, 250), 120).into_iter().map(|(_, event)| wire.carried(event)).collect()
}

fn shifted(events: &[Event], hours: i64) -> Vec<Event> {
    events.iter().map(|event| Event { ts: event.ts + hours * HOUR, ..event.clone() }).collect()
}

impl Depot {
    /// Also that no other vehicle has an event or a result.
    async fn holds_only(&self, sent: &Sent) {
        let counts: Vec<_> =
            by_vehicle(sent).iter().map(|(id, events)| format!("{id}|{}|{}", events.len(), events[0].ts)).collect();
        let stored =
            "select vehicle_id, count(*), extract(epoch from min(ts))::int8 from all_events group by 1 order by 1";
        self.sql_becomes(stored, &counts.join("\n")).await;
        self.equals_check_of(sent, &[]).await;
        let left = "select count(*) from (
                        select vehicle_id from periods union select vehicle_id from violations union select vehicle_id from days
                        union select vehicle_id from spells except select vehicle_id from all_events
                    ) stale";
        self.sql_becomes(left, "0").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_corrected_offset_or_vehicle_moves_the_stored_events_for_good_and_keeps_the_originals() {
    let depot = Depot::start(&[("DEVICES__ACCEPT_UNREGISTERED", "true")]).await;
    let processor = depot.run("processor", &[]);
    let (imei, number, unregistered) = (TELTONIKA.device_id(1), JT808.device_id(2), JT808.device_id(3));
    depot.register("devices", format!("device_id,vehicle_id\n{imei},WRONG\n{number},EARLY")).await;
    depot.import("vehicles", "plate,class,provider\nFED,,P").await;
    let (provider, start) = (depot.provider(Some("P")).await, days_ago(3));
    let [moved, early, fed] = [TELTONIKA, JT808, Wire::FeedJson].map(|wire| long_trip(wire, start));
    // The terminal is on Vietnam's time, and the provider gives that as Unix time.
    depot.tracker(TELTONIKA, &imei).send(&moved).await.unwrap();
    depot.tracker(JT808, &number).send(&shifted(&early, -1)).await.unwrap();
    depot.tracker(JT808, &unregistered).send(&early).await.unwrap();
    let messages: Vec<_> = shifted(&fed, 7).iter().map(|event| feed::json("FED", event)).collect();
    assert_eq!(answer(provider.feeding().json(&messages)).await.1["accepted"], fed.len());
    let own = trip("WRONG", "", start - 24 * HOUR, 30);
    depot.http.send(&own).await;
    let first = [
        own.clone(),
        of("WRONG", &moved),
        of("EARLY", &shifted(&early, -1)),
        of(&unregistered, &early),
        of("FED", &shifted(&fed, 7)),
    ];
    depot.holds_only(&first.concat()).await;

    let swap = start + 100 * 60;
    let devices = format!(
        "device_id,vehicle_id,clock_offset,from\n{imei},RIGHT,,{}\n{number},EARLY,+07:00,\n{unregistered},NAMED,,",
        Utc(swap)
    );
    depot.admin(&format!("registry import devices {} --wait", depot.file("devices.csv", devices))).unwrap();
    let arrived = "select count(*) from events('RIGHT') where stored_in <> 'correction'";
    assert_eq!(depot.sql(arrived).await, "271", "the wait ended too soon");
    depot.import("providers", "provider_id,name,clock_offset\nP,,7").await;
    let others = [own, of("EARLY", &early), of("NAMED", &early), of("FED", &fed)].concat();
    let corrected = [others.clone(), of("WRONG", &moved[..100]), of("RIGHT", &moved[100..])].concat();
    depot.holds_only(&corrected).await;
    let originals =
        "select vehicle_id, to_vehicle_id, extract(epoch from to_ts - ts)::int8 / 3600, count(*) from moved_events
                     group by 1, 2, 3 order by 1";
    let kept = format!("{unregistered}|NAMED|0|371\nEARLY|EARLY|1|371\nFED|FED|-7|371\nWRONG|RIGHT|0|271");
    assert_eq!(depot.sql(originals).await, kept);
    let verdict = "select status, cause from violation where vehicle_id = 'WRONG' and kind = 'continuous_driving'";
    assert_eq!(depot.sql(verdict).await, "withdrawn|reassignment");
    assert!(depot.evidence_is_reproduced("true").await.contains(&"vehicles continuous_driving".into()));

    // Kafka still has the events as they were first taken.
    processor.end(Signal::SIGTERM).await;
    depot.rewind();
    let _processor = depot.run("processor", &[]);
    let replayed =
        async || (depot.group_offset() == depot.records_in(crate::world::EVENTS)).then_some(()).ok_or(String::new());
    eventually("the replay end", replayed).await;
    depot.corrected().await;
    depot.holds_only(&corrected).await;
    assert_eq!(depot.sql(originals).await, kept);

    // Retiring a device moves nothing, and a correction can itself be corrected.
    depot.http.call(&format!("DELETE registry/devices/{imei}"), json!(null)).await;
    depot.corrected().await;
    depot.holds_only(&corrected).await;
    depot.http.call(&format!("PUT registry/devices/{imei}"), json!({"entries": [{"vehicle_id": "WRONG"}]})).await;
    depot.holds_only(&[others, of("WRONG", &moved)].concat()).await;
    assert_eq!(depot.sql("select count(*) from dead_letter").await, "0");
    depot.reconciles().await;
}
