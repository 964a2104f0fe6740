//! Points in time as people type them.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, TimeZone};
use penstock_core::limits::quote;
use penstock_core::units::parse_duration;

const FORMS: &str = "write 2h (ago), 2026-12-25, '2026-12-25 14:00' or 2026-12-25T14:00:00Z";

/// Reads a time, for clap. One with no offset is in the local time zone.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    parse_at(text, Timestamp::now(), local_zone)
}

/// Writes a time in the local zone, in a form that [`parse_time`] reads back.
pub fn format_local(time: Timestamp) -> String {
    time.to_zoned_datetime(local_zone().unwrap_or(TimeZone::UTC)).strftime("%F %T %:z").to_string()
}

fn local_zone() -> Result<TimeZone, String> {
    TimeZone::try_system().or_else(|_| match std::env::var_os("TZ") {
        // A bare container has no zone, and its clock shows UTC.
        None => Ok(TimeZone::UTC),
        Some(name) => Err(format!(
            "TZ={} is not a known time zone: correct it, or end the time with Z or an offset",
            quote(&name.to_string_lossy())
        )),
    })
}

fn parse_at(
    text: &str,
    now: Timestamp,
    local: impl FnOnce() -> Result<TimeZone, String>,
) -> Result<Timestamp, String> {
    let text = text.trim();
    if text == "now" {
        return Ok(now);
    }
    let invalid = |cause: &str| format!("{} is not a time{cause}; {FORMS}", quote(text));
    if let Ok(ago) = parse_duration(text.strip_suffix("ago").unwrap_or(text).trim_end()) {
        return now.checked_sub(ago).map_err(|_| invalid(""));
    }
    // As `date` and logs write it, with a space before the zone.
    let compact = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    let pieces = Pieces::parse(&compact).map_err(|_| invalid(""))?;
    let explained = |error: jiff::Error| invalid(&format!(" ({error})"));
    if pieces.offset().is_some() {
        return compact.parse().map_err(explained);
    }
    let zone = pieces.to_time_zone().map_err(explained)?.map_or_else(local, Ok)?;
    let Some(time) = pieces.time() else {
        // A day has one beginning, even where the clocks change at midnight.
        return Ok(pieces.date().to_zoned_datetime(zone).map_err(explained)?.timestamp());
    };
    let time = pieces.date().to_datetime(time);
    check_unambiguous(time, &zone)?;
    zone.to_timestamp(time).map_err(explained)
}

fn check_unambiguous(time: DateTime, zone: &TimeZone) -> Result<(), String> {
    let name = zone.iana_name().unwrap_or("the local time zone");
    let with = |offset| {
        let time = time.to_zoned_datetime(TimeZone::fixed(offset));
        time.map(|time| time.strftime("%FT%T%.f%:z").to_string()).unwrap_or_default()
    };
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { .. } => Ok(()),
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "{time} comes twice in {name}, as the clocks go back; write {} for the first, or {} \
             for the second",
            with(before),
            with(after)
        )),
        AmbiguousOffset::Gap { before, after } => Err(format!(
            "{time} does not exist in {name}, as the clocks go forward; write {} for a time before \
             the change, or {} for one after it",
            with(after),
            with(before)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_berlin(text: &str) -> Result<String, String> {
        let zone = || Ok(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap());
        parse_at(text, "2026-12-25T12:00:00Z".parse().unwrap(), zone).map(|time| time.to_string())
    }

    #[test]
    fn a_time_is_ago_or_local_unless_it_has_an_offset() {
        for (text, time) in [
            ("now", "2026-12-25T12:00:00Z"),
            ("2h", "2026-12-25T10:00:00Z"),
            (" 1h 30m ago", "2026-12-25T10:30:00Z"),
            ("2026-12-25", "2026-12-24T23:00:00Z"),
            ("2026-12-25 14:00", "2026-12-25T13:00:00Z"),
            ("2026-07-01T14:00:05.25", "2026-07-01T12:00:05.25Z"),
            ("2026-12-25T14:00:00Z", "2026-12-25T14:00:00Z"),
            ("2026-12-25 14:00 UTC", "2026-12-25T14:00:00Z"),
            ("2026-12-25 14:00:00 -05:00", "2026-12-25T19:00:00Z"),
            ("2026-12-25 14:00[UTC]", "2026-12-25T14:00:00Z"),
        ] {
            assert_eq!(in_berlin(text).as_deref(), Ok(time), "{text}");
        }
    }

    #[test]
    fn a_repeated_or_skipped_local_time_is_refused_with_times_that_are_accepted() {
        for (text, cause, fixes) in [
            (
                "2026-10-25 02:30",
                "twice",
                ["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00"],
            ),
            (
                "2026-03-29 02:30",
                "exist",
                ["2026-03-29T02:30:00+02:00", "2026-03-29T02:30:00+01:00"],
            ),
        ] {
            let error = in_berlin(text).unwrap_err();
            assert!(error.contains(cause), "{error}");
            assert!(
                fixes.iter().all(|fix| error.contains(fix) && in_berlin(fix).is_ok()),
                "{error}"
            );
        }
    }

    #[test]
    fn a_day_whose_midnight_is_skipped_still_begins() {
        let zone = || Ok(TimeZone::posix("CST5CDT,M3.2.0/0,M11.1.0/1").unwrap());
        let time = parse_at("2026-03-08", Timestamp::UNIX_EPOCH, zone).unwrap();
        assert_eq!(time.to_string(), "2026-03-08T05:00:00Z");
    }

    #[test]
    fn a_bad_time_is_named() {
        for text in
            ["", "30", "-2h", "14:00", "12/25/2026", "2026-02-30", "9999-12-31 23:59", "1798200000"]
        {
            let error = in_berlin(text).unwrap_err();
            assert!(error.contains(text) && error.contains(FORMS), "{error}");
        }
    }
}
