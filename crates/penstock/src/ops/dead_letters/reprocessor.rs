//! Retries dead letters when they are due, without crowding out live messages.
//!
//! They are listed by group, by how often they have been retried, and then by when they failed.
//! When one is due is worked out from that as it is needed, so a change of settings or of a cause's
//! history applies to those that already wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::delivery::{Action, LaneId, Millis};

use super::Actions;
use crate::base::error::Result;
use crate::base::keyspace::{self, dead_letter_id, last_numbers};
use crate::base::services::Services;
use crate::dead_letters::{DeadLetters, PartId};
use crate::placement::Placement;
use crate::runtime::catalog::Catalog;
use crate::runtime::subscription::Subscription;
use crate::stats::Stats;

const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(250);
/// The most retries that are with a subscription at once.
const OUTSTANDING: u64 = 500;
/// How many may be given to a busy subscription before it has done anything to earn them.
const HEAD_START: u64 = 8;

/// Some waiting dead letters whose first may be due.
struct Due {
    group: PartId,
    retries: u32,
    wait: Millis,
    oldest: Millis,
}

/// Retries come first when a worker pulls, since they are older. So while live messages wait, each
/// retry must be paid for with more deliveries than it can take itself.
#[derive(Default)]
struct Accounts {
    /// For each subscription, the count of deliveries that has been spent.
    spent: HashMap<LaneId, u64>,
}

pub(crate) struct Reprocessor {
    pub services: Arc<Services>,
    pub catalog: Arc<Catalog>,
    pub placement: Arc<dyn Placement>,
    pub store: Arc<DeadLetters>,
    pub stats: Arc<Stats>,
    pub actions: Arc<Actions>,
}

impl Reprocessor {
    pub async fn run(self) {
        let mut accounts = Accounts::default();
        let mut tick = IDLE_TICK;
        loop {
            tokio::time::sleep(tick).await;
            let is_owner = self.placement.ensure_ownership().is_ok();
            let all_due = if is_owner { self.find_due() } else { HashMap::new() };
            accounts.spent.retain(|lane, _| all_due.contains_key(lane));
            tick = IDLE_TICK;
            for (subscription, due) in all_due.into_values() {
                match self.reprocess(&subscription, due, &mut accounts).await {
                    Ok(()) => tick = BUSY_TICK,
                    Err(error) => tracing::warn!(
                        subscription = subscription.name,
                        "cannot retry dead letters: {error}"
                    ),
                }
            }
        }
    }

    fn find_due(&self) -> HashMap<LaneId, (Arc<Subscription>, Vec<Due>)> {
        let now = self.services.clock.now();
        let catalog = self.catalog.read();
        let groups = self.store.groups.lock();
        let mut found = HashMap::new();
        for (id, group) in groups.iter().filter(|(_, group)| !group.waiting.is_empty()) {
            let owner = catalog.subscriptions_by_id.get(&group.cause.lane);
            let Some(owner) = owner.filter(|owner| !owner.is_paused()) else { continue };
            let config = owner.config();
            for (&retries, waiting) in &group.waiting {
                let wait = groups.history(group).wait(&config.record.settings.dead_letter, retries);
                let Some(wait) = wait.filter(|wait| waiting.oldest + wait <= now) else { continue };
                let (_, due) = found.entry(owner.id).or_insert_with(|| (Arc::clone(owner), vec![]));
                let group = (id, group.cause.partition);
                due.push(Due { group, retries, wait, oldest: waiting.oldest });
            }
        }
        found
    }

    async fn reprocess(
        &self,
        subscription: &Subscription,
        mut due: Vec<Due>,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let lane = subscription.id;
        let retrying = self.store.groups.lock().retrying(lane);
        let tally = self.stats.own_tally(lane);
        let price =
            u64::from(subscription.config().record.settings.retry.max_attempts.min(100)) + 1;
        let earned = tally.processed + tally.failed + HEAD_START * price;
        let spent = accounts.spent.entry(lane).or_insert(tally.processed + tally.failed);
        let mut room = OUTSTANDING.saturating_sub(retrying);
        let has_live_work = subscription.totals.here().buffered > retrying;
        if has_live_work {
            room = room.min(earned.saturating_sub(*spent) / price);
        }

        let now = self.services.clock.now();
        let mut ids = Vec::new();
        due.sort_by_key(|due| due.oldest + due.wait);
        for Due { group, retries, wait, .. } in due {
            let wanted = (room as usize).saturating_sub(ids.len());
            if wanted == 0 {
                break;
            }
            let mut keys = keyspace::scheduled(group.0, group.1, retries).all();
            let entries = self.services.scan(&mut keys, wanted).await?;
            let failed_at = |key: &[u8]| last_numbers::<2>(key)[0];
            if let Some((key, _)) = entries.first() {
                self.store.groups.lock().found_oldest(group, retries, failed_at(key));
            }
            let entries = entries.iter().take_while(|(key, _)| failed_at(key) + wait <= now);
            ids.extend(entries.map(|(_, id)| dead_letter_id(id)));
        }
        let given = self.actions.act_here(ids, Action::Retry).await?;
        *spent =
            if has_live_work { *spent + given * price } else { tally.processed + tally.failed };
        Ok(())
    }
}
