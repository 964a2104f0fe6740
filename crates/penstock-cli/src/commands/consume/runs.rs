//! Running the command over one key's messages, in order.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use penstock_client::{Delivery, Nack, Settle};

use super::command::{Command, Verdict};
use super::leases::Leases;
use super::puller::Done;
use crate::output;

/// A topic, and a key in it.
type Key = (String, String);
type Turn = tokio::sync::Mutex<()>;

fn key_of(delivery: &Delivery) -> Option<Key> {
    Some((delivery.message.topic.clone(), delivery.message.key.clone()?))
}

/// Splits a pull into runs that may go side by side: one for each key, and each keyless message.
pub fn by_key(deliveries: Vec<Delivery>) -> Vec<Vec<Delivery>> {
    let (mut runs, mut places) = (Vec::<Vec<Delivery>>::new(), HashMap::new());
    for delivery in deliveries {
        let new = runs.len();
        match key_of(&delivery).map_or(new, |key| *places.entry(key).or_insert(new)) {
            place if place == new => runs.push(vec![delivery]),
            place => runs[place].push(delivery),
        }
    }
    runs
}

pub struct Runner {
    command: Command,
    /// If a lease is lost, the server hands its key out again while its command may still be running.
    turns: Mutex<HashMap<Key, Weak<Turn>>>,
}

impl Runner {
    pub fn new(command: Command) -> Self {
        Self { command, turns: Mutex::default() }
    }

    /// Handles a run until a message fails, and gives the rest back.
    pub async fn handle(self: Arc<Self>, leases: Arc<Leases>, run: Vec<Delivery>) -> Done {
        let turn = run.first().and_then(key_of).map_or_else(Arc::default, |key| self.turn(key));
        let _turn = turn.lock().await;
        let (mut done, mut last_word, mut rest) = (Done::default(), Settle::default(), &run[..]);
        while let [delivery, later @ ..] = rest
            && done.failed == 0
            && leases.holds(delivery)
            && !leases.is_stopping()
        {
            match self.command.run(delivery).await {
                Ok(Verdict::Succeeded(result)) => {
                    let mut ack = Settle::default().ack(&delivery.receipt);
                    ack.results.extend(result.map(|result| (delivery.receipt.clone(), result)));
                    done.failed += leases.settle(ack).await;
                }
                Ok(Verdict::Failed { summary, reason, is_final }) => {
                    let Delivery { message, attempt, .. } = delivery;
                    let sequel = if is_final { "; it is now a dead letter" } else { "" };
                    output::warn(format_args!(
                        "attempt {attempt} at {} failed: {summary}{sequel}",
                        message.id
                    ));
                    last_word
                        .nack
                        .push(Nack::new(&delivery.receipt).reason(reason).dead_letter(is_final));
                    done.failed += 1;
                }
                Err(failure) => {
                    leases.stop();
                    done.fatal = Some(failure);
                    break;
                }
            }
            rest = later;
        }
        done.unhandled = rest.len() as u64;
        last_word.release = rest.iter().map(|delivery| delivery.receipt.clone()).collect();
        if last_word != Settle::default() {
            leases.settle(last_word).await;
        }
        done
    }

    fn turn(&self, key: Key) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        if let Some(turn) = turns.get(&key).and_then(Weak::upgrade) {
            return turn;
        }
        // Sweeping only when the map would grow keeps it small at a constant cost per run.
        if turns.len() == turns.capacity() {
            turns.retain(|_, turn| turn.strong_count() > 0);
        }
        let turn = Arc::default();
        turns.insert(key, Arc::downgrade(&turn));
        turn
    }
}
