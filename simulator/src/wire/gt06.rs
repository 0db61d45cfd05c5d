//! Concox GT06.

use crc::{CRC_16_IBM_SDLC, Crc};
use wayfold_journey::Event;

use super::{Frame, calendar};

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_SDLC);

/// Any content, as a frame with a good checksum.
pub fn framed(kind: u8, content: &[u8], serial: u16) -> Vec<u8> {
    let length = (content.len() as u16 + 5).to_be_bytes();
    let (mark, length) = if length[0] == 0 { (0x78, &length[1..]) } else { (0x79, &length[..]) };
    let checked = [length, &[kind], content, &serial.to_be_bytes()].concat();
    [&[mark; 2], &checked[..], &CRC.checksum(&checked).to_be_bytes(), b"\r\n"].concat()
}

fn answered(kind: u8, content: &[u8], serial: u16) -> Frame {
    Frame { bytes: framed(kind, content, serial), ack: framed(kind, &[], serial) }
}

pub fn login(imei: &str, serial: u16) -> Frame {
    answered(0x01, &hex::decode(format!("{imei:0>16}")).expect("an IMEI is digits"), serial)
}

pub fn heartbeat(ignition: bool, serial: u16) -> Frame {
    answered(0x13, &[0x44 | u8::from(ignition) << 1, 6, 4, 0, 2], serial)
}

pub fn gps_block(event: &Event) -> Vec<u8> {
    let (position, speed_kmh) = (event.position, (event.speed_dkmh.unwrap_or(0) / 10) as u8);
    let [lat, lon] = [position.lat_e7, position.lon_e7].map(|e7| (e7.unsigned_abs() / 50 * 9).to_be_bytes());
    let flags = event.heading.unwrap_or(0) as u16
        | u16::from(position.lat_e7 >= 0) << 10
        | u16::from(position.lon_e7 < 0) << 11
        | u16::from(event.valid) << 12;
    [&calendar(event.ts)[..], &[0xc9], &lat, &lon, &[speed_kmh], &flags.to_be_bytes()].concat()
}

/// Most are the frames of a 2G model, and some those of a 4G one.
pub(super) fn location(event: &Event, serial: u16) -> Frame {
    let (kind, cell): (_, &[u8]) = match serial % 4 {
        0 => (0xa0, &[0x81, 0xc4, 0, 4, 0, 0, 0x28, 0x7d, 0, 0, 0, 0, 2, 0xea, 0x5e, 1]),
        _ => (0x22, &[0x01, 0xc4, 4, 0x28, 0x7d, 0, 0x1f, 0x71]),
    };
    let content = [&gps_block(event)[..], cell, &[u8::from(event.ignition == Some(true)), 0, 0]].concat();
    Frame { bytes: framed(kind, &content, serial), ack: Vec::new() }
}
