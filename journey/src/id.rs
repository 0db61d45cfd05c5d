//! Names of vehicles, drivers and sources, in the one spelling that is stored and compared.

use std::fmt;

use lean_string::LeanString;
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 64;
/// Room for a protocol, a provider and a device.
const MAX_SOURCE_BYTES: usize = 192;
const LOGGED_OUT: &str = "-";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    #[error("is empty")]
    Empty,
    #[error("is longer than {0} bytes")]
    TooLong(usize),
    #[error("contains a control character or damaged text")]
    Unprintable,
}

fn checked(text: LeanString, max_bytes: usize) -> Result<LeanString, IdError> {
    if text.is_empty() {
        Err(IdError::Empty)
    } else if text.len() > max_bytes {
        Err(IdError::TooLong(max_bytes))
    } else if text.chars().any(|c| c.is_control() || c == char::REPLACEMENT_CHARACTER) {
        Err(IdError::Unprintable)
    } else {
        Ok(text)
    }
}

/// Includes the dashes and invisible marks that word processors put into a typed plate.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || matches!(c, '.' | '-' | '\u{ad}' | '\u{200b}'..='\u{2015}' | '\u{2212}' | '\u{feff}')
}

fn normalise(raw: &str) -> Result<LeanString, IdError> {
    let already_normal = raw.bytes().all(|b| b.is_ascii_digit() || b.is_ascii_uppercase());
    if already_normal && (1..=MAX_BYTES).contains(&raw.len()) {
        return Ok(raw.into());
    }
    let kept = raw.chars().filter(|&c| !is_separator(c)).flat_map(char::to_uppercase);
    checked(kept.take(MAX_BYTES + 1).collect(), MAX_BYTES)
}

/// A plate in upper case, without spaces, dots and hyphens.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct VehicleId(LeanString);

impl VehicleId {
    pub fn new(raw: &str) -> Result<Self, IdError> {
        normalise(raw).map(Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for VehicleId {
    fn borrow(&self) -> &str {
        self.as_str()
    }
}

impl<'de> Deserialize<'de> for VehicleId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&LeanString::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for VehicleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Spelled like a plate. Protocols pad it with zeros and spreadsheets drop them, so it is known without them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceId(VehicleId);

impl DeviceId {
    pub fn new(raw: &str) -> Result<Self, IdError> {
        VehicleId::new(raw).map(Self)
    }

    /// As the registry has it.
    pub fn key(&self) -> &str {
        Some(self.0.as_str().trim_start_matches('0')).filter(|key| !key.is_empty()).unwrap_or("0")
    }

    /// As it was given, which is the vehicle of a device that is taken without being registered.
    pub fn as_vehicle(&self) -> &VehicleId {
        &self.0
    }
}

/// What an event says of the driver: a licence number, or that the card was taken out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Driver(pub(crate) LeanString);

impl Driver {
    /// `None` when the text names nobody, which leaves the current driver as it is.
    pub fn new(raw: &str) -> Result<Option<Self>, IdError> {
        match normalise(raw) {
            Ok(id) => Ok(Some(Self(id))),
            Err(IdError::Empty) => Ok((raw.trim() == LOGGED_OUT).then(|| Self(LOGGED_OUT.into()))),
            Err(error) => Err(error),
        }
    }

    pub fn is_logout(&self) -> bool {
        self.0 == LOGGED_OUT
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// The way by which an event reached us. Empty when unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source(pub(crate) LeanString);

impl Source {
    pub fn new(raw: &str) -> Result<Self, IdError> {
        let is_plain = raw.len() <= MAX_SOURCE_BYTES && raw.bytes().all(|b| (b' '..=b'~').contains(&b));
        if is_plain { Ok(Self(raw.into())) } else { checked(raw.into(), MAX_SOURCE_BYTES).map(Self) }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plate_has_one_spelling() {
        for typed in ["29a-123.45", " 29A 12345\t", "29A\u{2013}123.45", "29A\u{a0}12345", "29A12345"] {
            assert_eq!(VehicleId::new(typed).unwrap().as_str(), "29A12345");
        }
        assert_eq!(VehicleId::new("29lđ-001.23").unwrap().as_str(), "29LĐ00123");
    }

    #[test]
    fn unusable_ids_are_refused() {
        assert_eq!(VehicleId::new(" .-"), Err(IdError::Empty));
        assert_eq!(VehicleId::new("29A\0"), Err(IdError::Unprintable));
        assert_eq!(VehicleId::new(&"A".repeat(65)), Err(IdError::TooLong(64)));
        assert!(VehicleId::new(&"A".repeat(64)).is_ok());
    }

    #[test]
    fn a_lone_hyphen_logs_out_and_blank_says_nothing() {
        assert!(Driver::new(" - ").unwrap().unwrap().is_logout());
        assert_eq!(Driver::new(" "), Ok(None));
        assert_eq!(Driver::new("0079-01").unwrap().unwrap().as_str(), "007901");
    }
}
