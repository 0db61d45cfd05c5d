//! The provider feed over HTTP: its registry messages, quota, figures and death.

use prost::Message;
use serde_json::{Value, json};
use wayfold_proto::PROTOBUF;
use wayfold_simulator::wire::feed;

use super::{Depot, fix};
use crate::process::eventually;
use crate::verdicts::{HOUR, assert_agrees};
use crate::world::{Http, answer};

async fn post(http: &Http, messages: impl serde::Serialize) -> Value {
    let (status, receipt) = answer(http.feeding().json(&messages)).await;
    assert_eq!(status, 200, "{receipt}");
    receipt
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_adds_what_is_unknown_and_only_proposes_the_rest() {
    let depot = Depot::start(&[]).await;
    depot.import("vehicles", "plate,class,operator,provider\nTHEIRS,coach,HX1,Q").await;
    let provider = depot.provider(Some("P")).await;
    let vehicle = |id, device| json!({"msgRegVehicle": {"vehicle": id, "vehicleType": "Bus", "company": "HX2", "deviceId": device}});
    let messages = json!([
        {"msgType": "MsgType_RegCompany", "msgRegCompany": {"company": "HX2", "name": "Xe buýt Hà Nội"}},
        vehicle("NEW", "11"),
        feed::json("NEW", &fix(-5)),
        vehicle("THEIRS", "12"),
        feed::json("THEIRS", &fix(-5)),
        {"msgType": "MsgType_BusTicketPoint"},
        {"msgType": "MsgType_WayPoint", "msgWayPoint": 7},
    ]);
    assert_agrees(
        &post(&provider, &messages).await,
        json!({"accepted": 4, "rejected": [{"index": 4}, {"index": 6}], "unread": 1}),
    );
    let added = json!({"class": "city_bus", "business_type": "Bus", "operator_id": "HX2", "provider_id": "P"});
    depot.becomes("registry/vehicles/NEW", json!({"entries": [added]})).await;
    depot.becomes("registry/operators/HX2", json!({"entries": [{"name": "Xe buýt Hà Nội"}]})).await;
    let takeover = json!({"kind": "vehicles", "entry_id": "THEIRS", "source": "feed provider=P", "current": {"provider_id": "Q"},
                          "attributes": {"provider_id": "P", "operator_id": "HX2", "class": null}});
    let waiting =
        depot.becomes("proposals", json!({"proposals": [{"kind": "devices", "entry_id": "12"}, takeover]})).await;
    assert_agrees(&depot.http.read("registry/devices").await, json!({"devices": [{"id": "11"}]}));

    for (proposal, verdict) in waiting["proposals"].as_array().unwrap().iter().zip(["accept", "decline"]) {
        depot.http.call(&format!("POST proposals/{}/{verdict}", proposal["id"]), Value::Null).await;
    }
    assert_agrees(&depot.http.read("registry/devices/12").await, json!({"entries": [{"vehicle_id": "THEIRS"}]}));
    // Providers send their whole registry again and again.
    post(&provider, &messages).await;
    post(&provider, json!({"msgRegCompany": {"company": "HX2", "name": "Transerco"}})).await;
    let renamed = depot.becomes("proposals", json!({"proposals": [{"attributes": {"name": "Transerco"}}]})).await;
    depot
        .http
        .call(&format!("POST proposals/{}/accept?from=2026-01-01", renamed["proposals"][0]["id"]), Value::Null)
        .await;
    let names = json!([{"name": "Xe buýt Hà Nội"}, {"name": "Transerco", "from": "2025-12-31T17:00:00Z"}]);
    assert_agrees(&depot.http.read("registry/operators/HX2").await["entries"], names);
    assert_agrees(&depot.http.read("registry/vehicles/THEIRS").await["entries"], json!([{"provider_id": "Q"}]));

    // These two have no entry, and are somebody's all the same.
    let _processor = depot.run("processor", &[]);
    depot.import("devices", "device_id,vehicle_id\n13,FITTED").await;
    depot.http.send(&super::of("TRACKED", &[fix(-5)])).await;
    depot.caught_up().await;
    post(&provider, [vehicle("FITTED", ""), vehicle("TRACKED", "")]).await;
    depot.becomes("proposals", json!({"proposals": [{"entry_id": "TRACKED"}, {"entry_id": "FITTED"}]})).await;
    assert_agrees(&depot.http.read("registry/vehicles").await, json!({"vehicles": [{"id": "NEW"}, {"id": "THEIRS"}]}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_has_a_quota_and_figures_and_its_death_is_one_warning() {
    let silence = [("WARNINGS__SILENCE", "8s")];
    let depot = Depot::start(&silence).await;
    let _processor = depot.run("processor", &silence);
    depot.import("vehicles", "plate,class,provider\nP1,,P\nP2,,P\nP3,,P\nQ1,,Q\nQ2,,Q\nR1,,R").await;
    depot.import("providers", "provider_id,name,events_per_s\nR,Slow,1\nS,Unheard,").await;
    let (dying, living, limited) =
        (depot.provider(Some("P")).await, depot.provider(Some("Q")).await, depot.provider(Some("R")).await);

    let ahead: Vec<_> = (0..500).map(|_| feed::json("R1", &fix(7 * HOUR))).collect();
    assert_eq!(post(&limited, &ahead).await["accepted"], 0);
    let refused = limited.feeding().json(&ahead).send().await.unwrap();
    let wait_s: u64 = refused.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.status() == 429 && (300..=491).contains(&wait_s), "{refused:?}");
    post(&dying, [("P1", -1), ("P2", -1), ("P3", -1), ("P3", -HOUR)].map(|(id, second)| feed::json(id, &fix(second))))
        .await;
    post(&living, feed::json("Q2", &fix(-1))).await;

    let warned =
        "select string_agg(subject || ' ' || kind, ', ' order by subject) from warning where kind <> 'no_valid_data'";
    let warnings = eventually("the warnings", async || {
        let one = living.feeding().header("content-type", PROTOBUF).body(feed::protobuf("Q1", &fix(0)).encode_to_vec());
        assert_eq!(answer(one).await.1["accepted"], 1);
        Some(depot.sql(warned).await)
            .filter(|found| found.contains("Q2") && found.contains("providers/P"))
            .ok_or(String::new())
    });
    assert_eq!(warnings.await, "providers/P feed_silence, vehicles/Q2 silence");
    let providers = json!([
        {"provider_id": "P", "accepted": 4, "rejected": 0, "on_time_share": 0.75},
        {"provider_id": "Q", "on_time_share": 1},
        {"provider_id": "R", "accepted": 0, "rejected": 500, "throttled": 1, "clock_skew_s": 7 * HOUR, "last_heard_at": null},
        {"provider_id": "S", "accepted": 0, "on_time_share": null},
    ]);
    assert!(
        depot.becomes("providers", json!({"providers": providers})).await["providers"][0]["last_heard_at"].is_string()
    );
}
