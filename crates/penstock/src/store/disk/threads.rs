//! Which thread does file work.

use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task;

use crate::store::{StoreError, StoreResult};

/// An append that takes longer than this gains little by keeping its worker.
const BRIEF: Duration = Duration::from_micros(500);
const BRIEF_BYTES: usize = 64 << 10;
/// A worker that is kept is relieved after one or two of these.
const WATCH_EVERY: Duration = Duration::from_millis(10);

/// Runs file work off the async threads.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> StoreResult<T> + Send + 'static,
) -> StoreResult<T> {
    task::spawn_blocking(work).await.unwrap_or(Err(StoreError::Stopped))
}

#[derive(Default)]
pub(super) struct JoinOnDrop(pub Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            // A panic there has already failed the calls that it affected.
            let _ = thread.join();
        }
    }
}

/// Runs appends on the thread that asks for them.
///
/// The thread's other tasks usually go to another first. A writer that appends in a loop then keeps
/// the thread, so nothing comes between one sync and the next. But on a fast disk that hand-over
/// costs more than the sync, so a small append keeps its worker while another is idle.
#[derive(Default)]
pub(super) struct Appends(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// A moving average of what small appends take, once there has been one.
    usual_time: Option<Duration>,
    /// The runtime that has a worker kept now.
    kept: Option<Handle>,
    /// The last task to keep one.
    keeper: Option<task::Id>,
    watchdog: Option<Thread>,
    is_watched: bool,
}

impl Appends {
    /// The calling task must be a spawned one with nothing else to poll meanwhile.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> StoreResult<T> + Send + 'static,
    ) -> StoreResult<T> {
        let runtime = Handle::current();
        if runtime.runtime_flavor() != RuntimeFlavor::MultiThread {
            return blocking(work).await;
        }
        if bytes > BRIEF_BYTES {
            return task::block_in_place(work);
        }
        let timed = || {
            let began = Instant::now();
            (work(), began.elapsed())
        };
        let is_kept = self.keep_worker(runtime);
        let (outcome, time) = if is_kept { timed() } else { task::block_in_place(timed) };
        let mut state = self.0.lock();
        if is_kept {
            state.kept = None;
        }
        // Capped, so that one stall is soon forgotten.
        let time = time.min(4 * BRIEF);
        state.usual_time = Some(state.usual_time.map_or(time, |usual| (usual * 7 + time) / 8));
        outcome
    }

    fn keep_worker(&self, runtime: Handle) -> bool {
        let (mut state, task) = (self.0.lock(), task::try_id());
        let is_brief = state.usual_time.is_some_and(|usual| usual < BRIEF);
        // A task that comes back has woken others, which may be waiting for this very worker.
        let is_fair = state.kept.is_none() && state.keeper != task;
        if !(is_brief && is_fair && has_idle_worker(&runtime) && self.watch(&mut state)) {
            return false;
        }
        (state.kept, state.keeper) = (Some(runtime), task);
        true
    }

    /// Returns whether the watchdog is at work.
    fn watch(&self, state: &mut State) -> bool {
        if state.watchdog.is_none() {
            let (watched, thread) = (Arc::downgrade(&self.0), thread::Builder::new());
            let started = thread.name("penstock-watch".into()).spawn(move || watch(&watched));
            state.watchdog = started.ok().map(|it| it.thread().clone());
        }
        let Some(watchdog) = &state.watchdog else { return false };
        if !std::mem::replace(&mut state.is_watched, true) {
            watchdog.unpark();
        }
        true
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(Thread::unpark);
    }
}

fn has_idle_worker(runtime: &Handle) -> bool {
    let metrics = runtime.metrics();
    // The count is odd while a worker is parked.
    (0..metrics.num_workers()).any(|worker| metrics.worker_park_unpark_count(worker) % 2 == 1)
}

/// An idle worker sleeps until it is given a task, and only then takes over sockets and timers. So
/// without this, a disk that stalls would stall the whole runtime.
fn watch(watched: &Weak<Mutex<State>>) {
    let mut seen = None;
    while let Some(state) = watched.upgrade() {
        let is_watched = {
            let mut state = state.lock();
            if std::mem::replace(&mut seen, state.keeper) == state.keeper {
                match &state.kept {
                    Some(runtime) => drop(runtime.spawn(async {})),
                    None => state.is_watched = false,
                }
            }
            state.is_watched
        };
        drop(state);
        if is_watched { thread::sleep(WATCH_EVERY) } else { thread::park() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_disk_that_stalls_on_a_kept_worker_does_not_stop_the_timers() {
        let appends = Arc::new(Appends::default());
        let append = async |appends: Arc<Appends>| {
            // Being woken by a timer makes this the worker that was serving the timers.
            tokio::time::sleep(Duration::from_millis(1)).await;
            appends.0.lock().usual_time = Some(Duration::ZERO);
            let (state, (rung, bell)) = (Arc::clone(&appends.0), mpsc::channel());
            let stall = move || {
                let was_kept = state.lock().kept.is_some();
                bell.recv_timeout(Duration::from_secs(60)).expect("the timer never ran");
                Ok(was_kept)
            };
            let runtime = Handle::current();
            thread::spawn(move || {
                runtime.block_on(async { tokio::time::sleep(Duration::from_millis(50)).await });
                rung.send(())
            });
            appends.run(1, stall).await.unwrap()
        };
        // The other worker may not be idle yet.
        for _ in 0..100 {
            if tokio::spawn(append(Arc::clone(&appends))).await.unwrap() {
                return;
            }
        }
        panic!("no append kept its worker");
    }
}
