//! Crashes, power cuts, failed calls and a full disk.

use std::collections::BTreeSet;

use super::model::{Model, Step, workload};
use super::*;
use crate::store::files::simulated::{Call, Fault};
use crate::store::{State, StoreError};

const STEPS: usize = 44;

/// Each seed, with appends that go to their segments and with appends that go to the shared log.
fn cases() -> impl Iterator<Item = (u64, Tuning)> {
    seeds(1).flat_map(|seed| [(seed, TINY), (seed, SHARING)])
}

/// The calls that opening a new folder and running the steps makes.
async fn calls_of(tuning: Tuning, steps: &[Step]) -> Vec<Call> {
    let files = SimulatedFiles::new(0);
    assert_eq!(run_until_failure(&files, tuning, steps).await, steps.len());
    files.calls()
}

/// How many steps were confirmed.
async fn run_until_failure(files: &SimulatedFiles, tuning: Tuning, steps: &[Step]) -> usize {
    let Ok(disk) = open(files, tuning) else { return 0 };
    for (done, step) in steps.iter().enumerate() {
        if step.run(&disk).await.is_err() {
            return done;
        }
    }
    steps.len()
}

/// Opens the folder, which must hold the confirmed steps, and the next in full or not at all.
pub(super) async fn recover<'a>(
    files: &SimulatedFiles,
    tuning: Tuning,
    models: &'a [Model],
    case: &str,
) -> (Disk, &'a Model) {
    let disk = open(files, tuning).unwrap_or_else(|error| panic!("{case}: {error}"));
    for model in models.iter().take(2) {
        if model.matches(&disk).await.unwrap_or_else(|error| panic!("{case}: {error}")) {
            return (disk, model);
        }
    }
    panic!("{case}: a confirmed write is missing, or an unconfirmed one is there in part");
}

/// The folder must take more writes, and keep them and all that it has shown through a power cut.
pub(super) async fn carries_on(
    files: &SimulatedFiles,
    tuning: Tuning,
    disk: Disk,
    model: &Model,
    seed: u64,
    case: &str,
) {
    let (mut rng, mut model) = (fastrand::Rng::with_seed(seed), model.clone());
    for _ in 0..seed % 5 {
        let step = model.random_step(&mut rng);
        step.run(&disk).await.unwrap_or_else(|error| panic!("{case}: {error}"));
        model = model.after(&step);
    }
    files.cut_power();
    drop(disk);
    recover(files, tuning, &[model], case).await;
}

fn positions_of_changes(calls: &[Call]) -> impl Iterator<Item = usize> {
    (0..calls.len()).filter(|&position| calls[position].changes_the_disk())
}

#[tokio::test]
async fn the_swept_workload_makes_every_kind_of_change() {
    let (steps, _) = workload(0, STEPS);
    let files = SimulatedFiles::new(0);
    let renamed = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let list = Arc::clone(&renamed);
    files.watch(move |call, path, _| {
        list.lock().extend((call == Call::Rename).then(|| path.to_owned()))
    });
    run_until_failure(&files, TINY, &steps).await;
    let was_renamed =
        |ending: &str| renamed.lock().iter().any(|it| it.to_string_lossy().ends_with(ending));
    assert!(
        was_renamed(".idx") && was_renamed("tree"),
        "it rewrites no segment, or shrinks no tree"
    );
    let kinds: BTreeSet<_> = files.calls().into_iter().collect();
    assert_eq!(kinds.len(), 15, "every call: {kinds:?}");
    // The first byte of a journal's opening frame.
    let cycles = files.read(Path::new("/data/state/journal.0")).unwrap()[32];
    assert!(cycles >= 4, "only {cycles} cycles");
}

