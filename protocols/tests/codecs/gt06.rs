use wayfold_protocols::Unread;
use wayfold_simulator::wire::gt06::{framed, gps_block, heartbeat};

use crate::{events, hear, in_hanoi, reasons};

fn fix(kind: u8, after: &[&[u8]]) -> Vec<u8> {
    framed(kind, &[gps_block(&in_hanoi(0)), after.concat()].concat(), 9)
}

const CELL: &[u8] = &[0x01, 0xc4, 4, 0x28, 0x7d, 0, 0x1f, 0x71];

#[test]
fn ignition_comes_from_the_frame_or_else_from_the_last_status() {
    let mut flagged = gps_block(&in_hanoi(0));
    flagged[16] |= 0xc0;
    let wide = [&[16, 0x01, 0xc4, 4][..], &[0xff; 12]].concat();
    let heard = hear(
        "gt06",
        [
            fix(0x12, &[CELL]),
            heartbeat(true, 1).bytes,
            fix(0x12, &[CELL, &[0; 4]]),
            fix(0x22, &[CELL, &[0, 0, 0]]),
            fix(0x16, &[&[9], CELL, &[0x44, 6, 4, 1, 2]]),
            fix(0x12, &[CELL]),
            framed(0x12, &flagged, 1),
            fix(0x27, &[&[8], CELL, &[0x44, 6, 4, 0xfe, 2, 0]]),
            fix(0xa4, &[&wide, &[0x46, 6, 4, 0xff, 2, 0]]),
        ],
    );
    let ignitions: Vec<_> = heard.fixes.iter().map(|fix| fix.ignition.map(u8::from)).collect();
    assert_eq!(ignitions, [None, Some(1), Some(0), Some(0), Some(0), Some(1), Some(1), Some(0)]);
    assert_eq!(
        heard.answers,
        [framed(0x13, &[], 1), framed(0x16, &[], 9), framed(0x27, &[], 9), framed(0xa4, &[], 9)].concat()
    );
}

#[test]
fn an_old_position_under_a_new_time_is_no_fix() {
    let heard = hear("gt06", [0, 0x0a].map(|reason| fix(0x22, &[CELL, &[1, reason, 1]])));
    assert_eq!(events(&heard, 0), [in_hanoi(0), wayfold_journey::Event { valid: false, ..in_hanoi(0) }]);
}

#[test]
fn other_frames_are_answered_as_the_protocol_expects() {
    let heard =
        hear("gt06", [framed(0x8a, &[], 3), framed(0x94, &[7; 300], 4), framed(0x28, &[], 5), framed(0x19, &[], 6)]);
    assert_eq!(heard.answers, [framed(0x8a, &[26, 9, 1, 1, 2, 3], 3), framed(0x19, &[], 6)].concat());
    assert_eq!(heard.unread, [0x94, 0x28, 0x19].map(Unread::UnknownType));
}

#[test]
fn an_alarm_that_cannot_be_read_is_kept_and_answered() {
    let heard = hear("gt06", [framed(0x26, &[0; 32], 1), framed(0x12, &[26; 17], 2)]);
    assert_eq!(reasons(&heard), ["its time [0, 0, 0, 0, 0, 0] is not in the calendar", "the record is cut short"]);
    assert_eq!(heard.answers, framed(0x26, &[], 1));
}
