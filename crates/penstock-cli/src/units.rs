//! Sizes, counts and times as people write and read them.

use std::time::Duration;

use bytesize::{ByteSize, TIB, Unit};
use jiff::Timestamp;
use penstock_core::limits::quote;

/// Reads a size such as `4096`, `256MiB` or `1.5GB`. `K`, `M`, `G` and `T` alone are binary.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let invalid = || format!("{} is not a size such as 4096, 64KiB, 256MiB or 1.5GB", quote(text));
    let trimmed = text.trim();
    let number = trimmed.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit: Unit = match trimmed[number.len()..].to_ascii_lowercase().as_str() {
        "" => Ok(Unit::Byte),
        letter @ ("k" | "m" | "g" | "t") => format!("{letter}ib").parse(),
        unit => unit.parse(),
    }
    .map_err(|_| invalid())?;
    let number = number.trim_end();
    let ByteSize(bytes) = format!("{number} {}", unit.symbol()).parse().map_err(|_| invalid())?;

    // The library would drop a part of a byte, and cap a size that overflows, without saying so.
    let decimals = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let most_decimals = if unit == Unit::Byte { 0 } else { 9 };
    if decimals > most_decimals || unit.bytes() > TIB {
        return Err(invalid());
    }
    if bytes == u64::MAX && (unit != Unit::Byte || number.parse() != Ok(u64::MAX)) {
        return Err(format!("the size {} is too large", quote(text)));
    }
    Ok(bytes)
}

/// Reads a duration such as `30s`, for clap.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    penstock_core::units::parse_duration(text).map_err(|error| error.to_string())
}

/// Writes a size in binary units, rounded.
pub fn format_size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// Writes a count with its digits grouped.
pub fn format_count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// Writes `1 message` or `2,000 messages`.
pub fn messages(count: u64) -> String {
    format!("{} message{}", format_count(count), if count == 1 { "" } else { "s" })
}

/// Writes a time to the second, and how long ago it was.
pub fn format_time(time: Timestamp) -> String {
    let ago = match Timestamp::now().as_second() - time.as_second() {
        ..0 => return format!("{time:.0}"),
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    format!("{time:.0} ({ago} ago)")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_binary_and_decimal_units() {
        for (text, bytes) in [
            ("4096", 4096),
            ("256MiB", 256 << 20),
            ("256 mib", 256 << 20),
            ("2G", 2 << 30),
            ("2k", 2 << 10),
            ("2Mi", 2 << 20),
            ("2kB", 2000),
            ("1T", 1 << 40),
            (" 7\u{a0}B\n", 7),
            ("7.", 7),
            (".5K", 512),
            ("1.9KiB", 1945),
            ("4.35GB", 4_350_000_000),
            ("1.5GB", 1_500_000_000),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_size_is_named() {
        let numbers = ["", "MiB", "-1", "+1", "1.5", "1.2.3MB", "1,5GB", "1e3", "1.0000000001GB"];
        for text in numbers.into_iter().chain(["5 parsecs", "5k b", "1PB", "1EiB"]) {
            let problem = parse_size(text).unwrap_err();
            assert!(problem.contains(text) && problem.contains("not a size"), "{problem}");
        }
        for text in ["99999999999TiB", "18446744073709551616", "18446744073709551615K"] {
            let problem = parse_size(text).unwrap_err();
            assert!(problem.contains(text) && problem.contains("too large"), "{problem}");
        }
    }
}
