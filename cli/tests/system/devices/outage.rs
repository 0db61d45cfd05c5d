//! Kafka goes away, or the gateway is told to stop.

use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UdpSocket;
use wayfold_simulator::wire::{Wire, gt06, osmand, teltonika};

use super::{Depot, TELTONIKA, bare, exchange, fix, last_words, of};
use crate::process::eventually;
use crate::world::client;

#[tokio::test(flavor = "multi_thread")]
async fn without_kafka_nothing_is_acknowledged_and_nothing_that_was_read_from_a_gt06_is_lost() {
    let mut depot = Depot::start(&[]).await;
    let [imei, concox] = [1, 2].map(|number| TELTONIKA.device_id(number));
    depot.register("devices", format!("device_id,vehicle_id\n{imei},A\n{concox},B")).await;
    let logged_in = async |depot: &Depot, protocol| {
        let mut stream = depot.connect(protocol).await;
        exchange(&mut stream, &if protocol == "gt06" { gt06::login(&concox, 1) } else { teltonika::login(&imei) })
            .await;
        stream
    };
    let (mut waiting, mut later) = (logged_in(&depot, "teltonika").await, logged_in(&depot, "teltonika").await);
    let (mut talking, mut quiet) = (logged_in(&depot, "gt06").await, logged_in(&depot, "gt06").await);
    let fixes: Vec<_> = (0..6).map(|number| fix(number * 10 - 600)).collect();
    let frame = |wire: Wire, number: usize| wire.frames(&imei, &mut 0, &fixes[number..=number]).remove(0).bytes;

    // Stopped and not frozen, so that only what is sent again can arrive.
    depot.world.servers.stack.kafka.stop();
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.send_to(&frame(Wire::TeltonikaUdp, 0), depot.ports["teltonika-udp"]).await.unwrap();
    let (of_teltonika, of_gt06) =
        (frame(TELTONIKA, 0), [frame(Wire::Gt06, 0), gt06::heartbeat(true, 2).bytes].concat());
    let crossing_our_hanging_up = async {
        let words = last_words(&mut quiet, &[]).await;
        quiet.write_all(&frame(Wire::Gt06, 1)).await.unwrap();
        words
    };
    let words = tokio::join!(
        last_words(&mut waiting, &of_teltonika),
        last_words(&mut talking, &of_gt06),
        crossing_our_hanging_up
    );
    assert_eq!(words, (vec![], vec![], vec![]));
    drop((talking, quiet));
    depot.gateway.readiness_becomes(503, "").await;
    assert_eq!(last_words(&mut later, &of_teltonika).await, [0; 0]);
    assert_eq!(last_words(&mut depot.connect("gt06").await, &gt06::login(&concox, 1).bytes).await, [0; 0]);
    let phone = client().get(format!("http://{}/?{}", depot.ports["osmand"], osmand::form(&imei, &fixes[0])));
    assert_eq!(phone.send().await.unwrap().status(), 503);
    depot.world.servers.stack.kafka.resume().unwrap();
    depot.gateway.readiness_becomes(200, "ok").await;
    let holds = async |depot: &Depot, of_gt06: usize| {
        let expected = bare(of("B", &fixes[..of_gt06]));
        eventually("the GT06's fixes", async || match depot.in_kafka() {
            found if found.ends_with(&expected) => Ok(()),
            found => Err(format!("{found:?}")),
        })
        .await;
    };
    holds(&depot, 2).await;
    assert!(socket.try_recv(&mut [0; 7]).is_err());

    // An answer that waits for Kafka is still given after SIGTERM, and the rest is read until the device hangs up.
    depot.restart_gateway(&[("KAFKA__DELIVERY_TIMEOUT", "60s")]).await;
    let (mut waiting, mut talking) = (logged_in(&depot, "teltonika").await, logged_in(&depot, "gt06").await);
    let frames_before = depot.metric(&["frames_total", "whole"]).await;
    depot.stack.kafka.signal(Signal::SIGSTOP);
    waiting.write_all(&frame(TELTONIKA, 5)).await.unwrap();
    while depot.metric(&["frames_total", "whole"]).await == frames_before {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    depot.gateway.signal(Signal::SIGTERM);
    assert_eq!(last_words(&mut talking, &frame(Wire::Gt06, 2)[..9]).await, [0; 0]);
    talking.write_all(&frame(Wire::Gt06, 2)[9..]).await.unwrap();
    depot.stack.kafka.signal(Signal::SIGCONT);
    assert_eq!(last_words(&mut waiting, &[]).await, [0, 0, 0, 1]);
    drop((talking, waiting));
    assert!(depot.world.gateway.end_in_place(Signal::SIGTERM).await.success());
    holds(&depot, 3).await;
    assert!(depot.in_kafka().contains(&bare(of("A", &fixes[5..]))[0]));
}
