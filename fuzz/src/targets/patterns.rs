//! Topic patterns, access rules, dot-star patterns, durations, sizes and times, each against a
//! naive model. The first character chooses which, and `|` parts the rest.

use std::time::Duration;

use penstock::{Action, Effect, Rule};
use penstock_core::access::{Kind, Rights};
use penstock_core::routing::{BodyPattern, TopicPattern};
use penstock_core::{limits, units};

use super::assert_clear;

pub fn seeds() -> Vec<Vec<u8>> {
    let long = format!("b{}|{}", "a*é.".repeat(40), "aéb".repeat(40));
    super::owned(&[
        "torders.*.paid|orders.**",
        "t*.eu|orders.eu",
        "aorders.**|+topic:orders.*|+topic:orders.*.**|-topic:*.secret|+subscription:a",
        "aorders.eu|+*|-subscription:**",
        "b.*paid.*€a*|order paid €aa",
        &long,
        "d1h30m",
        "d36500d",
        "s1.5GB",
        "s256 MiB",
        "r2026-01-31T23:59:59.25+01:00",
    ])
}

pub fn check(input: &[u8]) {
    let Some((kind, text)) = str::from_utf8(input).ok().and_then(|it| it.split_at_checked(1))
    else {
        return;
    };
    let (first, rest) = text.split_once('|').unwrap_or((text, ""));
    match kind {
        "t" => check_topics(first, rest),
        "a" => check_access(first, rest),
        "b" => check_body(first, rest),
        "d" => check_duration(text),
        "s" => check_size(text),
        "r" => check_time(text),
        _ => {}
    }
}

fn segments(text: &str) -> Vec<&str> {
    text.split('.').collect()
}

fn is_wild(segment: &str) -> bool {
    matches!(segment, "*" | "**")
}

fn is_pattern(text: &str) -> bool {
    let start = text.strip_suffix("**").filter(|it| it.is_empty() || it.ends_with('.'));
    let single = start.map_or(text.to_owned(), |start| format!("{start}*"));
    let name: Vec<_> = single.split('.').map(|it| if it == "*" { "a" } else { it }).collect();
    text.len() <= limits::NAME_BYTES && limits::check_name("", &name.join(".")).is_ok()
}

fn matches(pattern: &[&str], name: &[&str]) -> bool {
    match (pattern, name) {
        ([], []) | (["**"], [_, ..]) => true,
        ([wanted, pattern @ ..], [given, name @ ..]) => {
            (*wanted == "*" || wanted == given) && matches(pattern, name)
        }
        _ => false,
    }
}

/// The names that a pattern matches, up to a length, with a segment that no literal can be in
/// place of each wildcard. Whatever matches these matches all that the pattern does.
fn instances<'a>(pattern: &[&'a str], longest: usize) -> Vec<Vec<&'a str>> {
    let segment = |at: usize| pattern.get(at).copied().filter(|it| !is_wild(it)).unwrap_or("~");
    let most = if pattern.ends_with(&["**"]) { longest.max(pattern.len()) } else { pattern.len() };
    (pattern.len()..=most).map(|length| (0..length).map(segment).collect()).collect()
}

/// Tries the one name that could match both: the literals of each, laid over one another.
fn overlap(ours: &[&str], theirs: &[&str]) -> bool {
    let segment = |at: usize| {
        let mut both = ours.get(at).into_iter().chain(theirs.get(at)).copied();
        both.find(|it| !is_wild(it)).unwrap_or("~")
    };
    let name: Vec<_> = (0..ours.len().max(theirs.len())).map(segment).collect();
    matches(ours, &name) && matches(theirs, &name)
}

fn parse_pattern(text: &str) -> Option<TopicPattern> {
    let parsed = TopicPattern::parse(text).inspect_err(assert_clear).ok();
    assert_eq!(parsed.is_some(), is_pattern(text));
    parsed
}

fn check_topics(ours: &str, theirs: &str) {
    let (Some(pattern), Some(other)) = (parse_pattern(ours), parse_pattern(theirs)) else { return };
    let (ours, theirs) = (segments(ours), segments(theirs));
    assert_eq!(pattern.overlaps(&other), overlap(&ours, &theirs));
    let names = instances(&theirs, ours.len() + 1);
    assert_eq!(pattern.covers(&other), names.iter().all(|name| matches(&ours, name)));
    if let Some(name) = other.literal() {
        assert_eq!(pattern.matches(name), matches(&ours, &theirs));
    }
}

