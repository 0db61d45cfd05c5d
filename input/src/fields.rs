//! The named fields of an event, as text, and the event that they make.

use std::borrow::Cow;

use wayfold_journey::{DeviceId, Driver, Event, Position, VehicleId};

use crate::table::Columns;
use crate::values::{parse_bool, parse_scaled, parse_time, trim, was_a_float};

/// Enough of a bad value to recognise it by.
const MAX_QUOTED_CHARS: usize = 40;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EventError(pub(crate) String);

/// Whose an event says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Named {
    Vehicle(VehicleId),
    Device(DeviceId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    VehicleId,
    Ts,
    Lat,
    Lon,
    Speed,
    Heading,
    DriverId,
    Ignition,
    Valid,
    DeviceId,
}

impl Field {
    const NAMES: [&str; 10] =
        ["vehicle_id", "ts", "lat", "lon", "speed_kmh", "heading", "driver_id", "ignition", "valid", "device_id"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Knows the obvious other spellings too, since passing over a speed or a driver would change verdicts.
    pub fn named(name: &str) -> Option<Self> {
        Self::spelled(name).or_else(|| Self::spelled(&letters(name)))
    }

    fn spelled(name: &str) -> Option<Self> {
        Some(match name {
            "vehicle_id" | "vehicleid" => Self::VehicleId,
            "ts" | "timestamp" => Self::Ts,
            "lat" | "latitude" => Self::Lat,
            "lon" | "lng" | "longitude" => Self::Lon,
            "speed_kmh" | "speedkmh" | "speed" => Self::Speed,
            "heading" => Self::Heading,
            "driver_id" | "driverid" | "driver" => Self::DriverId,
            "ignition" => Self::Ignition,
            "valid" => Self::Valid,
            "device_id" => Self::DeviceId,
            _ => return None,
        })
    }
}

/// A name without its case, spaces and punctuation.
pub(crate) fn letters(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).take(MAX_QUOTED_CHARS).map(|c| c.to_ascii_lowercase()).collect()
}

pub(crate) struct EventColumns;

impl Columns for EventColumns {
    type Column = Field;

    fn named(&self, heading: &str) -> Option<Field> {
        Field::named(heading).filter(|&field| field != Field::DeviceId)
    }

    fn heading(&self, field: Field) -> &'static str {
        field.name()
    }

    fn required(&self) -> &[Field] {
        &[Field::VehicleId, Field::Ts, Field::Lat, Field::Lon]
    }
}

#[derive(Default)]
pub(crate) struct Fields<'a>([Option<Cow<'a, str>>; Field::NAMES.len()]);

impl<'a> Fields<'a> {
    pub fn has(&self, field: Field) -> bool {
        self.0[field as usize].is_some()
    }

    pub fn set(&mut self, field: Field, text: Cow<'a, str>) {
        self.0[field as usize] = Some(text);
    }

    fn optional<T, E: ToString>(
        &self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, EventError> {
        let text = trim(self.0[field as usize].as_deref().unwrap_or(""));
        if text.is_empty() {
            return Ok(None);
        }
        parse(text).map(Some).map_err(|cause| {
            let quoted: String = text.chars().take(MAX_QUOTED_CHARS).collect();
            EventError(format!("{} {quoted:?} {}", field.name(), cause.to_string()))
        })
    }

    fn required<T, E: ToString>(
        &self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, EventError> {
        self.optional(field, parse)?.ok_or_else(|| EventError(format!("{} is missing", field.name())))
    }

    /// Source and time of receipt are left for the caller.
    pub fn event(&self) -> Result<(VehicleId, Event), EventError> {
        let vehicle = self.required(Field::VehicleId, |text| id(text, VehicleId::new))?;
        Ok((vehicle, self.reading()?))
    }

    /// For a reader that knows the devices.
    pub fn named_event(&self) -> Result<(Named, Event), EventError> {
        let named = match self.optional(Field::VehicleId, |text| id(text, VehicleId::new))? {
            Some(vehicle) => Some(Named::Vehicle(vehicle)),
            None => self.optional(Field::DeviceId, |text| id(text, DeviceId::new))?.map(Named::Device),
        };
        Ok((named.ok_or_else(|| EventError("vehicle_id is missing".into()))?, self.reading()?))
    }

    fn reading(&self) -> Result<Event, EventError> {
        let ts = self.required(Field::Ts, parse_time)?;
        let degrees = |field| self.optional(field, |text| parse_scaled(text, 7));
        let valid = self.optional(Field::Valid, parse_bool)?.unwrap_or(true);
        let position = Position::reported(degrees(Field::Lat)?, degrees(Field::Lon)?, valid)
            .map_err(|error| EventError(error.to_string()))?;
        Ok(Event {
            ts,
            position: position.unwrap_or_default(),
            speed_dkmh: self.optional(Field::Speed, |text| parse_scaled(text, 1))?,
            driver: self.optional(Field::DriverId, |text| id(text, Driver::new))?.flatten(),
            valid: valid && position.is_some(),
            heading: self.optional(Field::Heading, |text| parse_scaled(text, 0))?,
            ignition: self.optional(Field::Ignition, parse_bool)?,
            received_at: ts,
            ..Event::default()
        })
    }
}

pub(crate) fn id<T, E: ToString>(text: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, String> {
    if was_a_float(text) {
        return Err("was turned into a floating-point number; save the column as text".into());
    }
    parse(text).map_err(|cause| cause.to_string())
}
