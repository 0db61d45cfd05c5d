//! What holds for every protocol.

use fastrand::Rng;
use prost::Message;
use wayfold_journey::{Driver, Event, Position};
use wayfold_protocols::{Frames, Origin, PROTOCOLS, Protocol, Transcript, feed, osmand};
use wayfold_simulator::wire::{self, Frame, Wire};

use crate::{T0, events, hear};

/// Anywhere on earth, with any values that the protocol has room for.
fn any_events(wire: Wire, seed: u64) -> Vec<Event> {
    let mut rng = Rng::with_seed(seed);
    let event = |_| {
        wire.carried(Event {
            ts: T0 + rng.i64(-100_000_000..100_000_000),
            position: Position {
                lat_e7: rng.i32(-900_000_000..=900_000_000),
                lon_e7: rng.i32(-1_800_000_000..=1_800_000_000),
            },
            speed_dkmh: rng.bool().then(|| rng.i32(0..2560)),
            driver: rng.bool().then(|| Driver::new(&rng.u64(1..1_000_000_000_000).to_string()).unwrap().unwrap()),
            valid: rng.bool(),
            heading: Some(rng.i32(0..360)),
            ignition: Some(rng.bool()),
            ..Event::default()
        })
    };
    (0..[1, 2, 10, 70][seed as usize % 4]).map(event).collect()
}

fn conversation(wire: Wire, sent: &[Event]) -> Vec<Frame> {
    let (id, mut serial) = (wire.device_id(7), u16::MAX - 2);
    let login = match wire {
        Wire::Gt06 => wire::gt06::login(&id, 1),
        Wire::Jt808 { .. } => wire::jt808::authenticate(&id, &mut serial, b"CODE"),
        _ => wire::teltonika::login(&id),
    };
    [vec![login], wire.frames(&id, &mut serial, sent)].concat()
}

fn over_tcp() -> impl Iterator<Item = (Wire, &'static Protocol)> {
    Wire::ALL.into_iter().filter_map(|(_, wire)| Some((wire, Protocol::named(wire.protocol()).filter(|p| !p.is_udp)?)))
}

fn bytes(frames: &[Frame]) -> Vec<u8> {
    frames.iter().flat_map(|frame| frame.bytes.clone()).collect()
}

#[test]
fn every_protocol_gives_back_what_was_sent() {
    for ((name, wire), seed) in Wire::ALL.into_iter().flat_map(|wire| (0..100).map(move |seed| (wire, seed))) {
        let (sent, id, mut heard) = (any_events(wire, seed), wire.device_id(7), Transcript::default());
        for event in &sent {
            let message = match wire {
                Wire::FeedProtobuf => feed::read_protobuf(&wire::feed::protobuf(&id, event).encode_to_vec()),
                Wire::FeedJson => feed::read_json(wire::feed::json(&id, event).to_string().as_bytes()),
                Wire::OsmandJson => osmand::read_json(wire::osmand::json(&id, event).as_bytes(), &mut heard)
                    .map(|()| feed::Message::Other),
                Wire::OsmandForm | Wire::OsmandQuery => {
                    osmand::read_form(wire::osmand::form(&id, event).as_bytes(), &mut heard)
                        .map(|()| feed::Message::Other)
                }
                _ => break,
            };
            if let feed::Message::WayPoint(vehicle, fix) = message.unwrap() {
                heard.device = Some(vehicle.to_string());
                heard.fixes.push(fix);
            }
        }
        if let Some(protocol) = Protocol::named(wire.protocol()) {
            let frames = &conversation(wire, &sent)[usize::from(protocol.is_udp)..];
            heard = hear(protocol.name, frames.iter().map(|frame| &frame.bytes));
            let acks = frames.iter().map(|frame| frame.ack.clone());
            match wire {
                Wire::Jt808 { .. } => {
                    let answers = heard.answers.split(|&byte| byte == 0x7e).filter(|answer| !answer.is_empty());
                    assert!(answers.map(wire::jt808::body_of).eq(acks), "{name}, seed {seed}");
                }
                _ => assert_eq!(heard.answers, acks.flatten().collect::<Vec<_>>(), "{name}, seed {seed}"),
            }
        }
        let offset_s = Origin::of(wire.protocol()).usual_offset_s();
        assert_eq!(
            (events(&heard, offset_s), heard.device, heard.rejected),
            (sent, Some(id), vec![]),
            "{name}, seed {seed}"
        );
    }
}

