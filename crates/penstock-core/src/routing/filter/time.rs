//! Timestamps and durations, with CEL's ranges and text forms.
//!
//! A timestamp is a date and time in UTC, because `jiff::Timestamp` ends a day short of the end of
//! the year 9999, which people use for "never". A duration is a count of nanoseconds.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1000 * MILLISECOND;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;

/// What one of the `get` methods takes from a timestamp or a duration.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Part {
    FullYear,
    Month,
    Date,
    DayOfMonth,
    DayOfWeek,
    DayOfYear,
    Hours,
    Minutes,
    Seconds,
    Milliseconds,
}

impl Part {
    pub const METHODS: [(&str, Self); 10] = [
        ("getFullYear", Self::FullYear),
        ("getMonth", Self::Month),
        ("getDate", Self::Date),
        ("getDayOfMonth", Self::DayOfMonth),
        ("getDayOfWeek", Self::DayOfWeek),
        ("getDayOfYear", Self::DayOfYear),
        ("getHours", Self::Hours),
        ("getMinutes", Self::Minutes),
        ("getSeconds", Self::Seconds),
        ("getMilliseconds", Self::Milliseconds),
    ];

    pub fn named(method: &str) -> Option<Self> {
        Self::METHODS.iter().find(|(name, _)| *name == method).map(|(_, part)| *part)
    }

    pub fn of_timestamp(self, time: DateTime, offset_nanos: i64) -> Option<i64> {
        let time = time.checked_add(SignedDuration::from_nanos(offset_nanos)).ok()?;
        Some(match self {
            Self::FullYear => time.year().into(),
            Self::Month => i64::from(time.month()) - 1,
            Self::Date => time.day().into(),
            Self::DayOfMonth => i64::from(time.day()) - 1,
            Self::DayOfWeek => time.weekday().to_sunday_zero_offset().into(),
            Self::DayOfYear => i64::from(time.day_of_year()) - 1,
            Self::Hours => time.hour().into(),
            Self::Minutes => time.minute().into(),
            Self::Seconds => time.second().into(),
            Self::Milliseconds => time.millisecond().into(),
        })
    }

    pub fn of_duration(self, nanos: i64) -> Option<i64> {
        match self {
            Self::Hours => Some(nanos / HOUR),
            Self::Minutes => Some(nanos / MINUTE),
            Self::Seconds => Some(nanos / SECOND),
            Self::Milliseconds => Some(nanos % SECOND / MILLISECOND),
            _ => None,
        }
    }
}

fn add(time: DateTime, duration: SignedDuration) -> Option<DateTime> {
    time.checked_add(duration).ok().filter(|time| time.year() >= 1)
}

pub(super) fn shift(time: DateTime, nanos: i64) -> Option<DateTime> {
    add(time, SignedDuration::from_nanos(nanos))
}

pub(super) fn from_seconds(seconds: i64) -> Option<DateTime> {
    add(EPOCH, SignedDuration::from_secs(seconds))
}

/// Rounds down, before 1970 too.
pub(super) fn to_seconds(time: DateTime) -> i64 {
    let since = time.duration_since(EPOCH);
    since.as_secs() - i64::from(since.subsec_nanos() < 0)
}

pub(super) fn parse_timestamp(text: &str) -> Option<DateTime> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    add(local, SignedDuration::from_secs(-i64::from(pieces.to_numeric_offset()?.seconds())))
}

/// The nanoseconds east of UTC of a zone such as `-08:00`.
pub(super) fn parse_zone(text: &str) -> Option<i64> {
    if text == "UTC" {
        return Some(0);
    }
    let (sign, text) = split_sign(text);
    let (hours, minutes) = text.get(..2).zip(text.get(2..)?.strip_prefix(':'))?;
    let two_digits = |text: &str, end| {
        let is_digits = text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_digit());
        is_digits.then(|| text.parse::<i64>().ok())?.filter(|number| *number < end)
    };
    Some(sign * (two_digits(hours, 24)? * HOUR + two_digits(minutes, 60)? * MINUTE))
}

/// Reads a run of numbers with units, such as `-1h2.5m`.
pub(super) fn parse_duration(text: &str) -> Option<i64> {
    let (sign, mut rest) = split_sign(text);
    if rest == "0" {
        return Some(0);
    }
    let in_number = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0_i128;
    loop {
        let (number, after) = rest.split_at(rest.find(|it| !in_number(it))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        total = total.checked_add(scale(number, unit)?)?;
        if after.is_empty() {
            return (i128::from(sign) * total).try_into().ok();
        }
        rest = after;
    }
}

/// The nanoseconds in some digits, with one point at most, of a unit.
fn scale(number: &str, unit: &str) -> Option<i128> {
    let unit = i128::from(match unit {
        "h" => HOUR,
        "m" => MINUTE,
        "s" => SECOND,
        "ms" => MILLISECOND,
        "us" | "µs" => 1000,
        "ns" => 1,
        _ => return None,
    });
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || (whole.is_empty() && fraction.is_empty()) {
        return None;
    }
    let whole = if whole.is_empty() { 0 } else { whole.parse::<u64>().ok()? };
    let digits = fraction.bytes().rev().map(|digit| i128::from(digit - b'0'));
    Some(i128::from(whole) * unit + digits.fold(0, |lower, digit| (digit * unit + lower) / 10))
}

fn split_sign(text: &str) -> (i64, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

pub(super) fn print_duration(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let seconds = format!("{}.{:09}", (nanos / SECOND).abs(), (nanos % SECOND).abs());
    format!("{sign}{}s", seconds.trim_end_matches('0').trim_end_matches('.'))
}
