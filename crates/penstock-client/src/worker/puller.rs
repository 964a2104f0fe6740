//! The loop that pulls no more than there is room for, and hands it out as runs.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::{JoinError, JoinSet};
use tokio::time::{sleep, timeout};

use super::crew::{Crew, Settings};
use super::leases::Leases;
use super::notice::Notice;
use super::runs::{Runner, by_key};
use crate::backoff::Backoff;
use crate::consume::pull_request;
use crate::received::restore_spaces;
use crate::transport::Failed;
use crate::{Delivery, Error, Pull, Pulled, Timestamp};

/// Short, because stopping waits for it: a pull that is cut off may have leased messages, which
/// would each lose an attempt.
const PULL_WAIT: Duration = Duration::from_secs(1);
/// How long a stop waits for a pull that is not answered.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Puller {
    crew: Rc<Crew>,
    leases: Rc<Leases>,
    runner: Rc<Runner>,
    runs: JoinSet<u64>,
    /// Deliveries that were handled, or are in a run now.
    taken: u64,
    /// It has one while pulls fail.
    outage: Option<Backoff>,
}

impl Puller {
    pub fn new(crew: Rc<Crew>, leases: Rc<Leases>, runner: Rc<Runner>) -> Self {
        Self { crew, leases, runner, runs: JoinSet::new(), taken: 0, outage: None }
    }

    /// Ends when no more is to be pulled, and all that was is settled.
    pub async fn run(&mut self) {
        loop {
            while let Some(ended) = self.runs.try_join_next() {
                self.record(ended);
            }
            let room = self.room();
            if room > 0 {
                self.pull(room).await;
                continue;
            }
            let ended = tokio::select! {
                ended = self.runs.join_next() => ended,
                () = self.crew.room.notified() => continue,
            };
            let Some(ended) = ended else { return };
            self.record(ended);
        }
    }

    /// How many messages could begin now.
    fn room(&self) -> usize {
        let Settings { concurrency, tuning, .. } = &self.crew.settings;
        let free = match tuning.whole_pulls {
            _ if self.crew.is_stopping() => 0,
            Some(most) if self.runs.is_empty() => most,
            Some(_) => 0,
            None => {
                // A run that waits for its ack has no handler. Leases are not what is counted, or a
                // few keys with long runs would leave the other handlers idle.
                let idle = concurrency.saturating_sub(self.runner.busy());
                idle.min((2 * concurrency).saturating_sub(self.runs.len()))
            }
        };
        let wanted = tuning.count.map_or(u64::MAX, |count| count.saturating_sub(self.taken));
        wanted.min(free as u64) as usize
    }

    async fn pull(&mut self, max: usize) {
        let given_up = async {
            self.crew.stopping().await;
            sleep(STOP_PATIENCE).await;
        };
        let pulled = tokio::select! {
            pulled = request(&self.crew.settings, max) => pulled,
            () = given_up => return,
        };
        match pulled {
            Ok((messages, date)) => {
                if self.outage.take().is_some() {
                    self.crew.tell(Notice::Reconnected);
                }
                self.start(messages, date);
            }
            Err(failed) if failed.is_lasting() => self.crew.fail(failed.error),
            Err(failed) => {
                if self.outage.is_none() {
                    self.crew.tell(Notice::Disconnected(failed.error));
                }
                let pause = self.outage.get_or_insert_default().next_pause();
                let pause = pause.max(failed.retry_after).min(LONGEST_PAUSE);
                let _ = timeout(pause, self.crew.stopping()).await;
            }
        }
    }

    fn start(&mut self, mut deliveries: Vec<Delivery>, date: Option<Timestamp>) {
        self.leases.add(&mut deliveries, date);
        self.taken += deliveries.len() as u64;
        let is_whole = self.crew.settings.tuning.whole_pulls.is_some() && !deliveries.is_empty();
        for run in if is_whole { vec![deliveries] } else { by_key(deliveries) } {
            self.runner.start(run, &mut self.runs);
        }
    }

    fn record(&mut self, ended: Result<u64, JoinError>) {
        match ended {
            Ok(released) => self.taken -= released,
            Err(error) => self.crew.fail(Error::unavailable(format!("the worker's {error}"))),
        }
    }
}

async fn request(
    settings: &Settings,
    max: usize,
) -> Result<(Vec<Delivery>, Option<Timestamp>), Failed> {
    let pull = Pull::default().max(max).wait(PULL_WAIT);
    let request = pull_request(&settings.subscription, &pull).map_err(Failed::certainly)?;
    let (reply, date) = settings.client.transport.attempt_dated(&request).await?;
    let mut pulled: Pulled<Delivery> = settings.client.parse(&reply).map_err(Failed::in_doubt)?;
    if !settings.tuning.trims_json {
        restore_spaces(&reply, &mut pulled.messages);
    }
    Ok((pulled.messages, date))
}
