//! The sockets that the configuration names.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use socket2::SockRef;
use tokio::net::UdpSocket;
use wayfold_protocols::{PROTOCOLS, Protocol, osmand};
use wayfold_service::Config;
use wayfold_service::config::Port;
use wayfold_service::listen::{Listener, raise_file_limit};

/// Datagrams wait here while the gateway is busy. The system may give less.
const UDP_BUFFER_BYTES: usize = 8 << 20;
/// For HTTP, Kafka and the logs.
const SPARE_FILES: u64 = 1_024;

pub enum DevicePort {
    Tcp(&'static Protocol, Listener),
    Udp(&'static Protocol, UdpSocket, SocketAddr),
    Osmand(Listener),
}

pub struct Ports {
    pub http: Listener,
    pub(crate) devices: DevicePorts,
}

pub struct DevicePorts {
    pub ports: Vec<DevicePort>,
    pub max_connections: u32,
}

impl Ports {
    pub fn bind(config: &Config) -> Result<Self> {
        let bind = |(name, &port): (&String, _)| device_port(name, port, config);
        let ports: Vec<_> = config.ports.iter().map(bind).collect::<Result<_>>()?;
        let (wanted, possible) = (config.devices.max_connections.get(), possible_connections()?);
        if possible < wanted && !ports.is_empty() {
            tracing::info!("the limit on open files lowers devices.max_connections to {possible}");
        }
        let devices = DevicePorts { ports, max_connections: wanted.min(possible) };
        Ok(Self { http: Listener::bind(config.gateway.port(), "gateway", &config.tls)?, devices })
    }

    /// Each with its protocol.
    pub fn devices(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        self.devices.ports.iter().map(|port| match port {
            DevicePort::Tcp(protocol, listener) => (protocol.name, listener.address()),
            DevicePort::Udp(protocol, _, address) => (protocol.name, *address),
            DevicePort::Osmand(listener) => (osmand::NAME, listener.address()),
        })
    }
}

fn device_port(name: &str, port: Port, config: &Config) -> Result<DevicePort> {
    let section = format!("ports.{name}");
    let listener = || Listener::bind(port, &section, &config.tls);
    let Some(protocol) = Protocol::named(name) else {
        if name == osmand::NAME {
            return Ok(DevicePort::Osmand(listener()?));
        }
        bail!(
            "{section} names no protocol; they are {}, {}",
            PROTOCOLS.each_ref().map(|p| p.name).join(", "),
            osmand::NAME
        );
    };
    if protocol.gives_codes {
        config.devices.secret.token("devices.secret").with_context(|| format!("{section} is set"))?;
    }
    if !protocol.is_udp {
        return Ok(DevicePort::Tcp(protocol, listener()?));
    }
    ensure!(!port.tls && !port.proxy_protocol, "{section} is UDP, which has neither tls nor proxy_protocol");
    let socket = std::net::UdpSocket::bind(port.listen);
    let socket = socket.with_context(|| format!("cannot listen on {}; change {section}.listen", port.listen))?;
    SockRef::from(&socket).set_recv_buffer_size(UDP_BUFFER_BYTES).ok();
    socket.set_nonblocking(true)?;
    let address = socket.local_addr()?;
    Ok(DevicePort::Udp(protocol, socket.try_into()?, address))
}

fn possible_connections() -> Result<u32> {
    let files = raise_file_limit()?;
    Ok((files - SPARE_FILES.min(files / 2)).try_into().unwrap_or(u32::MAX))
}
