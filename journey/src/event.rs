//! One report of one vehicle.

use std::cmp::Ordering;
use std::ops::Range;

use crate::{Driver, Position, RuleSet, Source};

/// Unix times that an event may carry: the years 1970 to 2199.
pub const TIME_RANGE: Range<i64> = 0..7_258_118_400;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    /// Unix seconds.
    pub ts: i64,
    pub position: Position,
    /// In 0.1 km/h.
    pub speed_dkmh: Option<i32>,
    pub driver: Option<Driver>,
    /// False without a fix or without a position.
    pub valid: bool,
    // The rest is evidence, which the method does not read.
    pub heading: Option<i32>,
    pub ignition: Option<bool>,
    pub source: Source,
    /// Unix seconds.
    pub received_at: i64,
    /// What was added to the reading of the sender's clock to give `ts`.
    pub clock_shift_s: i32,
}

impl Event {
    /// The method's order. Events that compare equal are one event, whatever their other evidence.
    pub fn order(&self, other: &Self) -> Ordering {
        fn ties(e: &Event) -> impl Ord {
            (e.speed_dkmh.is_none(), e.position, e.speed_dkmh, e.driver.as_ref(), e.valid)
        }
        self.ts.cmp(&other.ts).then_with(|| ties(self).cmp(&ties(other)))
    }

    /// What the sender's clock showed, read as UTC.
    pub fn clock_reading(&self) -> i64 {
        self.ts - i64::from(self.clock_shift_s)
    }

    /// Also one that is not valid, unless it is the placeholder for none.
    pub fn reported_position(&self) -> Option<Position> {
        Some(self.position).filter(|&position| self.valid || position != Position::default())
    }

    /// Whether it was received after the time that the law gives for resending.
    pub fn is_overdue(&self, rules: &RuleSet) -> bool {
        self.received_at - self.ts > rules.at(self.ts).rules.resend_s
    }

    /// Puts events in the method's order and keeps the first copy of each.
    pub fn sort_and_dedup(events: &mut Vec<Self>) {
        events.sort_by(Self::order);
        events.dedup_by(|later, earlier| later.order(earlier).is_eq());
    }
}

/// Why an event is not a fix. The numbers are part of the packed format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    NoFix = 1,
    OutsideRegion = 2,
    BadSpeed = 3,
    SameTime = 4,
    Frozen = 5,
    Jump = 6,
}

impl DropReason {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoFix => "no_fix",
            Self::OutsideRegion => "outside_region",
            Self::BadSpeed => "bad_speed",
            Self::SameTime => "same_time",
            Self::Frozen => "frozen",
            Self::Jump => "jump",
        }
    }
}

impl serde::Serialize for DropReason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
