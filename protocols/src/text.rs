//! Values of the protocols that send text, with their names in any error.

use std::borrow::Cow;

use serde_json::value::RawValue;
use wayfold_input::scalar_text;

/// Blank means absent.
pub(crate) fn parsed<T>(
    name: &str,
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, String> {
    let given = Some(text.trim()).filter(|text| !text.is_empty());
    given.map(parse).transpose().map_err(|cause| format!("{name} {text:.40?} {cause}"))
}

pub(crate) fn json_text<'a>(name: &str, value: Option<&'a RawValue>) -> Result<Cow<'a, str>, String> {
    value.map_or(Ok("".into()), scalar_text).map_err(|cause| format!("{name} {cause}"))
}

pub(crate) fn json_parsed<T>(
    name: &str,
    value: Option<&RawValue>,
    parse: impl FnOnce(&str) -> Result<T, &'static str>,
) -> Result<Option<T>, String> {
    parsed(name, &json_text(name, value)?, parse)
}

/// The library's own message would quote a string of any length.
pub(crate) fn from_json<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(bytes).map_err(|error| format!("unreadable JSON: {:.200}", error.to_string()))
}
