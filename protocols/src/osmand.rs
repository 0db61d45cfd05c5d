//! OsmAnd's requests over HTTP, in the three forms that Traccar's phone clients send.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use wayfold_input::{parse_bool, parse_scaled, parse_time, split_json};

use crate::fix::driver;
use crate::text::{from_json, json_parsed, json_text, parsed};
use crate::{Fix, Proof, Station};

pub const NAME: &str = "osmand";
pub const USUAL_PORT: u16 = 5055;
const MAX_LOCATIONS: usize = 5_000;
/// As seconds this would be the year 5138, and as milliseconds it is 1973.
const LEAST_MILLISECONDS: i64 = 100_000_000_000;
const METRES_AN_HOUR_IN_A_KNOT: i64 = 1852;
const METRES_AN_HOUR_IN_A_METRE_A_SECOND: i64 = 3600;
const FORM_NAMES: [&str; 12] = [
    "id",
    "deviceid",
    "timestamp",
    "lat",
    "lon",
    "location",
    "speed",
    "bearing",
    "heading",
    "valid",
    "ignition",
    "driverUniqueId",
];

/// `form` is the query string and the body, joined by `&`. It fails only if nothing says whose the request is.
pub fn read_form(form: &[u8], station: &mut dyn Station) -> Result<(), String> {
    let values: BTreeMap<_, _> =
        form_urlencoded::parse(form).filter(|(name, _)| FORM_NAMES.contains(&&**name)).collect();
    let value = |names: &[&str]| names.iter().find_map(|&name| values.get(name)).map_or("", |value| &**value);
    let device = Some(value(&["id", "deviceid"])).filter(|id| !id.is_empty()).ok_or("id is missing")?;
    if station.log_in(device, Proof::Nothing)
        && let Some(fix) = form_fix(value, station.now()).transpose()
    {
        station.record(fix, form);
    }
    Ok(())
}

/// `None` for a heartbeat.
fn form_fix<'a>(value: impl Fn(&[&str]) -> &'a str, now: i64) -> Result<Option<Fix>, String> {
    let (lat, lon) = match value(&["location"]) {
        "" => (value(&["lat"]), value(&["lon"])),
        pair => pair.split_once(',').ok_or("location must be lat,lon")?,
    };
    let fix = Fix {
        clock: parsed("timestamp", value(&["timestamp"]), clock)?.unwrap_or(now),
        lat_e7: parsed("lat", lat, degrees)?,
        lon_e7: parsed("lon", lon, degrees)?,
        speed_dkmh: parsed("speed", value(&["speed"]), |text| speed(text, METRES_AN_HOUR_IN_A_KNOT))?.flatten(),
        heading: parsed("bearing", value(&["bearing", "heading"]), heading)?.flatten(),
        ignition: parsed("ignition", value(&["ignition"]), parse_bool)?,
        driver: driver(value(&["driverUniqueId"]))?,
        valid: parsed("valid", value(&["valid"]), parse_bool)?.unwrap_or(true),
        is_doubted: false,
    };
    Ok(telling(fix))
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    device_id: Option<&'a RawValue>,
    /// One, or an array.
    location: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Location<'a> {
    #[serde(borrow)]
    timestamp: Option<&'a RawValue>,
    coords: Option<Coordinates<'a>>,
    mock: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Coordinates<'a> {
    #[serde(borrow)]
    latitude: Option<&'a RawValue>,
    longitude: Option<&'a RawValue>,
    speed: Option<&'a RawValue>,
    heading: Option<&'a RawValue>,
}

pub fn read_json(body: &[u8], station: &mut dyn Station) -> Result<(), String> {
    let Request { device_id, location } = from_json(body)?;
    let device: Cow<'_, str> =
        Some(json_text("device_id", device_id)?).filter(|id| !id.is_empty()).ok_or("device_id is missing")?;
    let mut locations = Vec::new();
    let take = |location| {
        locations.push(location);
        locations.len() <= MAX_LOCATIONS
    };
    split_json(location.map_or("[]", RawValue::get).as_bytes(), take)
        .map_err(|_| format!("a request may have {MAX_LOCATIONS} locations"))?;
    if station.log_in(&device, Proof::Nothing) {
        for location in locations {
            json_fix(location, station.now()).transpose().into_iter().for_each(|fix| station.record(fix, location));
        }
    }
    Ok(())
}

fn json_fix(location: &[u8], now: i64) -> Result<Option<Fix>, String> {
    let Location { timestamp, coords, mock } = from_json(location)?;
    let coords = coords.unwrap_or_default();
    let fix = Fix {
        clock: json_parsed("timestamp", timestamp, clock)?.unwrap_or(now),
        lat_e7: json_parsed("latitude", coords.latitude, degrees)?,
        lon_e7: json_parsed("longitude", coords.longitude, degrees)?,
        speed_dkmh: json_parsed("speed", coords.speed, |text| speed(text, METRES_AN_HOUR_IN_A_METRE_A_SECOND))?
            .flatten(),
        heading: json_parsed("heading", coords.heading, heading)?.flatten(),
        valid: true,
        is_doubted: json_parsed("mock", mock, parse_bool)?.unwrap_or(false),
        ..Fix::default()
    };
    Ok(telling(fix))
}

fn telling(fix: Fix) -> Option<Fix> {
    (fix.lat_e7.or(fix.lon_e7).is_some() || fix.driver.is_some()).then_some(fix)
}

/// A time without an offset is a reading of the device's clock like any other.
fn clock(text: &str) -> Result<i64, &'static str> {
    match parse_scaled::<i64>(text, 0) {
        Ok(number @ LEAST_MILLISECONDS..) => Ok(number / 1000),
        // A `+` that was not escaped arrives as a space.
        _ => parse_time(text).or_else(|cause| {
            let signed = text.rsplit_once(' ').map(|(time, offset)| format!("{time}+{offset}"));
            [format!("{text}Z")].into_iter().chain(signed).find_map(|text| parse_time(&text).ok()).ok_or(cause)
        }),
    }
}

fn degrees(text: &str) -> Result<i64, &'static str> {
    parse_scaled(text, 7)
}

/// Phones give -1 for a speed or a heading that they do not know.
fn speed(text: &str, unit_metres_an_hour: i64) -> Result<Option<i32>, &'static str> {
    let millionths = i128::from(parse_scaled::<i64>(text, 6)?);
    let dkmh = (millionths * i128::from(unit_metres_an_hour) + 50_000_000) / 100_000_000;
    (millionths >= 0).then(|| dkmh.try_into().map_err(|_| "is out of range")).transpose()
}

fn heading(text: &str) -> Result<Option<i32>, &'static str> {
    Ok(Some(parse_scaled(text, 0)?).filter(|&degrees| degrees >= 0))
}
