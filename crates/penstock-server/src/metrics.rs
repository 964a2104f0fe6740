//! Prometheus metrics. Each scrape reads the bus afresh, so the series of a deleted topic or
//! subscription go with it, and moving a message costs nothing here.
//!
//! Label values are names, states and categories, none of which can hold a character that needs escaping.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use penstock::{BreakerState, Error, PressureLevel, Readings, Result, SubscriptionReading};
use penstock::{ReplayInfo, ReplayState, SyncTimes, TopicReading};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use crate::guard::Caller;

/// A name, a type, a line of help, and the value for one thing if it has any.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const OF_TOPIC: &[Metric<TopicReading>] = &[
    ("published", Counter, "Messages stored", |it| Some(it.published as f64)),
    ("topic_messages", Gauge, "Retained messages", |it| Some(it.stats.message_count as f64)),
    ("topic_bytes", Gauge, "Stored size of the retained messages", |it| Some(it.stats.bytes as f64)),
    ("topic_max_bytes", Gauge, "Size at which publishes are refused", |it| Some(it.max_bytes? as f64)),
];

#[rustfmt::skip]
const OF_SUBSCRIPTION: &[Metric<SubscriptionReading>] = &[
    ("deliveries", Counter, "Deliveries since the server started", |it| Some(it.delivered as f64)),
    ("acks", Counter, "Messages acked", |it| Some(it.stats.processed as f64)),
    ("failures", Counter, "Attempts that failed", |it| Some(it.stats.failed as f64)),
    ("skipped", Counter, "Messages that a prerequisite will not ack", |it| Some(it.stats.skipped as f64)),
    ("filter_errors", Counter, "Messages on which the filter failed", |it| Some(it.stats.filter_errors as f64)),
    ("diverted", Counter, "Messages that a full buffer dead-lettered", |it| Some(it.stats.pressure.diverted as f64)),
    ("ack_latency_mean_seconds", Gauge, "Recent mean time from delivery to ack", |it| Some(it.stats.latency_avg_ms / 1e3)),
    ("ack_latency_p99_seconds", Gauge, "Recent 99th percentile of that time", |it| Some(it.stats.latency_p99_ms / 1e3)),
    ("backlog_messages", Gauge, "Unsettled messages, dead letters aside", |it| Some(it.stats.backlog as f64)),
    ("delayed_messages", Gauge, "The part of the backlog that is not due yet", |it| Some(it.stats.delayed as f64)),
    ("backlog_age_seconds", Gauge, "How long the oldest unsettled message has been due", |it| Some(it.backlog_age_seconds)),
    ("held_messages", Gauge, "Messages that wait for a dead letter", |it| Some(it.stats.held as f64)),
    ("in_flight_messages", Gauge, "Open leases", |it| Some(it.stats.in_flight as f64)),
    ("in_flight_limit", Gauge, "How many leases may be open now", |it| Some(it.stats.in_flight_limit.into())),
    ("buffered_messages", Gauge, "Messages that count against max_buffer", |it| Some(it.stats.pressure.buffered as f64)),
    ("pressure_level", Gauge, "0 normal, 1 moderate, 2 critical", |it| Some(level(it.stats.pressure.level))),
    ("breaker_open", Gauge, "1 while the breaker is open", |it| Some((it.stats.breaker != BreakerState::Closed).into())),
    ("paused", Gauge, "1 while delivery is paused", |it| Some(it.paused.into())),
];

#[rustfmt::skip]
const OF_RUNNING_REPLAY: &[Metric<ReplayInfo>] = &[
    ("replay_messages", Gauge, "Messages that the replay has selected", |it| Some(it.message_count as f64)),
    ("replay_done_messages", Gauge, "Those acked, skipped or failed", |it| Some((it.acked + it.skipped + it.failed) as f64)),
];

fn level(level: PressureLevel) -> f64 {
    f64::from(level >= PressureLevel::Moderate) + f64::from(level >= PressureLevel::Critical)
}

/// Gives the metrics of something that runs beside the bus, as text to follow the bus's own.
#[derive(Clone)]
pub(crate) struct MoreMetrics(pub Arc<dyn Fn() -> BoxFuture<'static, String> + Send + Sync>);

impl fmt::Debug for MoreMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MoreMetrics")
    }
}

#[derive(Debug)]
struct Scrape {
    readings: Readings,
    is_ready: bool,
}

