//! Concox GT06.

use std::ops::RangeInclusive;

use bytes::Buf;
use crc::{CRC_16_IBM_SDLC, Crc};
use jiff::Timestamp;
use jiff::tz::Offset;

use crate::fix::{CUT_SHORT, calendar_clock};
use crate::{Codec, Cut, Fix, Proof, Protocol, Station, Unread};

pub(crate) const PROTOCOL: Protocol = Protocol {
    name: "gt06",
    usual_port: 5023,
    is_udp: false,
    usual_offset_s: 0,
    resends: false,
    gives_codes: false,
    codec: || Box::new(Gt06 { ignition: None }),
};

/// Also known as X-25.
static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_SDLC);
/// From the type to the CRC.
const LENGTHS: RangeInclusive<usize> = 5..=4096;
const END: [u8; 2] = *b"\r\n";

const LOGIN: u8 = 0x01;
const TIME_REQUEST: u8 = 0x8a;
const HEARTBEATS: [u8; 2] = [0x13, 0x23];
const PLAIN_LOCATION: u8 = 0x12;
const LOCATIONS: [u8; 3] = [PLAIN_LOCATION, 0x22, 0xa0];
const ALARMS: [u8; 4] = [0x16, 0x26, 0x27, 0xa4];
/// Of the 4G models, whose cell ids are longer.
const WIDE_CELLS: [u8; 2] = [0xa0, 0xa4];
/// Answers to commands, cells and information.
const NEVER_ANSWERED: [u8; 4] = [0x15, 0x21, 0x28, 0x94];

const COURSE: u16 = 0x3ff;
const NORTH: u16 = 1 << 10;
const WEST: u16 = 1 << 11;
const VALID: u16 = 1 << 12;
const TELLS_IGNITION: u16 = 1 << 14;
const IGNITION_ON: u16 = 1 << 15;
const STATUS_IGNITION: u8 = 1 << 1;
const ALARM_IGNITION_ON: u8 = 0xfe;
const ALARM_IGNITION_OFF: u8 = 0xff;
/// The reason of an upload that gives an earlier position a new time.
const RESTAMPED: u8 = 0x0a;

struct Gt06 {
    /// As the last heartbeat or alarm gave it.
    ignition: Option<bool>,
}

impl Codec for Gt06 {
    fn cut(&self, bytes: &[u8]) -> Cut {
        let (head_bytes, length) = match *bytes {
            [0x78, 0x78, length, ..] => (3, length.into()),
            [0x79, 0x79, high, low, ..] => (4, u16::from_be_bytes([high, low]).into()),
            [0x78] | [0x78, 0x78] | [0x79] | [0x79, 0x79, ..] => return Cut::Partial,
            _ => return Cut::Rubbish,
        };
        match bytes.get(..head_bytes + length + END.len()) {
            _ if !LENGTHS.contains(&length) => Cut::Rubbish,
            None => Cut::Partial,
            Some(frame @ &[_, _, ref checked @ .., high, low, b'\r', b'\n']) => {
                let is_whole = CRC.checksum(checked) == u16::from_be_bytes([high, low]);
                if is_whole { Cut::Frame(frame.len()) } else { Cut::Damaged(frame.len()) }
            }
            Some(_) => Cut::Rubbish,
        }
    }

    fn read(&mut self, frame: &[u8], station: &mut dyn Station) {
        let head_bytes = if frame[0] == 0x78 { 3 } else { 4 };
        let &[kind, ref content @ .., high, low, _, _, _, _] = &frame[head_bytes..] else { return };
        let answer = |station: &mut dyn Station, content: &[u8]| station.answer(&framed(kind, content, [high, low]));
        match kind {
            LOGIN => {
                let digits = hex::encode(&content[..content.len().min(8)]);
                if station.log_in(digits.strip_prefix('0').unwrap_or(&digits), Proof::Nothing) {
                    answer(station, &[]);
                }
            }
            TIME_REQUEST => {
                let now = Offset::UTC.to_datetime(Timestamp::from_second(station.now()).unwrap_or_default());
                let parts = [(now.year() % 100) as i8, now.month(), now.day(), now.hour(), now.minute(), now.second()];
                answer(station, &parts.map(|part| part as u8));
            }
            _ if HEARTBEATS.contains(&kind) => {
                self.ignition = content.first().map(|status| status & STATUS_IGNITION != 0);
                answer(station, &[]);
            }
            _ if LOCATIONS.contains(&kind) => station.record(self.fix(kind, content), frame),
            _ if ALARMS.contains(&kind) => {
                station.record(self.fix(kind, content), frame);
                answer(station, &[]);
            }
            _ => {
                station.unread(Unread::UnknownType(kind.into()), frame);
                if !NEVER_ANSWERED.contains(&kind) {
                    answer(station, &[]);
                }
            }
        }
    }
}

impl Gt06 {
    fn fix(&mut self, kind: u8, content: &[u8]) -> Result<Fix, String> {
        let (time, mut rest) = content.split_first_chunk().ok_or(CUT_SHORT)?;
        let mut gps = rest.split_off(..12).ok_or(CUT_SHORT)?;
        let (_satellites, lat, lon) = (gps.get_u8(), gps.get_u32(), gps.get_u32());
        let (speed_kmh, flags) = (gps.get_u8(), gps.get_u16());
        // The unit is 1/1,800,000 degree.
        let e7 =
            |units: u32, is_negative: bool| Some((i64::from(units) * 50 + 4) / 9 * if is_negative { -1 } else { 1 });
        let mut fix = Fix {
            clock: calendar_clock(*time)?,
            lat_e7: e7(lat, flags & NORTH == 0),
            lon_e7: e7(lon, flags & WEST != 0),
            speed_dkmh: Some(i32::from(speed_kmh) * 10),
            heading: Some((flags & COURSE).into()),
            ignition: if flags & TELLS_IGNITION != 0 { Some(flags & IGNITION_ON != 0) } else { self.ignition },
            valid: flags & VALID != 0,
            ..Fix::default()
        };

        // Models differ on whether an alarm's length of the cell counts itself, so it is passed over.
        let is_alarm = ALARMS.contains(&kind);
        let cell = rest.get(usize::from(is_alarm)..).unwrap_or_default();
        let has_long_network = cell.first().is_some_and(|country| country & 0x80 != 0);
        let cell_bytes = usize::from(has_long_network) + if WIDE_CELLS.contains(&kind) { 15 } else { 8 };
        match *cell.get(cell_bytes..).unwrap_or_default() {
            [status, _battery, _signal, alarm, ..] if is_alarm => {
                let is_on = alarm == ALARM_IGNITION_ON || alarm != ALARM_IGNITION_OFF && status & STATUS_IGNITION != 0;
                (self.ignition, fix.ignition) = (Some(is_on), Some(is_on));
            }
            [acc, reason, ..] if !is_alarm && kind != PLAIN_LOCATION => {
                (fix.ignition, fix.is_doubted) = (Some(acc != 0), reason == RESTAMPED);
            }
            _ => {}
        }
        Ok(fix)
    }
}

fn framed(kind: u8, content: &[u8], serial: [u8; 2]) -> Vec<u8> {
    let checked = [&[(LENGTHS.start() + content.len()) as u8, kind], content, &serial].concat();
    [&[0x78, 0x78], &checked[..], &CRC.checksum(&checked).to_be_bytes(), &END].concat()
}
