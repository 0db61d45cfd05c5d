//! What this gateway remembers of devices for a few minutes: their rate, their clock and their connections, and those
//! that it has refused. Losing it loses no event.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use wayfold_journey::{DeviceId, Event};
use wayfold_protocols::clock::{self, Watch};
use wayfold_service::report::{Report, Stranger};
use wayfold_service::{Allowance, now_ms};

use super::session::End;

/// At the default rate, twice the five days of fixes every 10 s that a device may have to send at once.
const BURST: Duration = Duration::from_secs(100);
const MEMORY: Duration = Duration::from_mins(10);
/// A device that reconnects may leave dead ones behind, with frames still unread.
const MAX_CONNECTIONS_EACH: usize = 4;
/// Of each kind, between two bulletins.
const MAX_REPORTS: usize = 1_000;
const FLAG_INTERVAL_S: i64 = 3600;

pub struct Presence {
    pub allowance: Allowance,
    /// Cloned by each connection that has fixes which Kafka has yet to take.
    pub holds: Arc<()>,
    clock: Watch,
    flagged_at: i64,
    logged_in_at_ms: i64,
    /// Oldest first. Dropping one closes its connection.
    connections: Vec<oneshot::Sender<()>>,
}

impl Presence {
    /// Why it may not log in now. While its own partition is down, it would empty its buffer into our memory.
    pub fn hindrance(&mut self, now_ms: i64) -> Option<End> {
        let is_too_fast = !self.allowance.wait(now_ms).is_zero();
        (Arc::strong_count(&self.holds) > 1).then_some(End::Unavailable).or(is_too_fast.then_some(End::TooFast))
    }
}

pub struct Roster {
    fixes_per_s: u32,
    present: Mutex<HashMap<Box<str>, Arc<Mutex<Presence>>>>,
    strangers: Mutex<HashMap<Box<str>, Stranger>>,
    flags: Mutex<Vec<Report>>,
}

impl Roster {
    pub fn new(fixes_per_s: u32) -> Self {
        Self { fixes_per_s, present: Mutex::default(), strangers: Mutex::default(), flags: Mutex::default() }
    }

    pub fn log_in(&self, device: &DeviceId, connection: Option<oneshot::Sender<()>>) -> Arc<Mutex<Presence>> {
        let new = || {
            let (allowance, clock) = (Allowance::new(self.fixes_per_s, BURST), Watch::default());
            Arc::new(Mutex::new(Presence {
                allowance,
                holds: Arc::default(),
                clock,
                flagged_at: 0,
                logged_in_at_ms: 0,
                connections: Vec::new(),
            }))
        };
        let shared = self.present.lock().entry(device.key().into()).or_insert_with(new).clone();
        let mut presence = shared.lock();
        presence.logged_in_at_ms = now_ms();
        presence.connections.retain(|connection| !connection.is_closed());
        presence.connections.extend(connection);
        if presence.connections.len() > MAX_CONNECTIONS_EACH {
            presence.connections.remove(0);
        }
        drop(presence);
        shared
    }

    /// `newest` is of the fixes that came together, whether or not it was taken.
    pub fn watch_clock(&self, device: &DeviceId, presence: &mut Presence, newest: &Event) {
        if let Some(hours_ahead) = presence.clock.note(newest.ts, newest.received_at)
            && newest.received_at - presence.flagged_at >= FLAG_INTERVAL_S
            && let mut flags = self.flags.lock()
            && flags.len() < MAX_REPORTS
        {
            presence.flagged_at = newest.received_at;
            let offset_s = clock::offset_s(newest) + hours_ahead as i32 * 3600;
            flags.push(Report::Clock { device: device.key().into(), hours_ahead, offset_s });
        }
    }

    pub fn note_stranger(&self, device: &DeviceId, protocol: &str, peer: SocketAddr) {
        let mut strangers = self.strangers.lock();
        if strangers.len() < MAX_REPORTS {
            let (device, address) = (device.key(), peer.ip().to_canonical().to_string());
            let new = Stranger { device: device.into(), protocol: protocol.into(), address, attempts: 0 };
            strangers.entry(device.into()).or_insert(new).attempts += 1;
        }
    }

    pub fn take_reports(&self) -> impl Iterator<Item = Report> {
        let strangers = std::mem::take(&mut *self.strangers.lock()).into_values().map(Report::Unregistered);
        strangers.chain(std::mem::take(&mut *self.flags.lock()))
    }

    pub async fn forget_the_absent(&self) {
        loop {
            tokio::time::sleep(MEMORY).await;
            let long_ago_ms = now_ms() - MEMORY.as_millis() as i64;
            self.present
                .lock()
                .retain(|_, shared| Arc::strong_count(shared) > 1 || shared.lock().logged_in_at_ms > long_ago_ms);
        }
    }
}
