//! How long a webhook has failed, for `disable_after`.
//!
//! A driver knows only its own node's requests since its start. So now and then, while they fail, it
//! compares that with the stored streak, and with the last ack on any node.

use penstock_core::delivery::Millis;

use crate::base::error::Result;
use crate::base::keyspace;
use crate::base::records::{StreakRecord, SubscriptionRecord, pack, unpack};
use crate::base::services::Services;
use crate::stats::Stats;
use crate::store::WriteBatch;

/// Failures that pass sooner than this cost no read and no write.
const FIRST_REVIEW: Millis = 10_000;
/// A streak is stored this many times in its course.
const REVIEWS: Millis = 8;

#[derive(Default)]
pub(super) struct Streak {
    succeeded_at: Millis,
    failing: Option<StreakRecord>,
    review_at: Millis,
}

impl Streak {
    pub fn note_success(&mut self, now: Millis) {
        (self.succeeded_at, self.failing) = (now, None);
    }

    /// Returns whether it is time for a review. After a quiet as long as the `limit`, beyond any
    /// `wait` that the bus itself may have made, a new streak begins, since nothing was tried meanwhile.
    pub fn note_failure(&mut self, now: Millis, wait: Millis, limit: Millis) -> bool {
        match self.failing.as_mut().filter(|it| now <= it.last_failed_at + wait + limit) {
            Some(failing) => failing.last_failed_at = now,
            None => {
                self.failing = Some(StreakRecord { began_at: now, last_failed_at: now });
                self.review_at = now + FIRST_REVIEW.min(limit / REVIEWS);
            }
        }
        now >= self.review_at
    }

    /// Has the next failure reviewed, since the limit may have changed.
    pub fn review_soon(&mut self) {
        self.review_at = 0;
    }

    /// Returns whether nothing has succeeded for as long as the `limit`.
    pub async fn review(
        &mut self,
        services: &Services,
        stats: &Stats,
        subscription: &SubscriptionRecord,
        limit: Millis,
    ) -> Result<bool> {
        let Some(own) = &mut self.failing else { return Ok(false) };
        let (now, key) = (own.last_failed_at, keyspace::streak(subscription.id));
        self.review_at = now + limit / REVIEWS;
        let last_ack_ms = stats.counts_of(&[subscription.id]).await?[0].last_ack_ms;
        let since_ack = last_ack_ms.map(|at| services.clock.wall_ms().saturating_sub(at));
        let acked_at = since_ack.map_or(0, |time| services.clock.now().saturating_sub(time));
        let earliest =
            acked_at.max(self.succeeded_at).max(subscription.resumed_at).max(subscription.moved_at);

        let stored = services.get_one(&key[..]).await?;
        let stored: Option<StreakRecord> = stored.map(|it| unpack("streak", &it)).transpose()?;
        let goes_on = |it: &StreakRecord| {
            it.began_at >= earliest && own.began_at <= it.last_failed_at + limit
        };
        let stored_start = stored.filter(goes_on).map_or(now, |it| it.began_at);
        // After a success elsewhere, a resume or a move, this failure is the first that is known.
        own.began_at = stored_start.min(if own.began_at >= earliest { own.began_at } else { now });
        if now >= own.began_at + limit {
            return Ok(true);
        }
        self.review_at = self.review_at.min(own.began_at + limit);
        let mut batch = WriteBatch::default();
        batch.put(key, pack(own));
        services.commit(batch).await.map(|()| false)
    }
}
