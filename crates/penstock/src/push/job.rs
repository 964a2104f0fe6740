//! Packing leased messages into requests.

use std::collections::VecDeque;
use std::sync::Arc;

use penstock_core::flow::Micros;

use crate::base::message::{Batch, Delivery, StoredMessage};

/// Requests that are sent one after another, because they carry one key's run. Most jobs have one.
#[derive(Default)]
pub(super) struct Job {
    requests: VecDeque<Vec<Delivery>>,
    /// How long its messages took to read. That held its place in flight, as the request will.
    pub load_time: Micros,
    /// Whether flow control picked it, so that it can be a probe.
    pub is_picked: bool,
    /// Once it is unloaded, the memory that the largest of its requests needs.
    pub unloaded_bytes: Option<usize>,
}

impl Job {
    pub fn request_count(&self) -> u32 {
        self.requests.len() as u32
    }

    pub fn next_request(&self) -> &[Delivery] {
        self.requests.front().map_or(&[], Vec::as_slice)
    }

    pub fn take_request(&mut self) -> Vec<Delivery> {
        self.requests.pop_front().unwrap_or_default()
    }

    pub fn deliveries(&self) -> impl Iterator<Item = &Delivery> {
        self.requests.iter().flatten()
    }

    /// Puts a placeholder in the place of each message.
    pub fn unload(&mut self) {
        let bytes = |request: &Vec<Delivery>| request.iter().map(|it| it.json_bytes()).sum();
        self.unloaded_bytes = self.requests.iter().map(bytes).max();
        for delivery in self.requests.iter_mut().flatten() {
            let Batch { published_at_ms, index, .. } = &*delivery.batch;
            let batch = Batch::placeholders(delivery.position(), 1, *published_at_ms, index.stamp);
            delivery.message = StoredMessage::new(&Arc::new(batch), delivery.sequence());
        }
    }

    pub fn into_deliveries(self) -> impl Iterator<Item = Delivery> {
        self.requests.into_iter().flatten()
    }
}

/// Packs deliveries, in which each key's run is together and in order. A run is never split between
/// jobs, and a message that `goes_alone` shares no request.
pub(super) fn pack(
    deliveries: Vec<Delivery>,
    batch: usize,
    goes_alone: impl Fn(&Delivery) -> bool,
) -> Vec<Job> {
    let same_run = |a: &Delivery, b: &Delivery| {
        a.meta().key.is_some() && a.meta().key == b.meta().key && a.topic() == b.topic()
    };
    let lengths: Vec<_> = deliveries.chunk_by(same_run).map(<[_]>::len).collect();
    let mut deliveries = deliveries.into_iter();
    let mut jobs = Vec::new();
    let mut shared = Vec::new();
    let job_of = |requests| Job { requests, ..Job::default() };
    for length in lengths {
        let run: Vec<_> = deliveries.by_ref().take(length).collect();
        if batch == 1 || run.len() > batch || run.iter().any(&goes_alone) {
            jobs.push(job_of(split(run, batch, &goes_alone)));
            continue;
        }
        if shared.len() + run.len() > batch {
            jobs.push(job_of([std::mem::take(&mut shared)].into()));
        }
        shared.extend(run);
    }
    jobs.extend((!shared.is_empty()).then(|| job_of([shared].into())));
    jobs
}

fn split(
    run: Vec<Delivery>,
    batch: usize,
    goes_alone: impl Fn(&Delivery) -> bool,
) -> VecDeque<Vec<Delivery>> {
    if run.len() == 1 {
        return [run].into();
    }
    let mut requests = VecDeque::<Vec<_>>::new();
    for delivery in run {
        match requests.back_mut() {
            Some(last) if last.len() < batch && !goes_alone(&last[0]) && !goes_alone(&delivery) => {
                last.push(delivery);
            }
            _ => requests.push_back(vec![delivery]),
        }
    }
    requests
}
