//! Reads events and registry entries as people and providers write them. The gateway and `wayfold check` both
//! read through this crate, so that they cannot disagree on what an event says.

pub mod evidence;
mod fields;
mod file;
mod json;
pub mod registry;
pub mod results;
mod table;
mod text;
mod values;

pub use fields::{EventError, Named};
pub use file::{EventFile, FileError, Notes, read_events};
pub use json::{parse_json, parse_json_named, scalar_text, split_json, split_ndjson};
pub use text::read_text;
pub use values::{parse_bool, parse_scaled, parse_time};
