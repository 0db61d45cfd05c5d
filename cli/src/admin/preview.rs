//! What new rules or zones would alter: their values, the times that they touch, and a sample's verdicts.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::Result;
use wayfold_journey::{Drive, Driver, Duty, Outcome, RuleSet, TIME_RANGE, Utc, VehicleId, Violation};
use wayfold_store::{Frame, Lane, Store, Subject};

use super::{Ticker, say};
use crate::check::table::finding;
use crate::rejudge;

const EXAMPLES: usize = 10;

#[derive(Default)]
struct Alterations {
    /// By the kind of violation, and what would become of it.
    counts: BTreeMap<(&'static str, &'static str), usize>,
    examples: Vec<String>,
}

impl Alterations {
    fn add(&mut self, subject: Subject<'_>, [old, new]: [Vec<Violation>; 2], rules: &RuleSet) {
        let meets = |all: &[Violation], one: &Violation| all.iter().any(|other| other.overlaps(one));
        let gone = old.iter().filter(|violation| !meets(&new, violation)).map(|violation| (violation, "withdrawn"));
        let changed = new.iter().filter(|violation| !old.contains(violation));
        for (violation, fate) in gone.chain(changed.map(|v| (v, if meets(&old, v) { "revised" } else { "raised" }))) {
            *self.counts.entry((violation.kind().name(), fate)).or_default() += 1;
            if self.examples.len() < EXAMPLES {
                self.examples
                    .push(format!("{fate:<9}  {subject}  {}", finding(&violation.clone().into(), rules.zone())));
            }
        }
    }
}

pub async fn show(store: &Store, old: &RuleSet, new: &RuleSet, sample: i64) -> Result<()> {
    let time = |ts| match ts {
        ts if ts <= TIME_RANGE.start => "the beginning".into(),
        ts if ts >= TIME_RANGE.end => "now".into(),
        ts => Utc(ts).to_string(),
    };
    for (from, changes) in old.changes_in(new) {
        let lines = if changes.is_empty() { "as before".into() } else { changes.join("\n  ") };
        say(format_args!("From {}:\n  {lines}", time(from)))?;
    }
    let Some(span) = old.differs_from(new) else { return say("No result changes.") };
    let mut lane = store.lane().await?;
    let (all, ids) =
        lane.transaction(Frame::SCAN, async |lane| lane.sample_vehicles(*span.start(), sample).await).await?;
    say(format_args!("It recomputes up to {all} vehicles, from {} until {}.", time(*span.start()), time(*span.end())))?;

    let Alterations { counts, examples } = judge(&mut lane, &ids, [old, new], &span).await?;
    let whose = if ids.len() as i64 == all { "all of them".into() } else { format!("a sample of {}", ids.len()) };
    say(format_args!(
        "Violations of {whose} and their drivers:{}",
        if counts.is_empty() { " none changes." } else { "" }
    ))?;
    counts.iter().try_for_each(|((kind, fate), count)| say(format_args!("  {count:>7} {kind} {fate}")))?;
    if !examples.is_empty() {
        say(format_args!("Such as, in local time:\n  {}", examples.join("\n  ")))?;
    }
    Ok(())
}

async fn judge(
    lane: &mut Lane,
    ids: &[VehicleId],
    sets: [&RuleSet; 2],
    span: &RangeInclusive<i64>,
) -> Result<Alterations> {
    let (mut alterations, mut drives, mut ticker) =
        (Alterations::default(), BTreeMap::<Driver, [Vec<Drive>; 2]>::new(), Ticker::start());
    for (done, id) in ids.iter().enumerate() {
        ticker.tell(format_args!("judging the sample: {done} of {} vehicles", ids.len()));
        let outcomes = rejudge::outcomes(lane, id, sets, span).await?;
        for (side, outcomes) in outcomes.iter().enumerate() {
            for drive in outcomes.iter().filter_map(|outcome| outcome.drive_in(id)) {
                drives.entry(drive.stint.driver.clone()).or_default()[side].push(drive);
            }
        }
        let violations = outcomes.map(|all| all.iter().filter_map(Outcome::violation).cloned().collect());
        alterations.add(Subject::Vehicle(id), violations, sets[1]);
    }
    for (driver, drives) in &drives {
        let violations = [0, 1].map(|side| Duty::of(driver, &drives[side], sets[side]).violations());
        alterations.add(Subject::Driver(driver), violations, sets[1]);
    }
    Ok(alterations)
}
