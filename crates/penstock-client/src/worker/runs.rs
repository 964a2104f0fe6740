//! Running the handler over one key's messages, in order.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::crew::Crew;
use super::handler::Verdict;
use super::settler::Settler;
use crate::Delivery;

/// A topic, and a key in it.
type Key = (String, String);
type Turn = tokio::sync::Mutex<()>;

fn key_of(delivery: &Delivery) -> Option<Key> {
    Some((delivery.message.topic.clone(), delivery.message.key.clone()?))
}

/// Splits a pull into runs that may go side by side: one for each key, and each keyless message.
pub(super) fn by_key(deliveries: Vec<Delivery>) -> Vec<Vec<Delivery>> {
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

pub(super) struct Runner {
    crew: Rc<Crew>,
    settler: Rc<Settler>,
    handlers: Handle,
    /// The runs that have a handler running or still to start. The others only wait for an ack.
    busy: Cell<usize>,
    /// If a lease is lost, the server hands its key out again while its handler may still be running.
    turns: RefCell<HashMap<Key, Weak<Turn>>>,
}

impl Runner {
    pub fn new(crew: Rc<Crew>, settler: Rc<Settler>, handlers: Handle) -> Self {
        Self { crew, settler, handlers, busy: Cell::new(0), turns: RefCell::default() }
    }

    pub fn busy(&self) -> usize {
        self.busy.get()
    }

    /// Starts a run. Its task ends once all of it is settled, with the number that it released.
    pub fn start(self: &Rc<Self>, run: Vec<Delivery>, tasks: &mut JoinSet<u64>) {
        self.busy.update(|count| count + 1);
        let runner = Rc::clone(self);
        tasks.spawn_local(async move {
            let mut run =
                Run { runner: &runner, rest: run.into(), answers: Vec::new(), released: 0 };
            run.handle().await;
            runner.busy.update(|count| count - 1);
            runner.crew.room.notify_one();
            run.release_rest();
            for answer in run.answers {
                let _ = answer.await;
            }
            run.released
        });
    }

    fn turn(&self, key: Key) -> Arc<Turn> {
        let mut turns = self.turns.borrow_mut();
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

struct Run<'a> {
    runner: &'a Runner,
    rest: VecDeque<Delivery>,
    /// For the verdicts that are on their way to the bus.
    answers: Vec<oneshot::Receiver<bool>>,
    released: u64,
}

impl Run<'_> {
    /// Handles messages until one is not acked, or the worker stops.
    async fn handle(&mut self) {
        let Runner { crew, .. } = self.runner;
        let turn = self.rest.front().and_then(key_of).map(|key| self.runner.turn(key));
        let turn = turn.unwrap_or_default();
        let _turn = tokio::select! {
            biased;
            turn = turn.lock() => turn,
            () = crew.stopping() => return,
        };
        while !crew.is_stopping() {
            let count =
                if crew.settings.tuning.whole_pulls.is_some() { self.rest.len() } else { 1 };
            let deliveries = Vec::from_iter(self.rest.drain(..count));
            let receipts = Vec::from_iter(deliveries.iter().map(|it| it.receipt.clone()));
            let mut verdicts = self.call(deliveries).await.into_iter();
            for receipt in receipts {
                self.settle(receipt, verdicts.next().unwrap_or(Verdict::Release));
            }
            if self.rest.is_empty() {
                return;
            }
            // Until the bus has confirmed an ack, another worker may have the key.
            let confirmed = async {
                let Some(answer) = self.answers.last_mut() else { return false };
                let is_acked = answer.await == Ok(true);
                self.answers.pop();
                is_acked
            };
            tokio::select! {
                is_acked = confirmed => if !is_acked { return },
                () = crew.stopping() => return,
            }
        }
    }

    /// Runs the handler on the program's runtime, which may be too busy to start it before a stop.
    async fn call(&mut self, deliveries: Vec<Delivery>) -> Vec<Verdict> {
        let Runner { crew, handlers, .. } = self.runner;
        let count = deliveries.len();
        let unstarted = Arc::new(Mutex::new(Some(deliveries)));
        let (claim, handler) = (Arc::clone(&unstarted), Arc::clone(&crew.settings.handler));
        let handling = async move {
            let deliveries = claim.lock().take();
            match deliveries {
                Some(all) if !all.iter().any(Delivery::is_lease_lost) => handler(all).await,
                _ => Vec::new(),
            }
        };
        // Dropping the set cancels the handler.
        let mut task = JoinSet::new();
        task.spawn_on(handling, handlers);
        let ended = tokio::select! {
            biased;
            ended = task.join_next() => ended,
            () = crew.stopping() => {
                if unstarted.lock().take().is_some() {
                    return Vec::new();
                }
                self.release_rest();
                task.join_next().await
            }
        };
        match ended {
            Some(Ok(verdicts)) => verdicts,
            Some(Err(error)) if error.is_panic() => {
                vec![Verdict::Nack(format!("the handler's {error}").into()); count]
            }
            _ => Vec::new(),
        }
    }

    fn settle(&mut self, receipt: String, verdict: Verdict) {
        self.released += u64::from(verdict.is_release());
        self.answers.push(self.runner.settler.add(receipt, verdict));
    }

    fn release_rest(&mut self) {
        while let Some(delivery) = self.rest.pop_front() {
            self.settle(delivery.receipt, Verdict::Release);
        }
    }
}
