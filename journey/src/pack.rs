//! Packed events: each is stored as its difference from the one before.
//!
//! `docs/formats.md` gives the layout. The SQL function `unpack_events` reads it too, and a test holds
//! the two to the same answers.

use lean_string::LeanString;

use crate::{Driver, DropReason, Event, Position, Source};

const VERSION: u8 = 1;
const FORMAT: &str = "packed events";

/// Interval, latitude, longitude, speed, heading, delay of receipt, and flags.
type Numbers = [i64; 7];
const TEXTS_CHANGED: u8 = 1 << 7;

const VALID: i64 = 1;
const HAS_SPEED: i64 = 1 << 1;
const HAS_HEADING: i64 = 1 << 2;
const HAS_IGNITION: i64 = 1 << 3;
const IGNITION_ON: i64 = 1 << 4;
const DROP_REASON_BIT: u32 = 5;
const CLOCK_SHIFT_BIT: u32 = 8;

/// Millions of packs stay in memory, so they grow by a few events at a time instead of doubling.
const GROWTH_BYTES: usize = 96;
const USUAL_EVENT_BYTES: usize = 24;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("stored {format} has version {found}, which this build cannot read; use a newer Wayfold")]
    Version { format: &'static str, found: u8 },
    #[error("stored {0} is damaged")]
    Damaged(&'static str),
}

impl FormatError {
    pub(crate) fn after_version<'a>(format: &'static str, version: u8, bytes: &'a [u8]) -> Result<&'a [u8], Self> {
        match bytes.split_first() {
            Some((&found, rest)) if found == version => Ok(rest),
            Some((&found, _)) => Err(Self::Version { format, found }),
            None => Err(Self::Damaged(format)),
        }
    }
}

/// What the next event is written against. Before the first, it is all zeros.
#[derive(Clone, Debug, Default)]
struct Context {
    event: Event,
    interval: i64,
    drop_code: u8,
}

impl Context {
    fn numbers(&self) -> Numbers {
        let event = &self.event;
        let flag = |set: bool, bit: i64| if set { bit } else { 0 };
        let flags = flag(event.valid, VALID)
            | flag(event.speed_dkmh.is_some(), HAS_SPEED)
            | flag(event.heading.is_some(), HAS_HEADING)
            | flag(event.ignition.is_some(), HAS_IGNITION)
            | flag(event.ignition == Some(true), IGNITION_ON)
            | i64::from(self.drop_code) << DROP_REASON_BIT
            | i64::from(event.clock_shift_s) << CLOCK_SHIFT_BIT;
        [
            self.interval,
            event.position.lat_e7.into(),
            event.position.lon_e7.into(),
            event.speed_dkmh.unwrap_or(0).into(),
            event.heading.unwrap_or(0).into(),
            event.received_at - event.ts,
            flags,
        ]
    }

    fn texts(&self) -> [&str; 2] {
        [self.event.driver.as_ref().map_or("", Driver::as_str), self.event.source.as_str()]
    }

    fn write(&mut self, event: Event, drop_code: u8, out: &mut Vec<u8>) {
        let next = Self { interval: event.ts - self.event.ts, drop_code, event };
        let mask_at = out.len();
        out.push(0);
        for (bit, (new, old)) in next.numbers().into_iter().zip(self.numbers()).enumerate() {
            if new != old {
                out[mask_at] |= 1 << bit;
                put_signed(out, new - old);
            }
        }
        if next.event.driver != self.event.driver || next.event.source != self.event.source {
            out[mask_at] |= TEXTS_CHANGED;
            for text in next.texts() {
                out.push(text.len() as u8);
                out.extend_from_slice(text.as_bytes());
            }
        }
        *self = next;
    }

    fn read(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let mask = *bytes.split_off_first()?;
        let mut numbers = self.numbers();
        for (bit, number) in numbers.iter_mut().enumerate() {
            if mask & (1 << bit) != 0 {
                *number = number.checked_add(take_signed(bytes)?)?;
            }
        }
        let [interval, lat, lon, speed, heading, delay, flags] = numbers;
        let event = &mut self.event;
        event.ts = event.ts.checked_add(interval).filter(|ts| crate::TIME_RANGE.contains(ts))?;
        event.position = Position { lat_e7: lat.try_into().ok()?, lon_e7: lon.try_into().ok()? };
        event.speed_dkmh = (flags & HAS_SPEED != 0).then_some(speed.try_into().ok()?);
        event.heading = (flags & HAS_HEADING != 0).then_some(heading.try_into().ok()?);
        event.ignition = (flags & HAS_IGNITION != 0).then_some(flags & IGNITION_ON != 0);
        event.valid = flags & VALID != 0;
        event.received_at = event.ts.checked_add(delay)?;
        if mask & TEXTS_CHANGED != 0 {
            event.driver = Some(take_text(bytes)?).filter(|text| !text.is_empty()).map(Driver);
            event.source = Source(take_text(bytes)?);
        }
        event.clock_shift_s = (flags >> CLOCK_SHIFT_BIT).try_into().ok()?;
        self.interval = interval;
        self.drop_code = flags as u8 >> DROP_REASON_BIT;
        Some(())
    }
}

fn put_signed(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn take_signed(bytes: &mut &[u8]) -> Option<i64> {
    // Postcard writes an i64 as the same zigzag varint.
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

fn take_text(bytes: &mut &[u8]) -> Option<LeanString> {
    let length = usize::from(*bytes.split_off_first()?);
    LeanString::from_utf8(bytes.split_off(..length)?).ok()
}

/// Packed events that can be added to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pack {
    bytes: Vec<u8>,
    context: Context,
}

impl Pack {
    /// Adds bytes that were packed to follow ours, showing each of their events to `visit`.
    pub fn extend(&mut self, more: &[u8], mut visit: impl FnMut(&Event)) -> Result<(), FormatError> {
        let begins = self.bytes.is_empty() && !more.is_empty();
        let mut rest = if begins { FormatError::after_version(FORMAT, VERSION, more)? } else { more };
        while !rest.is_empty() {
            self.context.read(&mut rest).ok_or(FormatError::Damaged(FORMAT))?;
            visit(&self.context.event);
        }
        self.make_room(more.len());
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) {
        if self.bytes.capacity() - self.bytes.len() < bytes {
            self.bytes.reserve_exact(bytes + GROWTH_BYTES.max(self.bytes.len() / 8));
        }
    }

    pub fn reserve(&mut self, events: usize) {
        self.bytes.reserve(events * USUAL_EVENT_BYTES);
    }

    pub fn push(&mut self, event: Event, dropped: Option<DropReason>) {
        self.push_coded(event, dropped.map_or(0, |reason| reason as u8));
    }

    fn push_coded(&mut self, event: Event, drop_code: u8) {
        self.make_room(USUAL_EVENT_BYTES);
        if self.bytes.is_empty() {
            self.bytes.push(VERSION);
        }
        self.context.write(event, drop_code, &mut self.bytes);
    }

    /// Takes the first `count` events out, as a pack of their own.
    pub fn split_off_front(&mut self, count: usize) -> Vec<u8> {
        const OURS: &str = "a pack in memory was written or checked by this build";
        let (mut reader, mut rest) = (Context::default(), &self.bytes[1..]);
        (0..count).for_each(|_| reader.read(&mut rest).expect(OURS));
        let (front_bytes, mut back) = (self.bytes.len() - rest.len(), Self::default());
        back.make_room(rest.len() + 2 * USUAL_EVENT_BYTES);
        // The first is now written against zeros, which changes the second's interval. The others stay as they are.
        for _ in 0..2 {
            if !rest.is_empty() {
                reader.read(&mut rest).expect(OURS);
                back.push_coded(reader.event.clone(), reader.drop_code);
            }
        }
        if !rest.is_empty() {
            back.bytes.extend_from_slice(rest);
            back.context = self.context.clone();
        }
        let mut front = std::mem::replace(self, back).bytes;
        front.truncate(front_bytes);
        front
    }

    pub fn last(&self) -> Option<&Event> {
        (!self.bytes.is_empty()).then_some(&self.context.event)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// Packs these events without the fold's opinion of them.
pub fn pack(events: &[Event]) -> Vec<u8> {
    let mut pack = Pack::default();
    events.iter().for_each(|event| pack.push(event.clone(), None));
    pack.bytes
}

pub fn unpack(bytes: &[u8]) -> Result<Vec<Event>, FormatError> {
    let mut events = Vec::with_capacity(bytes.len() / 8);
    Pack::default().extend(bytes, |event| events.push(event.clone()))?;
    Ok(events)
}
