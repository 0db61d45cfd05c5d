//! Fuzzes the parser that the variable `PARSER` names. `docs/devices/adding.md` has the command.
#![no_main]

use std::sync::LazyLock;

use wayfold_protocols::{Frames, Protocol, Transcript, feed, osmand};
use wayfold_simulator::wire::{gt06, jt808, teltonika};

/// Parts the input into reads or messages.
const SEPARATOR: u8 = 0xa5;
const MAX_PENDING_BYTES: usize = 33 * 1024;

static PARSER: LazyLock<String> = LazyLock::new(|| std::env::var("PARSER").expect("set PARSER to a protocol's name"));

fn stream(name: &str, reads: impl IntoIterator<Item = impl AsRef<[u8]>>, heard: &mut Transcript) {
    let mut frames = Frames::new(Protocol::named(name).expect("PARSER names a protocol"));
    for read in reads {
        frames.take(read.as_ref(), heard);
        assert!(frames.pending_bytes() <= MAX_PENDING_BYTES);
    }
    frames.finish(heard);
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (name, pieces, mut heard) = (PARSER.as_str(), || input.split(|&byte| byte == SEPARATOR), Transcript::default());
    match name {
        osmand::NAME => drop((osmand::read_form(input, &mut heard), osmand::read_json(input, &mut heard))),
        feed::NAME => {
            for message in [feed::read_protobuf(input), feed::read_json(input)] {
                if let Ok(feed::Message::WayPoint(_, fix)) = message {
                    heard.fixes.push(fix);
                }
            }
        }
        _ => stream(name, pieces(), &mut heard),
    }
    // Chance alone would seldom get past a checksum.
    match name {
        "teltonika" => {
            stream(name, pieces().map(teltonika::framed), &mut heard);
            stream("teltonika-udp", [[&(input.len() as u16).to_be_bytes(), input].concat()], &mut heard);
        }
        "gt06" => {
            let typed = pieces().filter_map(<[u8]>::split_first);
            stream(name, typed.map(|(&kind, content)| gt06::framed(kind, content, 1)), &mut heard);
        }
        "jt808" => stream(name, pieces().map(jt808::framed), &mut heard),
        _ => {}
    }
    let said = heard.answers.len() + heard.rejected.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
    assert!(said + heard.fixes.len() <= 16 * input.len() + 64, "{said} bytes came of {}", input.len());
    heard.fixes.into_iter().for_each(|fix| drop(fix.event()));
});
