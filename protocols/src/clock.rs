//! From the reading of a sender's clock to an event's time and vehicle. Gateways and processors both go by this.

use std::time::Duration;

use serde::Deserialize;
use wayfold_journey::{DAY_S, Event, Inadmissible, VehicleId, admit};

const GPS_ROLLOVER_S: i64 = 1024 * 7 * DAY_S;
const HOUR_S: i64 = 3600;
/// The time that the law gives a live fix to arrive.
pub const LIVE_S: i64 = 120;
const LEAST_FIXES: u8 = 3;
const LEAST_WATCH_S: i64 = 10;

/// What the registry says of a device, a provider or a vehicle for a time. The SQL function `access_record` makes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Binding {
    pub from: i64,
    pub until: i64,
    /// A device's vehicle, or a vehicle's provider.
    pub id: Option<VehicleId>,
    /// How far the clock is ahead of UTC.
    pub offset_s: Option<i32>,
    pub terminal_id: Option<VehicleId>,
    pub events_per_s: Option<u32>,
}

impl Binding {
    pub fn holds_at(&self, ts: i64) -> bool {
        (self.from..self.until).contains(&ts)
    }
}

/// Sets the event's time from the reading of its clock, whatever it was set to before, and gives the binding that
/// holds then. The time may still be inadmissible.
pub fn set_time<'a>(
    event: &mut Event,
    bindings: &'a [Binding],
    usual_offset_s: i32,
    retention: Duration,
) -> Option<&'a Binding> {
    let (reading, received_at) = (event.clock_reading(), event.received_at);
    let verdict = |ts| admit(&Event { ts, received_at, ..Event::default() }, retention);
    // Within a day, since the offset is yet to come.
    let is_expired = |ts| matches!(verdict(ts + DAY_S), Err(Inadmissible::Expired(_)));
    let repaired = reading + GPS_ROLLOVER_S;
    let has_rolled_over = is_expired(reading) && !is_expired(repaired) && repaired < received_at + DAY_S;
    let time_by = |binding: Option<&Binding>| {
        let offset_s = binding.and_then(|binding| binding.offset_s).unwrap_or(usual_offset_s);
        (if has_rolled_over { repaired } else { reading }) - i64::from(offset_s)
    };
    // A clock that was set back shows some readings twice. The later meaning counts unless it is still to come.
    let mut holding = bindings.iter().filter(|&binding| binding.holds_at(time_by(Some(binding))));
    let binding = holding.clone().rfind(|&binding| verdict(time_by(Some(binding))).is_ok()).or_else(|| holding.next());
    event.ts = time_by(binding);
    event.clock_shift_s = (event.ts - reading) as i32;
    binding
}

/// How far the clock was taken to be ahead of UTC.
pub fn offset_s(event: &Event) -> i32 {
    let shift_s = i64::from(event.clock_shift_s);
    (if shift_s > DAY_S { GPS_ROLLOVER_S - shift_s } else { -shift_s }) as i32
}

/// Notices a device whose fixes sit whole hours from their receipt. A backlog passes such times too, but does not
/// keep pace with our clock.
#[derive(Debug, Default)]
pub struct Watch {
    hours_ahead: i64,
    /// The time and receipt of the first fix that was so far off.
    first: (i64, i64),
    fixes: u8,
}

impl Watch {
    /// Takes the newest of the fixes that came together. Gives the hours by which the device is ahead, once it is sure.
    pub fn note(&mut self, ts: i64, received_at: i64) -> Option<i64> {
        let hours = (ts - received_at + HOUR_S / 2).div_euclid(HOUR_S);
        let is_whole = (1..24).contains(&hours.abs()) && (ts - received_at - hours * HOUR_S).abs() <= LIVE_S;
        let hours = if is_whole { hours } else { 0 };
        if hours != self.hours_ahead {
            *self = Self { hours_ahead: hours, first: (ts, received_at), fixes: 0 };
        }
        self.fixes = self.fixes.saturating_add(1);
        let (lived_s, watched_s) = (ts - self.first.0, received_at - self.first.1);
        let keeps_pace = watched_s >= LEAST_WATCH_S && (lived_s - watched_s).abs() <= watched_s / 4;
        (is_whole && self.fixes >= LEAST_FIXES && keeps_pace).then_some(hours)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 1_800_000_000;

    fn timed(reading: i64, received_at: i64, bindings: &[Binding]) -> (i64, Option<usize>) {
        let mut event = Event { ts: reading, received_at, ..Event::default() };
        let mut set = || set_time(&mut event, bindings, 0, Duration::from_secs(400 * DAY_S as u64));
        let (first, again) = (set(), set());
        assert_eq!((first, event.clock_reading()), (again, reading));
        (event.ts, bindings.iter().position(|binding| Some(binding) == first))
    }

    fn offset(from: i64, until: i64, hours: i32) -> Binding {
        Binding { from, until, offset_s: Some(hours * 3600), ..Binding::default() }
    }

    #[test]
    fn a_rollover_is_repaired_only_where_that_gives_a_time_that_could_be() {
        assert_eq!(timed(NOW - GPS_ROLLOVER_S - 50, NOW, &[]).0, NOW - 50);
        assert_eq!(timed(NOW - GPS_ROLLOVER_S + 7 * HOUR_S, NOW, &[offset(NOW - 9, i64::MAX, 7)]), (NOW, Some(0)));
        for reading in [NOW - GPS_ROLLOVER_S + 2 * DAY_S, NOW - GPS_ROLLOVER_S - 402 * DAY_S, NOW - 500 * DAY_S, 0] {
            assert_eq!(timed(reading, NOW, &[]).0, reading);
        }
    }

    #[test]
    fn live_fixes_go_by_the_right_entry_on_both_sides_of_a_clock_being_set_back() {
        let bindings = [offset(0, NOW, 7), offset(NOW, i64::MAX, 0)];
        assert_eq!(timed(NOW + HOUR_S, NOW - 6 * HOUR_S, &bindings), (NOW - 6 * HOUR_S, Some(0)));
        assert_eq!(timed(NOW + HOUR_S, NOW + HOUR_S, &bindings), (NOW + HOUR_S, Some(1)));
        assert_eq!(timed(NOW - 5, NOW, &bindings[1..]), (NOW - 5, None));
    }

    #[test]
    fn a_clock_that_is_hours_off_is_told_from_a_backlog_and_from_a_slow_link() {
        let flags = |step_s: i64, receipt_step_s: i64, ahead_s: i64| {
            let mut watch = Watch::default();
            (0..500).find_map(|n| watch.note(NOW + ahead_s + n * step_s, NOW + n * receipt_step_s))
        };
        assert_eq!([7 * HOUR_S - 3, -HOUR_S - 40].map(|ahead_s| flags(30, 30, ahead_s)), [Some(7), Some(-1)]);
        assert_eq!([0, -100, -HOUR_S / 2, 3 * DAY_S].map(|ahead_s| flags(30, 30, ahead_s)), [None; 4]);
        assert_eq!([0, 1, 5].map(|receipt_step_s| flags(30, receipt_step_s, -3 * HOUR_S)), [None; 3]);
    }
}
