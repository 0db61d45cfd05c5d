//! A file of events, in whichever of the three forms it has.

use std::io::Read;

use wayfold_journey::{Event, VehicleId};

use crate::fields::{EventColumns, Fields};
use crate::text::{Fault, LineEnds, Window};
use crate::{parse_json, split_json, table};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is not UTF-8 text; save it with that encoding, such as CSV UTF-8")]
    NotText,
    #[error(transparent)]
    Io(std::io::Error),
    #[error("it is empty")]
    Empty,
    #[error("unreadable JSON")]
    Json(#[from] serde_json::Error),
    #[error("evidence of version {0} needs a newer Wayfold")]
    NewerEvidence(u32),
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
}

/// What a reader of the result should know about the file.
#[derive(Debug, Default)]
pub struct Notes {
    pub ignored_columns: Vec<String>,
}

/// JSON is held whole. CSV, the form that large files take, is read a block at a time.
pub struct EventFile<'a>(Form<'a>);

enum Form<'a> {
    Json(String),
    Csv(Window<'a>),
}

impl<'a> EventFile<'a> {
    pub fn open(file: impl Read + 'a) -> Result<Self, FileError> {
        let window = Window::showing_header(file)?;
        let is_json = window.text()?.trim_start().starts_with(['[', '{']);
        Ok(Self(if is_json { Form::Json(window.into_rest()?) } else { Form::Csv(window) }))
    }

    pub fn json(&self) -> Option<&str> {
        match &self.0 {
            Form::Json(text) => Some(text),
            Form::Csv(_) => None,
        }
    }

    /// Hands each event to `take`, in order. Stops at the first bad one, because a verdict without it could be wrong.
    pub fn read(self, mut take: impl FnMut(VehicleId, Event)) -> Result<Notes, FileError> {
        let event = |row: table::Row<'_, _>| {
            let mut fields = Fields::default();
            row.cells().for_each(|(field, text)| fields.set(field, text.into()));
            fields.event().map_err(|error| error.to_string())
        };
        match self.0 {
            Form::Json(text) => read_json(&text, take),
            Form::Csv(window) => table::stream(window, &EventColumns, event, |(vehicle, event)| take(vehicle, event)),
        }
    }
}

/// [`EventFile::read`] for text that is already at hand.
pub fn read_events(text: &str, take: impl FnMut(VehicleId, Event)) -> Result<Notes, FileError> {
    EventFile::open(text.as_bytes())?.read(take)
}

fn read_json(text: &str, mut take: impl FnMut(VehicleId, Event)) -> Result<Notes, FileError> {
    // One array, one object, or any number of either in a row: NDJSON is the commonest such row.
    for value in serde_json::Deserializer::from_str(text).into_iter::<&serde_json::value::RawValue>() {
        let mut fault = None;
        let split = split_json(value?.get().as_bytes(), |json| {
            match parse_json(json) {
                Ok((vehicle, event)) => take(vehicle, event),
                Err(error) => {
                    let offset = json.as_ptr().addr() - text.as_ptr().addr();
                    fault = Some(Fault { offset, cause: error.to_string() }.located(LineEnds::default(), text));
                }
            }
            fault.is_none()
        });
        fault.map_or(split.map_err(FileError::from), Err)?;
    }
    Ok(Notes::default())
}
