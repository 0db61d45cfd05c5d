//! Brings the gateways' reports from their topic into the database.

use std::collections::BTreeMap;

use anyhow::Result;
use wayfold_input::registry::Kind;
use wayfold_journey::RuleSet;
use wayfold_service::kafka::Tail;
use wayfold_service::report::{Dated, Report, Stranger};
use wayfold_store::{Hour, Round, Store, Warning, WarningKind};

const REPORTS_PER_ROUND: usize = 5_000;
const HOUR_S: i64 = 3600;

/// The attributes that were last given to each id, and when; by kind, source and provider. Vehicles come before their
/// devices.
type Registrations = BTreeMap<(Kind, String, Option<String>), (i64, BTreeMap<String, BTreeMap<String, String>>)>;

/// Returns whether the topic has more.
pub async fn apply_next(store: &Store, tail: &mut Tail) -> Result<bool> {
    let from = store.lane().await?.report_cursor().await?;
    let records = tail.take(from, REPORTS_PER_ROUND)?;
    let Some(&(last, _)) = records.last() else { return Ok(false) };
    let reports = records.iter().filter_map(|(_, bytes)| Report::decode(bytes).transpose()).collect::<Result<_>>()?;
    let (round, registrations) = sum_up(reports, &store.setup().await?.rules);
    let mut lane = store.lane().await?;
    // Before the cursor moves, since a repeat does no harm.
    for ((kind, source, provider), (at, said)) in &registrations {
        lane.hear_registrations((source, provider.as_deref()), *kind, said, *at).await?;
    }
    lane.apply_reports(from..last + 1, round).await?;
    Ok(records.len() == REPORTS_PER_ROUND)
}

fn sum_up(reports: Vec<Dated>, rules: &RuleSet) -> (Round, Registrations) {
    let (mut round, mut registrations) = (Round::default(), Registrations::new());
    for Dated { at, report, .. } in reports {
        match report {
            Report::Unregistered(stranger) => {
                let earlier = round.strangers.remove(&stranger.device);
                let (attempts, first) = earlier.map_or((0, at), |(earlier, first, _)| (earlier.attempts, first));
                let stranger = Stranger { attempts: attempts + stranger.attempts, ..stranger };
                round.strangers.insert(stranger.device.clone(), (stranger, first, at));
            }
            Report::Clock { device, hours_ahead, offset_s } => {
                let kind = WarningKind::ClockOffset { device, hours_ahead, offset_s };
                round.warnings.push(Warning::of(kind, rules.zone().midnight_before(at)));
            }
            Report::Figures { provider, figures } => {
                let hour = Hour { last_heard_at: (figures.accepted > 0).then_some(at), figures };
                round.hours.entry((at - at % HOUR_S, provider)).or_default().add(&hour);
            }
            Report::Registration { source, provider, mut entry } => {
                entry.attributes.retain(|name, value| name != "class" || rules.class_named(value).is_ok());
                let sent_by = provider.clone().filter(|_| entry.kind == Kind::Vehicles);
                entry.attributes.extend(sent_by.map(|provider| ("provider_id".into(), provider)));
                let (last_at, said) = registrations.entry((entry.kind, source, provider)).or_default();
                *last_at = at;
                said.insert(entry.id, entry.attributes);
            }
        }
    }
    (round, registrations)
}
