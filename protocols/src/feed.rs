//! The road authority's `BaseMessage`, as protobuf and as JSON.

use std::collections::BTreeMap;

use prost::Message as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wayfold_input::registry::{Kind, normal_value};
use wayfold_input::{parse_bool, parse_scaled, parse_time};
use wayfold_journey::VehicleId;
use wayfold_proto::feed::{BaseMessage, RegCompany, RegDriver, RegVehicle, WayPoint};

use crate::Fix;
use crate::fix::driver;
use crate::text::{from_json, json_parsed, json_text};

pub const NAME: &str = "feed";

const TYPES: [(i32, &str); 5] =
    [(100, "WayPoint"), (102, "BusWayPoint"), (400, "RegVehicle"), (410, "RegDriver"), (420, "RegCompany")];
/// A business does not tell a vehicle's size, so each has the mildest class that it allows, if any.
const BUSINESSES: [(i32, &str, &str); 5] = [
    (100, "Khach", ""),
    (200, "Bus", "city_bus"),
    (300, "HopDong", ""),
    (400, "DuLich", ""),
    (500, "Container", "tractor"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Message {
    WayPoint(VehicleId, Fix),
    Registrations(Vec<Registration>),
    /// Of a type that is not read.
    Other,
}

/// What a provider says of an entry of the registry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub kind: Kind,
    pub id: String,
    pub attributes: BTreeMap<String, String>,
}

impl Registration {
    fn new(kind: Kind, id: &str, cells: &[(&str, &str)]) -> Result<Self, String> {
        let given = cells.iter().filter(|(_, text)| !text.trim().is_empty());
        let attributes = given.map(|&(name, text)| Ok((name.into(), normal_value(name, text)?)));
        Ok(Self { kind, id: kind.normal_id(id)?, attributes: attributes.collect::<Result<_, String>>()? })
    }
}

pub fn read_protobuf(bytes: &[u8]) -> Result<Message, String> {
    let mut message = BaseMessage::decode(bytes).map_err(|error| format!("not a BaseMessage: {error}"))?;
    match message.msg_way_point.take().or(message.msg_bus_way_point.take()) {
        Some(point) => way_point(point.vehicle(), protobuf_fix(&point)?),
        None => without_position(message),
    }
}

fn protobuf_fix(point: &WayPoint) -> Result<Fix, String> {
    let scaled = |name: &str, value: Option<f64>, scale: f64| match value {
        Some(value) if !value.is_finite() => Err(format!("{name} is not a number")),
        value => Ok(value.map(|value| (value * scale).round())),
    };
    Ok(Fix {
        clock: point.datetime.ok_or("datetime is missing")?.into(),
        lat_e7: scaled("y", point.y, 1e7)?.map(|lat| lat as i64),
        lon_e7: scaled("x", point.x, 1e7)?.map(|lon| lon as i64),
        speed_dkmh: scaled("speed", point.speed.map(f64::from), 10.0)?.map(|speed| speed as i32),
        heading: point.heading.filter(|heading| heading.is_finite()).map(|heading| heading.round() as i32),
        ignition: point.ignition,
        driver: driver(point.driver())?,
        valid: true,
        is_doubted: false,
    })
}

fn way_point(vehicle: &str, fix: Fix) -> Result<Message, String> {
    Ok(Message::WayPoint(VehicleId::new(vehicle).map_err(|error| format!("vehicle {error}"))?, fix))
}

fn without_position(message: BaseMessage) -> Result<Message, String> {
    let mut entries = Vec::new();
    if let Some(vehicle) = &message.msg_reg_vehicle {
        let known = BUSINESSES.into_iter().find(|&(number, ..)| number == vehicle.vehicle_type());
        let (_, business, class) = known.unwrap_or_default();
        let cells = [("business_type", business), ("class", class), ("operator_id", vehicle.company())];
        entries.push(Registration::new(Kind::Vehicles, vehicle.vehicle(), &cells)?);
        if !vehicle.device_id().trim().is_empty() {
            entries.push(Registration::new(Kind::Devices, vehicle.device_id(), &[("vehicle_id", vehicle.vehicle())])?);
        }
    }
    if let Some(driver) = &message.msg_reg_driver {
        entries.push(Registration::new(Kind::Drivers, driver.driver(), &[("name", driver.name())])?);
    }
    if let Some(company) = &message.msg_reg_company {
        entries.push(Registration::new(Kind::Operators, company.company(), &[("name", company.name())])?);
    }
    match (message.msg_type, TYPES.iter().find(|&&(number, _)| number == message.msg_type())) {
        _ if !entries.is_empty() => Ok(Message::Registrations(entries)),
        (None, _) => Err("msgType is missing".into()),
        (_, Some((_, name))) => Err(format!("msg{name} is missing")),
        (_, None) => Ok(Message::Other),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonMessage<'a> {
    #[serde(borrow)]
    msg_type: Option<&'a RawValue>,
    #[serde(alias = "msgBusWayPoint")]
    msg_way_point: Option<JsonWayPoint<'a>>,
    msg_reg_vehicle: Option<JsonEntry<'a>>,
    msg_reg_driver: Option<JsonEntry<'a>>,
    msg_reg_company: Option<JsonEntry<'a>>,
}

#[derive(Deserialize)]
struct JsonWayPoint<'a> {
    #[serde(borrow)]
    vehicle: Option<&'a RawValue>,
    driver: Option<&'a RawValue>,
    speed: Option<&'a RawValue>,
    datetime: Option<&'a RawValue>,
    x: Option<&'a RawValue>,
    y: Option<&'a RawValue>,
    heading: Option<&'a RawValue>,
    ignition: Option<&'a RawValue>,
}

/// The fields of all three messages on the registry.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonEntry<'a> {
    #[serde(borrow)]
    vehicle: Option<&'a RawValue>,
    vehicle_type: Option<&'a RawValue>,
    company: Option<&'a RawValue>,
    device_id: Option<&'a RawValue>,
    driver: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
}

