//! Rule sets: every number of the method, as versioned data.

mod basis;
mod file;
mod law;
mod speed_zones;
mod values;

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

pub use law::{ClassHistory, Law, Terms, changed_span};
pub use speed_zones::{SpeedZone, SpeedZones};
use toml::Table;
pub use values::{Class, Rules};

use crate::TIME_RANGE;

/// The class of a vehicle that nobody has registered.
pub const UNKNOWN_CLASS: &str = "unknown";
pub const DAY_S: i64 = 86_400;

const BUILT_IN: [(&str, &str); 3] = [
    ("vn", include_str!("../../rules/vn.toml")),
    ("anywhere", include_str!("../../rules/anywhere.toml")),
    ("three-fix", include_str!("../../rules/three-fix.toml")),
];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RuleError(String);

/// The fixed offset from UTC in which days begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    pub utc_offset_s: i32,
}

impl Zone {
    /// Days since 1970-01-01.
    pub fn day_of(self, ts: i64) -> i32 {
        (ts + i64::from(self.utc_offset_s)).div_euclid(DAY_S) as i32
    }

    pub fn start_of(self, day: i32) -> i64 {
        i64::from(day) * DAY_S - i64::from(self.utc_offset_s)
    }

    pub fn midnight_before(self, ts: i64) -> i64 {
        self.start_of(self.day_of(ts))
    }

    pub fn monday_of(self, ts: i64) -> i32 {
        const THURSDAY: i32 = 3;
        let day = self.day_of(ts);
        day - (day + THURSDAY).rem_euclid(7)
    }

    /// The days that the span touches.
    pub fn whole_days(self, span: &Range<i64>) -> Range<i64> {
        self.midnight_before(span.start)..self.midnight_before(span.end - 1) + DAY_S
    }

    pub fn whole_weeks(self, span: &Range<i64>) -> Range<i64> {
        self.start_of(self.monday_of(span.start))..self.start_of(self.monday_of(span.end - 1) + 7)
    }

    /// Unix seconds from RFC 3339, or from a date, which means its start.
    pub fn moment(self, text: &str) -> Result<i64, String> {
        let is_date = text.len() == "2026-09-01".len();
        let (time, shift) = if is_date { (format!("{text}T00:00:00Z"), self.utc_offset_s) } else { (text.into(), 0) };
        let seconds = time.parse::<jiff::Timestamp>().ok().map(|time| time.as_second() - i64::from(shift));
        seconds.map(|seconds| seconds.clamp(TIME_RANGE.start, TIME_RANGE.end)).ok_or_else(|| {
            format!("{text:.40?} is neither a date like 2026-07-01 nor a time like 2026-07-01T08:00:00+07:00")
        })
    }
}

#[derive(Clone, Debug)]
pub struct Version {
    /// Counts from 1 within a file. A database numbers versions in the order of their publication.
    pub number: i32,
    /// The first version holds from the beginning.
    pub from: i64,
    pub rules: Rules,
    /// As a file gives them.
    pub values: Table,
    /// What each value rests on, by its dotted key.
    pub basis: Table,
    /// In the order of the set's class names.
    classes: Vec<Class>,
}

#[derive(Clone, Debug)]
struct Book {
    name: String,
    zone: Zone,
    /// Oldest first.
    versions: Vec<Version>,
    /// Of all versions, with `unknown` first.
    class_names: Vec<String>,
    longest_rest_s: i64,
    speed_zones: Arc<SpeedZones>,
    definition: String,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct RuleSet(Arc<Book>);

impl RuleSet {
    pub const DEFAULT: &str = "vn";

    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        Some(Self::parse(text).expect("built-in rule sets are tested"))
    }

    pub fn built_in_names() -> [&'static str; 3] {
        BUILT_IN.map(|(name, _)| name)
    }

    pub fn parse(text: &str) -> Result<Self, RuleError> {
        file::parse(text)
    }

