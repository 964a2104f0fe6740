//! How far `consume` has come, whether it is stopping, and so how it exits.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_client::{Notice, Verdict};
use tokio::sync::watch;

use crate::failure::{Failure, Outcome};
use crate::output;
use crate::units::format_count;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    #[default]
    Working,
    Stopping,
    CutShort,
}

#[derive(Default)]
struct Tally {
    /// The commands or writes that are running.
    in_hand: usize,
    handled: u64,
    /// How many of those were not acked.
    failed: u64,
    /// Why no more can be handled.
    fatal: Option<Failure>,
}

#[derive(Default)]
pub struct Progress {
    phase: watch::Sender<Phase>,
    tally: Mutex<Tally>,
}

impl Progress {
    /// Does some work and counts its verdicts. The messages that get none are given back.
    pub async fn handle(
        self: Arc<Self>,
        work: impl Future<Output = (Vec<Verdict>, Outcome)>,
    ) -> Vec<Verdict> {
        if *self.phase.borrow() > Phase::Working {
            return Vec::new();
        }
        self.tally.lock().in_hand += 1;
        // Dropping the work kills its command.
        let (verdicts, outcome) = tokio::select! {
            done = work => done,
            () = self.reached(Phase::CutShort) => (Vec::new(), Ok(())),
        };
        let mut tally = self.tally.lock();
        tally.in_hand -= 1;
        tally.handled += verdicts.len() as u64;
        tally.failed += verdicts.iter().filter(|it| matches!(it, Verdict::Nack(_))).count() as u64;
        if let Err(failure) = outcome {
            tally.fatal.get_or_insert(failure);
            self.advance(Phase::Stopping);
        }
        verdicts
    }

    pub fn notice(&self, notice: &Notice) {
        match notice {
            Notice::Reconnected => return output::status("Connected again."),
            Notice::AcksLost { count, .. } => self.tally.lock().failed += count,
            _ => {}
        }
        output::warn(notice);
    }

    /// Lets no more work begin, and returns whether any is in hand.
    pub fn stop(&self) -> bool {
        self.advance(Phase::Stopping);
        self.tally.lock().in_hand > 0
    }

    /// Ends the work in hand.
    pub fn cut_short(&self) {
        self.advance(Phase::CutShort);
    }

    pub async fn stopping(self: Arc<Self>) {
        self.reached(Phase::Stopping).await;
    }

    pub fn outcome(&self, count: Option<u64>) -> Outcome {
        let Tally { handled, failed, fatal, .. } = std::mem::take(&mut *self.tally.lock());
        if *self.phase.borrow() == Phase::CutShort {
            return Err(Failure::new("stopped before the messages in hand were finished"));
        }
        match fatal {
            Some(failure) => Err(failure),
            None if failed > 0 && count == Some(handled) => {
                let [failed, handled] = [failed, handled].map(format_count);
                Err(Failure::new(format!("{failed} of {handled} deliveries ended without an ack")))
            }
            None => Ok(()),
        }
    }

    fn advance(&self, to: Phase) {
        self.phase.send_modify(|phase| *phase = to.max(*phase));
    }

    async fn reached(&self, phase: Phase) {
        let _ = self.phase.subscribe().wait_for(|now| *now >= phase).await;
    }
}
