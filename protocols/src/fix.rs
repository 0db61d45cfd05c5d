//! A record as its sender gave it.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use wayfold_journey::{Driver, Event, Position, TIME_RANGE};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fix {
    /// What the sender's clock showed, as Unix seconds if that were UTC.
    pub clock: i64,
    /// In 1e-7 degree.
    pub lat_e7: Option<i64>,
    pub lon_e7: Option<i64>,
    pub speed_dkmh: Option<i32>,
    pub heading: Option<i32>,
    pub ignition: Option<bool>,
    pub driver: Option<Driver>,
    pub valid: bool,
    /// The sender says that this is not where it was at that time.
    pub is_doubted: bool,
}

impl Fix {
    /// Its time is still the clock's, and it has no source and no time of receipt.
    pub fn event(self) -> Result<Event, String> {
        let Self { clock: ts, lat_e7, lon_e7, speed_dkmh, heading, ignition, driver, valid, is_doubted } = self;
        if !TIME_RANGE.contains(&ts) {
            return Err("its time is outside the years 1970 to 2199".into());
        }
        let position = Position::reported(lat_e7, lon_e7, valid).map_err(|error| error.to_string())?;
        let (valid, position) = (valid && !is_doubted && position.is_some(), position.unwrap_or_default());
        Ok(Event { ts, position, speed_dkmh, heading, ignition, driver, valid, ..Event::default() })
    }
}

pub(crate) const CUT_SHORT: &str = "the record is cut short";

/// From the year since 2000, month, day, hour, minute and second.
pub(crate) fn calendar_clock(parts: [u8; 6]) -> Result<i64, String> {
    let (year, [_, month, day, hour, minute, second]) = (2000 + i16::from(parts[0]), parts.map(|part| part as i8));
    let time = DateTime::new(year, month, day, hour, minute, second, 0).and_then(|at| Offset::UTC.to_timestamp(at));
    time.map(|time| time.as_second()).map_err(|_| format!("its time {parts:?} is not in the calendar"))
}

pub(crate) fn driver(text: &str) -> Result<Option<Driver>, String> {
    Driver::new(text).map_err(|error| format!("the driver {error}"))
}
