//! The stretch of time that a request asks for.

use std::ops::Range;

use serde::Deserialize;
use wayfold_input::parse_time;
use wayfold_journey::Zone;
use wayfold_service::now_ms;

use crate::refusal::bad_request;

const MAX_DAYS: i64 = 62;
const MAX_S: i64 = MAX_DAYS * 86_400;
/// An event may be this far ahead of the clock, and an open range should show it.
const AHEAD_S: i64 = 601;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Bounds {
    pub fn range(&self, zone: Zone) -> crate::Result<Range<i64>> {
        self.range_at(zone, now_ms() / 1000).map_err(bad_request)
    }

    /// A missing bound lies as far from the other as is allowed. Without either, the range ends now.
    fn range_at(&self, zone: Zone, now: i64) -> Result<Range<i64>, String> {
        let bound = |name: &str, text: &Option<String>| {
            text.as_deref().map(|text| moment(text, zone).map_err(|cause| format!("{name} {cause}"))).transpose()
        };
        let (from, to) = (bound("from", &self.from)?, bound("to", &self.to)?);
        let to = to.or(from.map(|from| from + MAX_S)).unwrap_or(now + AHEAD_S);
        let from = from.unwrap_or((to - MAX_S).max(0));
        match to - from {
            ..=0 => Err("from must be earlier than to".into()),
            1..=MAX_S => Ok(from..to),
            _ => Err(format!("one answer covers at most {MAX_DAYS} days; narrow from and to")),
        }
    }
}

pub fn moment(text: &str, zone: Zone) -> Result<i64, &'static str> {
    const DATE_CHARS: usize = "2026-09-01".len();
    if text.len() == DATE_CHARS && text.contains('-') {
        return Ok(parse_time(&format!("{text}T00:00:00Z"))? - i64::from(zone.utc_offset_s));
    }
    // A `+` that was typed into a URL arrives as a space.
    parse_time(text).or_else(|cause| match text.rsplit_once(' ') {
        Some((time, offset)) => parse_time(&format!("{time}+{offset}")).or(Err(cause)),
        None => Err(cause),
    })
}

pub fn overlaps(span: Range<i64>, range: &Range<i64>) -> bool {
    span.start < range.end && span.end > range.start
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIDNIGHT: i64 = 1_788_195_600;

    fn range(from: Option<&str>, to: Option<&str>) -> Result<Range<i64>, String> {
        Bounds { from: from.map(Into::into), to: to.map(Into::into) }.range_at(Zone { utc_offset_s: 25_200 }, MIDNIGHT)
    }

    #[test]
    fn a_bound_is_a_time_a_local_date_or_unix_seconds() {
        for from in ["2026-09-01", "2026-08-31T17:00:00Z", "2026-09-01T00:00:00 07:00", "1788195600"] {
            assert_eq!(range(Some(from), Some("2026-09-02")), Ok(MIDNIGHT..MIDNIGHT + 86_400), "{from}");
        }
    }

    #[test]
    fn sixty_two_days_is_the_limit_and_the_default() {
        assert_eq!(range(Some("2026-09-01"), None), range(Some("2026-09-01"), Some("2026-11-02")));
        assert!(range(None, None).unwrap().contains(&MIDNIGHT));
        assert!(range(Some("2026-09-01"), Some("2026-11-03")).unwrap_err().contains("62 days"));
        assert!(range(Some("2026-09-02"), Some("2026-09-01")).unwrap_err().contains("earlier"));
        assert!(range(Some("yesterday"), None).unwrap_err().starts_with("from is neither"));
    }
}
