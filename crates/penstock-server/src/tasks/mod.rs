//! Which task polls a connection.
//!
//! A small publish is a few microseconds of work, and moving it to another core costs as much again.
//! So connections that send those share a task, which the runtime cannot spread over its workers.
//! All that arrive together then reach the topic's writer together. Any other connection has a task
//! of its own, so that large requests run in parallel.

mod repoll;

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hyper::body::Body;
use hyper::{Method, Request};
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use repoll::Repoll;

const SMALL_BYTES: u64 = 4 << 10;

/// Whether a connection's latest request was a small publish.
#[derive(Clone, Default)]
pub(crate) struct Weight(Arc<AtomicBool>);

impl Weight {
    pub fn note(&self, request: &Request<impl Body>) {
        let is_small = request.body().size_hint().upper().is_some_and(|it| it <= SMALL_BYTES);
        let is_publish =
            request.method() == Method::POST && request.uri().path().starts_with("/v1/topics/");
        self.0.store(is_small && is_publish, Relaxed);
    }

    /// Returns in the connection's own task.
    pub async fn make_heavy(&self) {
        if self.0.swap(false, Relaxed) {
            tokio::task::yield_now().await;
        }
    }

    fn is_light(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The shared tasks. They end once this and every connection have gone.
pub(crate) struct Tasks {
    shared: Vec<UnboundedSender<Connection>>,
    next: usize,
}

impl Tasks {
    pub fn start() -> Self {
        // Half of the workers, which leaves the rest for writers and consumers.
        let count = (Handle::current().metrics().num_workers() / 2).max(1);
        let start = |_| {
            let (sender, arrivals) = unbounded_channel();
            tokio::spawn(run_shared(arrivals));
            sender
        };
        Self { shared: (0..count).map(start).collect(), next: 0 }
    }

    pub fn spawn(&mut self, weight: Weight, work: impl Future<Output = ()> + Send + 'static) {
        self.next = (self.next + 1) % self.shared.len();
        let shared = self.shared[self.next].clone();
        Connection { work: Box::pin(work), weight, repoll: Repoll::new(), shared }.spawn();
    }
}

struct Connection {
    work: Pin<Box<dyn Future<Output = ()> + Send>>,
    weight: Weight,
    repoll: Repoll,
    shared: UnboundedSender<Self>,
}

impl Connection {
    fn spawn(self) {
        tokio::spawn(async {
            if let Some(light) = self.run_until(Weight::is_light).await {
                // This fails only as the runtime stops.
                let _ = light.shared.clone().send(light);
            }
        });
    }

    /// Gives the connection back if it has not ended.
    async fn run_until(mut self, must_move: impl Fn(&Weight) -> bool) -> Option<Self> {
        let Self { work, weight, repoll, .. } = &mut self;
        let is_open = poll_fn(|cx| {
            repoll.poll(cx, |cx| match work.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(false),
                Poll::Pending if must_move(weight) => Poll::Ready(true),
                Poll::Pending => Poll::Pending,
            })
        });
        is_open.await.then_some(self)
    }
}

async fn run_shared(mut arrivals: UnboundedReceiver<Connection>) {
    let (mut connections, repoll) = (FuturesUnordered::new(), Repoll::new());
    let run = poll_fn(|cx| {
        repoll.poll(cx, |cx| {
            while let Poll::Ready(arrival) = arrivals.poll_recv(cx) {
                // Every connection has a sender, so none is left.
                let Some(connection) = arrival else { return Poll::Ready(()) };
                let run = connection.run_until(|weight| !weight.is_light());
                // A panic ends one connection, as it would in a task of its own.
                connections.push(AssertUnwindSafe(run).catch_unwind());
            }
            while let Poll::Ready(Some(outcome)) = connections.poll_next_unpin(cx) {
                outcome.ok().flatten().into_iter().for_each(Connection::spawn);
            }
            Poll::Pending
        })
    });
    // Tokio's allowance for one task is too small for many connections. Hyper, the set and `Repoll`
    // each bound a poll.
    tokio::task::unconstrained(run).await;
}
