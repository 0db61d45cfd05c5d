//! `wayfold dev`, run outside the checkout.

use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;
use wayfold_service::config::loopback;
use wayfold_simulator::{Route, Tracker, Vehicle, Wire};

use crate::fleet::{Sent, days_ago, folded};
use crate::process::{Process, eventually, finish, wayfold};
use crate::world::{Http, client};

async fn start(home: &Path, arguments: &[&str]) -> (Process, Http, Value) {
    let dev = Process::start(wayfold(&["dev", "--dir", "my data"]).args(arguments).current_dir(home));
    dev.says("Wayfold is ready").await;
    let addresses: Value = serde_json::from_slice(&std::fs::read(home.join("my data/dev.json")).unwrap()).unwrap();
    let [ingest_url, api_url, token] =
        ["ingest_url", "api_url", "token"].map(|key| addresses[key].as_str().unwrap().into());
    (dev, Http { ingest_url, api_url, token }, addresses)
}

/// Whether Kafka and PostgreSQL each take connections.
fn listening(addresses: &Value) -> [bool; 2] {
    let database = addresses["database_url"].as_str().unwrap().split(['@', '/']).nth(3).unwrap();
    [addresses["kafka_brokers"].as_str().unwrap(), database].map(|address| TcpStream::connect(address).is_ok())
}

#[tokio::test(flavor = "multi_thread")]
async fn it_runs_the_demo_stops_its_children_and_reopens_its_data() {
    let home = tempfile::tempdir().unwrap();
    let (dev, http, addresses) = start(home.path(), &["--demo"]).await;
    let try_line = async |words| finish(Command::new("sh").args(["-c", &dev.says(words).await])).unwrap();
    assert!(try_line("  curl ").await.contains("continuous_driving"));
    assert!(try_line("/psql' ").await.contains("(15 rows)"));
    assert!(
        finish(&mut wayfold(&["migrate", "--config", addresses["config"].as_str().unwrap()]))
            .unwrap()
            .contains("Ready")
    );
    let again = finish(wayfold(&["dev", "--dir", "my data"]).current_dir(&home));
    assert!(again.unwrap_err().contains("another Wayfold is running"));

    for (number, wire) in (0..).zip(Wire::ALL.map(|(_, wire)| wire)).filter(|(_, wire)| wire.protocol() != "feed") {
        let port = addresses["ports"][wire.protocol()].as_u64().unwrap() as u16;
        let (id, route) =
            (wire.device_id(number), Route { address: loopback(port), client: client(), token: String::new() });
        let events = Vehicle::new(4, number, days_ago(1), 30).with_wire(Some(wire)).events_until(days_ago(1) + 1800);
        let mut tracker = Tracker::new(wire, id.clone(), route);
        tracker.send(&events).await.unwrap();
        http.shows(&id, &folded(&wayfold_journey::VehicleId::new(&id).unwrap(), &events)).await;
    }

    let mut vehicle = Vehicle::new(4, 4, days_ago(3), 30);
    let mut events = Vec::new();
    let mut send_a_day = async |http: &Http, until| {
        let day = vehicle.events_until(until);
        http.send(&day.iter().map(|event| (vehicle.id.clone(), event.clone())).collect::<Sent>()).await;
        events.extend(day);
        (vehicle.id.to_string(), folded(&vehicle.id, &events))
    };
    let (id, expected) = send_a_day(&http, days_ago(2)).await;
    http.shows(&id, &expected).await;
    eventually("retention run", async || {
        let audit = http.read("audit?subject=retention").await.to_string();
        audit.contains("wayfold dev").then_some(()).ok_or(audit)
    })
    .await;
    assert_eq!(listening(&addresses), [true, true]);
    assert!(dev.end(Signal::SIGINT).await.success());
    assert_eq!(listening(&addresses), [false, false]);
    assert!(!home.path().join("my data/dev.json").exists());

    let (dev, http, addresses) = start(home.path(), &["--demo"]).await;
    http.shows(&id, &expected).await;
    let (id, expected) = send_a_day(&http, days_ago(1)).await;
    dev.end(Signal::SIGKILL).await;
    eventually("the children die", async || {
        (listening(&addresses) == [false, false]).then_some(()).ok_or(String::new())
    })
    .await;

    let (dev, http, _) = start(home.path(), &[]).await;
    http.shows(&id, &expected).await;
    assert!(dev.end(Signal::SIGTERM).await.success());
    let other_rules = finish(wayfold(&["dev", "--dir", "my data", "--rules", "anywhere"]).current_dir(&home));
    assert!(other_rules.unwrap_err().contains("follow rule set vn"));
}
