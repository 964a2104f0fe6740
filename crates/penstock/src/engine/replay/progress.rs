//! The task that sees one replay through: it waits for selection, then meters out permits.

use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::{ReplayState, Result};
use penstock_core::delivery::ReplayProgress;
use tokio::time::Instant;

use super::{ReplayRecord, ReplayRun};
use crate::engine::Engine;
use crate::engine::partition::Partition;

const TICK: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How much of its rate a replay may save up while no worker takes it.
const BURST_SECONDS: f64 = 0.2;

pub(super) async fn run(engine: Arc<Engine>, run: Arc<ReplayRun>) {
    while let Err(error) = engine.see_through(&run).await {
        tracing::warn!("a replay cannot go on just now: {error}");
        tokio::time::sleep(RETRY_AFTER).await;
    }
}

impl Engine {
    async fn see_through(&self, run: &ReplayRun) -> Result<()> {
        let topics = self.replay_topics(run);
        let mut partitions: Vec<_> =
            topics.iter().flat_map(|topic| topic.partitions.clone()).collect();
        for partition in &partitions {
            let end = run.range.sequences(partition).await?.end;
            partition.with(|machine| machine.end_replay_at(run.id, end));
        }
        let (mut allowance, mut last_tick) = (0.0, Instant::now());
        while run.is_running() {
            let Some(rate) = self.rate_of(run) else {
                return self.end_replay(run, ReplayState::Cancelled).await;
            };
            let mut progress = Vec::new();
            partitions.retain(|partition| {
                let (unused, here) =
                    partition.with(|it| (it.permit(run.id, 0), it.replay_progress(run.id)));
                allowance += unused as f64;
                let is_busy = here.selecting || here.remaining > 0;
                progress.extend(is_busy.then_some(here));
                is_busy
            });
            if *run.selected.borrow() {
                if partitions.is_empty() {
                    return self.end_replay(run, ReplayState::Completed).await;
                }
                let elapsed =
                    std::mem::replace(&mut last_tick, Instant::now()).elapsed().as_secs_f64();
                allowance = (allowance + rate * elapsed).min((rate * BURST_SECONDS).max(1.0));
                allowance -= share_out(run, &partitions, &progress, allowance as usize) as f64;
                partitions.rotate_left(1);
            } else if progress.iter().all(|it| !it.selecting) {
                // Nothing is delivered until now, so that the count is exact.
                self.note_selected(run).await?;
                last_tick = Instant::now();
            }
            tokio::time::sleep(TICK).await;
        }
        Ok(())
    }

    /// `None` if its subscription is gone or has opted out. Replays that run at once share its rate.
    fn rate_of(&self, run: &ReplayRun) -> Option<f64> {
        let request = run.record.lock().info.request.clone();
        let owner =
            self.subscription(&request.subscription).ok().filter(|it| it.id == run.range.owner)?;
        let allowed = f64::from(owner.config().record.settings.replay_rate?);
        let share = allowed / self.running_replays(owner.id).max(1) as f64;
        Some(request.rate.map_or(share, |rate| share.min(rate.into())))
    }

    async fn note_selected(&self, run: &ReplayRun) -> Result<()> {
        let _admin = self.admin.lock().await;
        self.services.flush().await?;
        let mut info = self.describe_replay(run);
        info.selecting = false;
        let record = ReplayRecord { info, ..run.record.lock().clone() };
        self.services.commit(record.to_batch(&self.services)).await?;
        *run.record.lock() = record;
        run.selected.send_replace(true);
        Ok(())
    }
}

/// Gives permits to the partitions that have messages ready, or else to all. Returns how many.
fn share_out(
    run: &ReplayRun,
    partitions: &[Arc<Partition>],
    progress: &[ReplayProgress],
    permits: usize,
) -> usize {
    let any_ready = progress.iter().any(|it| it.ready > 0);
    let takers: Vec<_> =
        partitions.iter().zip(progress).filter(|(_, it)| it.ready > 0 || !any_ready).collect();
    let mut left = permits;
    for (place, (partition, _)) in takers.iter().enumerate() {
        let share = left.div_ceil(takers.len() - place);
        partition.with(|machine| machine.permit(run.id, share));
        left -= share;
    }
    permits - left
}
