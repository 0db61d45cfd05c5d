//! JT/T 808. A terminal number of 20 digits speaks the edition of 2019, and one of 12 that of 2013.

use wayfold_journey::Event;

use super::{Frame, calendar, next};

const MAX_BODY_BYTES: usize = 1023;
const CLOCK_OFFSET_S: i64 = 8 * 3600;
pub const TERMINAL_ID: &str = "SIM0001";

/// Any bytes, between flags and with a good checksum.
pub fn framed(message: &[u8]) -> Vec<u8> {
    let mut frame = vec![0x7e];
    for &byte in message.iter().chain([&message.iter().fold(0, |sum, byte| sum ^ byte)]) {
        match byte {
            0x7d | 0x7e => frame.extend([0x7d, byte - 0x7c]),
            _ => frame.push(byte),
        }
    }
    frame.push(0x7e);
    frame
}

/// The body of an answer, from what lies between its flags.
pub fn body_of(escaped: &[u8]) -> Vec<u8> {
    let (mut plain, mut bytes) = (Vec::new(), escaped.iter());
    while let Some(&byte) = bytes.next() {
        plain.push(if byte == 0x7d { 0x7c + bytes.next().unwrap_or(&1) } else { byte });
    }
    let header_bytes = if plain.get(2).is_some_and(|properties| properties & 0x40 != 0) { 17 } else { 12 };
    plain.get(header_bytes..plain.len().saturating_sub(1)).unwrap_or_default().into()
}

/// In as many parts as it needs.
pub fn message(number: &str, serial: &mut u16, id: u16, body: &[u8]) -> Vec<Frame> {
    let (digits, total) =
        (hex::decode(number).expect("a number is digits"), body.len().div_ceil(MAX_BODY_BYTES).max(1));
    let version: &[u8] = if digits.len() == 10 { &[1] } else { &[] };
    let part = |index: usize| {
        let (body, serial) = (body.chunks(MAX_BODY_BYTES).nth(index).unwrap_or_default(), next(serial).to_be_bytes());
        let properties = body.len() as u16 | u16::from(total > 1) << 13 | (version.len() as u16) << 14;
        let place = [total as u16, index as u16 + 1].map(u16::to_be_bytes);
        let place = if total > 1 { place.as_flattened() } else { &[] };
        let message = [&id.to_be_bytes(), &properties.to_be_bytes(), version, &digits, &serial, place, body].concat();
        Frame { bytes: framed(&message), ack: [&serial[..], &id.to_be_bytes(), &[0]].concat() }
    };
    (0..total).map(part).collect()
}

fn padded(text: &str, width: usize) -> Vec<u8> {
    format!("{text:\0<width$}").into()
}

pub fn register(number: &str, serial: &mut u16) -> Frame {
    let [maker, model, terminal] = if number.len() == 20 { [11, 30, 30] } else { [5, 20, 7] };
    let body = [vec![0; 4], padded("SIM", maker), padded("ONE", model), padded(TERMINAL_ID, terminal), padded("", 9)];
    message(number, serial, 0x0100, &body.concat()).remove(0)
}

pub fn authenticate(number: &str, serial: &mut u16, code: &[u8]) -> Frame {
    let body = if number.len() == 20 { [&[code.len() as u8], code, &[b'0'; 35]].concat() } else { code.into() };
    message(number, serial, 0x0102, &body).remove(0)
}

fn time(event: &Event) -> [u8; 6] {
    calendar(event.ts + CLOCK_OFFSET_S).map(|number| ((number / 10) << 4) | (number % 10))
}

pub fn location(event: &Event) -> Vec<u8> {
    let position = event.position;
    let status = u32::from(event.ignition == Some(true))
        | u32::from(event.valid) << 1
        | u32::from(position.lat_e7 < 0) << 2
        | u32::from(position.lon_e7 < 0) << 3;
    let wide = [0, status, position.lat_e7.unsigned_abs() / 10, position.lon_e7.unsigned_abs() / 10];
    let narrow = [12, event.speed_dkmh.unwrap_or(0) as u16, event.heading.unwrap_or(0) as u16];
    let odometer = [0x01, 4, 0, 0, 0x7e, 0x7d];
    [wide.map(u32::to_be_bytes).as_flattened(), narrow.map(u16::to_be_bytes).as_flattened(), &time(event), &odometer]
        .concat()
}

/// An event with a driver is that driver's card going in or out.
pub(super) fn frames(number: &str, serial: &mut u16, events: &[Event]) -> Vec<Frame> {
    let body = |run: &[Event]| match (run, &run[0].driver) {
        (_, Some(driver)) if driver.is_logout() => (0x0702, [&[2][..], &time(&run[0])].concat()),
        (_, Some(driver)) => {
            let card = [&[0, 2][..], b"An", &padded(driver.as_str(), 20), &[0, 0x20, 0x30, 0x12, 0x31]].concat();
            (0x0702, [&[1][..], &time(&run[0]), &card].concat())
        }
        ([single], _) => (0x0200, location(single)),
        _ => {
            let mut batch = [&(run.len() as u16).to_be_bytes()[..], &[1]].concat();
            for item in run.iter().map(location) {
                batch.extend((item.len() as u16).to_be_bytes().into_iter().chain(item));
            }
            (0x0704, batch)
        }
    };
    let runs = events.chunk_by(|a, b| a.driver.is_none() && b.driver.is_none());
    runs.map(body).flat_map(|(id, body)| message(number, serial, id, &body)).collect()
}
