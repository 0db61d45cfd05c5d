//! Warnings that a vehicle's memory gives: a rest that is due, silence, a dead feed, and a day without a valid message.

use foldhash::HashMap;
use wayfold_journey::DAY_S;
use wayfold_protocols::Origin;
use wayfold_store::{Warning, WarningKind};

use super::{Partition, Vehicle};

/// After this a vehicle is taken to be off the road.
const DAYS_OF_DAILY_WARNINGS: i64 = 30;

/// Throughout this time gateways could take events, and the partition has committed all that they took.
#[derive(Clone, Copy, Debug)]
pub struct Listening {
    pub since: i64,
    pub until: i64,
}

/// For each provider, the last span in which its feed was alive.
pub type Feeds = HashMap<String, Listening>;

impl Partition {
    pub(super) fn rest_warning(&mut self, place: u32, now: i64) -> Option<Warning> {
        let Vehicle { state, warned_spell, .. } = &mut self.vehicles[place as usize];
        let spell = state.ledger.fold().open_spell()?;
        let is_due = self.policy.warnings.rest_is_due(spell.driving_s, spell.end, &self.rules, now);
        (is_due && std::mem::replace(warned_spell, spell.start) != spell.start).then(|| Warning {
            kind: WarningKind::RestDue { driving_s: spell.driving_s },
            vehicle: Some(state.id.clone()),
            driver: spell.driver.clone(),
            since: spell.start,
        })
    }

    /// What has come to pass since `judged_until`, which moves on. After an outage of ours, vehicles first get as
    /// long to be heard again as makes a silence.
    pub fn silence_warnings(
        &self,
        listening: Listening,
        feeds: &Feeds,
        judged_until: &mut Option<i64>,
    ) -> Vec<Warning> {
        let silence_s = self.policy.warnings.silence.as_secs() as i64;
        if listening.until - listening.since < silence_s || *judged_until >= Some(listening.until) {
            return Vec::new();
        }
        let after = judged_until.replace(listening.until).unwrap_or(listening.since);
        let midnight = self.rules.zone().midnight_before(listening.until);
        let yesterday = (midnight > after).then_some(midnight - DAY_S);
        let (dead_feed_s, newly_past) = (self.policy.warnings.dead_feed_s(), after + 1..=listening.until);
        // One partition speaks for all.
        let died =
            feeds.iter().filter(|(_, feed)| self.number == 0 && newly_past.contains(&(feed.until + dead_feed_s)));
        let alert = |(provider, feed): (&String, &Listening)| {
            Warning::of(WarningKind::FeedSilence { provider: provider.clone() }, feed.until)
        };
        let mut warnings: Vec<_> = died.map(alert).collect();
        for Vehicle { state, heard_at, .. } in self.vehicles.iter() {
            // A vehicle of which only history has been sent was never there to fall silent.
            let Some(newest) = state.ledger.newest().filter(|e| e.received_at - e.ts < silence_s.max(DAY_S / 24))
            else {
                continue;
            };
            let heard_at = newest.received_at.max(*heard_at);
            let mut warn =
                |kind, since| warnings.push(Warning { kind, vehicle: Some(state.id.clone()), driver: None, since });
            // The vehicles of a dead feed are not silent, and when it is back they get as long to be heard again.
            let feed = || feeds.get(Origin::of(newest.source.as_str()).provider?);
            let is_newly_silent = |feed: &Listening| {
                feed.until + dead_feed_s > listening.until
                    && newly_past.contains(&(heard_at.max(feed.since) + silence_s))
            };
            let silent_from = heard_at + silence_s;
            if silent_from <= listening.until && feed().map_or(silent_from > after, is_newly_silent) {
                warn(WarningKind::Silence, newest.ts);
            }
            let last_valid = || state.ledger.fold().last_fix().map(|fix| fix.ts);
            if let Some(day) =
                yesterday.filter(|day| heard_at > day - DAYS_OF_DAILY_WARNINGS * DAY_S && last_valid() < Some(*day))
                && !self.quarantined.contains(&state.id)
            {
                warn(WarningKind::NoValidData, day);
            }
        }
        warnings
    }
}
