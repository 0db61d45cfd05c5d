//! Teltonika's Codec 8, 8 Extended and 16.
//!
//! The crate `nom-teltonika` refuses a whole packet for one odd byte in one record, which would lose the others.
//! The simulator encodes with it, so the tests hold the two against each other.

use std::ops::RangeInclusive;

use bytes::Buf;
use crc::{CRC_16_ARC, Crc, Table};

use crate::fix::{CUT_SHORT, driver};
use crate::{Codec, Cut, Fix, Proof, Protocol, Station, Unread};

pub(crate) const TCP: Protocol = Protocol {
    name: "teltonika",
    usual_port: 5027,
    is_udp: false,
    usual_offset_s: 0,
    resends: true,
    gives_codes: false,
    codec: || Box::new(Tcp { is_logged_in: false }),
};
pub(crate) const UDP: Protocol = Protocol { name: "teltonika-udp", is_udp: true, codec: || Box::new(Udp), ..TCP };

static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_ARC);
const IMEI_BYTES: RangeInclusive<u8> = 8..=20;
/// From the codec's id to the second count. Devices send at most 1,280.
const PACKET_BYTES: RangeInclusive<usize> = 3..=32 * 1024;
const HEAD_BYTES: usize = 8;
const CRC_BYTES: usize = 4;

const IGNITION: u16 = 239;
const IBUTTON: u16 = 78;
const RFID: u16 = 207;
/// Of a tachograph's card. Other families have one-byte values under these ids.
const CARD_HALVES: RangeInclusive<u16> = 195..=196;

struct Tcp {
    is_logged_in: bool,
}

impl Codec for Tcp {
    fn cut(&self, bytes: &[u8]) -> Cut {
        // Later on, an IMEI would be a value within a packet.
        if let [0, length, rest @ ..] = bytes
            && IMEI_BYTES.contains(length)
            && !self.is_logged_in
        {
            let length = usize::from(*length);
            return match rest.iter().take(length).all(u8::is_ascii_digit) {
                true if rest.len() >= length => Cut::Frame(2 + length),
                true => Cut::Partial,
                false => Cut::Rubbish,
            };
        }
        // The preamble, and the upper half of the length.
        if bytes.iter().take(6).any(|&byte| byte != 0) {
            return Cut::Rubbish;
        }
        let Some((head, rest)) = bytes.split_first_chunk::<HEAD_BYTES>() else { return Cut::Partial };
        let length = u64::from_be_bytes(*head) as usize;
        // The checksum of zeros is zero, so a run of them within a packet would pass for a frame.
        if !PACKET_BYTES.contains(&length) || rest.first() == Some(&0) {
            return Cut::Rubbish;
        }
        match rest.get(length..).and_then(<[u8]>::first_chunk::<CRC_BYTES>).map(|crc| u32::from_be_bytes(*crc)) {
            None => Cut::Partial,
            Some(crc) if crc == u32::from(CRC.checksum(&rest[..length])) => Cut::Frame(HEAD_BYTES + length + CRC_BYTES),
            Some(_) => Cut::Damaged(HEAD_BYTES + length + CRC_BYTES),
        }
    }

    fn read(&mut self, frame: &[u8], station: &mut dyn Station) {
        if let [0, length, imei @ ..] = frame
            && IMEI_BYTES.contains(length)
        {
            self.is_logged_in = station.log_in(&String::from_utf8_lossy(imei), Proof::Nothing);
            if self.is_logged_in { station.answer(&[1]) } else { station.refusal(&[0]) }
        } else if let Some(count) = read_packet(&frame[HEAD_BYTES..frame.len() - CRC_BYTES], frame, station) {
            station.answer(&u32::from(count).to_be_bytes());
        }
    }
}

struct Udp;

/// The packet's three bytes of ids with the unused one, the IMEI, and the packet.
fn split_datagram(mut datagram: &[u8]) -> Option<([u8; 4], &[u8], &[u8])> {
    let length = datagram.try_get_u16().ok()?;
    let mut rest = Some(datagram).filter(|rest| rest.len() == usize::from(length))?;
    let (ids, imei_bytes) = (rest.try_get_u32().ok()?.to_be_bytes(), rest.try_get_u16().ok()?);
    let imei = rest.split_off(..imei_bytes.into()).filter(|imei| imei.iter().all(u8::is_ascii_digit))?;
    (IMEI_BYTES.contains(&imei_bytes.try_into().ok()?) && PACKET_BYTES.contains(&rest.len()))
        .then_some((ids, imei, rest))
}

