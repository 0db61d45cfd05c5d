//! The bodies of the messages that are read.

use std::borrow::Cow;

use bytes::Buf;

use super::frame::{Message, Terminal};
use super::{BATCH, DRIVER};
use crate::fix::{CUT_SHORT, calendar_clock, driver};
use crate::{Fix, Station};

const IGNITION_ON: u32 = 1;
const VALID: u32 = 1 << 1;
const SOUTH: u32 = 1 << 2;
const WEST: u32 = 1 << 3;
/// The count, and whether they were stored for want of coverage.
const BATCH_HEAD_BYTES: usize = 3;
const CARD_IN: u8 = 1;
const CARD_OUT: u8 = 2;

/// Text is padded with NULs or spaces.
fn unpadded(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| !b"\0 ".contains(byte)).map_or(0, |last| last + 1)]
}

pub(super) fn code<'a>(message: &Message<'a>) -> &'a [u8] {
    match (message.terminal, message.body) {
        (Terminal::Versioned(..), [length, rest @ ..]) => {
            unpadded(rest.get(..usize::from(*length)).unwrap_or_default())
        }
        (_, code) => unpadded(code),
    }
}

/// It follows the province, city, maker and model. Only the length tells the edition of 2011 from that of 2013.
pub(super) fn terminal_id<'a>(register: &Message<'a>) -> Cow<'a, str> {
    let field = match register.terminal {
        Terminal::Versioned(..) => 45..75,
        Terminal::Before2019(_) if register.body.len() > 36 => 29..36,
        Terminal::Before2019(_) => 17..24,
    };
    String::from_utf8_lossy(unpadded(register.body.get(field).unwrap_or_default()))
}

/// Tells of the records in `body` from the byte `from` on, and gives how far that has come. Unless the body
/// `is_whole`, it stops at a record whose end is still to come.
pub(super) fn read(id: u16, body: &[u8], from: usize, is_whole: bool, station: &mut dyn Station) -> usize {
    if id != BATCH {
        if is_whole {
            station.record(if id == DRIVER { card(body) } else { location(body) }, body);
        }
        return if is_whole { body.len() } else { from };
    }
    let mut rest = body.get(from.max(BATCH_HEAD_BYTES)..).unwrap_or_default();
    while let Some(item) = take_item(&mut rest) {
        station.record(location(item), item);
    }
    if is_whole && (!rest.is_empty() || body.len() < BATCH_HEAD_BYTES) {
        station.record(Err(CUT_SHORT.into()), body);
    }
    body.len() - rest.len()
}

/// Of a batch.
fn take_item<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk().filter(|(length, _)| **length != [0, 0])?;
    let item;
    (item, *rest) = after.split_at_checked(u16::from_be_bytes(*length).into())?;
    Some(item)
}

/// Tells of the whole items in a piece from the middle of a batch. They begin where the most lengths and times in a
/// row make sense. One alone could be chance, unless it ends with the piece.
pub(super) fn salvage(piece: &[u8], station: &mut dyn Station) {
    let items_from = |start: usize| {
        let (mut rest, mut count) = (&piece[start..], 0);
        while let Some(item) = take_item(&mut rest) {
            location(item).ok()?;
            count += 1;
        }
        (count > 1 || count == 1 && rest.is_empty()).then_some((count, start))
    };
    let best = (0..piece.len()).filter_map(items_from).max();
    let mut rest = &piece[best.map_or(piece.len(), |(_, start)| start)..];
    while let Some(item) = take_item(&mut rest) {
        station.record(location(item), item);
    }
}

fn clock(rest: &mut &[u8]) -> Result<i64, String> {
    let digits = *rest.split_off(..6).and_then(<[u8]>::first_chunk::<6>).ok_or(CUT_SHORT)?;
    if digits.iter().any(|pair| pair >> 4 > 9 || pair & 0xf > 9) {
        return Err(format!("its time {} is not decimal", hex::encode(digits)));
    }
    calendar_clock(digits.map(|pair| (pair >> 4) * 10 + (pair & 0xf)))
}

fn location(mut body: &[u8]) -> Result<Fix, String> {
    let mut head = body.split_off(..22).ok_or(CUT_SHORT)?;
    let (_alarms, status, lat, lon) = (head.get_u32(), head.get_u32(), head.get_i32(), head.get_i32());
    let (_altitude, speed_dkmh, course) = (head.get_u16(), head.get_u16(), head.get_u16());
    // The sign belongs in the status, but some libraries put it into the number too.
    let e7 = |e6: i32, sign: u32| Some(10 * if status & sign != 0 { -i64::from(e6).abs() } else { e6.into() });
    Ok(Fix {
        clock: clock(&mut body)?,
        lat_e7: e7(lat, SOUTH),
        lon_e7: e7(lon, WEST),
        speed_dkmh: Some(speed_dkmh.into()),
        heading: Some(course.into()),
        ignition: Some(status & IGNITION_ON != 0),
        valid: status & VALID != 0,
        ..Fix::default()
    })
}

fn card(mut body: &[u8]) -> Result<Fix, String> {
    let (state, clock) = (*body.split_off_first().ok_or(CUT_SHORT)?, clock(&mut body)?);
    let licence = match (state, body) {
        (CARD_OUT, _) => "-".into(),
        (CARD_IN, [0, name_bytes, rest @ ..]) => {
            let licence = rest.get(usize::from(*name_bytes)..).ok_or(CUT_SHORT)?;
            String::from_utf8_lossy(unpadded(&licence[..licence.len().min(20)]))
        }
        (CARD_IN, [fault @ 1..=u8::MAX, ..]) => {
            return Err(format!("the terminal could not read the card, and gives reason {fault}"));
        }
        (CARD_IN, _) => return Err(CUT_SHORT.into()),
        _ => return Err(format!("the card's state {state} is neither in nor out")),
    };
    Ok(Fix { clock, driver: Some(driver(&licence)?.ok_or("the card has no licence number")?), ..Fix::default() })
}
