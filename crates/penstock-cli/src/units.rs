//! Sizes, counts and times as people write and read them.

use std::time::Duration;

use jiff::Timestamp;
use penstock_core::limits::quote;

/// Reads a size such as `4096`, `256MiB` or `1.5GB`. `K`, `M`, `G` and `T` alone are binary.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let invalid = || format!("{} is not a size such as 4096, 64KiB, 256MiB or 1.5GB", quote(text));
    let trimmed = text.trim();
    let digits = trimmed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(trimmed.len());
    let (number, unit) = trimmed.split_at(digits);
    let unit: u128 = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "ki" | "kib" => 1 << 10,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        "t" | "ti" | "tib" => 1 << 40,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "tb" => 1_000_000_000_000,
        _ => return Err(invalid()),
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.len() > 9 || (unit == 1 && !fraction.is_empty()) {
        return Err(invalid());
    }
    let scaled: u128 = format!("{whole}{fraction}").parse().map_err(|_| invalid())?;
    let bytes = scaled.saturating_mul(unit) / 10_u128.pow(fraction.len() as u32);
    u64::try_from(bytes).map_err(|_| format!("the size {} is too large", quote(text)))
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
            ("1.5GB", 1_500_000_000),
            ("18446744073709551615", u64::MAX),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_size_is_named() {
        for text in ["", "MiB", "-1", "1.5", "1.2.3MB", "1,5GB", "5 parsecs", "99999999999TiB"] {
            assert!(parse_size(text).unwrap_err().contains(text), "{text}");
        }
    }
}