impl Codec for Udp {
    fn cut(&self, bytes: &[u8]) -> Cut {
        split_datagram(bytes).map_or(Cut::Rubbish, |_| Cut::Frame(bytes.len()))
    }

    fn read(&mut self, frame: &[u8], station: &mut dyn Station) {
        if let Some(([high, low, _, avl_id], imei, packet)) = split_datagram(frame)
            && station.log_in(&String::from_utf8_lossy(imei), Proof::Nothing)
            && let Some(count) = read_packet(packet, frame, station)
        {
            station.answer(&[0, 5, high, low, 1, avl_id, count]);
        }
    }
}

/// How a codec lays out a record's inputs and outputs.
#[derive(Clone, Copy)]
struct Layout {
    id_bytes: usize,
    count_bytes: usize,
    has_generation_type: bool,
    has_variable_values: bool,
}

/// Gives the count to acknowledge. Commands and texts have none.
fn read_packet(packet: &[u8], frame: &[u8], station: &mut dyn Station) -> Option<u8> {
    let &[codec, count, ref records @ .., count_again] = packet else { return None };
    let plain = Layout { id_bytes: 1, count_bytes: 1, has_generation_type: false, has_variable_values: false };
    let layout = match codec {
        0x08 => plain,
        0x8e => Layout { id_bytes: 2, count_bytes: 2, has_variable_values: true, ..plain },
        0x10 => Layout { id_bytes: 2, has_generation_type: true, ..plain },
        _ => {
            station.unread(Unread::UnknownType(codec.into()), frame);
            return None;
        }
    };
    let mut rest = records;
    for _ in 0..count {
        let start = rest;
        let Some(fix) = take_record(&mut rest, layout) else {
            station.record(Err(CUT_SHORT.into()), frame);
            return Some(count);
        };
        station.record(fix, &start[..start.len() - rest.len()]);
    }
    if !rest.is_empty() || count_again != count {
        station.record(Err("the packet does not end after as many records as it counts".into()), frame);
    }
    Some(count)
}

/// `None` if the bytes run out.
fn take_record(rest: &mut &[u8], layout: Layout) -> Option<Result<Fix, String>> {
    let mut head = rest.split_off(..24)?;
    let (time_ms, _priority, lon, lat) = (head.get_u64(), head.get_u8(), head.get_i32(), head.get_i32());
    let (_altitude, angle, satellites, speed_kmh) = (head.get_u16(), head.get_u16(), head.get_u8(), head.get_u16());
    let mut fix = Fix {
        clock: (time_ms / 1000) as i64,
        lat_e7: Some(lat.into()),
        lon_e7: Some(lon.into()),
        speed_dkmh: Some(i32::from(speed_kmh) * 10),
        heading: Some(angle.into()),
        valid: satellites > 0,
        ..Fix::default()
    };

    // The id of the event that caused the record, and the count of all values, tell us nothing.
    rest.split_off(..layout.id_bytes + usize::from(layout.has_generation_type) + layout.count_bytes)?;
    let (mut key, mut card) = (0, [0; 2]);
    for value_bytes in [1, 2, 4, 8] {
        for _ in 0..rest.try_get_uint(layout.count_bytes).ok()? {
            let (id, value) = (rest.try_get_uint(layout.id_bytes).ok()? as u16, rest.try_get_uint(value_bytes).ok()?);
            match (id, value_bytes) {
                (IGNITION, 1) => fix.ignition = Some(value != 0),
                // Many readers show a key only while it touches them, so none is not a logout.
                (IBUTTON | RFID, 8) if value != 0 => key = value.swap_bytes(),
                (_, 8) if CARD_HALVES.contains(&id) => card[usize::from(id - CARD_HALVES.start())] = value,
                _ => {}
            }
        }
    }
    for _ in 0..if layout.has_variable_values { rest.try_get_u16().ok()? } else { 0 } {
        let (_id, length) = (rest.try_get_u16().ok()?, rest.try_get_u16().ok()?);
        rest.split_off(..length.into())?;
    }

    let card = card.map(u64::to_be_bytes);
    let named = match card.as_flattened() {
        card if card.iter().all(u8::is_ascii_alphanumeric) => driver(&String::from_utf8_lossy(card)),
        _ if key != 0 => driver(&hex::encode_upper(key.to_be_bytes())),
        _ => Ok(None),
    };
    Some(named.map(|driver| Fix { driver, ..fix }))
}
