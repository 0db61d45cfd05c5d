//! Whole trips, through all that goes wrong with a stream.

use std::sync::Arc;

use tokio::sync::{Barrier, Semaphore};
use wayfold_journey::Event;
use wayfold_simulator::{Habit, Tracker, Vehicle, Wire};

use super::{Depot, bare, of};
use crate::fleet::{Sent, days_ago};
use crate::verdicts::HOUR;

/// Six hours without a proper rest. A JT/T 808 terminal tells of its driver in messages of their own.
fn trip(number: u32, wire: Wire, start: i64) -> Vec<Event> {
    let habit = if number.is_multiple_of(3) { Habit::Speeds } else { Habit::SkipsRests };
    let (mut events, mut driver) = (Vec::new(), None);
    for event in Vehicle::new(5, number, start, 30).with_habit(habit).events_until(start + 6 * HOUR) {
        if matches!(wire, Wire::Jt808 { .. }) && std::mem::replace(&mut driver, event.driver.clone()) != event.driver {
            events.push(Event { ts: event.ts - 1, driver: driver.clone(), ..Event::default() });
        }
        events.push(wire.carried(event));
    }
    events
}

/// The last two thirds come in order, and beside them the first third, newest first and on a connection of its own.
/// A quarter of the way through, it lets the gateway be killed under it.
async fn drive(
    [mut live, mut backlog]: [Tracker; 2],
    events: Vec<Event>,
    halfway: Arc<Barrier>,
    is_back: Arc<Semaphore>,
) {
    let (stored, fresh) = events.split_at(events.len() / 3);
    let newest_first: Vec<_> = stored.iter().rev().cloned().collect();
    let parts = fresh.chunks(fresh.len().div_ceil(4));
    for (number, (fresh, stored)) in parts.zip(newest_first.chunks(stored.len().div_ceil(4))).enumerate() {
        match number {
            1 => _ = halfway.wait().await,
            3 => drop(is_back.acquire().await),
            _ => {}
        }
        if number == 3 {
            tokio::try_join!(live.settle(), backlog.settle()).unwrap();
        }
        let in_order = async {
            for few in fresh.chunks(1 + 2 * number) {
                live.send(few).await.unwrap();
            }
            live.settle().await.unwrap();
        };
        tokio::join!(in_order, async { backlog.send(stored).await.and(backlog.settle().await).unwrap() });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_protocol_gives_the_timeline_of_check_through_a_rough_stream_and_a_killed_gateway() {
    let mut depot = Depot::start(&[]).await;
    let _processor = depot.run("processor", &[]);
    let fleet: Vec<_> = (0..)
        .zip(Wire::ALL)
        .map(|(number, (name, wire))| (number, name.to_uppercase().replace('-', ""), wire))
        .collect();
    let rows: String =
        fleet.iter().map(|(number, plate, wire)| format!("{},{plate}\n", wire.device_id(*number))).collect();
    depot.register("devices", format!("device_id,vehicle_id\n{rows}")).await;

    let (halfway, is_back) = (Arc::new(Barrier::new(fleet.len() + 1)), Arc::new(Semaphore::new(0)));
    let (mut sent, mut driving, start) = (Sent::new(), tokio::task::JoinSet::new(), days_ago(1));
    for (number, plate, wire) in fleet {
        let (events, id) =
            (trip(number, wire, start), if wire.protocol() == "feed" { plate.clone() } else { wire.device_id(number) });
        sent.extend(of(&plate, &events));
        let trackers = [0, 100].map(|seed| depot.tracker(wire, &id).rough(seed + u64::from(number)));
        driving.spawn(drive(trackers, events, halfway.clone(), is_back.clone()));
    }
    halfway.wait().await;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    depot.restart_gateway(&[]).await;
    is_back.add_permits(1);
    driving.join_all().await;

    let (sent, arrived) = (bare(sent), depot.in_kafka());
    let missing: Vec<_> = sent.iter().filter(|event| !arrived.contains(event)).collect();
    assert_eq!(arrived.len() + missing.len(), sent.len(), "something arrived that was not sent");
    // A GT06 loses what was under way at the kill, and nothing from before or after.
    let of_gt06 = sent.iter().filter(|(id, _)| id.as_str() == "GT06").count();
    assert!(missing.iter().all(|(id, _)| id.as_str() == "GT06") && missing.len() <= of_gt06 / 4 + 2, "{missing:?}");
    let report = depot.equals_check_of(&arrived, &[]).await;
    assert!(
        report["vehicles"].to_string().contains("continuous_driving")
            && !report["drivers"].as_array().unwrap().is_empty()
    );
    assert!(
        depot.metric(&["frames_total", "damaged"]).await > 0 && depot.metric(&["frames_total", "rubbish"]).await > 0
    );
    // Only a split message that the kill has cut can have become one.
    let letters = depot.dead_letters();
    assert!(letters.iter().all(|letter| letter.reason.contains("parts")), "{letters:?}");
}