#[tokio::test]
async fn confirmed_writes_survive_a_crash_at_every_change() {
    for (seed, tuning) in cases() {
        let (steps, models) = workload(seed, STEPS);
        for position in positions_of_changes(&calls_of(tuning, &steps).await) {
            let crashed = SimulatedFiles::new(seed << 32 | position as u64);
            crashed.fail_after(position, Fault::Crash);
            let done = run_until_failure(&crashed, tuning, &steps).await;
            for power in ["cut", "cut again", "kept"] {
                let case = format!("seed {seed}, call {position}, power {power}");
                let variant = position as u64 * 16 + power.len() as u64;
                let files = crashed.fork(seed << 32 | variant);
                if power != "kept" {
                    files.cut_power();
                }
                let (disk, model) = recover(&files, tuning, &models[done..], &case).await;
                carries_on(&files, tuning, disk, model, variant, &case).await;
            }
        }
    }
}

#[tokio::test]
async fn recovery_survives_a_power_cut_at_every_change() {
    for (seed, tuning) in cases() {
        let (steps, models) = workload(seed, STEPS);
        let calls = calls_of(tuning, &steps).await;
        let syncs = (0..calls.len()).filter(|&at| matches!(calls[at], Call::Sync | Call::SyncDir));
        for first in syncs.step_by(2) {
            let crashed = SimulatedFiles::new(seed << 32 | first as u64);
            crashed.fail_after(first, Fault::Crash);
            let done = run_until_failure(&crashed, tuning, &steps).await;
            if first % 2 == 0 {
                crashed.cut_power();
            }
            let rehearsal = crashed.fork(0);
            let recovered = open(&rehearsal, tuning).unwrap();
            let recovery = rehearsal.calls();
            drop(recovered);
            for second in positions_of_changes(&recovery) {
                let files = crashed.fork(second as u64);
                files.fail_after(second, Fault::Crash);
                drop(open(&files, tuning));
                assert!(files.has_crashed());
                files.cut_power();
                recover(
                    &files,
                    tuning,
                    &models[done..],
                    &format!("seed {seed}, calls {first}, {second}"),
                )
                .await;
            }
        }
    }
}

#[tokio::test]
async fn any_failed_call_is_reported_and_can_be_tried_again() {
    for (seed, tuning) in cases() {
        let (steps, models) = workload(seed, STEPS);
        for position in 0..calls_of(tuning, &steps).await.len() {
            let fault = [Fault::Io, Fault::NoSpace][(position + seed as usize) % 2];
            let case = format!("seed {seed}, call {position}, {fault:?}");
            let check = |error: StoreError| match (&error, fault) {
                (StoreError::Io { .. }, Fault::Io) | (StoreError::Full { .. }, Fault::NoSpace) => {}
                _ => panic!("{case}: {error}"),
            };
            let files = SimulatedFiles::new(seed << 32 | position as u64);
            files.fail_after(position, fault);
            let disk = open(&files, tuning).map_err(check).or_else(|()| open(&files, tuning));
            let disk = disk.unwrap_or_else(|error| panic!("{case}: {error}"));
            for (done, step) in steps.iter().enumerate() {
                let Err(error) = step.run(&disk).await else { continue };
                check(error);
                // What a restart at this point would find must also last.
                let restarted = files.fork(position as u64);
                let (found, model) = recover(&restarted, tuning, &models[done..], &case).await;
                carries_on(&restarted, tuning, found, model, position as u64, &case).await;

                let partial = matches!(step, Step::Trim(..) | Step::Remove(_) | Step::Rewrite(..));
                let visible = &models[done + usize::from(partial)];
                assert!(visible.matches(&disk).await.unwrap(), "{case}");
                step.run(&disk).await.unwrap_or_else(|error| panic!("{case}: {error}"));
            }
            files.cut_power();
            drop(disk);
            recover(&files, tuning, &models[STEPS..], &case).await;
        }
    }
}

