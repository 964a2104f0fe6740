//! Polling again at once what wakes itself.
//!
//! Hyper wakes its own task to pass each request's body on. Tokio takes that for a yield, and wakes
//! another worker to steal the task.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::AcqRel, Ordering::Acquire};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

/// After this many polls in a row, the task does yield.
const ROUNDS: usize = 4;

const WAITING: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

#[derive(Default)]
struct Signal {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == WAITING {
            self.task.wake();
        }
    }
}

pub(crate) fn repolled<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut work = Box::pin(work);
    let signal = Arc::new(Signal::default());
    let waker = Waker::from(Arc::clone(&signal));
    poll_fn(move |cx| {
        let Signal { state, task } = &*signal;
        task.register(cx.waker());
        for _ in 0..ROUNDS {
            state.swap(POLLING, AcqRel);
            let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
            if polled.is_ready()
                || state.compare_exchange(POLLING, WAITING, AcqRel, Acquire).is_ok()
            {
                return polled;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::AtomicUsize;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, AcqRel);
        }
    }

    /// The polls made and the wakes passed on, for work that wakes itself so many times.
    fn polls_and_wakes(own_wakes: usize, is_woken_later: bool) -> (usize, usize) {
        let wakes = Arc::new(Wakes::default());
        let mut polls = 0;
        let mut given = None;
        let waker = Waker::from(Arc::clone(&wakes));
        let work = poll_fn(|cx| {
            polls += 1;
            given = Some(cx.waker().clone());
            if polls <= own_wakes {
                cx.waker().wake_by_ref();
            }
            Poll::<()>::Pending
        });
        assert!(pin!(repolled(work)).poll(&mut Context::from_waker(&waker)).is_pending());
        given.filter(|_| is_woken_later).into_iter().for_each(Waker::wake);
        (polls, wakes.0.load(Acquire))
    }

    #[test]
    fn no_wake_is_lost_and_work_that_always_wakes_itself_still_yields() {
        assert_eq!(polls_and_wakes(0, false), (1, 0));
        assert_eq!(polls_and_wakes(2, false), (3, 0));
        assert_eq!(polls_and_wakes(2, true), (3, 1));
        assert_eq!(polls_and_wakes(usize::MAX, false), (ROUNDS, 1));
    }
}
