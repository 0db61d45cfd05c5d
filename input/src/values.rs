//! Times, numbers and truth values from text.

use jiff::Timestamp;
use wayfold_journey::TIME_RANGE;

/// [`str::trim`], without decoding the ends of the many values that have nothing to trim.
#[inline]
pub fn trim(text: &str) -> &str {
    let is_bare = |end: Option<&u8>| end.is_none_or(u8::is_ascii_graphic);
    if is_bare(text.as_bytes().first()) && is_bare(text.as_bytes().last()) { text } else { text.trim() }
}

/// Unix seconds from RFC 3339 or from a number of seconds. Fractions are cut off.
pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let seconds = match Decimal::parse(text) {
        Some(number) => number.scaled(0, Rounding::Cut).unwrap_or(i64::MAX),
        None => match text.parse::<Timestamp>() {
            Ok(time) => time.as_second(),
            Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => {
                return Err("has no offset from UTC; write it like 2026-09-01T08:00:00+07:00");
            }
            Err(_) => return Err("is neither a time like 2026-09-01T08:00:00+07:00 nor Unix seconds"),
        },
    };
    match seconds {
        seconds if TIME_RANGE.contains(&seconds) => Ok(seconds),
        _ => Err("is outside the years 1970 to 2199; a number must be Unix seconds, not milliseconds"),
    }
}

/// The number times 10^`places`, rounded half away from zero. Works on the digits, because as a binary
/// fraction 42.55 lies just under its half.
pub fn parse_scaled<T: TryFrom<i64>>(text: &str, places: i32) -> Result<T, &'static str> {
    let number = Decimal::parse(text).ok_or("is not a number")?;
    number.scaled(places, Rounding::HalfAway).and_then(|units| units.try_into().ok()).ok_or("is out of range")
}

/// Seconds ahead of UTC, from text like +07:00, UTC+7, 7 or a spreadsheet's 7:00:00.
pub fn parse_offset(text: &str) -> Result<i32, &'static str> {
    let text = text.to_ascii_uppercase();
    let signed = text.trim_start_matches("UTC").trim_start_matches("GMT").trim();
    let (sign, digits) = signed.strip_prefix('-').map_or((1, signed), |digits| (-1, digits));
    let mut parts = digits.split(':').map(|part| if digits.is_empty() { Some(0) } else { part.parse::<u8>().ok() });
    let mut next = |limit| parts.next().unwrap_or(Some(0)).filter(|&number| number < limit).map(i32::from);
    match [next(24), next(60), next(60), next(1)] {
        [Some(hours), Some(minutes), Some(seconds), Some(_)] => Ok(sign * (hours * 3600 + minutes * 60 + seconds)),
        _ => Err("is not an offset from UTC of under a day, like +07:00"),
    }
}

pub fn parse_bool(text: &str) -> Result<bool, &'static str> {
    let is = |word| text.eq_ignore_ascii_case(word);
    if is("true") || is("1") || is("t") || is("yes") {
        Ok(true)
    } else if is("false") || is("0") || is("f") || is("no") {
        Ok(false)
    } else {
        Err("is neither true nor false")
    }
}

/// Whether a spreadsheet or a data frame took an id for a number, as in 7.90123E+11 or 790123456789.0.
pub fn was_a_float(text: &str) -> bool {
    (text.ends_with(".0") || text.contains('+')) && Decimal::parse(text).is_some()
}

#[derive(PartialEq)]
enum Rounding {
    Cut,
    HalfAway,
}

struct Decimal<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i16,
}

impl<'a> Decimal<'a> {
    /// Takes a comma for the decimal mark too: no field of an event has thousands to separate.
    fn parse(text: &'a str) -> Option<Self> {
        let digits = |bytes: &'a [u8]| bytes.split_at(bytes.iter().take_while(|b| b.is_ascii_digit()).count());
        let (negative, rest) = match text.as_bytes() {
            [b'-', rest @ ..] => (true, rest),
            [b'+', rest @ ..] | rest => (false, rest),
        };
        let (whole, rest) = digits(rest);
        let (fraction, rest) = match rest {
            [b'.' | b',', rest @ ..] => digits(rest),
            rest => (&rest[..0], rest),
        };
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    fn scaled(&self, places: i32, rounding: Rounding) -> Option<i64> {
        let Ok(kept) = usize::try_from(self.whole.len() as i64 + i64::from(places) + i64::from(self.exponent)) else {
            return Some(0);
        };
        let mut digits = self.whole.iter().chain(self.fraction).map(|digit| i64::from(digit - b'0'));
        let mut units = 0_i64;
        for _ in 0..kept {
            match digits.next() {
                None if units == 0 => break,
                digit => units = units.checked_mul(10)?.checked_add(digit.unwrap_or(0))?,
            }
        }
        if rounding == Rounding::HalfAway && digits.next().is_some_and(|digit| digit >= 5) {
            units = units.checked_add(1)?;
        }
        Some(if self.negative { -units } else { units })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_away_from_zero() {
        let cases =
            [("42.55", 426), ("-42.55", -426), ("0.149", 1), ("42,5", 425), ("4.25e1", 425), ("5E-3", 0), (".5", 5)];
        for (text, tenths) in cases {
            assert_eq!(parse_scaled::<i32>(text, 1), Ok(tenths), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_number_says_so() {
        for text in ["", "-", "NaN", "1.2.3", "1e", "12 km/h", "1,234.5"] {
            assert_eq!(parse_scaled::<i32>(text, 1), Err("is not a number"), "{text}");
        }
        assert_eq!(parse_scaled::<i32>("1e300", 1), Err("is out of range"));
    }

    #[test]
    fn an_offset_is_read_as_people_and_spreadsheets_write_it() {
        for text in ["+07:00", "7", "+7", "07:00:00", "UTC+7", "gmt +07:00"] {
            assert_eq!(parse_offset(text), Ok(25_200), "{text}");
        }
        assert_eq!(["UTC", "-03:30", "-0:00:18"].map(parse_offset), [Ok(0), Ok(-12_600), Ok(-18)]);
        for text in ["25200", "420", "24", "7.5", "7:60", "--7", "Hanoi"] {
            assert!(parse_offset(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_lose_their_fractions_and_need_an_offset() {
        for text in ["2026-09-01T08:00:00.9+07:00", "2026-09-01 01:00:00Z", "1788224400", "1788224400.9"] {
            assert_eq!(parse_time(text), Ok(1_788_224_400), "{text}");
        }
        assert!(parse_time("2026-09-01T08:00:00").unwrap_err().contains("no offset"));
        assert!(parse_time("1788224400000").unwrap_err().contains("milliseconds"));
    }
}
