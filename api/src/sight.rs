//! The times of a vehicle or a driver that a caller may see.

use std::ops::Range;

use serde_json::{Value, json};
use wayfold_input::parse_time;
use wayfold_input::registry::Kind;
use wayfold_journey::{Outcome, Period, Utc, Zone};
use wayfold_store::{Lane, Subject};

use crate::Result;
use crate::caller::Caller;

/// Oldest first, and apart from each other.
pub struct Sight(Vec<Range<i64>>);

impl Caller {
    pub async fn sight(&self, lane: &Lane, subject: Subject<'_>) -> Result<Sight> {
        let Some(operator) = &self.operator else { return Ok(Sight(Vec::from([i64::MIN..i64::MAX; 1]))) };
        Ok(Sight(match subject {
            Subject::Vehicle(id) => lane.tenure(Kind::Vehicles, id.as_str(), operator).await?,
            Subject::Driver(id) => lane.tenure(Kind::Drivers, id.as_str(), operator).await?,
        }))
    }
}

impl Sight {
    pub fn is_blind(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, span: Range<i64>) -> bool {
        self.0.iter().any(|own| own.start <= span.start && span.end <= own.end)
    }

    pub fn holds_second(&self, ts: i64) -> bool {
        self.holds(ts..ts + 1)
    }

    pub fn clip(&self, span: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        self.0.iter().map(move |own| own.start.max(span.start)..own.end.min(span.end)).filter(|part| !part.is_empty())
    }

    /// Periods are clipped. Other results carry totals, so those that reach outside are left out.
    pub fn cut(&self, outcomes: impl IntoIterator<Item = Outcome>, zone: Zone) -> Vec<Outcome> {
        let mut seen = Vec::new();
        for outcome in outcomes {
            match outcome {
                Outcome::Period(Period { label, start, end }) => {
                    let part = |Range { start, end }| Outcome::Period(Period { label, start, end });
                    seen.extend(self.clip(start..end).map(part));
                }
                whole if self.holds(whole.span(zone)) => seen.push(whole),
                _ => {}
            }
        }
        seen
    }
}

/// Widens every time to its whole day. A driver's violation spans vehicles, so its times could tell one operator
/// when the driver drove for another.
pub fn blur(value: &mut Value, zone: Zone) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| blur(item, zone)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match (name.as_str(), time_in(field)) {
                    ("start" | "since" | "at", Some(ts)) => *field = json!(Utc(zone.midnight_before(ts))),
                    ("end", Some(ts)) => *field = json!(Utc(zone.whole_days(&(ts - 1..ts)).end)),
                    _ => blur(field, zone),
                }
            }
        }
        _ => {}
    }
}

pub fn time_in(value: &Value) -> Option<i64> {
    parse_time(value.as_str()?).ok()
}
