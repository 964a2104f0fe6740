//! Power cuts and failing file calls, under a workload that uses the whole bus.
//!
//! By default each test takes a sample of one workload's cases. `PENSTOCK_FAULT_SEEDS=N` takes every
//! case of N workloads. A seed fixes the script, but not how the bus's threads interleave.

mod audit;
mod driver;
mod model;
mod script;
mod steps;

use std::ops::Range;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use parking_lot::Mutex;

use self::driver::{Change, Driver, Moment, breathe};
use self::script::{Step, script};
use crate::store::files::simulated::{Call, Fault};

/// The seeds to run, and how many cases each one that is taken stands for.
fn plan(default_stride: usize) -> (Range<u64>, usize) {
    match std::env::var("PENSTOCK_FAULT_SEEDS") {
        Ok(seeds) => (0..seeds.parse().expect("PENSTOCK_FAULT_SEEDS is a number"), 1),
        Err(_) => (0..1, default_stride),
    }
}

/// The cases that have been tried.
#[derive(Default)]
struct Tally {
    passed: usize,
    failed: Vec<String>,
}

impl Tally {
    /// Goes on after a few failures, since together they point to the cause better than one.
    async fn attempt<T>(&mut self, case: String, work: impl Future<Output = T>) -> Option<T> {
        let outcome = AssertUnwindSafe(work).catch_unwind().await.ok();
        self.passed += usize::from(outcome.is_some());
        if outcome.is_none() {
            eprintln!("that was in {case}");
            self.failed.push(case);
            assert!(self.failed.len() < 30, "these failed: {:#?}", self.failed);
        }
        outcome
    }

    fn report(self, what: &str, seeds: Range<u64>) {
        assert!(self.failed.is_empty(), "these failed: {:#?}", self.failed);
        assert!(self.passed > 0);
        println!("{} {what} in {} workloads broke no promise", self.passed, seeds.end);
    }
}

/// A round of the workload, as it went with no fault.
struct Round {
    steps: Vec<Step>,
    was_open: bool,
    start: Moment,
    changes: Vec<Change>,
}

/// Runs the workload on several threads as the server does, since appends take another path there.
async fn rehearse(seed: u64) -> Vec<Round> {
    let run = move || {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        runtime.unwrap().block_on(run_workload(seed))
    };
    tokio::task::spawn_blocking(run).await.unwrap()
}

async fn run_workload(seed: u64) -> Vec<Round> {
    let (driver, mut rounds) = (Driver::new(seed), Vec::new());
    let changes = driver.record();
    for steps in script(seed) {
        let (was_open, start) = (driver.is_open(), driver.now());
        let outcomes = driver.hurried(join_all(steps.iter().map(|step| driver.take(*step)))).await;
        assert!(outcomes.iter().all(Result::is_ok), "seed {seed}, {steps:?}: {outcomes:?}");
        rounds.push(Round { steps, was_open, start, changes: std::mem::take(&mut changes.lock()) });
    }
    assert_it_did_everything(&rounds);
    rounds
}

fn assert_it_did_everything(rounds: &[Round]) {
    let count = |call, ending: &str| {
        let changes = rounds[1..].iter().flat_map(|round| &round.changes);
        changes.filter(|it| it.call == call && it.path.ends_with(ending)).count()
    };
    for (what, call, ending, least) in [
        ("roll segments", Call::Create, ".idx", 4),
        ("free segments", Call::Remove, ".log", 2),
        ("carry messages forward", Call::Rename, ".idx", 2),
        ("remove a topic's log", Call::RemoveDir, ".tmp", 1),
        ("reuse a journal", Call::Sync, "journal.0", 4),
        ("fold journals", Call::Sync, "tree", 12),
        ("rotate the master key", Call::Rename, "master.key", 1),
    ] {
        let count = count(call, ending);
        assert!(count >= least, "the workload does not {what} enough: {count} times");
    }
}

#[tokio::test]
async fn the_audit_catches_a_disk_that_forgets_what_was_confirmed() {
    use Step::*;
    let rounds = rehearse(0).await;
    for (round, next) in rounds.iter().zip(&rounds[1..]) {
        if !matches!(round.steps[0], Open | Close | RotateMasterKey | Drain(_) | Age) {
            let forgetful =
                Moment { disk: round.start.disk.clone(), ..next.start.clone() }.killed(0);
            let audit = AssertUnwindSafe(forgetful.recover_and_audit()).catch_unwind();
            assert!(audit.await.is_err(), "it missed the loss of {:?}", round.steps);
        }
    }
}

