//! Stored events, judged by two rule sets.

use std::ops::RangeInclusive;

use anyhow::Result;
use wayfold_journey::{DAY_S, Outcome, RuleSet, TIME_RANGE, VehicleId};
use wayfold_store::{Frame, Lane};

/// A driver's week is judged whole.
const MARGIN_S: i64 = 8 * DAY_S;

/// What each set makes of the vehicle's events in and around the span.
pub async fn outcomes(
    lane: &mut Lane,
    id: &VehicleId,
    sets: [&RuleSet; 2],
    span: &RangeInclusive<i64>,
) -> Result<[Vec<Outcome>; 2]> {
    let wide = (span.start() - MARGIN_S).max(TIME_RANGE.start)..=(span.end() + MARGIN_S).min(TIME_RANGE.end);
    let read = async |lane: &Lane| {
        let Some(reading) = lane.read(id, sets[0]).await? else { return Ok(None) };
        let reading = reading.caught_up()?;
        Ok(lane.excerpt(&reading, wide, usize::MAX).await?.zip(Some(reading.law.classes())))
    };
    let Some((excerpt, classes)) = lane.transaction(Frame::SCAN, read).await? else { return Ok(Default::default()) };
    Ok(sets.map(|rules| excerpt.outcomes(&rules.law_of(&classes))))
}
