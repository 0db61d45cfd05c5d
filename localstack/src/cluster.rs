//! Three Kafka nodes, each a broker and a controller, for faults that a lone broker cannot show.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nix::sys::signal::Signal;

use crate::kafka::CLUSTER_ID;
use crate::{Kafka, ReservedPort, Signals, kept_secret, private_dir};

/// They are restarted often, and the second compiler would not pay for itself.
pub(crate) const JAVA_OPTIONS: &[&str] = &["-Xmx320M", "-XX:TieredStopAtLevel=1"];
/// The last to stop in order would wait for a quorum that is gone.
pub(crate) const SIGNALS: Signals = Signals { stop: Signal::SIGKILL, crash: Signal::SIGKILL };

pub struct Broker {
    /// Stopping it is a `kill -9`.
    pub kafka: Kafka,
    /// Where its relay must forward to.
    pub behind_relay: SocketAddr,
}

struct Ports {
    direct: ReservedPort,
    controller: ReservedPort,
    behind_relay: ReservedPort,
    relay: SocketAddr,
}

pub(crate) struct Member {
    pub cluster_dir: PathBuf,
    number: usize,
    all: Arc<[Ports]>,
}

impl Member {
    /// They override those of a lone node.
    pub fn properties(&self) -> String {
        let Ports { direct, controller, behind_relay, relay } = &self.all[self.number];
        let [direct, controller, behind_relay] = [direct, controller, behind_relay].map(|port| port.address);
        let voters: Vec<_> =
            self.all.iter().enumerate().map(|(id, node)| format!("{id}@{}", node.controller.address)).collect();
        format!(
            "{}node.id={}\ncontroller.quorum.voters={}\n\
             listeners=PLAINTEXT://{direct},CONTROLLER://{controller},RELAYED://{behind_relay}\n\
             advertised.listeners=PLAINTEXT://{direct},RELAYED://{relay}\n",
            include_str!("../kafka/cluster.properties"),
            self.number,
            voters.join(",")
        )
    }
}

/// Blocks until all accept connections. A client that comes through one of the caller's `relays` is told of the
/// relays alone, so the caller can cut it off.
pub fn start_cluster(dir: &Path, relays: [SocketAddr; 3]) -> Result<Vec<Broker>> {
    private_dir(dir)?;
    kept_secret(&dir.join(CLUSTER_ID))?;
    let reserve = ReservedPort::new;
    let ports = |relay| Ok(Ports { direct: reserve()?, controller: reserve()?, behind_relay: reserve()?, relay });
    let all: Arc<[Ports]> = relays.into_iter().map(ports).collect::<Result<_>>()?;
    let start = |number: usize| {
        let (direct, behind_relay) = (all[number].direct.address, all[number].behind_relay.address);
        let member = Member { cluster_dir: dir.into(), number, all: all.clone() };
        let kafka = Kafka::start_on(&dir.join(number.to_string()), direct.port(), false, Some(member))?;
        Ok(Broker { kafka, behind_relay })
    };
    // None is ready before a majority runs.
    std::thread::scope(|scope| {
        let starting: Vec<_> = (0..all.len()).map(|number| scope.spawn(move || start(number))).collect();
        starting.into_iter().map(|node| node.join().expect("starting Kafka does not panic")).collect()
    })
}
