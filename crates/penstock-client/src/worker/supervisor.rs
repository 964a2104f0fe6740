//! The worker's own thread: it runs the parts, and decides when and how the worker ends.

use std::fmt;
use std::future::pending;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use super::crew::{Crew, Settings};
use super::leases::Leases;
use super::puller::Puller;
use super::runs::Runner;
use super::settler::Settler;
use crate::Error;
use crate::signals::Signals;

/// A terminal's Ctrl-C can arrive twice, when a parent process passes it on too.
const SAME_SIGNAL: Duration = Duration::from_secs(1);
/// How long a forced stop goes on, for the acks that are on their way.
const FORCED_GRACE: Duration = Duration::from_millis(250);

/// Why a worker did not end cleanly.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum WorkerError {
    /// Waiting would not help: the token is wrong, the subscription does not exist, or the like.
    Failed(Error),
    /// The stop timed out, or was forced. These messages come again when their leases run out.
    #[non_exhaustive]
    Abandoned {
        /// The handlers that had not finished. Their futures are dropped.
        handlers: usize,
        /// The acks and failures that the bus had not confirmed.
        acks: usize,
    },
}

impl fmt::Display for WorkerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::Abandoned { handlers, acks } => write!(
                f,
                "the worker stopped early (handlers still running: {handlers}, acks not confirmed: {acks})"
            ),
        }
    }
}

impl std::error::Error for WorkerError {}

impl From<Error> for WorkerError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) enum StopRequests {
    Signals,
    When(Pin<Box<dyn Future<Output = ()> + Send>>),
}

type Report = oneshot::Sender<Result<(), WorkerError>>;

/// Runs a worker on this thread, until it ends or nobody waits for its report.
pub(super) fn supervise(
    settings: Settings,
    handlers: Handle,
    requests: StopRequests,
    mut report: Report,
) {
    let runtime = match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            let error = Error::unavailable(format!("cannot start a runtime: {error}"));
            let _ = report.send(Err(error.into()));
            return;
        }
    };
    let outcome =
        LocalSet::new().block_on(&runtime, work(settings, handlers, requests, &mut report));
    // A look-up of the server's name may be stuck on a thread of its own.
    runtime.shutdown_background();
    let _ = report.send(outcome);
}

async fn work(
    settings: Settings,
    handlers: Handle,
    requests: StopRequests,
    report: &mut Report,
) -> Result<(), WorkerError> {
    let crew = Rc::new(Crew::new(settings));
    let leases = Rc::new(Leases::default());
    let settler = Rc::new(Settler::new(Rc::clone(&crew), Rc::clone(&leases)));
    let runner = Rc::new(Runner::new(Rc::clone(&crew), Rc::clone(&settler), handlers));
    let mut puller = Puller::new(Rc::clone(&crew), Rc::clone(&leases), Rc::clone(&runner));
    let forced = listen(requests, &crew)?;
    let timed_out = async {
        crew.stopping().await;
        sleep(crew.settings.stop_timeout).await;
    };
    tokio::select! {
        biased;
        () = forced => {}
        () = report.closed() => {}
        () = puller.run() => {}
        () = timed_out => {}
        never = leases.keep_alive(&crew) => match never {},
        never = settler.run() => match never {},
    }
    // A handler may go on after its future is dropped, so its lease is not released.
    leases.abandon();
    match (crew.take_failure(), runner.busy(), settler.undelivered()) {
        (Some(error), ..) => Err(error.into()),
        (None, 0, 0) => Ok(()),
        (None, handlers, acks) => Err(WorkerError::Abandoned { handlers, acks }),
    }
}

/// Listens from now on. The future stops the crew at the first request, and ends if the stop is forced.
fn listen(
    requests: StopRequests,
    crew: &Crew,
) -> Result<Pin<Box<dyn Future<Output = ()> + '_>>, Error> {
    Ok(match requests {
        StopRequests::When(stop) => Box::pin(async move {
            stop.await;
            crew.stop();
            pending().await
        }),
        StopRequests::Signals => {
            let mut signals = Signals::listen()?;
            Box::pin(async move {
                signals.next().await;
                crew.stop();
                let first = Instant::now();
                while first.elapsed() < SAME_SIGNAL {
                    signals.next().await;
                }
                sleep(FORCED_GRACE).await;
            })
        }
    })
}
