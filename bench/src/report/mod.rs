//! Results, and how they stand against their targets.

pub mod chart;
pub mod machine;
pub mod markdown;
pub mod scale;

use std::fmt;
use std::time::Duration;

use crate::systems::System;

#[derive(Default)]
pub struct Report {
    /// Penstock beside its peers.
    pub rows: Vec<Row>,
    /// Penstock beside a baseline.
    pub pairs: Vec<Row>,
    /// The scenarios of scale.
    pub scale: Vec<scale::Line>,
    /// Single figures: what was measured, the result, the target and the verdict.
    limits: Vec<[String; 4]>,
}

pub enum Bound {
    Under(f64),
    Over(f64),
    None,
}

impl Report {
    pub fn limit(&mut self, title: &str, value: f64, unit: &str, bound: Bound) {
        let unit = if unit.starts_with('%') { unit.to_owned() } else { format!(" {unit}") };
        let (target, verdict) = match bound {
            Bound::Under(limit) => (format!("under {limit}{unit}"), verdict(value < limit)),
            Bound::Over(limit) => (format!("over {limit}{unit}"), verdict(value > limit)),
            Bound::None => ("none".to_owned(), ""),
        };
        let result = format!("{}{unit}", rounded(value));
        eprintln!("{title}: {result}. Target: {target}. {verdict}");
        self.limits.push([title.to_owned(), result, target, verdict.to_owned()]);
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "Met" } else { "Missed" }
}

/// One run of one contender.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Messages a second, or milliseconds for a latency.
    pub value: f64,
    /// CPU time for each message.
    pub server_micros: f64,
    pub client_micros: f64,
    /// For a latency, whose value is the p99.
    pub median_ms: Option<f64>,
}

impl Sample {
    pub fn rate(messages: u64, elapsed: Duration, server: Duration, client: Duration) -> Self {
        let micros = |cpu: Duration| cpu.as_secs_f64() * 1e6 / messages as f64;
        let value = messages as f64 / elapsed.as_secs_f64();
        Self {
            value,
            server_micros: micros(server),
            client_micros: micros(client),
            median_ms: None,
        }
    }
}

pub struct Series {
    pub label: String,
    pub samples: Vec<Sample>,
}

impl Series {
    fn median(&self) -> f64 {
        median(self.samples.iter().map(|sample| sample.value))
    }

    fn range(&self) -> (f64, f64) {
        let values = self.samples.iter().map(|sample| sample.value);
        (values.clone().fold(f64::INFINITY, f64::min), values.fold(0.0, f64::max))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// At least this multiple of the fastest peer's rate.
    Best(f64),
    AheadOfRedis,
    /// A latency, where less is better.
    BelowRedis,
    /// At least this share of the baseline's rate, if there is a target.
    Share(Option<f64>),
    /// A rate that is set beside several others, with no verdict.
    None,
}

impl Goal {
    pub fn with_unit(self, value: f64) -> String {
        format!("{}{}", rounded(value), if self == Self::BelowRedis { " ms" } else { "/s" })
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Best(1.0) => write!(f, "level with the best"),
            Self::Best(times) => write!(f, "{times} times the best"),
            Self::AheadOfRedis => write!(f, "ahead of Redis"),
            Self::BelowRedis => write!(f, "below Redis"),
            Self::Share(Some(share)) => write!(f, "at least {:.0}%", share * 100.0),
            Self::Share(None) | Self::None => write!(f, "none"),
        }
    }
}

pub struct Row {
    pub title: String,
    pub goal: Goal,
    pub series: Vec<Series>,
}

impl Row {
    /// The ratio of medians that the goal is about, and the verdict, if both sides of it ran.
    pub fn judge(&self) -> Option<(String, &'static str)> {
        let find = |system: System| self.series.iter().find(|it| it.label == system.label());
        let penstock = find(System::Penstock)?;
        let others = self.series.iter().filter(|it| it.label != penstock.label);
        let other = match self.goal {
            Goal::AheadOfRedis | Goal::BelowRedis => find(System::Redis)?,
            _ => others.max_by(|a, b| a.median().total_cmp(&b.median()))?,
        };
        let ratio = penstock.median() / other.median();
        let times = format!("{ratio:.2} × {}", other.label);
        Some(match self.goal {
            Goal::None => return None,
            Goal::Best(least) => (times, verdict(ratio >= least)),
            Goal::AheadOfRedis => (times, verdict(ratio > 1.0)),
            Goal::BelowRedis => (times, verdict(ratio < 1.0)),
            Goal::Share(least) => {
                (format!("{:.0}%", ratio * 100.0), least.map_or("", |it| verdict(ratio >= it)))
            }
        })
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// At most three significant digits, which is more than two runs agree on.
pub fn rounded(value: f64) -> String {
    match value.abs() {
        size if size > 0.0 && size < 0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..1000.0 => format!("{value:.0}"),
        size => {
            let step = 10_f64.powf(size.log10().floor() - 2.0);
            grouped(((value / step).round() * step) as u64)
        }
    }
}

pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(goal: Goal, runs: &[(System, &[f64])]) -> Row {
        let sample = |value: &f64| Sample { value: *value, ..Sample::default() };
        let series = runs.iter().map(|(system, values)| Series {
            label: system.label().into(),
            samples: values.iter().map(sample).collect(),
        });
        Row { title: String::new(), goal, series: series.collect() }
    }

    #[test]
    fn a_verdict_compares_medians_with_the_peer_that_the_goal_names() {
        let runs: [(System, &[f64]); 3] = [
            (System::Penstock, &[90.0, 20.0, 25.0]),
            (System::Nats, &[9.0, 11.0]),
            (System::Redis, &[5.0, 50.0, 4.0]),
        ];
        let judge = |goal| row(goal, &runs).judge().unwrap();
        assert_eq!(judge(Goal::Best(3.0)), ("2.50 × NATS (no fsync)".into(), "Missed"));
        assert_eq!(judge(Goal::AheadOfRedis), ("5.00 × Redis".into(), "Met"));
        assert_eq!(judge(Goal::BelowRedis), ("5.00 × Redis".into(), "Missed"));
        assert_eq!(row(Goal::AheadOfRedis, &runs[..2]).judge(), None);
    }
}
