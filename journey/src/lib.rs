//! The method: how one vehicle's events become stops, driving time and violations.
//!
//! Nothing here does I/O or reads a clock. [`Fold`] takes events in order; [`Timeline`] folds a whole set;
//! [`Ledger`] keeps a fold running while events repeat or arrive late; [`Refold`] mends what has left a ledger;
//! [`Duty`] adds up a driver's hours over all vehicles. `docs/method.md` is the specification.

mod admission;
mod amend;
mod change;
mod duty;
mod event;
mod excerpt;
mod expiry;
mod fold;
mod geo;
mod id;
mod ledger;
mod outcome;
mod pack;
mod recent;
mod refold;
mod rules;
mod sabotage;
mod timeline;
mod track;

pub use admission::{Inadmissible, admit};
pub use amend::{Amendment, Recorded, amend};
pub use change::{Cause, Change, History, Touch, difference};
pub use duty::{Chain, Drive, DriverTimeline, Duty, HoursEntry};
pub use event::{DropReason, Event, TIME_RANGE};
pub use excerpt::Excerpt;
pub use fold::{Fix, Fold, LegEntry, Trace};
pub use geo::{Position, PositionError};
pub use id::{DeviceId, Driver, IdError, Source, VehicleId};
pub use ledger::{Ledger, Placement, Sealed, Snapshot};
pub use outcome::{Key, Label, Offence, Outcome, Period, Slice, Spell, Standing, Stint, Violation, ViolationKind};
pub use pack::{FormatError, pack, unpack};
pub use recent::LookBack;
pub use refold::{Refold, Request, Rewrite};
pub use rules::{
    ClassHistory, DAY_S, Law, RuleError, RuleSet, SpeedZone, SpeedZones, Terms, UNKNOWN_CLASS, Version, Zone,
    changed_span,
};
pub use sabotage::Guard;
pub use timeline::{DayEntry, Detail, PeriodEntry, RecordEntry, Results, SpellEntry, Timeline, Utc, ViolationEntry};
pub use track::Track;
