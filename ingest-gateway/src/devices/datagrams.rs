//! Devices over UDP. Without an answer they send again, so a datagram that cannot be taken is simply dropped.

use std::sync::Arc;

use tokio::net::UdpSocket;
use wayfold_protocols::{Counts, Cut, Protocol};

use super::Hall;
use super::session::{Session, Turn, count_frames};

const MAX_DATAGRAM_BYTES: usize = 64 * 1024;

pub async fn serve(hall: &Hall, protocol: &'static Protocol, socket: UdpSocket) {
    let (socket, mut buffer, mut codec) = (Arc::new(socket), vec![0; MAX_DATAGRAM_BYTES], (protocol.codec)());
    while let Some(received) = hall.shutdown.run_until_cancelled(socket.recv_from(&mut buffer)).await {
        let Ok((length @ 1.., peer)) = received else { continue };
        let (datagram, mut session) = (&buffer[..length], Session::new(protocol.name, peer, None));
        let is_whole = codec.cut(datagram) == Cut::Frame(length);
        count_frames(protocol.name, Counts { frames: is_whole.into(), damaged: (!is_whole).into(), rubbish_bytes: 0 });
        let Some(Ok(seat)) = is_whole.then(|| hall.seat().map_err(|end| end.count(protocol.name))) else { continue };
        let ((), Turn { consignment, answers, .. }) =
            session.hear(&hall.gateway, length, |station| codec.read(datagram, station));
        session.end().inspect(|end| end.count(protocol.name));
        let (confirmed, socket) = (consignment.send(), socket.clone());
        tokio::spawn(async move {
            if confirmed.await.is_ok() && !answers.is_empty() {
                socket.send_to(&answers, peer).await.ok();
            }
            drop(seat);
        });
    }
}