#[test]
fn a_stream_says_the_same_wherever_it_is_split() {
    for ((wire, protocol), seed) in over_tcp().flat_map(|pair| (0..4).map(move |seed| (pair, seed))) {
        let stream = bytes(&conversation(wire, &any_events(wire, seed)));
        let whole = hear(protocol.name, [&stream]);
        assert!(!whole.fixes.is_empty());
        for at in (0..=stream.len()).step_by(if stream.len() > 1500 { 37 } else { 1 }) {
            assert_eq!(hear(protocol.name, [&stream[..at], &stream[at..]]), whole, "{wire:?}, seed {seed}, byte {at}");
        }
        assert_eq!(hear(protocol.name, stream.chunks(1)), whole, "{wire:?}, seed {seed}, byte by byte");
    }
}

#[test]
fn rubbish_and_damaged_frames_get_no_answer_and_hold_up_no_good_frame() {
    for ((wire, protocol), seed) in over_tcp().flat_map(|pair| (0..200).map(move |seed| (pair, seed))) {
        let (frames, mut rng) = (conversation(wire, &any_events(wire, seed)), Rng::with_seed(seed));
        let [mut clean, mut dirty] = [(); 2].map(|()| (Frames::new(protocol), Transcript::default()));
        for (number, Frame { bytes, .. }) in frames.iter().enumerate() {
            let mut before = bytes.clone();
            match rng.u8(..3) {
                // The head of a frame that never ends.
                0 if number > 0 => before.truncate(rng.usize(..12)),
                1 if number > 0 => before[rng.usize(20..bytes.len() - 4)] ^= 0x80,
                _ => {
                    before =
                        (0..rng.usize(..40)).map(|_| [0, 0x78, 0x79, 0x7e, 0xff, rng.u8(..)][rng.usize(..6)]).collect()
                }
            }
            clean.0.take(bytes, &mut clean.1);
            for read in [&before[..], bytes].concat().chunks(rng.usize(7..200)) {
                dirty.0.take(read, &mut dirty.1);
            }
            assert_eq!(dirty.1, clean.1, "{wire:?}, seed {seed}, frame {number} after {before:02x?}");
        }
    }
}

#[test]
fn what_never_becomes_a_frame_is_given_up_on_in_bounded_memory() {
    for protocol in &PROTOCOLS {
        for pattern in [&b"GET / HTTP/1.1\r\n"[..], b"\0\0\0\0\0\0\x7f\xff", b"\x79\x79\x0f\xff", b"\x7e", b"\0"] {
            let (mut frames, mut heard) = (Frames::new(protocol), Transcript::default());
            for _ in 0..200 {
                frames.take(&pattern.repeat(1024 / pattern.len()), &mut heard);
                assert!(frames.pending_bytes() < 33 * 1024);
            }
            assert!(frames.is_hopeless() && heard == Transcript::default(), "{}: {pattern:?}", protocol.name);
        }
    }
}

#[test]
fn a_source_gives_back_its_provider_and_device() {
    let longest = "Đ".repeat(32);
    for (provider, device) in [(None, None), (Some("A=B"), None), (None, Some("1")), (Some(&*longest), Some(&*longest))]
    {
        let origin = Origin { protocol: "teltonika-udp", provider, device };
        assert_eq!(Origin::of(origin.source().as_str()), origin);
    }
}
