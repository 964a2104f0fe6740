//! A subscription at run time: its settings, how much it may lease, and where its workers wait.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use penstock_core::api::PressureLevel;
use penstock_core::delivery::LaneId;
use tokio::sync::{Notify, watch};

use super::breaker::SharedBreakerState;
use super::partition::LaneTotals;
use super::selector::SubscriptionConfig;
use super::vitals::Vitals;
use crate::base::error::{Error, Result};
use crate::store::roster::NodeId;

pub(crate) struct Subscription {
    pub id: LaneId,
    pub name: String,
    config: RwLock<Arc<SubscriptionConfig>>,
    deleted: AtomicBool,
    changed: watch::Sender<()>,
    pub totals: Arc<LaneTotals>,
    /// This is held while leasing, so that two workers cannot both take the last room.
    pub leasing: Mutex<()>,
    /// This node's part of `max_in_flight`.
    share: AtomicU32,
    /// A guess at its next messages' size, so that a pull leases about what its reply can hold.
    pub message_bytes: AtomicUsize,
    pub breaker: Mutex<SharedBreakerState>,
    /// Wakes one worker when another node may have something to lease.
    pub ready_elsewhere: Notify,
    /// The nodes that wait to hear that there is something to lease here.
    pub waiting_nodes: Mutex<BTreeSet<NodeId>>,
    /// Counts pulls, so that the nodes take turns at being asked first.
    pub pulls: AtomicUsize,
    pub vitals: Vitals,
    /// This is held during a test request.
    pub testing: tokio::sync::Mutex<()>,
}

impl Subscription {
    /// The `message_bytes` of a subscription that has delivered nothing yet.
    pub const UNKNOWN_BYTES: usize = 1;

    pub fn new(config: Arc<SubscriptionConfig>, share: u32) -> Arc<Self> {
        Arc::new(Self {
            id: config.record.id,
            name: config.record.name.clone(),
            config: RwLock::new(config),
            deleted: AtomicBool::new(false),
            changed: watch::Sender::default(),
            totals: Arc::default(),
            leasing: Mutex::default(),
            share: share.into(),
            message_bytes: Self::UNKNOWN_BYTES.into(),
            breaker: Mutex::default(),
            ready_elsewhere: Notify::new(),
            waiting_nodes: Mutex::default(),
            pulls: 0.into(),
            vitals: Vitals::new(),
            testing: Default::default(),
        })
    }

    pub fn config(&self) -> Arc<SubscriptionConfig> {
        Arc::clone(&self.config.read())
    }

    pub fn set_config(&self, config: Arc<SubscriptionConfig>) {
        let delivery = |config: &SubscriptionConfig| {
            let webhook = config.record.settings.webhook.as_ref();
            (config.record.paused, webhook.map(|webhook| webhook.url.clone()))
        };
        if delivery(&self.config()) != delivery(&config) {
            self.vitals.begin_spell();
        }
        // What the old URL answered must be in no report that is made under the new settings.
        if self.config().record.moved_at != config.record.moved_at {
            *self.breaker.lock() = SharedBreakerState::default();
        }
        *self.config.write() = config;
        self.wake_all();
    }

    /// Has every worker and driver look at the subscription again.
    pub fn wake_all(&self) {
        self.changed.send_replace(());
        self.totals.wake.notify_waiters();
        self.totals.resume();
    }

    /// Tells of each change of settings from now on, and of its deletion.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Acquire)
    }

    pub fn ensure_exists(&self) -> Result<()> {
        if self.is_deleted() {
            return Err(Error::not_found("subscription", &self.name));
        }
        Ok(())
    }

    pub fn mark_deleted(&self) {
        self.deleted.store(true, Ordering::Release);
        self.wake_all();
    }

    pub fn is_paused(&self) -> bool {
        self.config.read().record.paused
    }

    pub fn max_buffer(&self) -> Option<u64> {
        self.config.read().record.settings.max_buffer
    }

    /// How full its buffer is, over all nodes.
    pub fn pressure_level(&self) -> PressureLevel {
        match self.max_buffer() {
            Some(most) => PressureLevel::of(self.totals.everywhere().buffered, Some(most)),
            None => PressureLevel::Normal,
        }
    }

    /// How many more leases this node may open.
    pub fn room(&self) -> usize {
        let config = self.config();
        let limit = if config.record.paused { 0 } else { config.record.settings.max_in_flight };
        let limit = limit.min(self.share.load(Ordering::Relaxed));
        u64::from(limit).saturating_sub(self.totals.here().in_flight) as usize
    }

    pub fn can_lease(&self) -> bool {
        self.totals.here().has_ready && self.room() > 0
    }

    /// Waits until this node can lease something, or the subscription is deleted.
    pub async fn until_ready(&self) {
        loop {
            let mut woken = pin!(self.totals.wake.notified());
            woken.as_mut().enable();
            if self.is_deleted() || self.can_lease() {
                return;
            }
            woken.await;
        }
    }

    pub fn set_share(&self, share: u32) {
        if self.share.swap(share, Ordering::Relaxed) < share && self.totals.here().has_ready {
            self.totals.wake.notify_one();
        }
    }

    /// Leases no further than `most` from now on. Returns how much of the old share is in use.
    pub fn lower_share(&self, most: u32) -> u32 {
        let _leasing = self.leasing.lock();
        self.share.fetch_min(most, Ordering::Relaxed);
        self.totals.here().in_flight.try_into().unwrap_or(u32::MAX)
    }
}