pub fn read_json(bytes: &[u8]) -> Result<Message, String> {
    let json: JsonMessage<'_> = from_json(bytes)?;
    if let Some(point) = &json.msg_way_point {
        return way_point(&json_text("vehicle", point.vehicle)?, json_fix(point)?);
    }
    let text = |name, value| json_text(name, value).map(|text| Some(text.into_owned()));
    let mut message = BaseMessage { msg_type: variant("msgType", json.msg_type, TYPES)?, ..BaseMessage::default() };
    if let Some(entry) = json.msg_reg_vehicle {
        message.msg_reg_vehicle = Some(RegVehicle {
            vehicle: text("vehicle", entry.vehicle)?,
            vehicle_type: variant(
                "vehicleType",
                entry.vehicle_type,
                BUSINESSES.map(|(number, name, _)| (number, name)),
            )?,
            company: text("company", entry.company)?,
            device_id: text("deviceId", entry.device_id)?,
        });
    }
    if let Some(entry) = json.msg_reg_driver {
        message.msg_reg_driver =
            Some(RegDriver { driver: text("driver", entry.driver)?, name: text("name", entry.name)? });
    }
    if let Some(entry) = json.msg_reg_company {
        message.msg_reg_company =
            Some(RegCompany { company: text("company", entry.company)?, name: text("name", entry.name)? });
    }
    without_position(message)
}

/// An enum comes as its number, or as its name behind any prefix. One that we do not know is 0.
fn variant(field: &str, value: Option<&RawValue>, known: [(i32, &str); 5]) -> Result<Option<i32>, String> {
    json_parsed(field, value, |text| {
        let named = known.into_iter().find(|(_, name)| text.rsplit('_').next() == Some(name));
        Ok(named.map(|(number, _)| number).or(text.parse().ok()).unwrap_or(0))
    })
}

/// Forwarders leave out a speed of 0 and one that they lack alike, so a missing one is not taken for 0.
fn json_fix(point: &JsonWayPoint<'_>) -> Result<Fix, String> {
    Ok(Fix {
        clock: json_parsed("datetime", point.datetime, parse_time)?.ok_or("datetime is missing")?,
        lat_e7: json_parsed("y", point.y, |text| parse_scaled(text, 7))?,
        lon_e7: json_parsed("x", point.x, |text| parse_scaled(text, 7))?,
        speed_dkmh: json_parsed("speed", point.speed, |text| parse_scaled(text, 1))?,
        heading: json_parsed("heading", point.heading, |text| Ok(parse_scaled(text, 0).ok()))?.flatten(),
        ignition: json_parsed("ignition", point.ignition, parse_bool)?,
        driver: driver(&json_text("driver", point.driver)?)?,
        valid: true,
        is_doubted: false,
    })
}
