//! `wayfold decode`: what a device's frames say, without any repair.

use anyhow::{Context, Result, bail};
use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use wayfold_journey::{TIME_RANGE, Utc};
use wayfold_protocols::{Fix, Frames, PROTOCOLS, Protocol, Transcript, Unread};
use wayfold_service::now_ms;

use crate::output::say;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = PossibleValuesParser::new(PROTOCOLS.each_ref().map(|protocol| protocol.name)))]
    protocol: String,
    /// One frame or several. Spaces, colons and a leading 0x are passed over
    #[arg(required = true)]
    hex: Vec<String>,
}

pub fn run(Arguments { protocol, hex }: &Arguments) -> Result<()> {
    let protocol = Protocol::named(protocol).context("no such protocol")?;
    let words = hex.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || c == ':'));
    let bytes =
        hex::decode(words.map(|word| word.trim_start_matches("0x")).collect::<String>()).context("HEX is not hex")?;
    let (mut frames, mut heard) = (Frames::new(protocol), Transcript { now: now_ms() / 1000, ..Transcript::default() });
    let counts = frames.take(&bytes, &mut heard);
    frames.finish(&mut heard);
    match (counts.frames, counts.damaged, counts.rubbish_bytes) {
        (1.., ..) => {}
        (_, 1.., _) => bail!("the frame is damaged: its checksum or its length is wrong"),
        (.., 0) => bail!("the frame is cut short"),
        _ => bail!("this is not a frame of {}", protocol.name),
    }

    let (fixes, cards): (Vec<_>, Vec<_>) = heard.fixes.iter().partition(|fix| fix.lat_e7.is_some());
    let described = |fixes: Vec<_>| fixes.into_iter().map(|fix| describe(fix, protocol)).collect::<Vec<_>>();
    let rejected = heard.rejected.iter().map(|(reason, bytes)| json!({"reason": reason, "hex": hex::encode(bytes)}));
    let unknown = heard
        .unread
        .iter()
        .filter_map(|why| if let Unread::UnknownType(kind) = why { Some(format!("{kind:#04x}")) } else { None });
    let report = json!({
        "device_id": heard.device,
        "fixes": described(fixes),
        "cards": described(cards),
        "rejected": rejected.collect::<Vec<_>>(),
        "unknown_types": unknown.collect::<Vec<_>>(),
        "skipped_bytes": counts.rubbish_bytes + frames.pending_bytes() as u64,
        "ack_hex": hex::encode(&heard.answers),
    });
    say(format_args!("{report:#}"))
}

fn describe(fix: &Fix, protocol: &Protocol) -> Value {
    let ts = Some(fix.clock - i64::from(protocol.usual_offset_s)).filter(|ts| TIME_RANGE.contains(ts));
    let [lat, lon] = [fix.lat_e7, fix.lon_e7].map(|e7| e7.map(|e7| e7 as f64 / 1e7));
    json!({
        "ts": ts.map(Utc),
        "lat": lat,
        "lon": lon,
        "speed_kmh": fix.speed_dkmh.map(|speed| f64::from(speed) / 10.0),
        "heading": fix.heading,
        "ignition": fix.ignition,
        "driver_id": fix.driver,
        "valid": fix.valid,
    })
}
