//! The edge of retention. History before it may be gone, so no result that rests on it may change.

use std::time::Duration;

use crate::{DAY_S, Event, Request, RuleSet, Violation, ViolationKind, Zone};

/// An event that a gateway has only just admitted still has to reach its vehicle's owner.
const GRACE_S: i64 = DAY_S;

impl Zone {
    /// The start of a week, since a driver's week is judged whole. It spares all from `needed_from` on.
    pub fn edge_of_retention(self, now: i64, retention: Duration, needed_from: Option<i64>) -> i64 {
        let oldest = now.saturating_sub_unsigned(retention.as_secs()).max(0) - GRACE_S;
        self.start_of(self.monday_of(needed_from.map_or(oldest, |needed| needed.min(oldest)))).max(0)
    }
}

impl Request {
    /// What is left to do from the edge on, and the events before it, which have nothing to be merged with.
    pub fn cut_at(mut self, edge: i64) -> (Option<Self>, Vec<Event>) {
        if self.events.is_empty() {
            let remains = self.until >= edge || self.rewritten_until.is_some();
            let rest = Self { from: self.from.max(edge), until: self.until.max(edge), ..self };
            return (remains.then_some(rest), Vec::new());
        }
        let kept = self.events.split_off(self.events.partition_point(|event| event.ts < edge));
        ((!kept.is_empty()).then(|| Self::merge(self.cause, kept)), self.events)
    }
}

impl Violation {
    /// Of a driver's violation: whether stints that ended before the edge could be part of it.
    pub fn may_rest_on_expired(&self, edge: i64, rules: &RuleSet) -> bool {
        let is_term = matches!(self.kind(), ViolationKind::DailyDriving | ViolationKind::WeeklyDriving);
        edge > 0 && self.start < edge + if is_term { 0 } else { rules.longest_rest_s() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cause;

    #[test]
    fn the_edge_is_a_monday_at_least_a_day_before_all_that_is_admitted_or_needed() {
        let (zone, ten_days) = (Zone { utc_offset_s: 25_200 }, Duration::from_secs(10 * DAY_S as u64));
        let at = |text| zone.moment(text).unwrap();
        assert_eq!(zone.edge_of_retention(at("2026-09-18"), ten_days, None), at("2026-09-07"));
        assert_eq!(zone.edge_of_retention(at("2026-09-18") - 1, ten_days, None), at("2026-08-31"));
        assert_eq!(zone.edge_of_retention(at("2026-09-18"), ten_days, Some(at("2026-08-30"))), at("2026-08-24"));
        assert_eq!(zone.edge_of_retention(at("2026-09-18"), Duration::MAX, None), 0);
    }

    #[test]
    fn a_request_keeps_only_its_part_from_the_edge_on() {
        let events = |times: &[i64]| times.iter().map(|&ts| Event { ts, ..Event::default() }).collect::<Vec<_>>();
        let (merge, recompute) =
            (|times| Request::merge(Cause::LateData, events(times)), |span| Request::recompute(Cause::Replay, span));
        assert_eq!(merge(&[9, 10, 11]).cut_at(10), (Some(merge(&[10, 11])), events(&[9])));
        assert_eq!(merge(&[9]).cut_at(10), (None, events(&[9])));
        assert_eq!(recompute(0..=20).cut_at(10).0, Some(recompute(10..=20)));
        assert_eq!(recompute(0..=9).cut_at(10).0, None);
        let begun = |span| Request { rewritten_until: Some(4), ..recompute(span) };
        assert_eq!(begun(5..=5).cut_at(10).0, Some(begun(10..=10)));
    }
}
