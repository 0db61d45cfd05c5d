use wayfold_protocols::Unread;
use wayfold_simulator::wire::teltonika::{framed, login};

use crate::{T0, hear, reasons};

/// Of Codec 8, or of 8 Extended if `io` is laid out so.
fn record(priority: u8, lat_e7: i32, io: &[u8]) -> Vec<u8> {
    let position = [1_058_542_000, lat_e7].map(i32::to_be_bytes);
    [&(T0 * 1000).to_be_bytes()[..], &[priority], position.as_flattened(), &[0, 9, 0, 90, 7, 0, 42], io].concat()
}

const NO_IO: [u8; 6] = [0; 6];

fn packet(codec: u8, records: &[Vec<u8>]) -> Vec<u8> {
    [&[codec, records.len() as u8][..], &records.concat(), &[records.len() as u8]].concat()
}

#[test]
fn odd_records_and_long_packets_lose_nothing() {
    let miscounted = [0, 9, 0, 0, 0, 0];
    let mut records = vec![record(0, 210_285_000, &NO_IO); 253];
    records.extend([record(7, 210_285_000, &miscounted), record(0, 950_000_000, &NO_IO)]);
    let heard = hear("teltonika", [framed(&packet(8, &records))]);
    assert_eq!((heard.fixes.len(), heard.answers), (255, vec![0, 0, 0, 255]));
    assert_eq!(heard.fixes.into_iter().filter_map(|fix| fix.event().err()).count(), 1);
}

#[test]
fn a_packet_that_is_wrong_within_a_good_checksum_is_kept_and_acknowledged() {
    let whole = record(0, 1, &NO_IO);
    for (last, reason) in [(whole[..27].to_vec(), "cut short"), ([&whole[..], &[1, 2]].concat(), "does not end")] {
        let frame = framed(&packet(8, &[whole.clone(), last]));
        let heard = hear("teltonika", [&frame]);
        assert!(reasons(&heard)[0].contains(reason) && heard.rejected[0].1 == frame && !heard.fixes.is_empty());
        assert_eq!(heard.answers, [0, 0, 0, 2]);
    }
}

#[test]
fn a_driver_is_an_ibutton_a_tag_or_a_tachographs_card() {
    let key = [0x01, 0x00, 0x0b, 0x00, 0x79, 0x1c, 0x17, 0x93];
    let long = |values: &[(u8, &[u8])]| {
        let values: Vec<_> = values.iter().map(|(id, value)| [&[*id], *value].concat()).collect();
        [&[0, 1, 0, 0, 0, values.len() as u8][..], &values.concat()].concat()
    };
    let geofence = vec![0, 2, 2, 195, 1, 239, 0, 0, 0, 0];
    let ios = [
        long(&[(78, &key)]),
        long(&[(207, &key)]),
        long(&[(195, b"VN000000"), (196, b"12345601")]),
        long(&[(78, &[0; 8])]),
        geofence,
    ];
    let heard = hear("teltonika", [framed(&packet(8, &ios.map(|io| record(0, 1, &io))))]);
    let drivers: Vec<_> = heard.fixes.iter().map(|fix| fix.driver.as_ref().map_or("", |id| id.as_str())).collect();
    assert_eq!(drivers, ["93171C79000B0001", "93171C79000B0001", "VN00000012345601", "", ""]);
    assert_eq!([heard.fixes[0].ignition, heard.fixes[4].ignition], [None, Some(false)]);
}

#[test]
fn nothing_within_a_record_passes_for_a_frame_and_texts_get_no_answer() {
    let login = login("860000000000007").bytes;
    let io = [&[0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 1, 1][..], &login, &[1, 2, 0, 15], &framed(&[0; 3])].concat();
    let stream =
        [login, vec![0xff], framed(b"\x0c\x01\x06\0\0\0\x02ok\x01"), framed(&packet(0x8e, &[record(0, 1, &io)]))];
    let heard = hear("teltonika", stream.concat().chunks(1));
    assert_eq!(
        (heard.fixes.len(), heard.unread, heard.answers),
        (1, vec![Unread::UnknownType(12)], vec![1, 0, 0, 0, 1])
    );
}
