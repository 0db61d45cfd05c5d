//! Flags, escapes, the checksum and the header.

use std::borrow::Cow;

use bytes::Buf;
use memchr::memchr;

use crate::Cut;

const FLAG: u8 = 0x7e;
const ESCAPE: u8 = 0x7d;
/// Holds the longest message with every byte escaped.
const MAX_FRAME_BYTES: usize = 4096;

const BODY_LENGTH: u16 = 0x3ff;
const ENCRYPTION: u16 = 0b111 << 10;
const IS_PART: u16 = 1 << 13;
const HAS_VERSION: u16 = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Terminal {
    Before2019([u8; 6]),
    Versioned(u8, [u8; 10]),
}

impl Terminal {
    /// With its leading zeros. Some makers put a binary number here, which then shows as hex.
    pub fn number(&self) -> String {
        match self {
            Self::Before2019(digits) => hex::encode(digits),
            Self::Versioned(_, digits) => hex::encode(digits),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Part {
    pub total: u16,
    /// From 1.
    pub number: u16,
}

pub(super) struct Message<'a> {
    pub id: u16,
    pub terminal: Terminal,
    pub serial: u16,
    pub is_encrypted: bool,
    pub part: Option<Part>,
    pub body: &'a [u8],
}

impl<'a> Message<'a> {
    /// `None` unless it is whole. The checksum is too weak to tell that alone.
    pub fn read(unescaped: &'a [u8]) -> Option<Self> {
        let (&checksum, mut rest) = unescaped.split_last()?;
        (xor(rest) == checksum).then_some(())?;
        let (id, properties) = (rest.try_get_u16().ok()?, rest.try_get_u16().ok()?);
        let terminal = match properties & HAS_VERSION {
            0 => Terminal::Before2019(*rest.split_off(..6)?.first_chunk()?),
            _ => Terminal::Versioned(rest.try_get_u8().ok()?, *rest.split_off(..10)?.first_chunk()?),
        };
        let serial = rest.try_get_u16().ok()?;
        let part = match properties & IS_PART {
            0 => None,
            _ => Some(Part { total: rest.try_get_u16().ok()?, number: rest.try_get_u16().ok()? }),
        };
        let message = Self { id, terminal, serial, is_encrypted: properties & ENCRYPTION != 0, part, body: rest };
        (rest.len() >= usize::from(properties & BODY_LENGTH)).then_some(message)
    }
}

fn xor(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

pub(super) fn cut(bytes: &[u8]) -> Cut {
    let [FLAG, inside @ ..] = &bytes[..bytes.len().min(MAX_FRAME_BYTES)] else { return Cut::Rubbish };
    match memchr(FLAG, inside).map(|end| &bytes[..end + 2]) {
        None if bytes.len() < MAX_FRAME_BYTES => Cut::Partial,
        None | Some([_, _]) => Cut::Rubbish,
        Some(frame) if Message::read(&unescape(frame)).is_some() => Cut::Frame(frame.len()),
        Some(frame) => Cut::Damaged(frame.len()),
    }
}

/// What lies between the two flags. An escape byte that a device has left bare stands for itself.
pub(super) fn unescape(frame: &[u8]) -> Cow<'_, [u8]> {
    let mut rest = &frame[1..frame.len() - 1];
    let mut plain = Vec::new();
    while let Some(at) = memchr(ESCAPE, rest) {
        let (byte, length) = match rest.get(at + 1) {
            Some(1) => (ESCAPE, 2),
            Some(2) => (FLAG, 2),
            _ => (ESCAPE, 1),
        };
        plain.reserve(rest.len());
        plain.extend_from_slice(&rest[..at]);
        plain.push(byte);
        rest = &rest[at + length..];
    }
    if plain.is_empty() {
        return rest.into();
    }
    plain.extend_from_slice(rest);
    plain.into()
}

/// The body comes in pieces.
pub(super) fn write(id: u16, terminal: Terminal, serial: u16, body: &[&[u8]]) -> Vec<u8> {
    let length = body.iter().map(|piece| piece.len() as u16).sum::<u16>();
    let (properties, version, number): (_, &[u8], &[u8]) = match &terminal {
        Terminal::Before2019(digits) => (length, &[], digits),
        Terminal::Versioned(version, digits) => (length | HAS_VERSION, std::slice::from_ref(version), digits),
    };
    let head: [&[u8]; 5] = [&id.to_be_bytes(), &properties.to_be_bytes(), version, number, &serial.to_be_bytes()];
    let pieces = || head.iter().chain(body).copied();
    let checksum = pieces().fold(0, |sum, piece| sum ^ xor(piece));
    let mut frame = Vec::with_capacity(48);
    frame.push(FLAG);
    for &byte in pieces().flatten().chain([&checksum]) {
        match byte {
            ESCAPE => frame.extend([ESCAPE, 1]),
            FLAG => frame.extend([ESCAPE, 2]),
            _ => frame.push(byte),
        }
    }
    frame.push(FLAG);
    frame
}
