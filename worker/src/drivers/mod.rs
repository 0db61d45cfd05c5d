//! Judges the drivers whose spells have changed, from their stored stints on all vehicles.

mod job;
mod memory;

use std::collections::BTreeMap;

use anyhow::Result;
use wayfold_journey::{Duty, RuleSet, VehicleId};
use wayfold_service::config::Warnings;
use wayfold_service::metrics::METRICS;
use wayfold_service::now_ms;
use wayfold_store::{Frame, Lane, Store, Subject, Warning, WarningKind};

use self::job::{Job, touches};
pub use self::memory::Memory;

const TOUCHES_PER_ROUND: i64 = 2_000;

/// Returns whether the queue has more. A small round costs more for each driver, so the queue is then left to fill.
pub async fn judge_next(store: &Store, memory: &mut Memory, settings: Warnings) -> Result<bool> {
    let round = async |lane: &Lane| {
        let queued = lane.take_touches(TOUCHES_PER_ROUND).await?;
        if queued.is_empty() {
            return Ok(false);
        }
        let (rule_generation, rules) = lane.newest_law().await?;
        let mut by_driver = BTreeMap::<_, Vec<_>>::new();
        queued.iter().for_each(|queued| by_driver.entry(&queued.touch.driver).or_default().push(queued));
        let round = fastrand::i64(..);
        memory.begin_round(round, lane.begin_round(round).await?);
        by_driver.retain(|driver, queued| Job::new(driver, queued, memory.state_of(driver), &rules).is_some());
        let states = lane.driver_states(&by_driver.keys().copied().collect::<Vec<_>>()).await?;
        by_driver.keys().zip(&states).for_each(|(driver, state)| memory.note(driver, state));
        let jobs = by_driver
            .iter()
            .zip(states)
            .filter_map(|((driver, queued), state)| Job::new(driver, queued, state, &rules));
        let jobs: Vec<_> = jobs.collect();

        // Half-rewritten stints would withdraw a true violation, only for the next step to raise it again.
        let vehicles = jobs.iter().flat_map(|job| &job.state.vehicles).map(VehicleId::as_str);
        let unready = lane.half_refolded(&vehicles.collect::<Vec<_>>()).await?;
        let (deferred, mut jobs): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.state.vehicles.iter().any(|id| unready.contains(id.as_str())));
        let again: Vec<_> =
            deferred.iter().flat_map(|job| &by_driver[job.driver]).map(|q| (&q.vehicle, &q.touch)).collect();
        lane.queue_drivers(&again).await?;
        // Another round must know of these vehicles, to wait for them too.
        write_states(lane, memory, &deferred).await?;

        METRICS.worker_drivers.add(jobs.len() as u64, &[]);
        while !jobs.is_empty() {
            jobs = judge(lane, memory, jobs, (rule_generation, &rules), settings).await?;
        }
        Ok(queued.len() as i64 >= TOUCHES_PER_ROUND && again.len() * 2 < queued.len())
    };
    Ok(store.lane().await?.transaction(Frame::JUDGE, round).await?)
}

async fn write_states(lane: &Lane, memory: &mut Memory, jobs: &[Job<'_>]) -> wayfold_store::Result<()> {
    jobs.iter().for_each(|job| memory.note(job.driver, &job.state));
    let changed: Vec<_> =
        jobs.iter().filter(|job| job.state != job.stored_state).map(|job| (job.driver, &job.state)).collect();
    for (driver, _) in changed.iter().filter(|(_, state)| state.is_no_person()) {
        tracing::warn!(driver = driver.as_str(), "this card has been in too many vehicles, and is no longer judged");
    }
    if changed.is_empty() { Ok(()) } else { lane.write_driver_states(&changed).await }
}

/// Returns the jobs that need a wider window.
async fn judge<'a>(
    lane: &Lane,
    memory: &mut Memory,
    jobs: Vec<Job<'a>>,
    (rule_generation, rules): (i32, &RuleSet),
    settings: Warnings,
) -> wayfold_store::Result<Vec<Job<'a>>> {
    let wanted: Vec<_> = jobs.iter().map(|job| (job.driver, job.state.vehicles.as_slice(), job.window())).collect();
    let drives = lane.drives(&wanted).await?;
    let spans: Vec<_> = jobs.iter().map(|job| (Subject::Driver(job.driver), job.terms.clone())).collect();
    let (recorded, edge) = (lane.recorded(&spans).await?, lane.kept_from().await?);

    let (mut done, mut widened, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for ((mut job, drives), recorded) in jobs.into_iter().zip(&drives).zip(recorded) {
        let duty = Duty::of(job.driver, drives, rules);
        let Some(changes) = job.changes(&duty, recorded, rules, edge) else {
            widened.push(job.widened());
            continue;
        };
        // A single spell is its processor's to warn of.
        let going =
            duty.chains.last().filter(|chain| chain.joins_spells && chain.open && touches(&chain.span, &job.touched));
        let due = going.filter(|chain| settings.rest_is_due(chain.driving_s, chain.span.end, rules, now_ms() / 1000));
        warnings.extend(due.map(|chain| Warning {
            kind: WarningKind::RestDue { driving_s: chain.driving_s },
            vehicle: None,
            driver: Some(job.driver.clone()),
            since: chain.span.start,
        }));
        job.note_lone_spell(drives, rules);
        done.push((changes, job));
    }
    let verdicts = done.iter().map(|(changes, job)| (Subject::Driver(job.driver), changes.as_slice(), job.cause));
    lane.write_violations(rules, rule_generation, verdicts).await?;
    lane.write_warnings(&warnings).await?;
    write_states(lane, memory, &done.into_iter().map(|(_, job)| job).collect::<Vec<_>>()).await?;
    Ok(widened)
}
