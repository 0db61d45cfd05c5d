//! A TCP listener, behind the PROXY protocol and TLS if it is configured so.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use proxy_header::ParseConfig;
use proxy_header::io::ProxiedStream;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{Port, Tls};

/// A fleet comes back all at once after an outage.
const BACKLOG: u32 = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub type Stream = Box<dyn Io>;

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    proxy_protocol: bool,
}

impl Listener {
    /// `section` is where the port is configured.
    pub fn bind(port: Port, section: &str, tls: &Tls) -> Result<Self> {
        let tls = port.tls.then(|| acceptor(tls)).transpose().with_context(|| format!("{section}.tls is set"))?;
        let listen = || {
            let socket = if port.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(port.listen)?;
            socket.listen(BACKLOG)
        };
        let socket = listen().with_context(|| format!("cannot listen on {}; change {section}.listen", port.listen))?;
        Ok(Self { address: socket.local_addr()?, socket, tls, proxy_protocol: port.proxy_protocol })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn accept(&self) -> Arrival {
        loop {
            match self.socket.accept().await {
                Ok((socket, peer)) => {
                    return Arrival { socket, peer, tls: self.tls.clone(), proxy_protocol: self.proxy_protocol };
                }
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Takes as many open files as the system allows, since the usual limit is a thousand, and gives that number.
pub fn raise_file_limit() -> io::Result<u64> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard))
}

fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor> {
    let (certificate, key) = certificate.as_ref().zip(key.as_ref()).context("it needs tls.certificate and tls.key")?;
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("cannot read a PEM certificate from {}", certificate.display()))?;
    let key =
        PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot read a PEM key from {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth().with_single_cert(chain, key);
    Ok(Arc::new(config.context("tls.certificate and tls.key do not go together")?).into())
}

/// A connection whose handshakes are still to come.
pub struct Arrival {
    socket: TcpStream,
    peer: SocketAddr,
    tls: Option<TlsAcceptor>,
    proxy_protocol: bool,
}

impl Arrival {
    /// Gives the client's address too, as the load balancer saw it. `None` if a handshake fails.
    pub async fn open(self) -> Option<(Stream, SocketAddr)> {
        // Boxed, or every idle connection would keep the room that a handshake takes.
        let opened = Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, self.shake_hands())).await.ok()?;
        opened.inspect_err(|error| tracing::debug!(%error, "a handshake failed")).ok()
    }

    async fn shake_hands(self) -> io::Result<(Stream, SocketAddr)> {
        self.socket.set_nodelay(true)?;
        let (mut stream, mut peer): (Stream, _) = (Box::new(self.socket), self.peer);
        if self.proxy_protocol {
            let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
            let proxied = ProxiedStream::create_from_tokio(stream, config).await?;
            peer = proxied.proxy_header().proxied_address().map_or(peer, |address| address.source);
            stream = Box::new(proxied);
        }
        if let Some(tls) = self.tls {
            stream = Box::new(tls.accept(stream).await?);
        }
        Ok((stream, peer))
    }
}
