//! JSON and NDJSON. A body is first split into events, so that a bad one does not fail the others.

use std::borrow::Cow;
use std::fmt;

use memchr::{memchr, memchr_iter};
use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use wayfold_journey::{Event, VehicleId};

use crate::fields::{EventError, Field, Fields, Named};

const MAX_OTHER_SPELLINGS: usize = 32;

fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Shows `take` each element of an array, or the one value of any other body, until it returns false.
pub fn split_json<'a>(body: &'a [u8], mut take: impl FnMut(&'a [u8]) -> bool) -> Result<(), serde_json::Error> {
    let body = without_bom(body);
    if !body.trim_ascii_start().starts_with(b"[") {
        take(serde_json::from_slice::<&RawValue>(body)?.get().as_bytes());
        return Ok(());
    }
    let mut reader = serde_json::Deserializer::from_slice(body);
    reader.deserialize_seq(Elements(take))?;
    reader.end()
}

struct Elements<F>(F);

impl<'a, F: FnMut(&'a [u8]) -> bool> Visitor<'a> for Elements<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of events")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut elements: A) -> Result<(), A::Error> {
        while let Some(element) = elements.next_element::<&RawValue>()? {
            if !self.0(element.get().as_bytes()) {
                return Err(de::Error::custom("stopped early"));
            }
        }
        Ok(())
    }
}

/// The lines that are not blank.
pub fn split_ndjson(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (body, mut start) = (without_bom(body), 0);
    let ends = memchr_iter(b'\n', body).chain([body.len()]);
    ends.map(move |end| body[std::mem::replace(&mut start, end + 1)..end].trim_ascii()).filter(|line| !line.is_empty())
}

/// Reads one event. Fields that an event does not have are passed over.
pub fn parse_json(bytes: &[u8]) -> Result<(VehicleId, Event), EventError> {
    fields(bytes)?.event()
}

/// The same, for an event that may name only its device.
pub fn parse_json_named(bytes: &[u8]) -> Result<(Named, Event), EventError> {
    fields(bytes)?.named_event()
}

fn fields(bytes: &[u8]) -> Result<Fields<'_>, EventError> {
    let text = str::from_utf8(bytes).map_err(|_| EventError("the event is not UTF-8 text".into()))?;
    // The library's own message would quote a string of any length.
    if !text.starts_with('{') {
        return Err(EventError("an event must be a JSON object".into()));
    }
    serde_json::from_str(text).map_err(|error| EventError(format!("unreadable event: {error}")))
}

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields::default())
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let mut other_spellings = Vec::new();
        while let Some((Text(name), value)) = entries.next_entry::<Text, &RawValue>()? {
            match Field::named(&name) {
                Some(field) if field.name() == name => self.take(field, value)?,
                Some(field) if other_spellings.len() < MAX_OTHER_SPELLINGS => {
                    other_spellings.push((field, name, value))
                }
                Some(_) => return Err(de::Error::custom("too many spellings of the same fields")),
                None => {}
            }
        }
        // A sender that uses the proper name means something of its own by the other.
        other_spellings.retain(|(field, _, value)| !self.has(*field) && !value.get().starts_with(['{', '[', 'n']));
        for (field, name, value) in other_spellings {
            // Phones give m/s under this name, and some trackers knots.
            if name.eq_ignore_ascii_case("speed") {
                return Err(de::Error::custom("speed has no unit; send it in km/h as speed_kmh"));
            }
            self.take(field, value)?;
        }
        Ok(self)
    }
}

impl<'a> Fields<'a> {
    fn take<E: de::Error>(&mut self, field: Field, value: &'a RawValue) -> Result<(), E> {
        let fault = |cause| E::custom(format_args!("{} {cause}", field.name()));
        if self.has(field) {
            return Err(fault("is given twice"));
        }
        if matches!(field, Field::VehicleId | Field::DriverId) && value.get().starts_with(['t', 'f']) {
            return Err(fault("must be text"));
        }
        self.set(field, scalar_text(value).map_err(fault)?);
        Ok(())
    }
}

/// A string, number or truth value as text, so that quotes make no difference. Null is empty.
#[inline]
pub fn scalar_text(value: &RawValue) -> Result<Cow<'_, str>, &'static str> {
    let json = value.get();
    match json.as_bytes()[0] {
        b'n' => Ok("".into()),
        b'[' | b'{' => Err("must be a single value"),
        // Only text with escapes needs reading a second time.
        b'"' if memchr(b'\\', json.as_bytes()).is_none() => Ok(json[1..json.len() - 1].into()),
        b'"' => serde_json::from_str::<Text>(json).map(|text| text.0).map_err(|_| "is damaged text"),
        _ => Ok(json.into()),
    }
}
