//! What a scrape of the metrics reads. Nearly all of it is kept for other reasons anyway.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use penstock_core::api::{ReplayInfo, SourceRequests, SubscriptionStats, TopicStats};

use super::Stats;
use crate::base::error::Result;
use crate::store::files::SyncTimes;

/// The numbers behind a server's metrics.
#[doc(hidden)]
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Readings {
    pub topics: Vec<TopicReading>,
    pub subscriptions: Vec<SubscriptionReading>,
    /// By subscription, topic and category.
    pub dead_letters: BTreeMap<[String; 3], u64>,
    /// Oldest first.
    pub replays: Vec<ReplayInfo>,
    /// What this node has been sent, by source.
    pub sources: Vec<(String, SourceRequests)>,
    pub unknown_source_requests: u64,
    pub sync_times: Option<SyncTimes>,
    pub free_bytes: Option<u64>,
}

#[doc(hidden)]
#[derive(Debug)]
#[non_exhaustive]
pub struct TopicReading {
    pub name: String,
    pub published: u64,
    pub max_bytes: Option<u64>,
    pub stats: TopicStats,
}

#[doc(hidden)]
#[derive(Debug)]
#[non_exhaustive]
pub struct SubscriptionReading {
    pub name: String,
    pub paused: bool,
    pub delivered: u64,
    pub backlog_age_seconds: f64,
    pub stats: SubscriptionStats,
}

impl Stats {
    /// `replays` describes the replays of the subscriptions that exist.
    pub async fn readings(&self, replays: Vec<ReplayInfo>) -> Result<Readings> {
        let mut readings = Readings { replays, ..Readings::default() };
        for topic in self.catalog.all_topics() {
            if topic.is_deleted() {
                continue;
            }
            let extent = topic.current_extent().await?;
            let info = self.topic_info(&topic, &extent);
            readings.topics.push(TopicReading {
                name: info.name,
                published: extent.partitions.iter().map(|it| it.sequences.end).sum(),
                max_bytes: info.settings.max_bytes,
                stats: info.stats,
            });
        }
        let subscriptions = self.catalog.all_subscriptions();
        let all_stats = self.subscription_stats(&subscriptions).await?;
        let now_ms = self.services.clock.wall_ms() as i64;
        for (subscription, stats) in subscriptions.iter().zip(all_stats) {
            let age_ms = stats.oldest_unsettled_at.map_or(0, |at| now_ms - at.as_millisecond());
            let meters = self.existing_meters(subscription.id);
            readings.subscriptions.push(SubscriptionReading {
                name: subscription.name.clone(),
                paused: subscription.is_paused(),
                delivered: meters.map_or(0, |meters| meters.delivered.load(Ordering::Relaxed)),
                backlog_age_seconds: age_ms.max(0) as f64 / 1000.0,
                stats,
            });
        }
        for group in self.dead_letters.totals().await?.groups() {
            let cause = &group.cause;
            let labels =
                [cause.subscription.clone(), cause.topic_name.clone(), cause.category.to_string()];
            *readings.dead_letters.entry(labels).or_default() += group.count;
        }
        for (name, source) in &self.catalog.read().sources.by_name {
            readings.sources.push((name.clone(), *source.requests.lock()));
        }
        readings.unknown_source_requests = self.unknown_source_requests.load(Ordering::Relaxed);
        readings.sync_times = self.services.folder().map(|folder| folder.sync_times());
        readings.free_bytes = self.services.free_bytes()?;
        Ok(readings)
    }
}