#[tokio::test]
async fn a_file_whose_sync_failed_takes_nothing_more_and_its_last_write_stays_out() {
    for seed in seeds(8) {
        let files = SimulatedFiles::new(seed);
        let disk = open(&files, TINY).unwrap();
        let append = |len| Step::Append(TOPIC, vec![record(0, 1, 1, len)]);
        let commit = |number| Step::Commit(vec![Write::Put(key(number), noise(0, 100))]);
        let mut model = Model::default();
        for step in [Step::Create(TOPIC), Step::Append(TOPIC, vec![record(0, 0, 1, 9)]), commit(0)]
        {
            step.run(&disk).await.unwrap();
            model = model.after(&step);
        }
        let segment = format!("/data/log/{TOPIC:016x}/0000000000.log");
        let cases =
            [(append(900), append(50), &*segment), (commit(1), commit(2), "/data/state/journal.1")];
        for (failed, next, path) in cases {
            files.fail_after(1, Fault::Io);
            let outcome = failed.run(&disk).await;
            assert!(matches!(outcome, Err(StoreError::Io { action: "sync", .. })), "{outcome:?}");
            let before = files.read(Path::new(path)).unwrap();
            next.run(&disk).await.unwrap();
            model = model.after(&next);
            assert!(before.starts_with(&files.read(Path::new(path)).unwrap()));
        }
        carries_on(&files, TINY, disk, &model, 0, &format!("seed {seed}")).await;
    }
}

#[tokio::test]
async fn a_full_disk_loses_nothing_and_service_resumes_unaided() {
    let (files, tuning) = (SimulatedFiles::new(1), Tuning { journal_bytes: 64 << 10, ..TINY });
    let mut disk = open(&files, tuning).unwrap();
    let mut model = Model::default();
    let append = |first| Step::Append(TOPIC, vec![record(0, first, 1, 3000)]);
    let commit = |number| Step::Commit(vec![Write::Put(key(number), noise(0, 1000))]);
    for step in [Step::Create(TOPIC)].into_iter().chain((0..8).map(append)) {
        step.run(&disk).await.unwrap();
        model = model.after(&step);
    }

    files.set_full(true);
    let mut commits = 0;
    while commit(commits).run(&disk).await.is_ok() {
        model = model.after(&commit(commits));
        commits += 1;
    }
    assert!(commits > 120, "both journals are a reserve, but took only {commits} commits");
    let refused = [append(8), commit(commits), Step::Create(TOPIC + 1)];
    for _ in 0..2 {
        for step in &refused {
            assert!(matches!(step.run(&disk).await, Err(StoreError::Full { .. })));
        }
        assert!(model.matches(&disk).await.unwrap());
        files.cut_power();
        drop(disk);
        disk = open(&files, tuning).unwrap();
    }
    let trim = Step::Trim(TOPIC, keep_from(&[4, 0, 0]));
    trim.run(&disk).await.unwrap();
    model = model.after(&trim);
    assert_eq!(disk.0.extent(TOPIC).await.unwrap().partitions[0].sequences, 4..8);
    assert!(matches!(refused[1].run(&disk).await, Err(StoreError::Full { .. })));

    files.set_full(false);
    for step in &refused {
        step.run(&disk).await.unwrap();
        model = model.after(step);
    }
    carries_on(&files, TINY, disk, &model, 0, "after space is freed").await;
}

#[tokio::test]
async fn every_second_key_deleted_leaves_exactly_the_others_after_a_power_cut() {
    let files = SimulatedFiles::new(1);
    let tuning = Tuning { journal_bytes: 128 << 10, ..Tuning::default() };
    let (log, state) = open(&files, tuning).unwrap();
    let puts = (0..50_000).map(|number| Write::Put(key(number), Bytes::new()));
    let deletes = (0..50_000).step_by(2).map(|number| Write::Delete(key(number)));
    for writes in puts.chain(deletes).collect::<Vec<_>>().chunks(1000) {
        state.commit(batch(writes.to_vec())).await.unwrap();
    }
    files.cut_power();
    drop((log, state));
    let rows = open(&files, tuning).unwrap().1.scan(all_keys(), usize::MAX).await.unwrap();
    assert!(rows.into_iter().map(|(key, _)| key).eq((1..50_000).step_by(2).map(key)));
}
