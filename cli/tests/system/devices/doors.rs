//! Who gets in, for how long, and through what.

use std::sync::Arc;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};
use wayfold_simulator::wire::{Frame, Wire, gt06, jt808, teltonika};

use super::{Depot, JT808, TELTONIKA, bare, exchange, fix, last_words, of};
use crate::process::finish;
use crate::world::{TOKEN, client};

async fn jt808_answer(stream: &mut TcpStream, frame: &Frame) -> Vec<u8> {
    stream.write_all(&frame.bytes).await.unwrap();
    let mut answer = vec![stream.read_u8().await.unwrap(), stream.read_u8().await.unwrap()];
    while answer.last() != Some(&0x7e) {
        answer.push(stream.read_u8().await.unwrap());
    }
    jt808::body_of(&answer[1..answer.len() - 1]).split_off(2)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_registered_device_gets_in_and_only_within_the_limits() {
    let mut depot = Depot::start(&[]).await;
    let (imei, stranger, retired) = (TELTONIKA.device_id(1), TELTONIKA.device_id(2), TELTONIKA.device_id(3));
    let [number, other, guarded] = [1, 2, 3].map(|number| JT808.device_id(number));
    // A spreadsheet has dropped the terminal numbers' zeros.
    let rows =
        format!("{imei},A,,\n{retired},A,2020-01-01,\n13000000001,B,,SIM0001\n13000000002,C,,\n13000000003,D,,OTHER");
    depot.register("devices", format!("device_id,vehicle_id,until,terminal_id\n{rows}")).await;
    let refused =
        async |depot: &Depot, protocol, bytes: &[u8]| last_words(&mut depot.connect(protocol).await, bytes).await;
    let a_fix = |wire: Wire, id: &str| wire.frames(id, &mut 0, &[fix(-5)]).remove(0).bytes;

    assert_eq!(
        refused(&depot, "teltonika", &[teltonika::login(&stranger).bytes, a_fix(TELTONIKA, "")].concat()).await,
        [0]
    );
    assert_eq!(refused(&depot, "teltonika", &teltonika::login(&retired).bytes).await, [0]);
    assert_eq!(refused(&depot, "gt06", &gt06::login(&stranger, 1).bytes).await, [0; 0]);
    let mut stream = depot.connect("jt808").await;
    assert_eq!(jt808_answer(&mut stream, &jt808::register(&JT808.device_id(9), &mut 0)).await, [4]);
    let phone = client().post(format!("http://{}/", depot.ports["osmand"]));
    assert_eq!(phone.json(&json!({"device_id": "lost"})).send().await.unwrap().status(), 404);
    for (wire, id) in [(TELTONIKA, &imei), (Wire::Gt06, &imei), (JT808, &number)] {
        assert_eq!(refused(&depot, wire.protocol(), &a_fix(wire, id)).await, [0; 0], "{wire:?} without a login");
    }
    let listed = [("13000000009", 1), (&stranger, 2), (&retired, 1), ("LOST", 1)];
    let listed = listed.map(|(id, attempts)| json!({"device_id": id, "attempts": attempts, "address": "127.0.0.1"}));
    depot.becomes("unregistered-devices", json!({"devices": listed})).await;
    depot.register("devices", format!("device_id,vehicle_id\n{stranger},E")).await;
    depot
        .becomes("unregistered-devices?limit=2", json!({"devices": [listed[0], listed[2]], "next_after": retired}))
        .await;

    // A code holds at any gateway, for its own terminal alone, and a wrong one leaves the way open to register anew.
    let mut stream = depot.connect("jt808").await;
    assert_eq!(jt808_answer(&mut stream, &jt808::authenticate(&number, &mut 0, number.as_bytes())).await, [1, 2, 1]);
    assert_eq!(jt808_answer(&mut stream, &jt808::register(&guarded, &mut 0)).await, [4]);
    assert_eq!(refused(&depot, "teltonika", &teltonika::login(&guarded).bytes).await, [0], "by another protocol");
    let code = jt808_answer(&mut stream, &jt808::register(&number, &mut 0)).await.split_off(1);
    assert_eq!((code.len(), last_words(&mut stream, &a_fix(JT808, &other)).await), (16, vec![]));
    depot.restart_gateway(&[("DEVICES__MAX_CONNECTIONS", "6"), ("DEVICES__FIXES_PER_S", "1")]).await;
    let mut stream = depot.connect("jt808").await;
    assert_eq!(jt808_answer(&mut stream, &jt808::authenticate(&other, &mut 0, &code)).await, [1, 2, 1]);
    assert_eq!(jt808_answer(&mut stream, &jt808::authenticate(&number, &mut 0, &code)).await, [1, 2, 0]);
    assert_eq!(depot.in_kafka(), []);

    let mut own = Vec::new();
    for _ in 0..5 {
        own.push(depot.connect("teltonika").await);
        exchange(own.last_mut().unwrap(), &teltonika::login(&imei)).await;
    }
    assert_eq!(refused(&depot, "teltonika", &teltonika::login(&stranger).bytes).await, [0; 0], "one too many");
    assert_eq!(last_words(&mut own[0], &[]).await, [0; 0], "the oldest of five");
    let backlog: Vec<_> = (0..250).map(|second| fix(second - 900)).collect();
    let frames = TELTONIKA.frames(&imei, &mut 0, &backlog);
    exchange(
        &mut own[1],
        &Frame { bytes: frames.iter().flat_map(|frame| frame.bytes.clone()).collect(), ack: frames[0].ack.clone() },
    )
    .await;
    let query = format!("http://{}/?id={imei}", depot.ports["osmand"]);
    assert_eq!(client().get(query).send().await.unwrap().status(), 429);

    depot.restart_gateway(&[("DEVICES__LOGIN_TIMEOUT", "1s"), ("DEVICES__IDLE_TIMEOUT", "1s")]).await;
    let (login, noise) = (teltonika::login(&imei).bytes, vec![b'x'; 70_000]);
    let ends = tokio::join!(
        refused(&depot, "gt06", &[]),
        refused(&depot, "teltonika", &login),
        refused(&depot, "jt808", &noise)
    );
    assert_eq!(ends, (vec![], vec![1], vec![]));
    for cause in ["not_logged_in", "idle", "rubbish"] {
        assert_eq!(depot.metric(&["disconnections_total", cause]).await, 1, "{cause}");
    }

    let refusal = |settings: &[(&str, &str)]| finish(&mut depot.command("gateway", settings)).unwrap_err();
    assert!(refusal(&[("PORTS__JT808__LISTEN", "127.0.0.1:0")]).contains("WAYFOLD_DEVICES__SECRET"));
    assert!(refusal(&[("PORTS__GT02__LISTEN", "127.0.0.1:0")]).contains("they are teltonika, teltonika-udp, gt06"));
    assert!(refusal(&[("GATEWAY__TLS", "true")]).contains("tls.certificate"));
    let queue = [("FEEDS__P__URL", "amqp:://user:hunter2@["), ("FEEDS__P__QUEUE", "q")];
    assert!(refusal(&queue).contains("feeds.p.url") && !refusal(&queue).contains("hunter2"));
    let plain = depot.run("gateway", &[]);
    plain.says("the gateway is listening").await;
    assert_eq!(plain.output().matches("is listening").count(), 1, "no device port is open by default");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_port_can_sit_behind_the_proxy_protocol_and_speak_tls() {
    let mut depot = Depot::start(&[]).await;
    let imei = TELTONIKA.device_id(1);
    depot.register("devices", format!("device_id,vehicle_id\n{imei},A")).await;
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, key) =
        (depot.file("cert.pem", made.cert.pem()), depot.file("key.pem", made.signing_key.serialize_pem()));
    let mut settings = vec![
        ("TLS__CERTIFICATE", certificate.as_str()),
        ("TLS__KEY", &key),
        ("GATEWAY__TLS", "true"),
        ("API__TLS", "true"),
    ];
    settings.extend(
        ["PORTS__TELTONIKA__TLS", "PORTS__TELTONIKA__PROXY_PROTOCOL", "PORTS__OSMAND__PROXY_PROTOCOL"]
            .map(|name| (name, "true")),
    );
    depot.restart_gateway(&settings).await;

    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = Arc::new(
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth(),
    );
    let secure = async |header: &[u8]| {
        let mut stream = depot.connect("teltonika").await;
        stream.set_nodelay(true).unwrap();
        for byte in header {
            stream.write_u8(*byte).await.unwrap();
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
        tokio_rustls::TlsConnector::from(config.clone()).connect("localhost".try_into().unwrap(), stream).await
    };
    let binary_header =
        [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c"[..], &[192, 0, 2, 7, 192, 0, 2, 1, 0x30, 0x39, 0x13, 0xa3]].concat();
    let (mut stream, events) = (secure(b"PROXY TCP4 192.0.2.9 192.0.2.1 1234 5027\r\n").await.unwrap(), [fix(-5)]);
    exchange(&mut stream, &teltonika::login(&imei)).await;
    exchange(&mut stream, &TELTONIKA.frames(&imei, &mut 0, &events)[0]).await;
    assert_eq!(depot.in_kafka(), bare(of("A", &events)));
    exchange(&mut secure(&binary_header).await.unwrap(), &Frame { ack: vec![0], ..teltonika::login("12345678") }).await;
    assert!(secure(b"").await.is_err());
    let request =
        b"PROXY TCP6 2001:db8::1 2001:db8::2 1 5055\r\nGET /?id=phone HTTP/1.1\r\nhost: x\r\nconnection: close\r\n\r\n";
    assert!(last_words(&mut depot.connect("osmand").await, request).await.starts_with(b"HTTP/1.1 400"));
    depot
        .becomes("unregistered-devices", json!({"devices": [{"address": "192.0.2.7"}, {"address": "2001:db8::1"}]}))
        .await;

    let trusted = [reqwest::Certificate::from_der(made.cert.der()).unwrap()];
    let https = reqwest::Client::builder().no_proxy().tls_certs_only(trusted).build().unwrap();
    let over_tls = |url: &str| url.replace("http://127.0.0.1", "https://localhost");
    let post = https.post(over_tls(&depot.http.ingest_url) + "/v1/events").bearer_auth(TOKEN).json(&json!([]));
    let api = depot.run("api", &settings[..4]);
    let get = https.get(over_tls(&api.url("API is listening").await) + "/v1/rules").bearer_auth(TOKEN);
    assert_eq!([post.send().await.unwrap().status(), get.send().await.unwrap().status()], [200, 200]);
    assert!(depot.http.posting("application/json", "[]").send().await.is_err());
}
