//! Devices and feeds on real sockets.

mod decode;
mod doors;
mod frames;
mod outage;
mod providers;
mod reassignment;
mod trips;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use wayfold_journey::{Event, VehicleId};
use wayfold_localstack::free_port;
use wayfold_proto::v1;
use wayfold_service::config::loopback;
use wayfold_simulator::wire::Frame;
use wayfold_simulator::{Route, Tracker, Wire};

use crate::fleet::{Sent, days_ago};
use crate::process::{Process, eventually};
use crate::world::{EVENTS, Http, TOKEN, World, answer, client};

const PATIENCE: Duration = Duration::from_secs(120);
const TELTONIKA: Wire = Wire::ALL[0].1;
const JT808: Wire = Wire::Jt808 { is_2019: false };

/// A world with a worker, and a gateway that has every port and keeps their numbers when it is restarted.
pub struct Depot {
    pub world: World,
    ports: BTreeMap<&'static str, SocketAddr>,
    settings: Vec<(String, String)>,
    _worker: Process,
}

impl std::ops::Deref for Depot {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Depot {
    pub async fn start(more: &[(&str, &str)]) -> Self {
        let mut world = World::start(&[]).await;
        let ports: BTreeMap<_, _> =
            Wire::ALL.iter().map(|(_, wire)| (wire.protocol(), loopback(free_port(None).unwrap()))).collect();
        let listen = |(&protocol, address): (&&str, &SocketAddr)| match protocol {
            "feed" => ("GATEWAY__LISTEN".into(), address.to_string()),
            _ => (format!("PORTS__{}__LISTEN", protocol.to_uppercase().replace('-', "_")), address.to_string()),
        };
        let more = [("DEVICES__SECRET", TOKEN)].iter().chain(more).map(|&(name, value)| (name.into(), value.into()));
        world.http.ingest_url = format!("http://{}", ports["feed"]);
        let (settings, _worker) = (ports.iter().map(listen).chain(more).collect(), world.run("worker", &[]));
        let mut depot = Self { world, ports, settings, _worker };
        depot.restart_gateway(&[]).await;
        depot
    }

    /// Kills it, unless it has ended. The new one has these further settings.
    pub async fn restart_gateway(&mut self, more: &[(&str, &str)]) {
        self.world.gateway.end_in_place(Signal::SIGKILL).await;
        let settings = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        self.world.gateway = self.run("gateway", &settings.chain(more.iter().copied()).collect::<Vec<_>>());
        self.gateway.readiness_becomes(200, "ok").await;
    }

    /// Returns once the gateway knows. It learns in order, so a token that is made afterwards shows that.
    pub async fn register(&self, kind: &str, csv: impl ToString) {
        self.import(kind, csv).await;
        self.provider(None).await;
    }

    pub async fn provider(&self, id: Option<&str>) -> Http {
        let http = self.http.with_token(json!({"name": "feed", "role": "provider", "provider_id": id})).await;
        eventually("the gateway learn", async || match answer(http.posting("application/json", "[]")).await {
            (200, _) => Ok(()),
            refusal => Err(format!("{refusal:?}")),
        })
        .await;
        http
    }

    fn tracker(&self, wire: Wire, id: &str) -> Tracker {
        Tracker::new(
            wire,
            id.into(),
            Route { address: self.ports[wire.protocol()], client: client(), token: TOKEN.into() },
        )
    }

    async fn connect(&self, protocol: &str) -> TcpStream {
        TcpStream::connect(self.ports[protocol]).await.unwrap()
    }

    /// Each once, in order, and without what the gateway adds.
    pub fn in_kafka(&self) -> Sent {
        let read = |(.., value): (_, _, Vec<u8>)| {
            <v1::Event as prost::Message>::decode(&value[..]).unwrap().to_event().unwrap()
        };
        bare(self.read_topic(EVENTS).into_iter().map(read))
    }

    /// The sum of a metric's series that have all of these words.
    async fn metric(&self, words: &[&str]) -> u64 {
        let (_, metrics) = self.gateway.ops("/metrics").await;
        let series =
            metrics.lines().filter(|line| !line.starts_with('#') && words.iter().all(|word| line.contains(word)));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    }
}

pub fn bare(sent: impl IntoIterator<Item = (VehicleId, Event)>) -> Sent {
    let bare = |(id, event)| (id, Event { source: Default::default(), received_at: 0, clock_shift_s: 0, ..event });
    let mut sent: Sent = sent.into_iter().map(bare).collect();
    sent.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.order(&b.1)));
    sent.dedup();
    sent
}

/// A fix so many seconds from now, which every protocol can carry.
fn fix(seconds: i64) -> Event {
    let (_, event) = crate::fleet::driving("ANY", days_ago(0) + seconds, 0);
    Event { heading: Some(0), ignition: Some(true), ..event }
}

fn of(id: &str, events: &[Event]) -> Sent {
    events.iter().map(|event| (VehicleId::new(id).unwrap(), event.clone())).collect()
}

async fn exchange(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), Frame { bytes, ack }: &Frame) {
    stream.write_all(bytes).await.unwrap();
    let mut answer = vec![0; ack.len()];
    tokio::time::timeout(PATIENCE, stream.read_exact(&mut answer)).await.unwrap().unwrap();
    assert_eq!(&answer, ack);
}

/// All that the gateway says until it hangs up.
async fn last_words(stream: &mut TcpStream, bytes: &[u8]) -> Vec<u8> {
    let mut words = Vec::new();
    stream.write_all(bytes).await.ok();
    tokio::time::timeout(PATIENCE, stream.read_to_end(&mut words)).await.expect("the gateway hangs up").ok();
    words
}
