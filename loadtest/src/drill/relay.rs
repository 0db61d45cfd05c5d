//! A TCP relay on loopback that can stall or drop its connections, and strike at a chosen point of a commit.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;
use wayfold_service::config::loopback;

use super::conversation::{Conversation, Point};

const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Nothing passes and nobody is told, as when a network parts. It all arrives later.
    Stalled,
    Severed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    /// Holds back a whole statement.
    BetweenStatements,
    /// Holds back the second half of one.
    InStatement,
    /// Passes COMMIT on, and drops the connection before the answer.
    AfterCommit,
}

/// The connection goes on when this is dropped.
pub type Held = oneshot::Sender<()>;

struct Controls {
    flow: watch::Sender<Flow>,
    trap: Mutex<Option<(Trap, oneshot::Sender<Held>)>>,
}

pub struct Relay {
    pub address: SocketAddr,
    controls: Arc<Controls>,
    _accepting: AbortOnDropHandle<()>,
}

impl Relay {
    /// Apart from [`Relay::start`], because a broker must know its relay's address before it has one of its own.
    pub async fn bind() -> Result<TcpListener> {
        Ok(TcpListener::bind(loopback(0)).await?)
    }

    pub fn start(listener: TcpListener, server: SocketAddr) -> Result<Self> {
        let controls = Arc::new(Controls { flow: watch::Sender::new(Flow::Open), trap: Mutex::default() });
        let (address, shared) = (listener.local_addr()?, controls.clone());
        let accepting = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().connect(client, server));
            }
        });
        Ok(Self { address, controls, _accepting: AbortOnDropHandle::new(accepting) })
    }

    pub fn set(&self, flow: Flow) {
        self.controls.flow.send_replace(flow);
    }

    /// Waits until a connection falls into it. Giving up the wait disarms it.
    pub async fn spring(&self, trap: Trap) -> Result<Held> {
        let (sprung, held) = oneshot::channel();
        *self.controls.trap.lock() = Some((trap, sprung));
        Ok(held.await?)
    }
}

impl Controls {
    async fn connect(self: Arc<Self>, mut client: TcpStream, server: SocketAddr) -> Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::select! {
            biased;
            () = self.becomes(Flow::Severed) => Ok(()),
            ended = self.pass(from_client, to_server, Some(Conversation::default())) => ended,
            ended = self.pass(from_server, to_client, None) => ended,
        }
    }

    async fn becomes(&self, wanted: Flow) {
        self.flow.subscribe().wait_for(|&flow| flow == wanted).await.ok();
    }

    async fn pass(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut heard: Option<Conversation>) -> Result<()> {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let length = from.read(&mut buffer).await?;
            self.becomes(Flow::Open).await;
            if length == 0 {
                return Ok(());
            }
            let bytes = &buffer[..length];
            let Some((trap, sprung)) = heard.as_mut().and_then(|heard| self.trap_at(heard.hear(bytes)?)) else {
                to.write_all(bytes).await?;
                continue;
            };
            let (before, after) = bytes.split_at(match trap {
                Trap::BetweenStatements => 0,
                Trap::InStatement => length / 2,
                Trap::AfterCommit => length,
            });
            to.write_all(before).await?;
            let (held, released) = oneshot::channel();
            if sprung.send(held).is_ok() && trap == Trap::AfterCommit {
                return Ok(());
            }
            released.await.ok();
            to.write_all(after).await?;
        }
    }

    fn trap_at(&self, point: Point) -> Option<(Trap, oneshot::Sender<Held>)> {
        self.trap.lock().take_if(|(trap, _)| (*trap == Trap::AfterCommit) == (point == Point::Commit))
    }
}
