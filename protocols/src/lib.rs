//! What devices and providers send. Nothing here does I/O or reads a clock.
//!
//! A binary protocol is a [`Codec`], which finds frames in bytes and tells a [`Station`] what they say. [`Frames`]
//! runs one over a stream. `docs/devices/adding.md` shows how to add one.

pub mod clock;
pub mod feed;
mod fix;
mod frames;
mod gt06;
mod jt808;
mod origin;
pub mod osmand;
mod teltonika;
mod text;
mod transcript;

pub use fix::Fix;
pub use frames::{Counts, Frames};
pub use origin::Origin;
pub use transcript::Transcript;

pub static PROTOCOLS: [Protocol; 4] = [teltonika::TCP, teltonika::UDP, gt06::PROTOCOL, jt808::PROTOCOL];

pub struct Protocol {
    pub name: &'static str,
    pub usual_port: u16,
    /// Each datagram is one frame, with its own login.
    pub is_udp: bool,
    /// How far its clocks are ahead of UTC, unless the registry says otherwise.
    pub usual_offset_s: i32,
    /// Whether a device sends a fix again that was not acknowledged.
    pub resends: bool,
    /// Whether it asks the station for codes, which needs a secret.
    pub gives_codes: bool,
    pub codec: fn() -> Box<dyn Codec>,
}

impl Protocol {
    /// A variable's name cannot hold a hyphen, so an underscore does as well.
    pub fn named(name: &str) -> Option<&'static Self> {
        PROTOCOLS.iter().find(|protocol| name.split(['-', '_']).eq(protocol.name.split('-')))
    }
}

/// What lies at the start of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// A whole frame of this length, with a good checksum.
    Frame(usize),
    /// One with a bad checksum.
    Damaged(usize),
    /// What may be the beginning of a frame within the protocol's limit.
    Partial,
    /// A byte that begins none.
    Rubbish,
}

/// One connection's side of a protocol.
pub trait Codec: Send {
    /// `bytes` are not empty.
    fn cut(&self, bytes: &[u8]) -> Cut;

    /// `frame` has passed [`Codec::cut`].
    fn read(&mut self, frame: &[u8], station: &mut dyn Station);

    /// The connection has ended.
    fn finish(&mut self, _: &mut dyn Station) {}
}

/// What a login offers beside the device's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof<'a> {
    Nothing,
    /// The maker's id of the terminal, with which it asks for a code.
    Terminal(&'a str),
    Code(&'a [u8]),
}

/// Why a frame gives no fix, though nothing is wrong with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    UnknownType(u16),
    /// The rest of its message is yet to come.
    Part,
}

/// The gateway, as a codec sees it. It takes nothing from a device that has not logged in.
pub trait Station {
    /// Unix seconds.
    fn now(&self) -> i64;

    /// Whether the device is let in.
    fn log_in(&mut self, device: &str, proof: Proof<'_>) -> bool;

    /// With which the device that has just logged in can do so again.
    fn code(&self) -> String;

    /// The frame names this device, which has not logged in.
    fn stranger(&mut self, device: &str);

    /// A record, or why it cannot be read.
    fn record(&mut self, fix: Result<Fix, String>, bytes: &[u8]);

    fn unread(&mut self, why: Unread, frame: &[u8]);

    /// It is sent once Kafka has all that was told before it.
    fn answer(&mut self, bytes: &[u8]);

    /// The answer to a login that has just failed, where the protocol has one.
    fn refusal(&mut self, bytes: &[u8]) {
        self.answer(bytes);
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/devices/adding.md")]
struct Guide;
