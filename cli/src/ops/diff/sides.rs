//! Where the two sides' trips and violations come from.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::task::block_in_place;
use wayfold_input::registry::Kind;
use wayfold_input::results::{Item, Reported, read_csv};
use wayfold_journey::{Driver, Duty, Outcome, RuleSet, VehicleId, Zone};
use wayfold_store::{Frame, Lane, Page};

use crate::output::Ticker;
use crate::{files, rejudge};

const ROWS_PER_STATEMENT: usize = 10_000;

/// Ours, and theirs.
pub type Both = [Vec<Item>; 2];

pub struct Sides {
    pub ours: Lane,
    pub theirs: Theirs,
}

pub enum Theirs {
    Deployment(Box<Lane>),
    /// Our events are judged by both.
    Rules([RuleSet; 2]),
    /// It has been loaded into our session.
    File,
}

fn items(outcomes: &[Outcome]) -> Vec<Item> {
    outcomes.iter().filter_map(Item::of).collect()
}

async fn stored(lane: &mut Lane, of: Kind, ids: &[String], span: &RangeInclusive<i64>) -> Result<Vec<Vec<Item>>> {
    let read = async |lane: &Lane| lane.spells_and_violations(of, ids, span).await;
    Ok(lane.transaction(Frame::SCAN, read).await?.iter().map(|outcomes| items(outcomes)).collect())
}

/// Folds the driver's vehicles once more, since keeping all drivers' stints would take memory without bound.
async fn rejudge_driver(lane: &mut Lane, id: &str, sets: [&RuleSet; 2], span: &RangeInclusive<i64>) -> Result<Both> {
    let driver = Driver::new(id)?.context("a stored driver has no id")?;
    let state = lane.transaction(Frame::READ, async |lane| lane.driver_states(&[&driver]).await).await?.remove(0);
    let mut drives = [Vec::new(), Vec::new()];
    for vehicle in state.vehicles.iter().filter(|_| !state.is_no_person()) {
        for (drives, outcomes) in drives.iter_mut().zip(rejudge::outcomes(lane, vehicle, sets, span).await?) {
            let all = outcomes.iter().filter_map(|outcome| outcome.drive_in(vehicle));
            drives.extend(all.filter(|drive| drive.stint.driver == driver));
        }
    }
    let violations = |side: usize| Duty::of(&driver, &drives[side], sets[side]).violations().into_iter();
    Ok([0, 1].map(|side| items(&violations(side).map(Outcome::Violation).collect::<Vec<_>>())))
}

/// Keeps the rows that touch the span.
pub async fn load_file(lane: &mut Lane, path: &Path, local: Option<Zone>, span: &RangeInclusive<i64>) -> Result<()> {
    lane.begin_reported().await?;
    let (file, mut rows, mut stored) = (files::open(path)?, Vec::new(), Ok(()));
    let (mut read, mut ticker) = (0_u64, Ticker::start());
    let take = |row: Reported| {
        read += 1;
        if stored.is_ok() && row.item.start <= *span.end() && row.item.end >= *span.start() {
            rows.push(row);
        }
        if rows.len() == ROWS_PER_STATEMENT {
            ticker.tell(format_args!("reading: {read} rows"));
            stored = Handle::current().block_on(lane.add_reported(&std::mem::take(&mut rows)));
        }
    };
    let notes = block_in_place(|| read_csv(file, local, take)).with_context(|| path.display().to_string())?;
    stored?;
    files::note_unknown(&notes.ignored_columns, path, true)?;
    lane.add_reported(&rows).await?;
    Ok(lane.finish_reported().await?)
}

impl Sides {
    /// Those that either side knows.
    pub async fn ids(&mut self, page: &Page<'_>) -> Result<Vec<String>> {
        let mut ids = BTreeSet::from_iter(self.ours.known_ids(page).await?);
        match &mut self.theirs {
            Theirs::Deployment(lane) => ids.extend(lane.known_ids(page).await?),
            Theirs::File => ids.extend(self.ours.reported_ids(page).await?),
            Theirs::Rules(_) => {}
        }
        Ok(ids.into_iter().take(page.limit as usize).collect())
    }

    /// For each id, at least all that touches the span.
    pub async fn items(&mut self, of: Kind, ids: &[String], span: &RangeInclusive<i64>) -> Result<Vec<Both>> {
        let theirs = match &mut self.theirs {
            Theirs::Deployment(lane) => stored(lane, of, ids, span).await?,
            Theirs::File => self.ours.reported(of, ids).await?,
            Theirs::Rules(sets) => {
                let (lane, sets, mut all) = (&mut self.ours, sets.each_ref(), Vec::new());
                for id in ids {
                    all.push(match of {
                        Kind::Drivers => rejudge_driver(lane, id, sets, span).await?,
                        _ => rejudge::outcomes(lane, &VehicleId::new(id)?, sets, span).await?.map(|all| items(&all)),
                    });
                }
                return Ok(all);
            }
        };
        Ok(stored(&mut self.ours, of, ids, span).await?.into_iter().zip(theirs).map(Into::into).collect())
    }

    /// How many of these vehicles wait for a correction on either side.
    pub async fn recomputing(&mut self, vehicles: &[String]) -> Result<usize> {
        let mut waiting = BTreeSet::from_iter(self.ours.recomputing_among(vehicles).await?);
        if let Theirs::Deployment(lane) = &mut self.theirs {
            waiting.extend(lane.recomputing_among(vehicles).await?);
        }
        Ok(waiting.len())
    }

    /// From when both have all their history.
    pub async fn kept_from(&self) -> Result<i64> {
        let theirs = if let Theirs::Deployment(lane) = &self.theirs { lane.kept_from().await? } else { 0 };
        Ok(self.ours.kept_from().await?.max(theirs))
    }
}
