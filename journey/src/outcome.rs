//! What the method finds.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{Driver, RuleSet, VehicleId, Version, Zone};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Label {
    Drive,
    #[default]
    Stop,
    Unknown,
}

impl Label {
    pub const ALL: [Self; 3] = [Self::Drive, Self::Stop, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Drive => "drive",
            Self::Stop => "stop",
            Self::Unknown => "unknown",
        }
    }
}

/// A longest series of legs with one label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub label: Label,
    pub start: i64,
    pub end: i64,
}

/// One driver's driving between two rests: a journey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spell {
    pub driver: Option<Driver>,
    pub start: i64,
    pub end: i64,
    pub driving_s: i64,
}

impl Spell {
    /// Made of nothing but the vehicle and the start, so that a replay reproduces it.
    pub fn journey_id(&self, vehicle: &VehicleId) -> String {
        format!("{vehicle}-{}", self.start)
    }
}

/// Unbroken driving within a named driver's spell. A driver's hours over all vehicles are added up from these.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stint {
    pub driver: Driver,
    pub spell_start: i64,
    pub start: i64,
    pub end: i64,
    /// False after a logout.
    pub carded: bool,
    /// None of them after a logout, and of a gap only what its distance needs.
    pub proven_s: i64,
    /// Of the vehicle's class when it began.
    pub rest_s: i64,
    pub possible_rest_s: Option<i64>,
}

/// Three hours of a day's totals. A running total for the whole day would carry each correction on to midnight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// Days since 1970-01-01, in the rule set's zone.
    pub day: i32,
    pub end: i64,
    pub driving_s: i64,
    pub distance_dm: i64,
}

impl Slice {
    const SECONDS: i64 = 3 * 3600;

    /// The one that holds this time, with nothing counted yet.
    pub fn at(ts: i64, zone: Zone) -> Self {
        let day = zone.day_of(ts);
        Self { day, end: ts + Self::SECONDS - (ts - zone.start_of(day)) % Self::SECONDS, ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.driving_s == 0 && self.distance_dm == 0
    }
}

/// Declared in the order of their names, which is the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ViolationKind {
    CardConflict,
    ContinuousDriving,
    DailyDriving,
    DataLoss,
    Speeding,
    WeeklyDriving,
}

impl ViolationKind {
    pub const ALL: [Self; 6] = [
        Self::CardConflict,
        Self::ContinuousDriving,
        Self::DailyDriving,
        Self::DataLoss,
        Self::Speeding,
        Self::WeeklyDriving,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::ContinuousDriving => "continuous_driving",
            Self::CardConflict => "card_conflict",
            Self::DailyDriving => "daily_driving",
            Self::WeeklyDriving => "weekly_driving",
            Self::DataLoss => "data_loss",
            Self::Speeding => "speeding",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offence {
    /// For too long: in one go, in a day, or in a week.
    Driving {
        kind: ViolationKind,
        driver: Option<Driver>,
        driving_s: i64,
    },
    /// One card in two vehicles at once. It is recorded like a violation, and is always doubtful.
    CardConflict,
    DataLoss,
    Speeding {
        /// The peak, in 0.01 km/h.
        excess_ckmh: i64,
        limit_dkmh: i64,
    },
}

/// Reasons for which a recorded violation counts against nobody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// The data leaves room for innocence.
    pub doubtful: bool,
    /// It rests on an assumed class or speed limit.
    pub unconfirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub offence: Offence,
    pub start: i64,
    pub end: i64,
    pub standing: Standing,
    /// Later events may still extend it.
    pub open: bool,
}

impl Violation {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.kind() == other.kind() && self.start < other.end && other.start < self.end
    }

    /// A day or a week is judged by the version at its start, and all else by that at its end.
    pub fn judged_by<'a>(&self, rules: &'a RuleSet) -> &'a Version {
        let zone = rules.zone();
        rules.at(match self.kind() {
            ViolationKind::DailyDriving => zone.midnight_before(self.start),
            ViolationKind::WeeklyDriving => zone.start_of(zone.monday_of(self.start)),
            _ => self.end,
        })
    }

    pub fn kind(&self) -> ViolationKind {
        match self.offence {
            Offence::Driving { kind, .. } => kind,
            Offence::CardConflict => ViolationKind::CardConflict,
            Offence::DataLoss => ViolationKind::DataLoss,
            Offence::Speeding { .. } => ViolationKind::Speeding,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Period(Period),
    Spell(Spell),
    Slice(Slice),
    Stint(Stint),
    Violation(Violation),
}

/// Identifies an outcome among those of its vehicle, and sorts each sort by time. All but
/// violations go by their end, because they are stored when they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Period { end: i64 },
    Spell { end: i64 },
    Slice { end: i64 },
    Stint { end: i64 },
    Violation { start: i64, kind: ViolationKind },
}

impl Key {
    /// Of all but a violation, which is not stored by its day.
    pub fn end(self) -> Option<i64> {
        match self {
            Self::Period { end } | Self::Spell { end } | Self::Slice { end } | Self::Stint { end } => Some(end),
            Self::Violation { .. } => None,
        }
    }
}

impl Outcome {
    pub fn violation(&self) -> Option<&Violation> {
        if let Self::Violation(violation) = self { Some(violation) } else { None }
    }

    /// Of a slice, its whole day: it is shown only as part of that.
    pub fn span(&self, zone: Zone) -> Range<i64> {
        match self {
            Self::Period(Period { start, end, .. })
            | Self::Spell(Spell { start, end, .. })
            | Self::Stint(Stint { start, end, .. })
            | Self::Violation(Violation { start, end, .. }) => *start..*end,
            Self::Slice(slice) => zone.start_of(slice.day)..zone.start_of(slice.day + 1),
        }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Period(period) => Key::Period { end: period.end },
            Self::Spell(spell) => Key::Spell { end: spell.end },
            Self::Stint(stint) => Key::Stint { end: stint.end },
            Self::Slice(slice) => Key::Slice { end: slice.end },
            Self::Violation(violation) => Key::Violation { start: violation.start, kind: violation.kind() },
        }
    }
}
