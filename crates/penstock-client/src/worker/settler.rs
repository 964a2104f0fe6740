//! Delivering verdicts to the bus: in batches, in order, and for as long as it takes.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::crew::Crew;
use super::handler::{HandlerError, Verdict};
use super::leases::Leases;
use super::notice::Notice;
use crate::backoff::Backoff;
use crate::transport::{Failed, Source};
use crate::{Error, ErrorKind, Nack, Settle, Settled};

const BATCH_ENTRIES: usize = 1000;
const BATCH_BYTES: usize = 256 << 10;
const REQUEST_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const PARKED_FOR: Duration = Duration::from_secs(1);
/// How long a stop tries to give messages back. If that fails, their leases run out instead.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

struct Entry {
    receipt: String,
    verdict: Verdict,
    since: Instant,
    /// Whether an earlier request with it may have taken effect.
    was_sent: bool,
    is_acked: oneshot::Sender<bool>,
}

impl Entry {
    /// The bytes of its result or reason. Only an entry that has one takes room on the bus's disk.
    fn text_bytes(&self) -> Option<usize> {
        match &self.verdict {
            Verdict::Ack(Some(result)) => Some(result.text().len()),
            Verdict::Nack(error) => Some(error.reason.len()),
            Verdict::Ack(None) | Verdict::Release => None,
        }
    }
}

pub(super) struct Settler {
    crew: Rc<Crew>,
    leases: Rc<Leases>,
    queue: RefCell<VecDeque<Entry>>,
    added: Notify,
    /// The acks and nacks that the bus has not had.
    undelivered: Cell<usize>,
}

/// What the sending loop remembers between requests.
struct Pace {
    /// The most entries in the next request.
    window: usize,
    backoff: Backoff,
    is_failing: bool,
    /// Entries that cannot pass just now, and are set aside so that they hold up no others.
    parked: Vec<Entry>,
    parked_until: Instant,
}

impl Pace {
    fn park(&mut self, entry: Entry) {
        if self.parked.is_empty() {
            self.parked_until = Instant::now() + PARKED_FOR;
        }
        self.parked.push(entry);
    }
}

impl Settler {
    pub fn new(crew: Rc<Crew>, leases: Rc<Leases>) -> Self {
        Self {
            crew,
            leases,
            queue: RefCell::default(),
            added: Notify::new(),
            undelivered: Cell::new(0),
        }
    }

    pub fn undelivered(&self) -> usize {
        self.undelivered.get()
    }

    /// Queues a verdict. The answer comes when it is done with, and says whether it acked a lease
    /// that was still this worker's.
    pub fn add(&self, receipt: String, verdict: Verdict) -> oneshot::Receiver<bool> {
        let (is_acked, answer) = oneshot::channel();
        self.leases.begin_settling(&receipt);
        self.undelivered.update(|count| count + usize::from(!verdict.is_release()));
        let entry = Entry { receipt, verdict, since: Instant::now(), was_sent: false, is_acked };
        self.queue.borrow_mut().push_back(entry);
        self.added.notify_one();
        answer
    }

    pub async fn run(&self) -> Infallible {
        let mut pace = Pace {
            window: BATCH_ENTRIES,
            backoff: Backoff::default(),
            is_failing: false,
            parked: Vec::new(),
            parked_until: Instant::now(),
        };
        loop {
            let batch = self.next_batch(&mut pace).await;
            match self.crew.settle(&request(&batch), REQUEST_LIMIT).await {
                Ok(settled) => {
                    pace.window = BATCH_ENTRIES.min(2 * pace.window);
                    pace.backoff = Backoff::default();
                    pace.is_failing &= !pace.parked.is_empty();
                    self.confirm(batch, &settled);
                }
                Err(failed) => self.recover(batch, failed, &mut pace).await,
            }
        }
    }

    async fn next_batch(&self, pace: &mut Pace) -> Vec<Entry> {
        loop {
            if pace.parked_until <= Instant::now() {
                self.queue.borrow_mut().extend(pace.parked.drain(..));
            }
            if !self.queue.borrow().is_empty() {
                break;
            } else if pace.parked.is_empty() {
                self.added.notified().await;
            } else {
                let _ = timeout_at(pace.parked_until, self.added.notified()).await;
            }
        }
        let mut queue = self.queue.borrow_mut();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < pace.window
            && bytes < BATCH_BYTES
            && let Some(entry) = queue.pop_front()
        {
            bytes += entry.text_bytes().unwrap_or(0);
            batch.push(entry);
        }
        batch
    }

