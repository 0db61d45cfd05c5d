//! What devices and providers put on the wire. It shares no code with the gateway's side, so that each checks the other.

pub mod feed;
pub mod gt06;
pub mod jt808;
pub mod osmand;
pub mod teltonika;

use jiff::Timestamp;
use jiff::tz::Offset;
use nom_teltonika::protocol::AvlCodec;
use wayfold_journey::{Driver, Event, Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Teltonika(AvlCodec),
    TeltonikaUdp,
    Gt06,
    Jt808 { is_2019: bool },
    OsmandQuery,
    OsmandForm,
    OsmandJson,
    FeedProtobuf,
    FeedJson,
}

/// A frame, and how its acknowledgement is known: by these bytes, or for JT/T 808 by this body. Empty if it has none.
#[derive(Clone, Debug)]
pub struct Frame {
    pub bytes: Vec<u8>,
    pub ack: Vec<u8>,
}

impl Wire {
    /// Each name begins with that of its port.
    pub const ALL: [(&str, Self); 12] = [
        ("teltonika", Self::Teltonika(AvlCodec::Codec8)),
        ("teltonika-8e", Self::Teltonika(AvlCodec::Codec8Extended)),
        ("teltonika-16", Self::Teltonika(AvlCodec::Codec16)),
        ("teltonika-udp", Self::TeltonikaUdp),
        ("gt06", Self::Gt06),
        ("jt808", Self::Jt808 { is_2019: true }),
        ("jt808-2013", Self::Jt808 { is_2019: false }),
        ("osmand", Self::OsmandForm),
        ("osmand-query", Self::OsmandQuery),
        ("osmand-json", Self::OsmandJson),
        ("feed", Self::FeedProtobuf),
        ("feed-json", Self::FeedJson),
    ];

    /// The gateway's name for the protocol.
    pub fn protocol(self) -> &'static str {
        match self {
            Self::Teltonika(_) => "teltonika",
            Self::TeltonikaUdp => "teltonika-udp",
            Self::Gt06 => "gt06",
            Self::Jt808 { .. } => "jt808",
            Self::OsmandQuery | Self::OsmandForm | Self::OsmandJson => "osmand",
            Self::FeedProtobuf | Self::FeedJson => "feed",
        }
    }

    /// A distinct id for every number, in this protocol's width.
    pub fn device_id(self, number: u32) -> String {
        match self {
            Self::Jt808 { is_2019: true } => format!("{:020}", 13_000_000_000 + u64::from(number)),
            Self::Jt808 { is_2019: false } => format!("{:012}", 13_000_000_000 + u64::from(number)),
            _ => format!("86{number:013}"),
        }
    }

    /// The event as far as this protocol can carry it.
    pub fn carried(self, event: Event) -> Event {
        let whole_kmh = Some(event.speed_dkmh.unwrap_or(0) / 10 * 10);
        let rounded = |unit_e7: i32| {
            let Position { lat_e7, lon_e7 } = event.position;
            Position { lat_e7: lat_e7 / unit_e7 * unit_e7, lon_e7: lon_e7 / unit_e7 * unit_e7 }
        };
        match self {
            Self::Teltonika(_) | Self::TeltonikaUdp => {
                let key = event.driver.filter(|driver| !driver.is_logout()).map(|id| format!("{:0>16}", id.as_str()));
                Event { speed_dkmh: whole_kmh, driver: key.and_then(|key| Driver::new(&key).ok()?), ..event }
            }
            // 50 of our units are 9 of its own.
            Self::Gt06 => Event { position: rounded(50), speed_dkmh: whole_kmh, driver: None, ..event },
            Self::Jt808 { .. } => {
                Event { position: rounded(10), speed_dkmh: event.speed_dkmh.or(Some(0)), driver: None, ..event }
            }
            Self::OsmandQuery | Self::OsmandForm => event,
            Self::OsmandJson => Event { driver: None, ignition: None, ..event },
            Self::FeedProtobuf | Self::FeedJson => Event { valid: true, ..event },
        }
    }

    /// The frames of a binary protocol for these events, which have been [carried](Wire::carried). They are one message
    /// where the protocol has batches.
    pub fn frames(self, device: &str, serial: &mut u16, events: &[Event]) -> Vec<Frame> {
        match self {
            Self::Teltonika(codec) => teltonika::frames(codec, None, events),
            Self::TeltonikaUdp => teltonika::frames(AvlCodec::Codec8Extended, Some((device, serial)), events),
            Self::Gt06 => events.iter().map(|event| gt06::location(event, next(serial))).collect(),
            Self::Jt808 { .. } => jt808::frames(device, serial, events),
            _ => Vec::new(),
        }
    }
}

pub(crate) fn next(serial: &mut u16) -> u16 {
    *serial = serial.wrapping_add(1);
    *serial
}

/// The year since 2000, month, day, hour, minute and second.
fn calendar(ts: i64) -> [u8; 6] {
    let time = Offset::UTC.to_datetime(Timestamp::from_second(ts).expect("an event's time is in range"));
    [(time.year() - 2000) as i8, time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|n| n as u8)
}
