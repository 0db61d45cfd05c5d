//! The gateway as a codec sees it: who may log in, and what becomes of a device's records. No I/O.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use wayfold_input::Named;
use wayfold_journey::{DAY_S, DeviceId, Event, Source, VehicleId};
use wayfold_protocols::{Counts, Fix, Proof, Station, Unread};
use wayfold_service::access::{device_code, is_same};
use wayfold_service::metrics::{self, METRICS};

use super::roster::Presence;
use crate::Gateway;
use crate::admission::Sender;
use crate::intake::{Consignment, Intake, Raw};

/// A device whose last entry has ended may still log in for so long, to send what it has stored.
const RESENDING_S: i64 = 5 * DAY_S;
const MAX_WRONG_CODES: u8 = 3;
/// So many bytes count as a fix against a device's rate, whatever they hold.
const BYTES_PER_FIX: usize = 128;

/// Why a connection ends, or is not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Closed,
    Unregistered,
    WrongCode,
    NotLoggedIn,
    TooFast,
    Rubbish,
    Idle,
    Superseded,
    Full,
    Unavailable,
    Shutdown,
}

impl End {
    pub fn count(self, protocol: &'static str) {
        let cause = match self {
            Self::Closed => "closed",
            Self::Unregistered => "unregistered",
            Self::WrongCode => "wrong_code",
            Self::NotLoggedIn => "not_logged_in",
            Self::TooFast => "too_fast",
            Self::Rubbish => "rubbish",
            Self::Idle => "idle",
            Self::Superseded => "superseded",
            Self::Full => "full",
            Self::Unavailable => "unavailable",
            Self::Shutdown => "shutdown",
        };
        METRICS.gateway_disconnections.add(1, &metrics::protocol_and(protocol, "cause", cause));
    }
}

struct LoggedIn {
    device: DeviceId,
    named: Named,
    source: Source,
    presence: Arc<Mutex<Presence>>,
}

/// Of one connection, datagram or request.
pub struct Session {
    sender: Sender,
    state: State,
}

struct State {
    peer: SocketAddr,
    logged_in: Option<LoggedIn>,
    wrong_codes: u8,
    /// Goes to the roster at the first login.
    connection: Option<oneshot::Sender<()>>,
    /// Once it is set, nothing more is taken or answered.
    end: Option<End>,
}

/// What came of some bytes.
pub struct Turn<'g> {
    pub consignment: Consignment<'g>,
    /// To be sent once Kafka has confirmed the consignment.
    pub answers: Vec<u8>,
    /// For so long the device is over its rate.
    pub wait: Duration,
}

impl Session {
    /// The roster drops `connection` when the device has too many newer ones.
    pub fn new(protocol: &'static str, peer: SocketAddr, connection: Option<oneshot::Sender<()>>) -> Self {
        Self {
            sender: Sender::anyone(protocol),
            state: State { peer, logged_in: None, wrong_codes: 0, connection, end: None },
        }
    }

    pub fn is_logged_in(&self) -> bool {
        self.state.logged_in.is_some()
    }

    pub fn end(&self) -> Option<End> {
        self.state.end
    }

    /// Keeps the device out while this lives.
    pub fn hold(&self) -> Option<Arc<()>> {
        self.state.logged_in.as_ref().map(|LoggedIn { presence, .. }| presence.lock().holds.clone())
    }

    /// `read` runs a codec over so many bytes.
    pub fn hear<'g, T>(
        &mut self,
        gateway: &'g Gateway,
        bytes: usize,
        read: impl FnOnce(&mut dyn Station) -> T,
    ) -> (T, Turn<'g>) {
        let mut hearing = Hearing {
            gateway,
            sender: &self.sender,
            state: &mut self.state,
            intake: Intake::new(gateway, &self.sender),
            answers: Vec::new(),
            owes_refusal: false,
            records: 0,
            newest: None,
        };
        let outcome = read(&mut hearing);
        let Hearing { state, intake, answers, records, newest, .. } = hearing;
        let wait = state.logged_in.as_ref().map_or(Duration::ZERO, |LoggedIn { device, presence, .. }| {
            let mut presence = presence.lock();
            newest.inspect(|newest| gateway.roster.watch_clock(device, &mut presence, newest));
            presence.allowance.spend(bytes.div_ceil(BYTES_PER_FIX).max(records));
            presence.allowance.wait(intake.received_at_ms)
        });
        (outcome, Turn { consignment: intake.finish(), answers, wait })
    }
}

pub fn count_frames(protocol: &'static str, Counts { frames, damaged, rubbish_bytes }: Counts) {
    for (outcome, count) in [("whole", frames), ("damaged", damaged), ("rubbish", rubbish_bytes.min(1))] {
        if count > 0 {
            METRICS.gateway_frames.add(count, &metrics::protocol_and(protocol, "outcome", outcome));
        }
    }
}

