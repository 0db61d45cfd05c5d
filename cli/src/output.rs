//! What commands print.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use tabwriter::TabWriter;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

/// Unlike `println`, it fails quietly when the reader has gone.
pub fn say(text: impl Display) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

/// Reports long work on standard error, now and then.
pub struct Ticker(Instant);

impl Ticker {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn tell(&mut self, text: impl Display) {
        if self.0.elapsed() >= PROGRESS_INTERVAL {
            eprintln!("{text}");
            self.0 = Instant::now();
        }
    }
}

/// These fields of each row, in columns. A sender's text cannot reach the terminal as control characters.
pub fn table(rows: &[Value], fields: &[&str]) -> String {
    let cell = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    };
    let lines = rows.iter().map(|row| fields.iter().map(|&field| cell(&row[field])).collect::<Vec<_>>().join("\t"));
    let mut columns = TabWriter::new(Vec::new());
    for line in [fields.join("\t")].into_iter().chain(lines) {
        writeln!(columns, "{line}").expect("a vector takes any text");
    }
    String::from_utf8(columns.into_inner().expect("a vector takes any text")).expect("it was given text")
}
