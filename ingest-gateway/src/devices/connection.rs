//! One device's TCP connection: read, wait for Kafka, answer.

use std::future::poll_fn;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, sleep, timeout};
use wayfold_protocols::{Frames, Protocol};
use wayfold_service::listen::{Arrival, Stream};
use wayfold_service::metrics::{self, METRICS};

use super::Hall;
use super::session::{End, Session, Turn, count_frames};
use crate::Gateway;
use crate::intake::Consignment;

const READ_BYTES: usize = 64 * 1024;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// After we have hung up, the device has this long to notice, and may send so much more.
const LINGER: Duration = Duration::from_secs(3);
const MAX_LINGER_BYTES: usize = 4 << 20;
const RETRY: Duration = Duration::from_secs(1);

struct Connection<'g> {
    gateway: &'g Gateway,
    protocol: &'static Protocol,
    stream: Stream,
    frames: Frames,
    session: Session,
    /// What Kafka has not confirmed and the device will not send again.
    unconfirmed: Vec<Consignment<'g>>,
}

/// What one read has brought.
struct Heard<'g> {
    turn: Turn<'g>,
    bytes: usize,
    has_frame: bool,
}

pub async fn serve(hall: Arc<Hall>, protocol: &'static Protocol, arrival: Arrival, _seat: OwnedSemaphorePermit) {
    let Some((stream, peer)) = hall.shutdown.run_until_cancelled(arrival.open()).await.flatten() else { return };
    let (gateway, (connection, superseded)) = (&*hall.gateway, oneshot::channel());
    let (frames, session) = (Frames::new(protocol), Session::new(protocol.name, peer, Some(connection)));
    let mut connection = Connection { gateway, protocol, stream, frames, session, unconfirmed: Vec::new() };
    METRICS.gateway_connections.add(1, &metrics::protocol(protocol.name));
    let dismissal = async {
        tokio::select! {
            () = hall.turn_to_leave() => End::Shutdown,
            _ = superseded => End::Superseded,
            // The others find out at their next frame, and lose nothing by it.
            () = gateway.kafka.outage_begins(), if !protocol.resends => End::Unavailable,
        }
    };
    let end = connection.converse(pin!(dismissal)).await;
    end.count(protocol.name);
    tracing::debug!(protocol = protocol.name, %peer, ?end, "a connection ends");
    METRICS.gateway_connections.add(-1, &metrics::protocol(protocol.name));
    // Boxed, or every idle connection would keep the room that this takes.
    Box::pin(connection.close()).await;
}

impl<'g> Connection<'g> {
    /// Never ends between a read and its answer, unless Kafka fails.
    async fn converse(&mut self, mut dismissal: Pin<&mut impl Future<Output = End>>) -> End {
        let limits = &self.gateway.devices;
        let mut deadline = pin!(sleep(limits.login_timeout));
        let mut wait = Duration::ZERO;
        loop {
            let next = async {
                if !wait.is_zero() {
                    sleep(wait).await;
                }
                self.hear().await
            };
            let heard = tokio::select! {
                biased;
                end = &mut dismissal => return end,
                heard = next => heard,
                () = &mut deadline => return if self.session.is_logged_in() { End::Idle } else { End::NotLoggedIn },
            };
            let Some(Heard { turn, has_frame, .. }) = heard else { return End::Closed };
            wait = turn.wait;
            if let Err(end) = self.settle(turn).await {
                return end;
            }
            if has_frame && self.session.is_logged_in() {
                deadline.as_mut().reset(Instant::now() + wait + limits.idle_timeout);
            }
        }
    }

    /// `None` once the device has gone. The bytes never leave the stack, so an idle connection holds no buffer.
    async fn hear(&mut self) -> Option<Heard<'g>> {
        poll_fn(|context| {
            let mut space = [MaybeUninit::uninit(); READ_BYTES];
            let mut buffer = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer)).is_err() || buffer.filled().is_empty()
            {
                return Poll::Ready(None);
            }
            let bytes = buffer.filled();
            let (counts, turn) =
                self.session.hear(self.gateway, bytes.len(), |station| self.frames.take(bytes, station));
            count_frames(self.protocol.name, counts);
            Poll::Ready(Some(Heard { turn, bytes: bytes.len(), has_frame: counts.frames > 0 }))
        })
        .await
    }

    async fn settle(&mut self, Turn { consignment, answers, .. }: Turn<'g>) -> Result<(), End> {
        if !self.deliver(consignment).await {
            return Err(End::Unavailable);
        }
        let write = async { self.stream.write_all(&answers).await.and(self.stream.flush().await) };
        timeout(WRITE_TIMEOUT, write).await.ok().and_then(Result::ok).ok_or(End::Closed)?;
        self.session.end().or(self.frames.is_hopeless().then_some(End::Rubbish)).map_or(Ok(()), Err)
    }

    /// Whether Kafka has confirmed it.
    async fn deliver(&mut self, consignment: Consignment<'g>) -> bool {
        let copy = (!self.protocol.resends && !consignment.is_empty()).then(|| consignment.clone());
        let is_confirmed = self.gateway.kafka.outage().is_none() && consignment.send().await.is_ok();
        self.unconfirmed.extend(copy.filter(|_| !is_confirmed));
        is_confirmed
    }

    /// Hangs up, and reads on until the device does too. Closing on unread bytes would reset the connection, and take
    /// our last answer and its last fixes with it.
    async fn close(mut self) {
        let hold = (!self.unconfirmed.is_empty()).then(|| self.session.hold());
        timeout(WRITE_TIMEOUT, self.stream.shutdown()).await.ok();
        let (mut patience, mut bytes_left) = (LINGER, MAX_LINGER_BYTES);
        while bytes_left > 0 && !patience.is_zero() {
            let asked_at = Instant::now();
            let Ok(Some(Heard { turn, bytes, .. })) = timeout(patience, self.hear()).await else { break };
            (patience, bytes_left) = (patience.saturating_sub(asked_at.elapsed()), bytes_left.saturating_sub(bytes));
            if self.unconfirmed.is_empty() {
                self.deliver(turn.consignment).await;
            } else if !turn.consignment.is_empty() {
                self.unconfirmed.push(turn.consignment);
            }
        }
        let ((), Turn { consignment, .. }) = self.session.hear(self.gateway, 0, |station| self.frames.finish(station));
        self.deliver(consignment).await;

        let Self { gateway, stream, unconfirmed, session, .. } = self;
        let _hold = hold.or((!unconfirmed.is_empty()).then(|| session.hold()));
        drop(stream);
        for consignment in unconfirmed {
            gateway.ready().await;
            while consignment.clone().send().await.is_err() {
                sleep(RETRY).await;
                gateway.ready().await;
            }
        }
    }
}
