//! Counting the messages that have no answer yet, so that a flush waits for those before it and
//! holds up none after it.

use std::collections::BTreeMap;

use tokio::sync::watch;

#[derive(Default)]
struct Counts {
    /// Each flush begins a new round.
    round: u64,
    /// A round is here only while it has messages.
    by_round: BTreeMap<u64, usize>,
}

#[derive(Default)]
pub(super) struct Unanswered(watch::Sender<Counts>);

/// A message counts until this is dropped.
pub(super) struct Ticket {
    counts: watch::Sender<Counts>,
    round: u64,
}

impl Unanswered {
    pub fn add(&self) -> Ticket {
        let mut round = 0;
        self.0.send_if_modified(|counts| {
            round = counts.round;
            *counts.by_round.entry(round).or_default() += 1;
            false
        });
        Ticket { counts: self.0.clone(), round }
    }

    /// Waits for the messages that count now.
    pub async fn flush(&self) {
        let mut next = 0;
        self.0.send_if_modified(|counts| {
            counts.round += 1;
            next = counts.round;
            false
        });
        let is_done = |counts: &Counts| counts.by_round.range(..next).next().is_none();
        let _ = self.0.subscribe().wait_for(is_done).await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.counts.send_if_modified(|counts| {
            let Some(count) = counts.by_round.get_mut(&self.round) else { return false };
            *count -= 1;
            *count == 0 && counts.by_round.remove(&self.round).is_some()
        });
    }
}
