//! What the tasks of one worker share: its settings, its link to the bus, and whether it is stopping.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::handler::Handler;
use super::notice::Notice;
use crate::consume::settle_request;
use crate::transport::Failed;
use crate::{Client, Error, Settle, Settled};

pub(super) struct Settings {
    pub client: Client,
    pub subscription: String,
    pub handler: Handler,
    pub concurrency: usize,
    pub stop_timeout: Duration,
    pub tuning: Tuning,
}

/// What `penstock consume` needs of a worker, beyond what programs do.
#[derive(Default)]
pub struct Tuning {
    /// It ends after this many deliveries, not counting those that are released.
    pub count: Option<u64>,
    /// The handler gets each pull whole, of up to this many messages, and one pull at a time.
    pub whole_pulls: Option<usize>,
    /// An ack that has failed for this long, or for a few seconds during a stop, is only a notice.
    pub ack_patience: Option<Duration>,
    /// JSON payloads lose the space around them, as they do in `Client::pull`.
    pub trims_json: bool,
    /// This gets the notices, in place of the log.
    pub on_notice: Option<Box<dyn Fn(Notice) + Send>>,
}

pub(super) struct Crew {
    pub settings: Settings,
    /// Wakes the puller when there may be room for more messages.
    pub room: Notify,
    stopping: watch::Sender<bool>,
    failure: RefCell<Option<Error>>,
}

impl Crew {
    pub fn new(settings: Settings) -> Self {
        let stopping = watch::Sender::new(false);
        Self { settings, room: Notify::new(), stopping, failure: RefCell::default() }
    }

    /// Asks that no more work begin.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    /// Stops, for a cause that waiting will not mend.
    pub fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
        self.stop();
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.take()
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    pub async fn stopping(&self) {
        let _ = self.stopping.subscribe().wait_for(|is_stopping| *is_stopping).await;
    }

    pub fn tell(&self, notice: Notice) {
        let subscription = &self.settings.subscription;
        match (&self.settings.tuning.on_notice, notice) {
            (Some(on_notice), notice) => on_notice(notice),
            (None, notice @ Notice::Reconnected) => tracing::info!(subscription, "{notice}"),
            (None, notice) => tracing::warn!(subscription, "{notice}"),
        }
    }

    /// Makes one attempt, of at most `limit`.
    pub async fn settle(&self, settle: &Settle, limit: Duration) -> Result<Settled, Failed> {
        let Settings { client, subscription, .. } = &self.settings;
        let request = settle_request(subscription, settle).map_err(Failed::certainly)?;
        tokio::time::timeout(limit, client.attempt(&request)).await.unwrap_or_else(|_| {
            let detail = format!("Penstock at {} did not answer in time", client.url());
            Err(Failed::in_doubt(Error::unavailable(detail)))
        })
    }
}