    fn new(name: String, zone: Zone, mut versions: Vec<Version>, definition: String) -> Self {
        let mut class_names: Vec<_> = versions.iter().flat_map(|v| v.rules.class.keys().cloned()).collect();
        class_names.sort_by_key(|name| (name != UNKNOWN_CLASS, name.clone()));
        class_names.dedup();
        for Version { rules: Rules { class, .. }, classes, .. } in &mut versions {
            *classes = class_names.iter().map(|name| *class.get(name).unwrap_or(&class[UNKNOWN_CLASS])).collect();
        }
        let rests = versions.iter().flat_map(|version| &version.classes).map(|class| class.rest_s);
        let longest_rest_s = rests.max().expect("a set has a version and a class");
        Self(Arc::new(Book {
            name,
            zone,
            versions,
            class_names,
            longest_rest_s,
            speed_zones: Arc::default(),
            definition,
        }))
    }

    pub fn with_speed_zones(mut self, zones: Arc<SpeedZones>) -> Self {
        Arc::make_mut(&mut self.0).speed_zones = zones;
        self
    }

    /// Whether the two are clones of one set.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn zone(&self) -> Zone {
        self.0.zone
    }

    pub fn speed_zones(&self) -> &Arc<SpeedZones> {
        &self.0.speed_zones
    }

    /// After this long without driving, no version or class can continue a spell.
    pub fn longest_rest_s(&self) -> i64 {
        self.0.longest_rest_s
    }

    pub fn versions(&self) -> &[Version] {
        &self.0.versions
    }

    pub fn versions_mut(&mut self) -> &mut [Version] {
        &mut Arc::make_mut(&mut self.0).versions
    }

    pub fn at(&self, ts: i64) -> &Version {
        self.0.versions.iter().rfind(|version| version.from <= ts).unwrap_or(&self.0.versions[0])
    }

    /// The versions in force at some time of the span.
    pub fn during(&self, span: RangeInclusive<i64>) -> impl Iterator<Item = &Version> {
        let starts = self.at(*span.start()).from..=*span.end();
        self.0.versions.iter().filter(move |version| starts.contains(&version.from))
    }

    /// The set as a file that extends nothing, so that it keeps its meaning when a built-in set changes.
    pub fn definition(&self) -> &str {
        &self.0.definition
    }

    /// The times whose results may differ under `other`, or `None` if the two judge alike. Zones count too.
    pub fn differs_from(&self, other: &Self) -> Option<RangeInclusive<i64>> {
        // Stored states have closed their spells by the old figure.
        if self.zone() != other.zone() || self.longest_rest_s() != other.longest_rest_s() {
            return Some(TIME_RANGE.start..=TIME_RANGE.end);
        }
        let starts = self.versions().iter().chain(other.versions()).map(|version| version.from);
        let values = law::span_where(starts, |ts| self.at(ts).rules != other.at(ts).rules);
        // A day or a week is judged by the version at its start.
        let values = values.map(|span| *span.start()..=TIME_RANGE.end.min(span.end() + 7 * DAY_S));
        law::hull(values.into_iter().chain(self.speed_zones().differ_from(other.speed_zones())))
    }

    /// For a person: from each time on, the values and marks in which `other` differs. Empty once they agree again.
    pub fn changes_in(&self, other: &Self) -> Vec<(i64, Vec<String>)> {
        let starts: BTreeSet<_> = self.versions().iter().chain(other.versions()).map(|version| version.from).collect();
        let mut changes: Vec<_> =
            starts.into_iter().map(|from| (from, basis::changes(self.at(from), other.at(from)))).collect();
        changes.dedup_by(|later, earlier| later.1 == earlier.1);
        changes.into_iter().skip_while(|(_, lines)| lines.is_empty()).collect()
    }

    /// The class as this set spells it, which a file may do in any letter case and with spaces.
    pub fn class_named(&self, typed: &str) -> Result<&str, RuleError> {
        let wanted = typed.trim().replace([' ', '-'], "_");
        let names = &self.0.class_names;
        let found = names.iter().find(|name| *name == typed).or(names.iter().find(|n| n.eq_ignore_ascii_case(&wanted)));
        found.map(String::as_str).ok_or_else(|| {
            RuleError(format!("rule set {} has no class {typed:.40?}; it has {}", self.name(), names.join(", ")))
        })
    }

    /// What holds for a vehicle that has always been of this class.
    pub fn law(&self, class: &str) -> Result<Law, RuleError> {
        Ok(self.law_of(&[(TIME_RANGE.start, self.class_named(class)?.into())]))
    }

    pub fn unregistered_law(&self) -> Law {
        self.law_of(&[])
    }
}