struct Hearing<'g, 's> {
    gateway: &'g Gateway,
    sender: &'s Sender,
    state: &'s mut State,
    intake: Intake<'g, 's>,
    answers: Vec<u8>,
    /// False for a device that must only wait, which must not take itself for unknown.
    owes_refusal: bool,
    records: usize,
    newest: Option<Event>,
}

impl State {
    /// Whoever speaks without a login is hung up on, so that it keeps what it has and logs in anew.
    fn speaker(&mut self) -> Option<&LoggedIn> {
        self.end = self.end.or(self.logged_in.is_none().then_some(End::NotLoggedIn));
        self.logged_in.as_ref().filter(|_| self.end.is_none())
    }
}

fn raw<'a>(source: &'a Source, bytes: &'a [u8]) -> Raw<'a> {
    Raw { source, content_type: "application/octet-stream", bytes }
}

impl Hearing<'_, '_> {
    fn admit(&mut self, device: &str, proof: Proof<'_>) -> Result<LoggedIn, End> {
        let (gateway, device) = (self.gateway, DeviceId::new(device).map_err(|_| End::Unregistered)?);
        let current = self.intake.known.device(&device).last().filter(|entry| entry.until > self.now() - RESENDING_S);
        if current.is_none() && !gateway.policy.accepts_unregistered {
            gateway.roster.note_stranger(&device, self.sender.protocol, self.state.peer);
            return Err(End::Unregistered);
        }
        let is_proven = match (proof, current.and_then(|entry| entry.terminal_id.as_ref())) {
            (Proof::Code(given), _) => is_same(given, &device_code(&gateway.devices.secret.0, device.key())),
            (Proof::Terminal(given), Some(registered)) => VehicleId::new(given).as_ref() == Ok(registered),
            // Or another protocol would be a way round.
            (Proof::Nothing, Some(_)) => false,
            (Proof::Terminal(_) | Proof::Nothing, None) => true,
        };
        if !is_proven {
            return Err(End::WrongCode);
        }
        let presence = gateway.roster.log_in(&device, self.state.connection.take());
        presence.lock().hindrance(self.intake.received_at_ms).map_or(Ok(()), Err)?;
        Ok(LoggedIn {
            source: self.sender.source(Some(&device)),
            named: Named::Device(device.clone()),
            device,
            presence,
        })
    }
}

impl Station for Hearing<'_, '_> {
    fn now(&self) -> i64 {
        self.intake.received_at_ms / 1000
    }

    fn log_in(&mut self, device: &str, proof: Proof<'_>) -> bool {
        self.owes_refusal = false;
        if self.state.end.is_some() {
            return false;
        }
        let admitted = self.admit(device, proof);
        if let Err(end) = admitted {
            // A terminal with the code of another platform registers anew on the same connection.
            self.state.wrong_codes += u8::from(end == End::WrongCode);
            let may_try_again =
                end == End::WrongCode && proof != Proof::Nothing && self.state.wrong_codes < MAX_WRONG_CODES;
            self.state.end = (!may_try_again).then_some(end);
            self.owes_refusal = matches!(end, End::Unregistered | End::WrongCode);
            tracing::debug!(protocol = self.sender.protocol, device, peer = %self.state.peer, ?end, "a login was refused");
        }
        self.state.logged_in = admitted.ok();
        self.state.logged_in.is_some()
    }

    fn code(&self) -> String {
        let secret = &self.gateway.devices.secret.0;
        self.state
            .logged_in
            .as_ref()
            .map(|LoggedIn { device, .. }| device_code(secret, device.key()))
            .unwrap_or_default()
    }

    fn stranger(&mut self, _: &str) {
        self.state.end.get_or_insert(End::NotLoggedIn);
    }

    fn record(&mut self, fix: Result<Fix, String>, bytes: &[u8]) {
        let Some(LoggedIn { named, source, .. }) = self.state.speaker() else { return };
        self.records += 1;
        match fix.and_then(Fix::event) {
            Ok(mut event) => {
                self.intake.take(named, &mut event, raw(source, bytes)).ok();
                if self.newest.as_ref().is_none_or(|newest| newest.ts < event.ts) {
                    self.newest = Some(event);
                }
            }
            Err(reason) => drop(self.intake.refuse(reason, raw(source, bytes))),
        }
    }

    fn unread(&mut self, why: Unread, frame: &[u8]) {
        let Some(LoggedIn { source, .. }) = self.state.speaker() else { return };
        self.records += 1;
        let reason = match why {
            Unread::Part => "it is a part of a longer message".into(),
            Unread::UnknownType(kind) => {
                METRICS.gateway_frames.add(1, &metrics::protocol_and(self.sender.protocol, "outcome", "unknown_type"));
                format!("its type {kind:#04x} is not read")
            }
        };
        self.intake.keep_unread(reason, raw(source, frame));
    }

    fn answer(&mut self, bytes: &[u8]) {
        if self.state.speaker().is_some() {
            self.answers.extend_from_slice(bytes);
        }
    }

    fn refusal(&mut self, bytes: &[u8]) {
        if self.owes_refusal {
            self.answers.extend_from_slice(bytes);
        }
    }
}
