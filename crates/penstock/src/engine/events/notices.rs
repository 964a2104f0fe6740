//! Posts a subscription's events to its `notify_url`, signed, in order, and retried.
//!
//! A notice is stored in the same write as its event, and deleted once it is delivered. The leader
//! posts them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use penstock_core::api::{Event, EventType, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::LOW_BITS;
use crate::engine::Engine;
use crate::engine::cluster::Call;
use crate::engine::keyspace::{self, last_numbers};
use crate::store::WriteBatch;
use crate::webhook::Outcome;

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const STORE_RETRY: Duration = Duration::from_secs(5);
/// A notice that the endpoint refuses this often is dropped, so that it does not block the rest.
const MOST_REFUSALS: u32 = 10;
/// A notice that is this old is dropped. Its event stays in the log.
const STALE_MS: u64 = 86_400_000;

#[derive(Default)]
pub(crate) struct Notices {
    /// For each subscription that has new notices or a task, whether each is so.
    outboxes: Mutex<HashMap<String, Outbox>>,
    wake: Notify,
}

#[derive(Default)]
struct Outbox {
    has_news: bool,
    has_task: bool,
}

impl Notices {
    /// Says that these subscriptions' notices are now stored.
    pub fn announce(&self, subscriptions: impl IntoIterator<Item = String>) {
        for name in subscriptions {
            self.outboxes.lock().entry(name).or_default().has_news = true;
            self.wake.notify_one();
        }
    }

    /// Whether a subscription's task has more to do. If not, it is forgotten.
    fn take_news(&self, name: &str) -> bool {
        let mut outboxes = self.outboxes.lock();
        let has_news = outboxes.get_mut(name).is_some_and(|it| std::mem::take(&mut it.has_news));
        if !has_news {
            outboxes.remove(name);
        }
        has_news
    }
}

/// Gives each subscription with notices a task, so that one slow endpoint delays no other.
pub(in crate::engine) async fn run(engine: Arc<Engine>, until: CancellationToken) {
    let notices = &engine.notices;
    notices.outboxes.lock().clear();
    engine.announce_all_notices();
    loop {
        notices.wake.notified().await;
        for (name, outbox) in notices.outboxes.lock().iter_mut() {
            if !std::mem::replace(&mut outbox.has_task, true) {
                engine
                    .services
                    .spawn_until(&until, empty_outbox(Arc::clone(&engine), name.clone()));
            }
        }
    }
}

/// Tells the leader that these subscriptions have new notices.
#[derive(Serialize, Deserialize)]
pub(in crate::engine) struct Announce(Vec<String>);

impl Call for Announce {
    const NAME: &'static str = "announce";
    type Answer = ();

    async fn run(self, engine: &Arc<Engine>) -> Result<()> {
        engine.notices.announce(self.0);
        Ok(())
    }
}

/// What a node does in place of `run` until it is the leader.
pub(in crate::engine) async fn pass_on(engine: &Engine) {
    loop {
        let news = Announce(engine.notices.outboxes.lock().drain().map(|(name, _)| name).collect());
        if news.0.is_empty() {
            engine.notices.wake.notified().await;
        } else if engine.call_leader(&news).await.is_err() {
            engine.notices.announce(news.0);
            tokio::time::sleep(FIRST_WAIT).await;
        }
    }
}

async fn empty_outbox(engine: Arc<Engine>, name: String) {
    while engine.notices.take_news(&name) {
        while let Err(error) = engine.post_notices(&name).await {
            tracing::warn!(subscription = name, "cannot read notices: {error}");
            tokio::time::sleep(STORE_RETRY).await;
        }
    }
}

impl Engine {
    pub(in crate::engine) fn announce_all_notices(&self) {
        let all = self.all_subscriptions().into_iter();
        let notified = all.filter(|it| it.config().notice_endpoint().is_some());
        self.notices.announce(notified.map(|it| it.name.clone()));
    }

    /// Adds an event's notice to a write, if it needs one, and returns whose it is.
    pub(super) fn put_notice(
        &self,
        event: &Event,
        number: u64,
        batch: &mut WriteBatch,
    ) -> Option<String> {
        let name = event.subscription.as_ref().filter(|_| event.detail["in_progress"] != true)?;
        // These two may be what sets the URL.
        let wanted =
            matches!(event.kind, EventType::SubscriptionCreated | EventType::SubscriptionUpdated)
                || self.subscription(name).is_ok_and(|it| it.config().notice_endpoint().is_some());
        wanted.then(|| batch.put(keyspace::notices(name).and(number).bytes(), Vec::new()))?;
        Some(name.clone())
    }

    async fn post_notices(&self, name: &str) -> Result<()> {
        let mut keys = keyspace::notices(name).all();
        while !keys.is_empty() {
            for (key, _) in self.services.scan(&mut keys, 64).await? {
                let [number] = last_numbers(&key);
                let event_key = keyspace::events().and(number).bytes();
                if let Some(sealed) = self.services.get_one(&event_key[..]).await? {
                    let event =
                        self.services.events.sealer.open_json("event", &event_key, sealed)?;
                    self.post(name, &event, number >> LOW_BITS).await;
                }
                let mut done = WriteBatch::default();
                done.delete(key);
                self.services.commit(done).await?;
            }
        }
        Ok(())
    }

    /// Returns once the notice is delivered, or is no longer worth trying.
    async fn post(&self, name: &str, event: &Event, at_ms: u64) {
        let body = bytes::Bytes::from(serde_json::to_vec(event).expect("an event is plain data"));
        let (mut wait, mut refusals) = (FIRST_WAIT, 0);
        while refusals < MOST_REFUSALS && self.services.clock.cautious_ms() < at_ms + STALE_MS {
            // An earlier subscription of the same name may have left notices.
            let config = self.subscription(name).ok().map(|it| it.config());
            let Some(config) = config.filter(|it| it.record.created_at <= event.at) else { return };
            let Some(endpoint) =
                config.notice_endpoint().filter(|_| event.subscription.as_deref() == Some(name))
            else {
                return;
            };
            let asked_for =
                match endpoint.notify(&event.id, body.clone(), config.signer(), TIMEOUT).await {
                    Outcome::Delivered => return,
                    Outcome::Refused { status, retry_after, .. } => {
                        refusals += u32::from(!matches!(status, 429 | 503));
                        retry_after
                    }
                    _ => None,
                };
            tokio::time::sleep(asked_for.unwrap_or_default().max(wait)).await;
            wait = (wait * 2).min(LONGEST_WAIT);
        }
        tracing::warn!(subscription = name, event = event.id, "gave up posting a notice");
    }
}