pub(crate) async fn scrape(caller: &Caller) -> Result<String> {
    let scrape = Scrape { readings: caller.readings().await?, is_ready: caller.is_ready() };
    let mut registry = Registry::with_prefix("penstock");
    let mut text = String::new();
    registry.register_collector(Box::new(scrape));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|_| Error::unavailable("the metrics cannot be written"))?;
    Ok(text)
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let out = &mut out;
        let readings = &self.readings;
        table(out, OF_TOPIC, &readings.topics, |it| [("topic", &it.name)])?;
        table(out, OF_SUBSCRIPTION, &readings.subscriptions, |it| [("subscription", &it.name)])?;
        health(out, &readings.subscriptions)?;

        let dead = readings.dead_letters.iter().map(|([subscription, topic, category], count)| {
            let labels = [("subscription", subscription), ("topic", topic), ("category", category)];
            (labels, *count as f64)
        });
        family(out, "dead_letters", Gauge, "Dead letters", dead)?;
        replays(out, &readings.replays)?;
        sources(out, readings)?;

        let ready = out.encode_descriptor("ready", "1 while the bus can store", None, Gauge);
        ready?.encode_gauge(&f64::from(self.is_ready))?;
        if let Some(bytes) = readings.free_bytes {
            let help = "Free space on the data folder's volume";
            out.encode_descriptor("disk_free_bytes", help, None, Gauge)?
                .encode_gauge(&(bytes as f64))?;
        }
        readings.sync_times.map_or(Ok(()), |times| sync_times(out, times))
    }
}

fn table<T, const N: usize>(
    out: &mut DescriptorEncoder,
    metrics: &[Metric<T>],
    things: &[T],
    labels: impl Fn(&T) -> [(&'static str, &String); N],
) -> fmt::Result {
    metrics.iter().try_for_each(|&(name, kind, help, value)| {
        family(out, name, kind, help, things.iter().filter_map(|it| Some((labels(it), value(it)?))))
    })
}

fn family<'a, const N: usize>(
    out: &mut DescriptorEncoder,
    name: &str,
    kind: MetricType,
    help: &str,
    series: impl Iterator<Item = ([(&'static str, &'a String); N], f64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    for (labels, value) in series {
        let labels = labels.map(|(name, value)| (name, value.as_str()));
        let mut one = family.encode_family(&labels)?;
        match kind {
            Counter => one.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
            _ => one.encode_gauge(&value)?,
        }
    }
    Ok(())
}

/// A reason can quote what a consumer said, so it stays out of the labels.
fn health(out: &mut DescriptorEncoder, subscriptions: &[SubscriptionReading]) -> fmt::Result {
    let states = Vec::from_iter(subscriptions.iter().map(|it| it.stats.health.state.to_string()));
    let series = subscriptions.iter().zip(&states);
    let series = series.map(|(it, state)| ([("subscription", &it.name), ("state", state)], 1.0));
    family(out, "health", Gauge, "1 for the state that the subscription is in", series)
}

fn replays(out: &mut DescriptorEncoder, replays: &[ReplayInfo]) -> fmt::Result {
    let mut counts = BTreeMap::<_, f64>::new();
    for replay in replays {
        *counts.entry((&replay.request.subscription, replay.state.to_string())).or_default() += 1.0;
    }
    let counts = counts.iter().map(|((subscription, state), count)| {
        ([("subscription", *subscription), ("state", state)], *count)
    });
    family(out, "replays", Gauge, "Replays that are running, completed or cancelled", counts)?;
    let running: Vec<_> =
        replays.iter().filter(|it| it.state == ReplayState::Running).cloned().collect();
    table(out, OF_RUNNING_REPLAY, &running, |it| {
        [("subscription", &it.request.subscription), ("replay", &it.id)]
    })
}

fn sources(out: &mut DescriptorEncoder, readings: &Readings) -> fmt::Result {
    let help = "Requests to a source since the server started";
    let mut family = out.encode_descriptor("source_requests", help, None, Counter)?;
    for (source, requests) in &readings.sources {
        for (outcome, count) in requests.by_outcome() {
            let labels = [("source", source.as_str()), ("outcome", outcome)];
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }
    }
    let help = "Requests to a name that no source has";
    out.encode_descriptor("unknown_source_requests", help, None, Counter)?
        .encode_counter::<NoLabelSet, _, u64>(&readings.unknown_source_requests, None)
}

fn sync_times(out: &mut DescriptorEncoder, times: SyncTimes) -> fmt::Result {
    let buckets: Vec<_> = SyncTimes::BOUNDS_SECONDS.into_iter().zip(times.counts).collect();
    let count = times.counts.iter().sum();
    out.encode_descriptor("fsync_seconds", "Time to sync a file", None, Histogram)?
        .encode_histogram::<NoLabelSet>(times.total_seconds, count, &buckets, None)
}
