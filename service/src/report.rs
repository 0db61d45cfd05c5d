//! What gateways have to tell the database. They have none, so it goes through a topic to a worker.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wayfold_protocols::clock::LIVE_S;
use wayfold_protocols::feed::Registration;

const FORMAT_VERSION: u32 = 1;
const DAY_S: i64 = 86_400;

#[derive(Debug, Serialize, Deserialize)]
pub struct Dated<R = Report> {
    format_version: u32,
    /// Unix seconds.
    pub at: i64,
    pub report: R,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Unregistered(Stranger),
    /// The device's live fixes sit whole hours from their receipt, and this offset would put them right.
    Clock {
        device: String,
        hours_ahead: i64,
        offset_s: i32,
    },
    /// Since this gateway's last report on the provider.
    Figures {
        provider: String,
        figures: Figures,
    },
    /// `provider` is set if the sender may speak only for that one.
    Registration {
        source: String,
        provider: Option<String>,
        entry: Registration,
    },
}

/// A device that was refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct Stranger {
    pub device: String,
    pub protocol: String,
    pub address: String,
    pub attempts: i64,
}

impl Report {
    pub fn encode(&self, at: i64) -> Vec<u8> {
        serde_json::to_vec(&Dated { format_version: FORMAT_VERSION, at, report: self }).expect("it has no odd keys")
    }

    /// `None` for what is not a report. One from a newer build is an error, so that it waits for a newer worker.
    pub fn decode(bytes: &[u8]) -> anyhow::Result<Option<Dated>> {
        let version = serde_json::from_slice::<Dated<serde::de::IgnoredAny>>(bytes).map_or(0, |any| any.format_version);
        anyhow::ensure!(version <= FORMAT_VERSION, "a gateway's report has version {version}; use a newer Wayfold");
        Ok(serde_json::from_slice(bytes).ok())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Figures {
    pub accepted: u64,
    pub rejected: u64,
    /// Of the accepted ones, those that came within the legal time.
    pub on_time: u64,
    /// Requests that were over the quota.
    pub throttled: u64,
    /// Whether it was free to send for vehicles that are not registered to it.
    pub any_vehicle: bool,
    /// How many came so many seconds after their own time, in rounded steps. Rejected ones count too.
    delays: BTreeMap<i64, u64>,
}

impl Figures {
    pub fn note_delay(&mut self, delay_s: i64, is_accepted: bool) {
        self.on_time += u64::from(is_accepted && delay_s <= LIVE_S);
        let step = [(10, 1), (60, 10), (600, 60), (3000, 600)].into_iter().find(|&(below, _)| delay_s.abs() < below);
        let step = step.map_or(3600, |(_, step)| step);
        *self.delays.entry((delay_s.clamp(-DAY_S, DAY_S) + step / 2).div_euclid(step) * step).or_default() += 1;
    }

    pub fn add(&mut self, more: &Self) {
        self.accepted += more.accepted;
        self.rejected += more.rejected;
        self.on_time += more.on_time;
        self.throttled += more.throttled;
        self.any_vehicle |= more.any_vehicle;
        more.delays.iter().for_each(|(&delay_s, count)| *self.delays.entry(delay_s).or_default() += count);
    }

    /// How far the clock seems ahead of ours, going by the quickest tenth: backlogs and a few bad devices leave it alone.
    pub fn clock_skew_s(&self) -> Option<i64> {
        let (total, mut quicker) = (self.delays.values().sum::<u64>(), 0);
        let reaches_a_tenth = |&(_, count): &(&i64, &u64)| {
            quicker += count;
            quicker * 10 >= total
        };
        self.delays.iter().find(reaches_a_tenth).map(|(delay_s, _)| -delay_s)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skew_is_that_of_the_live_traffic_and_survives_a_report() {
        let mut figures = Figures::default();
        let delays = [(-90_000, 5), (-7 * 3600 + 40, 300), (120, 1), (121, 1), (200_000, 700)];
        delays
            .into_iter()
            .for_each(|(delay_s, count)| (0..count).for_each(|_| figures.note_delay(delay_s, delay_s > 0)));
        let report = Report::Figures { provider: "P".into(), figures }.encode(9);
        let Some(Dated { at: 9, report: Report::Figures { figures, .. }, .. }) = Report::decode(&report).unwrap()
        else {
            panic!()
        };
        assert_eq!((figures.clock_skew_s(), figures.on_time), (Some(7 * 3600), 1));
        assert!(Report::decode(b"?").unwrap().is_none());
        assert!(Report::decode(br#"{"format_version": 2, "at": 1, "report": 1}"#).is_err());
    }
}
