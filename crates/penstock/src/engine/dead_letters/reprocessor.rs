//! Retries dead letters when they are due, without crowding out live messages.
//!
//! Entries are listed by group, by how often they have been retried, and then by when they failed.
//! When one is due is worked out from that as it is needed, so a change of settings or of a cause's
//! history applies to the entries that already wait.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use penstock_core::api::Result;
use penstock_core::delivery::{Action, LaneId, Millis};

use super::groups::PartId;
use crate::engine::Engine;
use crate::engine::keyspace::{self, dead_letter_id, last_numbers};
use crate::engine::subscription::Subscription;

const BUSY_TICK: Duration = Duration::from_millis(50);
const IDLE_TICK: Duration = Duration::from_millis(250);
/// The most retries that are with a subscription at once.
const OUTSTANDING: u64 = 500;
/// How many may be given to a busy subscription before it has done anything to earn them.
const HEAD_START: u64 = 8;

/// Some waiting entries whose first may be due.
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

pub(in crate::engine) async fn run(engine: Arc<Engine>) {
    let (mut accounts, mut tick) = (Accounts::default(), IDLE_TICK);
    loop {
        tokio::time::sleep(tick).await;
        let due = if engine.check_touch().is_ok() { engine.due_entries() } else { Vec::new() };
        accounts.spent.retain(|lane, _| due.iter().any(|(it, _)| it.id == *lane));
        tick = IDLE_TICK;
        for (subscription, due) in due {
            match engine.reprocess(&subscription, due, &mut accounts).await {
                Ok(()) => tick = BUSY_TICK,
                Err(error) => tracing::warn!(
                    subscription = subscription.name,
                    "cannot retry dead letters: {error}"
                ),
            }
        }
    }
}

impl Engine {
    fn due_entries(&self) -> Vec<(Arc<Subscription>, Vec<Due>)> {
        let (now, mut found) = (self.services.clock.now(), HashMap::new());
        let catalog = self.catalog.read();
        let groups = self.groups.lock();
        for (id, group) in groups.iter().filter(|(_, group)| !group.waiting.is_empty()) {
            let owner = catalog.subscriptions.get(&group.cause.subscription);
            let Some(owner) = owner.filter(|it| it.id == group.cause.lane) else { continue };
            let config = owner.config();
            for (&retries, waiting) in group.waiting.iter().filter(|_| !config.record.paused) {
                let wait = groups.history(group).wait(&config.record.settings.dead_letter, retries);
                if let Some(wait) = wait.filter(|wait| waiting.oldest + wait <= now) {
                    let due = Due {
                        group: (id, group.cause.partition),
                        retries,
                        wait,
                        oldest: waiting.oldest,
                    };
                    found
                        .entry(owner.id)
                        .or_insert_with(|| (Arc::clone(owner), Vec::new()))
                        .1
                        .push(due);
                }
            }
        }
        found.into_values().collect()
    }

    async fn reprocess(
        &self,
        subscription: &Subscription,
        mut due: Vec<Due>,
        accounts: &mut Accounts,
    ) -> Result<()> {
        let lane = subscription.id;
        let retrying = self.groups.lock().retrying(lane);
        let tally = self.counts.lock().of_subscription(lane).tally;
        let price =
            u64::from(subscription.config().record.settings.retry.max_attempts.min(100)) + 1;
        let earned = tally.processed + tally.failed + HEAD_START * price;
        let spent = accounts.spent.entry(lane).or_insert(tally.processed + tally.failed);
        let mut room = OUTSTANDING.saturating_sub(retrying);
        let has_live_work = subscription.status().buffered > retrying;
        if has_live_work {
            room = room.min(earned.saturating_sub(*spent) / price);
        }

        let (now, mut ids) = (self.services.clock.now(), Vec::new());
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
                self.groups.lock().found_oldest(group, retries, failed_at(key));
            }
            let entries = entries.iter().take_while(|(key, _)| failed_at(key) + wait <= now);
            ids.extend(entries.map(|(_, id)| dead_letter_id(id)));
        }
        let given = self.act_on_entries(ids, Action::Retry).await?;
        *spent =
            if has_live_work { *spent + given * price } else { tally.processed + tally.failed };
        Ok(())
    }
}
