//! `wayfold decode`.

use serde_json::{Value, json};
use wayfold_journey::{Event, Utc};
use wayfold_simulator::Wire;

use super::{JT808, TELTONIKA, fix};
use crate::process::{finish, wayfold};
use crate::verdicts::assert_agrees;

#[test]
fn it_prints_a_frames_fixes_in_wire_order_and_without_repair() {
    let events = [fix(0), Event { ts: 1_200_000_000, valid: false, ..fix(0) }];
    let fixes =
        events.each_ref().map(|e| json!({"ts": Utc(e.ts), "lat": 10, "lon": 106, "speed_kmh": 60, "valid": e.valid}));
    for (wire, names_its_device) in [(TELTONIKA, false), (Wire::TeltonikaUdp, true), (Wire::Gt06, false), (JT808, true)]
    {
        let id = wire.device_id(7);
        let bytes: Vec<_> = wire.frames(&id, &mut 0, &events).into_iter().flat_map(|frame| frame.bytes).collect();
        let spaced: Vec<_> = bytes.chunks(1).map(hex::encode_upper).collect();
        let printed: Value =
            serde_json::from_str(&finish(&mut wayfold(&["decode", wire.protocol(), &spaced.join(" ")])).unwrap())
                .unwrap();
        assert_agrees(
            &printed,
            json!({"device_id": names_its_device.then_some(id), "fixes": fixes, "skipped_bytes": 0}),
        );
    }
}

#[test]
fn what_is_no_frame_says_why() {
    let cases = [
        ("78780a13440604000201baaf550d0a", "checksum"),
        ("78780a1344", "cut short"),
        ("0102", "not a frame of gt06"),
        ("78z8", "not hex"),
    ];
    for (hex, cause) in cases {
        assert!(finish(&mut wayfold(&["decode", "gt06", hex])).unwrap_err().contains(cause), "{hex}");
    }
}
