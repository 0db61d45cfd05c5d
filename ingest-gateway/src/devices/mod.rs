//! Devices that connect directly. All protocols share one `session`, and all those over TCP one `connection` loop.

mod connection;
mod datagrams;
mod osmand;
mod roster;
mod session;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
pub use roster::Roster;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use wayfold_protocols::Protocol;
use wayfold_service::listen::Listener;

use self::session::End;
use crate::Gateway;
use crate::ports::{DevicePort, DevicePorts};

/// After the last connection has been told to close.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// A few connections need not be spread over all of `devices.closing_time`.
const CLOSING_TIME_EACH: Duration = Duration::from_millis(10);

/// What the connections of all ports share.
struct Hall {
    gateway: Arc<Gateway>,
    /// One for each connection, and for each datagram that waits for Kafka.
    seats: Arc<Semaphore>,
    max_connections: u32,
    shutdown: CancellationToken,
}

impl Hall {
    fn seat(&self) -> Result<OwnedSemaphorePermit, End> {
        self.gateway.fault().map_or(Ok(()), |_| Err(End::Unavailable))?;
        self.seats.clone().try_acquire_owned().map_err(|_| End::Full)
    }

    fn taken_seats(&self) -> u32 {
        self.max_connections - self.seats.available_permits() as u32
    }

    /// Returns at a random time after the shutdown has begun, so that the devices do not all knock elsewhere at once.
    async fn turn_to_leave(&self) {
        self.shutdown.cancelled().await;
        let closing_time = self.gateway.devices.closing_time.min(CLOSING_TIME_EACH * self.taken_seats());
        tokio::time::sleep(closing_time.mul_f64(fastrand::f64())).await;
    }
}

/// Serves until `shutdown`, then closes the connections one by one.
pub async fn serve(
    gateway: &Arc<Gateway>,
    DevicePorts { ports, max_connections }: DevicePorts,
    shutdown: &CancellationToken,
) {
    let seats = Arc::new(Semaphore::new(max_connections as usize));
    let hall = Arc::new(Hall { gateway: gateway.clone(), seats, max_connections, shutdown: shutdown.clone() });
    let serve = |port| {
        let hall = hall.clone();
        tokio::spawn(async move {
            match port {
                DevicePort::Tcp(protocol, listener) => accept(&hall, protocol, listener).await,
                DevicePort::Udp(protocol, socket, _) => datagrams::serve(&hall, protocol, socket).await,
                DevicePort::Osmand(listener) => osmand::serve(&hall, listener).await,
            }
        })
    };
    let served = join_all(ports.into_iter().map(serve));
    let emptied = async {
        shutdown.run_until_cancelled(gateway.roster.forget_the_absent()).await;
        let deadline = tokio::time::Instant::now() + gateway.devices.closing_time + SHUTDOWN_GRACE;
        while hall.taken_seats() > 0 && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(CLOSING_TIME_EACH).await;
        }
    };
    tokio::join!(served, emptied);
    if hall.taken_seats() > 0 {
        tracing::error!(connections = hall.taken_seats(), "stopping with fixes that Kafka has not confirmed");
    }
}

async fn accept(hall: &Arc<Hall>, protocol: &'static Protocol, listener: Listener) {
    while let Some(arrival) = hall.shutdown.run_until_cancelled(listener.accept()).await {
        match hall.seat() {
            Ok(seat) => drop(tokio::spawn(connection::serve(hall.clone(), protocol, arrival, seat))),
            Err(end) => end.count(protocol.name),
        }
    }
}
