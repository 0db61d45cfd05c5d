//! Each codec against the simulator's side of its protocol, and against frames laid out by hand.

mod feed;
mod gt06;
mod jt808;
mod osmand;
mod streams;
mod teltonika;

use wayfold_journey::{Event, Position};
use wayfold_protocols::{Frames, Protocol, Transcript};

/// 2026-09-01 01:02:03 UTC.
const T0: i64 = 1_788_224_523;

fn hear(protocol: &str, reads: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Transcript {
    let (mut frames, mut heard) =
        (Frames::new(Protocol::named(protocol).unwrap()), Transcript { now: T0, ..Transcript::default() });
    for read in reads {
        frames.take(read.as_ref(), &mut heard);
    }
    frames.finish(&mut heard);
    heard
}

fn events(heard: &Transcript, offset_s: i32) -> Vec<Event> {
    let events = heard.fixes.iter().map(|fix| fix.clone().event().unwrap());
    events.map(|event| Event { ts: event.ts - i64::from(offset_s), ..event }).collect()
}

fn reasons(heard: &Transcript) -> Vec<&str> {
    heard.rejected.iter().map(|(reason, _)| reason.as_str()).collect()
}

fn in_hanoi(second: i64) -> Event {
    let position = Position { lat_e7: 210_285_000, lon_e7: 1_058_542_000 };
    Event {
        ts: T0 + second,
        position,
        speed_dkmh: Some(420),
        heading: Some(90),
        ignition: Some(true),
        valid: true,
        ..Event::default()
    }
}