/// Each rule is a resource, after `+` to allow it or `-` to deny it.
fn check_access(wanted: &str, rules: &str) {
    let rule = |text: &str| match text.split_at_checked(1)? {
        ("+", resource) => Some(Rule::allow([Action::Subscribe], [resource])),
        ("-", resource) => Some(Rule::deny([Action::Subscribe], [resource])),
        _ => None,
    };
    let rules: Vec<_> = rules.split('|').filter_map(rule).take(16).collect();
    let is_valid = |rule: &Rule| match rule.resources[0].split_once(':') {
        Some(("topic" | "subscription", pattern)) => is_pattern(pattern),
        _ => rule.resources[0] == "*",
    };
    let rights = Rights::compile(&rules).inspect_err(assert_clear).ok();
    assert_eq!(rights.is_some(), !rules.is_empty() && rules.iter().all(is_valid));
    let (Some(rights), Some(pattern)) = (rights, parse_pattern(wanted)) else { return };
    let settings = penstock::SubscriptionSettings::new([wanted]);

    let topics = |effect| -> Vec<_> {
        let resources = rules.iter().filter(|it| it.effect == effect).map(|it| &*it.resources[0]);
        let patterns = resources.map(|it| if it == "*" { "topic:**" } else { it });
        patterns.filter_map(|it| it.strip_prefix("topic:")).map(segments).collect()
    };
    let (allows, denies, wanted) = (topics(Effect::Allow), topics(Effect::Deny), segments(wanted));
    let names = instances(&wanted, allows.iter().map(Vec::len).max().unwrap_or(0) + 1);
    let expected = names.iter().all(|name| allows.iter().any(|allow| matches(allow, name)))
        && !denies.iter().any(|deny| overlap(deny, &wanted));
    assert_eq!(rights.check_old_settings(&settings).is_ok(), expected);
    if let Some(name) = pattern.literal() {
        assert_eq!(rights.allows(Action::Subscribe, Kind::Topic, name), expected);
        assert!(!rights.allows(Action::Publish, Kind::Topic, name));
    }
}

fn check_body(pattern: &str, text: &str) {
    let is_valid = (1..=500).contains(&pattern.chars().count())
        && !pattern.starts_with('*')
        && !pattern.contains("**");
    let parsed = BodyPattern::parse(pattern).inspect_err(assert_clear).ok();
    assert_eq!(parsed.is_some(), is_valid);
    let Some(parsed) = parsed else { return };

    // The places in the text at which the pattern so far can end, in order.
    let (characters, mut ends) = (Vec::from_iter(text.chars()), vec![0]);
    let mut atoms = pattern.chars().peekable();
    while let Some(wanted) = atoms.next() {
        let fits =
            |at: &usize| characters.get(*at).is_some_and(|it| wanted == '.' || wanted == *it);
        let starts = std::mem::take(&mut ends);
        if atoms.next_if_eq(&'*').is_none() {
            ends.extend(starts.into_iter().filter(fits).map(|at| at + 1));
            continue;
        }
        for start in starts {
            if ends.last().is_none_or(|last| *last < start) {
                ends.extend(start..=start + (start..).take_while(fits).count());
            }
        }
    }
    assert_eq!(parsed.matches(text), ends.contains(&characters.len()));
}

/// The number that a text begins with, and the rest.
fn split_number(text: &str) -> (&str, &str) {
    text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()))
}

/// The milliseconds in a text of whole numbers and the documented units, such as `1h30m`.
fn plain_millis(text: &str) -> Option<u128> {
    let (number, rest) = split_number(text);
    let (unit, rest) =
        rest.split_at(rest.find(|it: char| it.is_ascii_digit()).unwrap_or(rest.len()));
    let units = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let (_, size) = units.into_iter().find(|(name, _)| *name == unit)?;
    let rest = if rest.is_empty() { 0 } else { plain_millis(rest)? };
    Some(u128::from(number.parse::<u64>().ok()?) * size + rest)
}

fn check_duration(text: &str) {
    let parsed = units::parse_duration(text).inspect_err(assert_clear).ok();
    if let Some(millis) = plain_millis(text) {
        let is_allowed = millis <= limits::DURATION.as_millis();
        assert_eq!(parsed, is_allowed.then(|| Duration::from_millis(millis as u64)));
    }
    if let Some(duration) = parsed {
        assert!(duration <= limits::DURATION);
        assert_eq!(units::parse_duration(&units::format_duration(duration)).ok(), parsed);
    }
}

fn check_size(text: &str) {
    let parsed = crate::units::parse_size(text).ok();
    if split_number(text).1.is_empty() {
        assert_eq!(parsed, text.parse().ok());
    }
    let Some(bytes) = parsed else { return };
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["k", "m", "g", "t"].iter().position(|it| unit.starts_with(it));
    let base: f64 = if unit.ends_with('b') && !unit.contains('i') { 1000.0 } else { 1024.0 };
    let scale = base.powi(power.map_or(0, |it| it as i32 + 1));
    let expected = number.trim().parse::<f64>().unwrap() * scale;
    assert!((bytes as f64 - expected).abs() <= 1.0 + expected * 1e-12, "{bytes} for {expected}");
}

/// What passes as a time fits the grammar of RFC 3339.
fn check_time(text: &str) {
    if !units::is_rfc_3339(text) {
        return;
    }
    let text = text.to_ascii_uppercase();
    let shape = text.replace(|it: char| it.is_ascii_digit(), "0");
    let rest = shape.strip_prefix("0000-00-00T00:00:00").unwrap();
    let zone = rest.strip_prefix(".0").map_or(rest, |it| it.trim_start_matches('0'));
    assert!(["Z", "+00:00", "-00:00"].contains(&zone));
    assert!(zone == "Z" || &text[text.len() - 5..] < "24");
}