    fn confirm(&self, batch: Vec<Entry>, settled: &Settled) {
        let stale = HashSet::<_>::from_iter(&settled.stale);
        let already_acked = HashSet::<_>::from_iter(&settled.already_acked);
        let mut lost = 0;
        for entry in batch {
            let was_leased = !stale.contains(&entry.receipt);
            // If nothing was sent before, the ack that the server has is another worker's.
            let has_counted =
                was_leased || (entry.was_sent && already_acked.contains(&entry.receipt));
            lost += u64::from(entry.verdict.is_ack() && !has_counted);
            // Even if it was, the ack may be another worker's, who then has the rest of the key.
            self.finish(entry, was_leased);
        }
        if lost > 0 {
            self.crew.tell(Notice::AcksLost { count: lost, cause: "the lease had ended".into() });
        }
    }

    async fn recover(&self, mut batch: Vec<Entry>, failed: Failed, pace: &mut Pace) {
        let kind = failed.error.kind();
        let is_from_bus = failed.source == Source::Bus;
        let is_for_an_entry =
            kind == ErrorKind::TooLarge || (is_from_bus && kind == ErrorKind::InvalidArgument);
        if is_for_an_entry && batch.len() > 1 {
            pace.window = batch.len() / 2;
            return self.put_back(batch);
        }
        if is_from_bus && failed.is_lasting() {
            return self.refused(batch, is_for_an_entry, failed.error);
        }

        if !std::mem::replace(&mut pace.is_failing, true) {
            self.crew.tell(Notice::AcksDelayed(failed.error.clone()));
        }
        // A 507 means that all but the results and dead letters took effect.
        let is_disk_full = kind == ErrorKind::DiskFull;
        batch.iter_mut().for_each(|entry| entry.was_sent |= failed.in_doubt || is_disk_full);
        let given_up = batch.extract_if(.., |entry| self.is_past_patience(entry)).collect();
        self.give_up(given_up, &failed.error);
        let count = batch.len();
        if is_for_an_entry || is_disk_full {
            let has_text = |entry: &mut Entry| entry.text_bytes().is_some();
            batch.extract_if(.., has_text).for_each(|entry| pace.park(entry));
        }
        let has_parked = batch.len() < count;
        self.put_back(batch);
        if !has_parked {
            sleep(pace.backoff.next_pause().min(LONGEST_PAUSE)).await;
        }
    }

    /// The bus will never take these.
    fn refused(&self, mut batch: Vec<Entry>, is_for_an_entry: bool, error: Error) {
        if is_for_an_entry
            && let [Entry { verdict: verdict @ Verdict::Ack(Some(_)), .. }] = &mut batch[..]
        {
            *verdict = Verdict::bad_result(error);
            return self.put_back(batch);
        }
        self.give_up(batch, &error);
        self.crew.fail(error);
    }

    fn is_past_patience(&self, entry: &Entry) -> bool {
        let patience = self.crew.settings.tuning.ack_patience;
        if self.crew.is_stopping() && (patience.is_some() || entry.verdict.is_release()) {
            return entry.since.elapsed() > STOP_PATIENCE;
        }
        patience.is_some_and(|patience| entry.since.elapsed() > patience)
    }

    fn give_up(&self, entries: Vec<Entry>, cause: &Error) {
        let count = entries.iter().filter(|entry| entry.verdict.is_ack()).count() as u64;
        entries.into_iter().for_each(|entry| self.finish(entry, false));
        if count > 0 {
            self.crew.tell(Notice::AcksLost { count, cause: cause.to_string() });
        }
    }

    /// A key's acks count only in their order, so they go back to the front.
    fn put_back(&self, batch: Vec<Entry>) {
        let mut queue = self.queue.borrow_mut();
        batch.into_iter().rev().for_each(|entry| queue.push_front(entry));
    }

    fn finish(&self, entry: Entry, was_leased: bool) {
        self.leases.remove(&entry.receipt);
        self.undelivered.update(|count| count - usize::from(!entry.verdict.is_release()));
        let _ = entry.is_acked.send(was_leased && entry.verdict.is_ack());
        self.crew.room.notify_one();
    }
}

fn request(batch: &[Entry]) -> Settle {
    batch.iter().fold(Settle::default(), |settle, Entry { receipt, verdict, .. }| match verdict {
        Verdict::Ack(None) => settle.ack(receipt),
        Verdict::Ack(Some(result)) => settle.ack_with(receipt, result.clone()),
        Verdict::Nack(HandlerError { reason, delay, is_final }) => {
            let mut nack = Nack::new(receipt).reason(reason).dead_letter(*is_final);
            nack.delay = *delay;
            settle.nack(nack)
        }
        Verdict::Release => settle.release(receipt),
    })
}
