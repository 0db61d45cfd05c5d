//! Trips and violations in the form in which they are compared, and another system's file of them.

use std::io::Read;

use wayfold_journey::{DAY_S, Driver, Offence, Outcome, TIME_RANGE, ViolationKind, Zone};

use crate::fields::letters;
use crate::registry::{Kind, normal_id};
use crate::table::{self, Columns, Row};
use crate::text::Window;
use crate::{FileError, Notes, parse_scaled, parse_time};

pub const TRIP: &str = "trip";

/// A value that is `None` is not known, and agrees with any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Item {
    pub kind: &'static str,
    pub start: i64,
    pub end: i64,
    pub driving_s: Option<i64>,
    /// Empty for nobody.
    pub driver: Option<String>,
    /// The rest of a violation, which only Wayfold gives.
    pub verdict: Option<String>,
}

/// An item of a vehicle or a driver.
#[derive(Debug, PartialEq, Eq)]
pub struct Reported {
    pub of: Kind,
    pub id: String,
    pub item: Item,
}

pub fn kind_named(text: &str) -> Result<&'static str, String> {
    let (kinds, given) = (|| [TRIP].into_iter().chain(ViolationKind::ALL.map(ViolationKind::name)), letters(text));
    let found = kinds().find(|kind| letters(kind) == given).or(["spell", "journey"].contains(&&*given).then_some(TRIP));
    found.ok_or_else(|| format!("kind {text:.40?} is not one of {}", kinds().collect::<Vec<_>>().join(", ")))
}

impl Item {
    /// Only spells and violations are compared.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        let driven = |driver: &Option<Driver>, driving_s| Self {
            driving_s: Some(driving_s),
            driver: Some(driver.as_ref().map_or("", Driver::as_str).into()),
            ..Self::default()
        };
        if let Outcome::Spell(spell) = outcome {
            return Some(Self {
                kind: TRIP,
                start: spell.start,
                end: spell.end,
                ..driven(&spell.driver, spell.driving_s)
            });
        }
        let violation = outcome.violation()?;
        let marks = [(violation.standing.doubtful, "doubtful"), (violation.standing.unconfirmed, "unconfirmed")];
        let mut verdict: Vec<String> = marks.iter().filter(|(holds, _)| *holds).map(|&(_, mark)| mark.into()).collect();
        let mut item = Self::default();
        match &violation.offence {
            Offence::Driving { driver, driving_s, .. } => item = driven(driver, *driving_s),
            &Offence::Speeding { excess_ckmh, limit_dkmh } => {
                verdict.push(format!("{} km/h over {}", excess_ckmh as f64 / 100.0, limit_dkmh as f64 / 10.0));
            }
            Offence::DataLoss | Offence::CardConflict => {}
        }
        let (kind, verdict) = (violation.kind().name(), Some(verdict.join(", ")));
        Some(Self { kind, start: violation.start, end: violation.end, verdict, ..item })
    }
}

struct ItemColumns;

impl Columns for ItemColumns {
    type Column = &'static str;

    fn named(&self, heading: &str) -> Option<&'static str> {
        Some(match letters(heading).as_str() {
            "vehicleid" | "vehicle" | "plate" => "vehicle_id",
            "kind" | "type" => "kind",
            "start" | "startedat" | "starttime" | "from" => "start",
            "end" | "endedat" | "endtime" | "until" | "to" => "end",
            "driverid" | "driver" => "driver_id",
            "drivings" | "drivingseconds" => "driving_s",
            _ => return None,
        })
    }

    fn heading(&self, column: &'static str) -> &'static str {
        column
    }

    fn required(&self) -> &[&'static str] {
        &["vehicle_id", "kind", "start", "end"]
    }
}

fn time(text: &str, local: Option<Zone>) -> Result<i64, String> {
    let unzoned = || parse_time(&format!("{text}Z")).ok().filter(|ts| *ts >= TIME_RANGE.start + DAY_S);
    parse_time(text).or_else(|cause| match (unzoned(), local) {
        (Some(ts), Some(zone)) => Ok(ts - i64::from(zone.utc_offset_s)),
        (Some(_), None) => Err("has no offset from UTC; add --local-time if such times are local".into()),
        (None, _) => Err(cause.into()),
    })
}

