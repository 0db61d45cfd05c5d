//! What webhooks and the topic are told, and when.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::sync::watch;
use wayfold_journey::{Event, Utc};
use wayfold_service::config::{Port, Tls, loopback};
use wayfold_service::listen::Listener;

use crate::fleet::{Sent, days_ago, driving};
use crate::process::eventually;
use crate::verdicts::{HOUR, assert_agrees, midnight, then_standing, trip};
use crate::world::World;

#[derive(Clone, Copy, PartialEq)]
enum Mood {
    Takes,
    NeverAnswers,
    Refuses,
    AsksForAnHour,
}

/// A webhook on loopback.
struct Receiver {
    mood: watch::Sender<Mood>,
    requests: Arc<std::sync::Mutex<Vec<(HeaderMap, String)>>>,
    secret: Vec<u8>,
}

impl Receiver {
    async fn start(world: &World, name: &str, mood: Mood, mut settings: Value) -> Self {
        let (mood, requests) = (watch::Sender::new(mood), Arc::<std::sync::Mutex<Vec<_>>>::default());
        let (feeling, heard) = (mood.subscribe(), requests.clone());
        let handle = async move |headers: HeaderMap, body: String| {
            let mood = *feeling.borrow();
            heard.lock().unwrap().push((headers, body));
            match mood {
                Mood::Takes => StatusCode::NO_CONTENT.into_response(),
                Mood::NeverAnswers => std::future::pending().await,
                Mood::Refuses => StatusCode::BAD_REQUEST.into_response(),
                Mood::AsksForAnHour => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response(),
            }
        };
        let listener = Listener::bind(Port::plain(loopback(0)), "receiver", &Tls::default()).unwrap();
        settings["url"] = json!(format!("http://{}/hook", listener.address()));
        let routes = axum::Router::new().route("/hook", axum::routing::post(handle));
        tokio::spawn(wayfold_service::http::serve(listener, routes, Default::default()));
        let made = world.http.call(&format!("PUT receivers/{name}"), settings).await;
        let secret = BASE64_STANDARD.decode(made["secret"].as_str().unwrap().strip_prefix("whsec_").unwrap()).unwrap();
        Self { mood, requests, secret }
    }

    /// Each with a good signature, and repeats too.
    fn notices(&self) -> Vec<Value> {
        let verified = |(headers, body): &(HeaderMap, String)| {
            let [id, timestamp, signature] =
                ["id", "timestamp", "signature"].map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
            let signer = Hmac::<sha2::Sha256>::new_from_slice(&self.secret)
                .unwrap()
                .chain_update(format!("{id}.{timestamp}.{body}"));
            signer.verify_slice(&BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap()).unwrap();
            let notice: Value = serde_json::from_str(body).unwrap();
            assert!(notice["key"] == id && headers["idempotency-key"] == id);
            notice
        };
        self.requests.lock().unwrap().iter().map(verified).collect()
    }

    async fn gets(&self, count: usize) -> Vec<Value> {
        eventually("the notices", async || {
            Some(self.notices()).filter(|all| all.len() >= count).ok_or(json!(self.notices()).to_string())
        })
        .await
    }
}

