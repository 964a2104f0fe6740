//! Finding the topics that have rows, and giving each its turns apart from the others.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use penstock::{Error, Result};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::sender::Trouble;
use super::status::Status;
use super::table::{PAGE, TopicName};
use super::topic::{Term, Topic};

const POLL: Duration = Duration::from_millis(25);
/// How often a page of held keys is checked for a refused row that was cleared or deleted.
const RELEASE_POLL: Duration = Duration::from_millis(500);
const MOST_AT_ONCE: usize = 256;
/// Topics whose last turn failed may hang again, and must leave places for the others.
const MOST_TROUBLED_AT_ONCE: usize = MOST_AT_ONCE / 2;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A relay that cannot get through to the bus for this long lets a standby try.
const YIELD_AFTER: Duration = Duration::from_secs(10);

type Turn = (Topic, Result<(), Trouble>);

struct Place {
    /// Its task has it during a turn.
    topic: Option<Topic>,
    next_turn: Instant,
    pause: Duration,
    /// The last pass over the table that found rows of it.
    seen_in_pass: u64,
}

pub struct Topics {
    status: Arc<Status>,
    places: HashMap<TopicName, Place>,
    troubled: HashSet<TopicName>,
    turns: JoinSet<Turn>,
    troubled_turns: HashSet<TopicName>,
    pass: u64,
    /// Where the present pass goes on.
    cursor: Option<TopicName>,
    cut_off_since: Option<Instant>,
}

impl Topics {
    pub fn new(status: Arc<Status>) -> Self {
        Self {
            status,
            places: HashMap::new(),
            troubled: HashSet::new(),
            turns: JoinSet::new(),
            troubled_turns: HashSet::new(),
            pass: 0,
            cursor: None,
            cut_off_since: None,
        }
    }

    /// Works until the database fails, or the bus cannot be reached for long.
    pub async fn work(&mut self, term: Arc<Term>) -> Result<Infallible> {
        self.cut_off_since = None;
        tokio::select! {
            failed = self.give_turns(&term) => failed,
            failed = release_held(&term) => failed,
        }
    }

    /// Waits for the turns that have begun.
    pub async fn finish(&mut self) {
        while self.turns.join_next().await.is_some() {}
    }

    /// For a relay that stands by, whose failures are now another's to mend.
    pub fn forget_troubles(&mut self) {
        self.troubled.clear();
    }

    async fn give_turns(&mut self, term: &Arc<Term>) -> Result<Infallible> {
        loop {
            while let Some(turn) = self.turns.try_join_next() {
                self.record(turn)?;
            }
            if self.cut_off_since.is_some_and(|since| since.elapsed() > YIELD_AFTER) {
                return Err(Error::unavailable("the bus takes nothing, so another relay may try"));
            }
            if self.turns.len() < MOST_AT_ONCE && term.tenure.is_current() {
                let names = term.table.ready_topics(self.cursor.as_deref()).await?;
                self.start_turns(names, term);
                self.status.work(self.troubled.is_empty());
                if self.cursor.is_some() {
                    continue;
                }
            }
            match timeout(POLL, self.turns.join_next()).await {
                Ok(Some(turn)) => self.record(turn)?,
                Ok(None) => sleep(POLL).await,
                Err(_) => {}
            }
        }
    }

    /// Goes on with the pass until the names end, or no place is free.
    fn start_turns(&mut self, names: Vec<TopicName>, term: &Arc<Term>) {
        let is_last_page = names.len() < PAGE;
        let now = Instant::now();
        for name in names {
            if self.turns.len() >= MOST_AT_ONCE {
                return;
            }
            let place = self.places.entry(name.clone()).or_insert_with(|| Place {
                topic: Some(Topic::new(name.clone())),
                next_turn: now,
                pause: Duration::ZERO,
                seen_in_pass: 0,
            });
            place.seen_in_pass = self.pass;
            let is_troubled = self.troubled.contains(&name);
            let has_room = !is_troubled || self.troubled_turns.len() < MOST_TROUBLED_AT_ONCE;
            if let Some(mut topic) = place.topic.take_if(|_| has_room && place.next_turn <= now) {
                self.troubled_turns.extend(is_troubled.then(|| name.clone()));
                let term = Arc::clone(term);
                self.turns.spawn(async move {
                    let outcome = topic.take_turn(&term).await;
                    (topic, outcome)
                });
            }
            self.cursor = Some(name);
        }
        if is_last_page {
            self.places.retain(|_, place| place.seen_in_pass == self.pass || place.topic.is_none());
            self.troubled.retain(|name| self.places.contains_key(name));
            self.cut_off_since.take_if(|_| self.troubled.is_empty());
            self.pass += 1;
            self.cursor = None;
        }
    }

    fn record(&mut self, turn: Result<Turn, JoinError>) -> Result<()> {
        let Ok((topic, outcome)) = turn else {
            // The task that panicked took its topic with it, and nothing says which that was.
            *self = Self::new(Arc::clone(&self.status));
            return Err(Error::unavailable("a task of the relay panicked"));
        };
        let name = topic.name();
        let shown = String::from_utf8_lossy(name);
        self.troubled_turns.remove(name);
        let mut retry_after = Duration::ZERO;
        match outcome {
            Ok(()) if self.troubled.remove(name) => {
                tracing::info!(topic = &*shown, "outbox rows are moving again");
            }
            Ok(()) => {}
            Err(trouble) => {
                if self.troubled.insert(name.clone()) {
                    tracing::warn!(topic = &*shown, "outbox rows are waiting: {}", trouble.error);
                }
                if trouble.is_own {
                    self.cut_off_since.get_or_insert_with(Instant::now);
                }
                retry_after = trouble.retry_after;
            }
        }
        self.cut_off_since.take_if(|_| topic.has_moved);
        if let Some(place) = self.places.get_mut(name) {
            place.pause = if topic.has_moved {
                Duration::ZERO
            } else if self.troubled.contains(name) {
                (2 * place.pause).max(retry_after).clamp(FIRST_PAUSE, LONGEST_PAUSE)
            } else {
                // Its rows are locked, or were deleted after the poll found them.
                POLL
            };
            place.next_turn = Instant::now() + place.pause;
            place.topic = Some(topic);
        }
        Ok(())
    }
}

async fn release_held(term: &Term) -> Result<Infallible> {
    let mut after = None;
    loop {
        let (freed, next) = term.table.find_freed(after.as_ref()).await?;
        after = next;
        let keyed = if freed.is_empty() { 0 } else { term.table.release(&freed).await? };
        if keyed + term.table.release_keyless().await? == 0 {
            sleep(RELEASE_POLL).await;
        }
    }
}