/// 14.400 and 14,400 are thousands to one spreadsheet and a fraction to another.
fn seconds(text: &str) -> Result<i64, String> {
    if text.rsplit_once(['.', ',']).is_some_and(|(_, last)| last.len() == 3) {
        return Err("may or may not separate thousands; write whole seconds as digits alone".into());
    }
    Ok(parse_scaled::<u32>(text, 0)?.into())
}

fn reported(row: &Row<'_, &'static str>, local: Option<Zone>) -> Result<Reported, String> {
    let cell = |name| row.cells().find(|cell| cell.0 == name).map(|(_, text)| text.trim()).filter(|t| !t.is_empty());
    let needed = |name| cell(name).ok_or(format!("{name} is missing"));
    let fault = |name, text: &str, cause| format!("{name} {text:.40?} {cause}");
    let moment = |name| needed(name).and_then(|text| time(text, local).map_err(|cause| fault(name, text, cause)));
    let (kind, start, end) = (kind_named(needed("kind")?)?, moment("start")?, moment("end")?);
    if end < start {
        return Err("end is earlier than start".into());
    }
    let driving_s = cell("driving_s").map(|text| seconds(text).map_err(|cause| fault("driving_s", text, cause)));
    let driver = cell("driver_id").filter(|&text| text != "-").map(|text| normal_id("driver_id", text)).transpose()?;
    // Days, weeks and conflicts are a driver's, whichever vehicle the row names.
    let of_driver = [ViolationKind::DailyDriving, ViolationKind::WeeklyDriving, ViolationKind::CardConflict];
    let is_chain = kind == ViolationKind::ContinuousDriving.name() && cell("vehicle_id").is_none();
    let (of, id) = match is_chain || of_driver.map(ViolationKind::name).contains(&kind) {
        true => (Kind::Drivers, driver.clone().ok_or("driver_id is missing")?),
        false => (Kind::Vehicles, normal_id("vehicle_id", needed("vehicle_id")?)?),
    };
    Ok(Reported { of, id, item: Item { kind, start, end, driving_s: driving_s.transpose()?, driver, verdict: None } })
}

/// CSV of any size. With `local`, a time without an offset is in that zone.
pub fn read_csv(file: impl Read, local: Option<Zone>, take: impl FnMut(Reported)) -> Result<Notes, FileError> {
    table::stream(Window::showing_header(file)?, &ItemColumns, |row| reported(&row, local), take)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(rows: &str, local: Option<Zone>) -> Result<Vec<Reported>, String> {
        let (text, mut all) = (format!("Report\r\nPlate;Type;Start;End;Driver;Driving (s)\r\n{rows}"), Vec::new());
        read_csv(text.as_bytes(), local, |reported| all.push(reported)).map(|_| all).map_err(|error| error.to_string())
    }

    #[test]
    fn a_spreadsheet_is_read_with_its_plates_and_local_times() {
        let rows = "29a-123.45;Trip;2026-09-01 08:00;2026-09-01T02:00:00Z;;3600,0\n29A;daily driving;1788224400;1788224401;d-1;";
        let found = read(rows, Some(Zone { utc_offset_s: 25_200 })).unwrap();
        let item =
            Item { kind: TRIP, start: 1_788_224_400, end: 1_788_228_000, driving_s: Some(3600), ..Item::default() };
        assert_eq!(found[0], Reported { of: Kind::Vehicles, id: "29A12345".into(), item });
        assert_eq!((found[1].of, found[1].id.as_str()), (Kind::Drivers, "D1"));
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        let cases = [
            ("A;trip;2026-09-01 08:00;2026-09-01 09:00;;", "--local-time"),
            ("A;trip;1788224400;1788224401;;14.400", "thousands"),
            ("A;parking;1788224400;1788224401;;", "not one of trip"),
            ("A;trip;1788224401;1788224400;;", "earlier than start"),
            ("A;weekly_driving;1788224400;1788224401;;", "driver_id is missing"),
        ];
        for (row, words) in cases {
            let error = read(row, None).unwrap_err();
            assert!(error.starts_with("line 3") && error.contains(words), "{error}");
        }
    }
}