#[tokio::test]
async fn a_power_cut_at_any_change_to_the_disk_breaks_no_promise() {
    let ((seeds, stride), mut tally) = (plan(4), Tally::default());
    for seed in seeds.clone() {
        let rounds = rehearse(seed).await;
        let changes =
            rounds.iter().flat_map(|round| round.changes.iter().map(move |it| (round, it)));
        for (place, (round, Change { call, path, before })) in changes.enumerate().step_by(stride) {
            let case = format!("seed {seed}, {:?}, before {call:?} of {path}", round.steps);
            tally.attempt(case, before.cut(seed << 32 | place as u64).recover_and_audit()).await;
        }
    }
    tally.report("power cuts", seeds);
}

#[tokio::test]
async fn a_power_cut_while_recovering_from_a_cut_or_a_kill_breaks_no_promise() {
    let ((seeds, stride), mut tally) = (plan(20), Tally::default());
    for seed in seeds.clone() {
        let rounds = rehearse(seed).await;
        let changes = rounds.iter().flat_map(|round| &round.changes).enumerate();
        // The first stop is before some of the syncs, where there is the most that can be torn.
        let syncs = changes.filter(|(_, it)| matches!(it.call, Call::Sync | Call::SyncDir));
        for (turn, (place, first)) in syncs.step_by(4 * stride).enumerate() {
            let variety = seed << 32 | (place as u64) << 8;
            let stopped = [Moment::cut, Moment::killed][turn % 2](&first.before, variety);
            let changes = stopped.record();
            stopped.open().await.unwrap();
            let recovery = std::mem::take(&mut *changes.lock());
            stopped.close().await.unwrap();
            for (place, Change { call, path, before }) in (0..).zip(recovery) {
                let first = format!("{:?} of {}", first.call, first.path);
                let case = format!("seed {seed}, before {first}, then {call:?} of {path}");
                tally.attempt(case, before.cut(variety | place).recover_and_audit()).await;
            }
        }
    }
    tally.report("power cuts during recovery", seeds);
}

#[tokio::test]
async fn a_file_call_that_fails_is_reported_and_breaks_no_promise() {
    let ((seeds, stride), mut tally) = (plan(47), Tally::default());
    for seed in seeds.clone() {
        for (place, round) in rehearse(seed).await.iter().enumerate() {
            for (turn, fault) in [Fault::Io, Fault::NoSpace].into_iter().enumerate() {
                for calls in ((place * 7 + turn * 3) % stride..).step_by(stride) {
                    let case = format!("seed {seed}, {:?}, {fault:?} at call {calls}", round.steps);
                    let failure = fail_a_call(round, seed << 32 | calls as u64, calls, fault);
                    if tally.attempt(case, failure).await == Some(false) {
                        tally.passed -= 1;
                        break;
                    }
                }
            }
        }
    }
    tally.report("failed calls", seeds);
}

/// Runs a round again with one call failing, unless it makes too few. Each step is tried until it
/// works. A restart just after an error must be sound, and so must the bus that goes on.
async fn fail_a_call(round: &Round, seed: u64, calls: usize, fault: Fault) -> bool {
    let (driver, at_error) = (round.start.killed(seed), Mutex::new(None));
    if round.was_open {
        driver.hurried(driver.open()).await.unwrap();
    }
    driver.disk.fail_after(calls, fault);
    let insist = async |step: &Step| {
        while let Err(error) = driver.take(*step).await {
            let cause = if fault == Fault::Io { "simulated failure" } else { "no space left" };
            assert!(error.is_transient() && error.detail().contains(cause), "{step:?}: {error}");
            at_error.lock().get_or_insert_with(|| driver.now());
            breathe().await;
        }
    };
    driver.hurried(join_all(round.steps.iter().map(insist))).await;
    if driver.disk.cancel_failure() {
        driver.hurried(driver.close()).await.unwrap();
        return false;
    }
    if round.was_open && driver.is_open() {
        driver.hurried(until_ready(&driver)).await;
        driver.audit().await;
        // The tree is copy-on-write, and is opened afresh after a failure.
        let resynced = driver.disk.resynced();
        assert!(resynced.iter().all(|path| path.ends_with("tree")), "it trusts {resynced:?}");
    }
    let at_end = driver.now();
    driver.hurried(driver.close()).await.unwrap();
    at_end.cut(seed).recover_and_audit().await;
    if let Some(moment) = at_error.into_inner() {
        [Moment::cut, Moment::killed][calls % 2](&moment, seed).recover_and_audit().await;
    }
    true
}

async fn until_ready(driver: &Driver) {
    // The call may have failed under a write that nobody waits for, and that has yet to report it.
    let bus = driver.bus();
    while bus
        .parts()
        .commits
        .flush()
        .await
        .map_err(crate::Error::from)
        .and(bus.readiness())
        .is_err()
    {
        breathe().await;
    }
}
