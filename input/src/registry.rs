//! Entries of the registry: what held for a vehicle, driver, operator, device or provider, from when and until when.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wayfold_journey::{ClassHistory, DeviceId, RuleSet, TIME_RANGE, UNKNOWN_CLASS, Utc, VehicleId};

use crate::fields::{id, letters};
use crate::table::{self, Columns};
use crate::values::{parse_offset, parse_scaled};
use crate::{FileError, Notes};

const MAX_TEXT_CHARS: usize = 200;
pub const MAX_ENTRIES_PER_ID: usize = 1_000;
const DATES: [&str; 2] = ["from", "until"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Vehicles,
    Drivers,
    Operators,
    Devices,
    Providers,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Vehicles, Self::Drivers, Self::Operators, Self::Devices, Self::Providers];

    pub fn name(self) -> &'static str {
        ["vehicles", "drivers", "operators", "devices", "providers"][self as usize]
    }

    pub fn normal_id(self, text: &str) -> Result<String, String> {
        normal_value(self.columns()[0], text)
    }

    /// Its own id comes first.
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Vehicles => &["vehicle_id", "class", "operator_id", "provider_id", "province", "business_type"],
            Self::Drivers => &["driver_id", "name", "operator_id"],
            Self::Operators => &["operator_id", "name", "tax_code", "province"],
            Self::Devices => &["device_id", "vehicle_id", "clock_offset", "terminal_id"],
            Self::Providers => &["provider_id", "name", "clock_offset", "events_per_s"],
        }
    }
}

impl std::str::FromStr for Kind {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.into_iter().find(|kind| kind.name() == name);
        found.ok_or("the registry has vehicles, drivers, operators, devices and providers")
    }
}

impl Columns for Kind {
    type Column = &'static str;