async fn delivered(world: &World, receivers: &str) {
    world.sql_becomes(&format!("select count(*) from outbox where not dead and receiver in ({receivers})"), "0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_rest_withdraws_the_violation_and_everyone_hears_both_steps_though_the_relay_is_killed() {
    let world = World::start(&[]).await;
    let receiver = Receiver::start(&world, "fleet", Mood::NeverAnswers, json!({})).await;
    let (_processor, relay) = (world.run("processor", &[]), world.run("worker", &[]));

    // It seems to drive through a gap of 15 minutes and 1 km. In truth it stood there for 15 minutes.
    let start = midnight(2);
    let before = then_standing(trip("A", "D", start, 130), 16);
    let shifted = |minute: i64| {
        (before[0].0.clone(), Event { ts: start + minute * 60 + 960, ..driving("A", start, minute * 60).1 })
    };
    let after = then_standing((131..=260).map(shifted).collect(), 120);
    let (first_part, backlog) = before.split_at(133);
    world.http.send(&[first_part, &after[..]].concat()).await;
    let raised = json!({"change": "raised", "cause": "live_data", "violation": {"kind": "continuous_driving", "doubtful": false}});
    world
        .becomes("vehicles/A/timeline", json!({"violations": [{"kind": "continuous_driving"}, {"kind": "data_loss"}]}))
        .await;
    receiver.gets(1).await;

    // The relay dies with the first notice unanswered.
    relay.end(Signal::SIGKILL).await;
    receiver.mood.send_replace(Mood::Takes);
    world.http.send(backlog).await;
    world.becomes("vehicles/A/timeline", json!({"violations": []})).await;
    let _relays = [world.run("worker", &[]), world.run("worker", &[])];
    delivered(&world, "'fleet', 'topic'").await;

    let mut at_webhook = receiver.notices();
    assert_eq!(at_webhook[0], at_webhook[1], "what was in flight comes again, with the same key");
    let on_topic = world.read_topic("wayfold.notices").into_iter().map(|(_, key, value)| {
        assert_eq!(key, "vehicles/A");
        serde_json::from_slice(&value).unwrap()
    });
    let (mut on_topic, mut keys) = (on_topic.collect::<Vec<Value>>(), std::collections::BTreeSet::new());
    on_topic.retain(|notice| keys.insert(notice["key"].to_string()));
    at_webhook.dedup();
    assert_eq!(at_webhook, on_topic);
    at_webhook.retain(|notice| notice["violation"]["kind"] == "continuous_driving");
    let withdrawn = json!({"change": "withdrawn", "cause": "late_data", "overdue": false, "violation": {"id": at_webhook[0]["violation"]["id"]}});
    assert_agrees(&json!(at_webhook), json!([raised, withdrawn]));
    let evidence = world.http.read(&format!("violations/{}/evidence", at_webhook[0]["violation"]["id"])).await;
    assert_agrees(
        &evidence,
        json!({"reproduced": true, "violation": {"status": "withdrawn", "revisions": at_webhook}}),
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn each_receiver_has_its_own_wishes_pauses_and_dead_letters() {
    let world = World::start(&[]).await;
    let stuck = Receiver::start(&world, "stuck", Mood::NeverAnswers, json!({"concurrency": 1})).await;
    let busy = Receiver::start(&world, "busy", Mood::AsksForAnHour, json!({"concurrency": 1})).await;
    let broken = Receiver::start(&world, "broken", Mood::Refuses, json!({"max_attempts": 2})).await;
    let curious = Receiver::start(&world, "curious", Mood::Takes, json!({"wants_doubtful": true})).await;
    let _roles = ["processor", "worker"].map(|role| world.run(role, &[]));

    let with_a_gap = |id| [0, 60, 600].map(|second| driving(id, midnight(1), second));
    let mut unconfirmed = trip("C", "", midnight(1), 1);
    unconfirmed[1].1.position.lat_e7 += 70_000;
    world.http.send(&[&with_a_gap("A")[..], &with_a_gap("B"), &unconfirmed].concat()).await;
    assert_eq!(curious.gets(3).await.len(), 3);
    let dead =
        json!({"attempts": 2, "error": "it answered 400 Bad Request", "notice": {"violation": {"kind": "data_loss"}}});
    world.becomes("receivers/broken/dead-letters", json!({"dead_letters": [dead, dead]})).await;
    let paused = "select paused_until > now() + interval '59 minutes' from receiver where name = 'busy'";
    world.sql_becomes(paused, "t").await;
    assert_eq!((busy.notices().len(), broken.notices().len(), stuck.gets(1).await.is_empty()), (1, 4, false));

    [&broken, &busy].into_iter().for_each(|receiver| _ = receiver.mood.send_replace(Mood::Takes));
    assert_eq!(world.http.call("POST receivers/broken/retry", Value::Null).await["queued"], 2);
    assert!(world.http.call("PUT receivers/busy", json!({})).await["secret"].is_null());
    delivered(&world, "'broken', 'busy', 'topic'").await;
    assert_eq!((busy.notices().len(), broken.notices().len(), world.records_in("wayfold.notices")), (3, 6, 2));

    // A dead letter that a later revision has overtaken stays one, and who heard of a firm violation hears of its end.
    for (mood, change) in [(Mood::Refuses, "doubtful = true"), (Mood::Takes, "status = 'withdrawn'")] {
        broken.mood.send_replace(mood);
        world.sql(&format!("update violation set {change} where vehicle_id = 'A'")).await;
        delivered(&world, "'broken'").await;
    }
    assert_eq!(broken.notices().last().unwrap()["change"], "withdrawn");
    assert_eq!(world.http.call("POST receivers/broken/retry", Value::Null).await["queued"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn warnings_come_for_live_vehicles_and_drivers_and_not_for_history() {
    let world = World::start(&[]).await;
    let receiver = Receiver::start(&world, "dispatch", Mood::Takes, json!({})).await;
    let _roles = ["processor", "worker"].map(|role| world.run(role, &[("WARNINGS__SILENCE", "5s")]));
    let now = days_ago(0);
    let sent: Sent = [
        trip("LONG", "", now - 230 * 60, 230),
        trip("PAST", "", now - 30 * HOUR, 230),
        trip("FIRST", "D", now - 232 * 60, 120),
        trip("SECOND", "D", now - 110 * 60, 110),
    ]
    .concat();
    world.http.send(&sent).await;
    let warning = |notice: &Value| {
        format!("{} {} {}", notice["subject"], notice["warning"]["kind"], notice["warning"]["since"]).replace('"', "")
    };
    let mut found: Vec<_> = receiver.gets(4).await.iter().map(warning).collect();
    found.sort();
    let expected = [
        format!("drivers/D rest_due {}", Utc(now - 232 * 60)),
        format!("vehicles/LONG rest_due {}", Utc(now - 230 * 60)),
        format!("vehicles/LONG silence {}", Utc(now)),
        format!("vehicles/SECOND silence {}", Utc(now)),
    ];
    assert_eq!((found, world.http.read("warnings").await["warnings"].as_array().unwrap().len()), (expected.into(), 4));
}
