//! The tests of `make test-extra`, which need further programs.

use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use nix::sys::signal::Signal;
use prost::Message;
use serde_json::json;
use wayfold_localstack::RabbitMq;
use wayfold_simulator::wire::feed;
use wayfold_simulator::{Habit, Vehicle, Wire};

use crate::devices::{Depot, bare};
use crate::fleet::{Sent, days_ago};
use crate::process::eventually;
use crate::world::EVENTS;

const QUEUE: &str = "tracking";

async fn open(rabbit: &RabbitMq) -> (Connection, Channel) {
    let connection = Connection::connect(&rabbit.url(), ConnectionProperties::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(ConfirmSelectOptions::default()).await.unwrap();
    (connection, channel)
}

/// Gives the messages that are ready, and the consumers.
async fn declare(rabbit: &RabbitMq) -> (u32, u32) {
    let (_connection, channel) = open(rabbit).await;
    let queue =
        channel.queue_declare(QUEUE.into(), QueueDeclareOptions::durable(), FieldTable::default()).await.unwrap();
    (queue.message_count(), queue.consumer_count())
}

async fn queue_becomes(rabbit: &RabbitMq, expected: (u32, u32)) {
    eventually("the queue", async || {
        Some(declare(rabbit).await).filter(|found| *found != expected).map_or(Ok(()), |found| Err(format!("{found:?}")))
    })
    .await;
}

async fn publish(rabbit: &RabbitMq, messages: &[Vec<u8>]) {
    const PERSISTENT: u8 = 2;
    let ((_connection, channel), mut confirmations) = (open(rabbit).await, Vec::new());
    for message in messages {
        let (options, properties) =
            (BasicPublishOptions::default(), BasicProperties::default().with_delivery_mode(PERSISTENT));
        confirmations.push(channel.basic_publish("".into(), QUEUE.into(), options, message, properties).await.unwrap());
    }
    for confirmation in confirmations {
        assert!(confirmation.await.unwrap().is_ack());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_is_acknowledged_only_as_far_as_kafka_has_it() {
    let dir = tempfile::tempdir().unwrap();
    let mut rabbit = RabbitMq::start(dir.path()).unwrap();
    let mut depot = Depot::start(&[("FEEDS__P__URL", &rabbit.url()), ("FEEDS__P__QUEUE", QUEUE)]).await;
    let _processor = depot.run("processor", &[]);
    depot.gateway.says("a feed cannot be read").await;
    queue_becomes(&rabbit, (0, 1)).await;

    let (mut sent, mut messages) = (Sent::new(), vec![b"\xffnonsense".to_vec()]);
    for (number, wire) in [(1, Wire::FeedProtobuf), (2, Wire::FeedJson)] {
        let mut vehicle = Vehicle::new(5, number, days_ago(2), 30).with_habit(Habit::SkipsRests).with_wire(Some(wire));
        let (events, id) = (vehicle.events_until(days_ago(1)), vehicle.id.as_str());
        messages.insert(0, json!({"msgRegVehicle": {"vehicle": id, "vehicleType": "Khach"}}).to_string().into());
        messages.extend(events.iter().map(|event| match wire {
            Wire::FeedJson => feed::json(id, event).to_string().into(),
            _ => feed::protobuf(id, event).encode_to_vec(),
        }));
        sent.extend(events.into_iter().map(|event| (vehicle.id.clone(), event)));
    }
    let (first, rest) = messages.split_at(103);
    let (second, third) = rest.split_at(3000);
    publish(&rabbit, first).await;
    eventually("the first messages", async || (depot.records_in(EVENTS) >= 100).then_some(()).ok_or(String::new()))
        .await;
    depot.becomes("providers", json!({"providers": [{"provider_id": "P", "accepted": 100, "rejected": 1}]})).await;

    // A gateway that dies while Kafka is frozen must have left every one of these with the broker.
    depot.stack.kafka.signal(Signal::SIGSTOP);
    publish(&rabbit, second).await;
    depot.gateway.readiness_becomes(503, "").await;
    depot.world.gateway.end_in_place(Signal::SIGKILL).await;
    queue_becomes(&rabbit, (3000, 0)).await;
    depot.stack.kafka.signal(Signal::SIGCONT);
    depot.restart_gateway(&[]).await;
    rabbit.restart().unwrap();
    publish(&rabbit, third).await;

    let expected = bare(sent);
    eventually("all messages", async || (depot.in_kafka() == expected).then_some(()).ok_or(String::new())).await;
    depot.equals_check_of(&expected, &[]).await;
    assert!(depot.world.gateway.end_in_place(Signal::SIGTERM).await.success());
    queue_becomes(&rabbit, (0, 0)).await;
    assert_eq!(depot.dead_letters().iter().map(|letter| &letter.payload[..]).collect::<Vec<_>>(), [b"\xffnonsense"]);
}