    fn named(&self, heading: &str) -> Option<&'static str> {
        let heading = letters(heading);
        let heading = match heading.as_str() {
            "plate" => "vehicleid",
            "imei" => "deviceid",
            "validfrom" | "since" | "start" => "from",
            "validuntil" | "validto" | "to" | "end" => "until",
            other => other,
        };
        let spelled = |name: &&str| letters(name) == heading || name.strip_suffix("_id") == Some(heading);
        self.columns().iter().chain(&DATES).copied().find(spelled)
    }

    fn heading(&self, column: &'static str) -> &'static str {
        column
    }

    fn required(&self) -> &[&'static str] {
        &self.columns()[..2]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    #[serde(serialize_with = "bound")]
    pub from: i64,
    /// The first moment at which it no longer holds.
    #[serde(serialize_with = "bound")]
    pub until: i64,
    /// Until it has been through [`overlay`], an empty one stands for a blank cell.
    #[serde(flatten)]
    pub attributes: BTreeMap<String, String>,
}

fn bound<S: serde::Serializer>(&ts: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    (ts != TIME_RANGE.start && ts != TIME_RANGE.end).then_some(Utc(ts)).serialize(serializer)
}

/// The entries of each id, oldest first.
pub type Entries = BTreeMap<String, Vec<Entry>>;

/// Every id is spelled as plates are.
pub fn normal_id(name: &str, text: &str) -> Result<String, String> {
    id(text.trim(), VehicleId::new).map(|id| id.to_string()).map_err(|cause| format!("{name} {text:.40?} {cause}"))
}

/// A cell that is not blank, as it is stored. Dates and classes need the rules, and are not for here.
pub fn normal_value(name: &str, text: &str) -> Result<String, String> {
    let (text, fault) = (text.trim(), |cause: &str| format!("{name} {text:.40?} {cause}"));
    match name {
        "device_id" => id(text, DeviceId::new).map(|id| id.key().into()).map_err(|cause| fault(&cause)),
        "clock_offset" => parse_offset(text).map(offset_text).map_err(fault),
        "events_per_s" => parse_scaled::<u32>(text, 0)
            .and_then(|rate| {
                (rate > 0 && !text.contains(['.', ','])).then_some(rate).ok_or("must be digits alone, above 0")
            })
            .map(|rate| rate.to_string())
            .map_err(fault),
        _ if name.ends_with("_id") => normal_id(name, text),
        _ if text.chars().count() > MAX_TEXT_CHARS => Err(format!("{name} is over {MAX_TEXT_CHARS} characters")),
        _ if text.contains(|c: char| c.is_control() && !c.is_whitespace()) => {
            Err(format!("{name} contains a control character"))
        }
        _ => Ok(text.into()),
    }
}

pub fn offset_text(offset_s: i32) -> String {
    let (sign, seconds) = (if offset_s < 0 { '-' } else { '+' }, offset_s.abs());
    let text = format!("{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
    if seconds % 60 == 0 { text } else { format!("{text}:{:02}", seconds % 60) }
}

impl Entry {
    fn read<'a>(
        kind: Kind,
        cells: impl Iterator<Item = (&'static str, &'a str)>,
        rules: &RuleSet,
    ) -> Result<Self, String> {
        let mut entry = Self { from: TIME_RANGE.start, until: TIME_RANGE.end, attributes: BTreeMap::new() };
        for (name, text) in cells.map(|(name, text)| (name, text.trim())) {
            let moment = || rules.zone().moment(text).map_err(|cause| format!("{name} {cause}"));
            let value = match name {
                "from" | "until" if text.is_empty() => continue,
                _ if text.is_empty() => String::new(),
                "from" | "until" => {
                    *(if name == "from" { &mut entry.from } else { &mut entry.until }) = moment()?;
                    continue;
                }
                "class" => rules.class_named(text).map_err(|error| error.to_string())?.into(),
                _ => normal_value(name, text)?,
            };
            entry.attributes.insert(name.into(), value);
        }
        if entry.from >= entry.until {
            return Err("from must be earlier than until".into());
        }
        if kind == Kind::Devices && entry.attributes.get("vehicle_id").is_none_or(String::is_empty) {
            return Err("vehicle_id is missing".into());
        }
        Ok(entry)
    }

    /// Keeps `given` in order. An entry without an end lasts until the next begins.
    fn add_to(self, given: &mut Vec<Self>) -> Result<(), String> {
        let clashes =
            |a: &Self, b: &Self| a.from == b.from || a.from < b.from && b.from < a.until && a.until != TIME_RANGE.end;
        if given.contains(&self) {
            return Ok(());
        }
        if given.iter().any(|other| clashes(other, &self) || clashes(&self, other)) {
            return Err("its dates overlap those of an earlier entry with the same id".into());
        }
        if given.len() >= MAX_ENTRIES_PER_ID {
            return Err(format!("one id may have at most {MAX_ENTRIES_PER_ID} entries"));
        }
        given.insert(given.partition_point(|other| other.from < self.from), self);
        Ok(())
    }
}

pub fn read_csv(kind: Kind, text: &str, rules: &RuleSet) -> Result<(Entries, Notes), FileError> {
    let (mut entries, key) = (Entries::new(), kind.columns()[0]);
    let notes = table::read(text, &kind, |row| {
        let mut entry = Entry::read(kind, row.cells(), rules)?;
        let id = entry.attributes.remove(key).filter(|id| !id.is_empty()).ok_or(format!("{key} is missing"))?;
        entry.add_to(entries.entry(id).or_default())
    })?;
    Ok((entries, notes))
}

/// The entries of one id, as the API takes them.
pub fn read_json(kind: Kind, objects: &[Map<String, Value>], rules: &RuleSet) -> Result<Vec<Entry>, String> {
    let known: Vec<_> = kind.columns()[1..].iter().chain(&DATES).copied().collect();
    let mut given = Vec::new();
    for (object, number) in objects.iter().zip(1..) {
        let cells = object.iter().map(|(name, value)| match known.iter().find(|&known| known == name) {
            Some(&name) if value.is_null() => Ok((name, "")),
            Some(&name) => value.as_str().map(|text| (name, text)).ok_or(format!("{name} must be text")),
            None => Err(format!("{name:.40?} is not one of {}", known.join(", "))),
        });
        let entry = cells.collect::<Result<Vec<_>, _>>().and_then(|cells| Entry::read(kind, cells.into_iter(), rules));
        entry.and_then(|entry| entry.add_to(&mut given)).map_err(|cause| format!("entry {number}: {cause}"))?;
    }
    Ok(given)
}

/// Lays `given` over `stored`. A given entry replaces the stored one with its start, and others where it holds.
/// What it does not mention stays as it was at each time, so that a new class takes no vehicle from its operator.
pub fn overlay(stored: &[Entry], given: &[Entry]) -> Vec<Entry> {
    let mut entries: Vec<_> =
        stored.iter().filter(|old| given.iter().all(|new| new.from != old.from)).cloned().collect();
    for new in given {
        let next = stored.iter().chain(given).map(|other| other.from).filter(|&from| from > new.from).min();
        let until = next.filter(|_| new.until == TIME_RANGE.end).unwrap_or(new.until);
        let around = |old: Entry| {
            [Entry { until: old.until.min(new.from), ..old.clone() }, Entry { from: old.from.max(until), ..old }]
        };
        entries = entries.into_iter().flat_map(around).filter(|entry| entry.from < entry.until).collect();
        entries.extend(inheriting(&Entry { until, ..new.clone() }, stored));
    }
    entries.sort_by_key(|entry| entry.from);
    entries
}

fn inheriting(new: &Entry, stored: &[Entry]) -> Vec<Entry> {
    let inner = stored.iter().flat_map(|old| [old.from, old.until]).filter(|&edge| new.from < edge && edge < new.until);
    let mut pieces = Vec::<Entry>::new();
    for from in std::iter::once(new.from).chain(inner) {
        let old = stored.iter().find(|old| (old.from..old.until).contains(&from));
        let mut attributes = old.map(|old| old.attributes.clone()).unwrap_or_default();
        attributes.extend(new.attributes.clone());
        attributes.retain(|_, value| !value.is_empty());
        if pieces.last().is_none_or(|last| last.attributes != attributes) {
            pieces.last_mut().into_iter().for_each(|last| last.until = from);
            pieces.push(Entry { from, until: new.until, attributes });
        }
    }
    pieces
}

/// Between a vehicle's entries it is unregistered.
pub fn class_history(entries: &[Entry]) -> ClassHistory {
    history_of(entries, |entry| entry.attributes.get("class").cloned())
}

/// All that decides the vehicle and the time of a device's or a provider's events, in a form that can be compared.
pub fn binding_history(entries: &[Entry]) -> ClassHistory {
    history_of(entries, |entry| {
        let binding = ["vehicle_id", "clock_offset"].map(|name| entry.attributes.get(name));
        (binding != [None, None]).then(|| format!("{binding:?}"))
    })
}

fn history_of(entries: &[Entry], label: impl Fn(&Entry) -> Option<String>) -> ClassHistory {
    let mut history = ClassHistory::new();
    for (place, entry) in entries.iter().enumerate() {
        history.push((entry.from, label(entry).unwrap_or_else(|| UNKNOWN_CLASS.into())));
        if entry.until < entries.get(place + 1).map_or(TIME_RANGE.end, |next| next.from) {
            history.push((entry.until, UNKNOWN_CLASS.into()));
        }
    }
    history
}
