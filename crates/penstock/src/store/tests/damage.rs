//! Flipped bits and missing files give a named error, and never a wrong or shorter answer.

use std::io::IoSlice;
use std::path::PathBuf;

use super::model::{Model, Step};
use super::*;
use crate::store::StoreError;

const TOPIC_DIR: &str = "/data/log/0000000000000007";

/// A killed process's folder with two closed segments, an active one, a tree and two live journals.
async fn populated() -> (SimulatedFiles, Model) {
    let files = SimulatedFiles::new(1);
    let (disk, mut model) = (open(&files, TINY).unwrap(), Model::default());
    let appends = (0..16)
        .map(|first| Step::Append(TOPIC, vec![record(0, first, 1, 20), record(1, first, 1, 30)]));
    let commits = (0..20).map(|round| {
        let keys = round * 10..round * 10 + 10;
        Step::Commit(keys.map(|it| Write::Put(key(it), noise(it.into(), 80))).collect())
    });
    for step in [Step::Create(TOPIC)].into_iter().chain(appends).chain(commits) {
        step.run(&disk).await.unwrap();
        model = model.after(&step);
    }
    (files.fork(1), model)
}

fn files_under(files: &SimulatedFiles, path: &Path) -> Vec<PathBuf> {
    let Ok(names) = files.list(path) else { return vec![path.into()] };
    names.iter().flat_map(|name| files_under(files, &path.join(name))).collect()
}

fn overwrite(files: &SimulatedFiles, path: &Path, offset: usize, bytes: &[u8]) {
    files.open(path).unwrap().write_at(offset as u64, &mut [IoSlice::new(bytes)]).unwrap();
}

/// The file and offset that are reported, or `None` if everything reads back as it was written.
async fn damage_found(files: &SimulatedFiles, model: &Model) -> Option<(PathBuf, u64)> {
    let outcome = async { model.matches(&open(files, TINY)?).await };
    match outcome.await {
        Ok(true) => None,
        Ok(false) => panic!("the stores gave a wrong answer"),
        Err(StoreError::Damaged { path, offset, .. }) => Some((path, offset)),
        Err(StoreError::NewerFormat { path, .. }) => Some((path.join("format"), 0)),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_flipped_bit_is_named_or_harmless() {
    let (original, model) = populated().await;
    let mut rng = fastrand::Rng::with_seed(1);
    for path in files_under(&original, Path::new("/data")) {
        let contents = original.read(&path).unwrap();
        // Each file's first bytes, then a sample of the places that are in use.
        let in_use: Vec<_> = (48..contents.len()).filter(|&at| contents[at] != 0).collect();
        let sample = in_use.iter().copied().step_by((in_use.len() / 150).max(3));
        let mut named = 0;
        for at in (0..contents.len().min(48)).chain(sample) {
            let files = original.fork(0);
            overwrite(&files, &path, at, &[contents[at] ^ 1 << rng.u8(..8)]);
            if let Some((reported, offset)) = damage_found(&files, &model).await {
                assert_eq!(reported, path);
                assert!(at.abs_diff(offset as usize) <= 4100, "{path:?}: {offset} for {at}");
                named += 1;
            }
        }
        assert!(named > 0 || contents.is_empty(), "{path:?}");
    }
}

#[tokio::test]
async fn damage_to_the_last_append_is_not_taken_for_a_tear() {
    let (files, model) = populated().await;
    let path = Path::new(TOPIC_DIR).join("0000000002.log");
    let last = record(1, 15, 1, 30).bodies;
    let at = files.read(&path).unwrap().windows(30).position(|bytes| bytes == last).unwrap();
    overwrite(&files, &path, at, &[!last[0]]);
    let before = files.read(&path).unwrap();
    assert_eq!(damage_found(&files, &model).await.unwrap().0, path);
    assert_eq!(files.read(&path).unwrap(), before);
}

#[tokio::test]
async fn a_missing_or_emptied_file_is_named() {
    let (original, model) = populated().await;
    let paths = files_under(&original, Path::new("/data"));
    assert_eq!(paths.len(), 10, "{paths:?}");
    for path in paths {
        let files = original.fork(0);
        files.remove(&path).unwrap();
        let (reported, _) = damage_found(&files, &model).await.unwrap();
        let is_manifest = original.read(&path).unwrap().is_empty();
        assert_eq!(
            reported,
            if is_manifest { path.with_file_name("segments-*") } else { path.clone() }
        );
        if !is_manifest {
            files.create(&path).unwrap();
            assert_eq!(damage_found(&files, &model).await.unwrap().0, path);
        }
    }
}

#[tokio::test]
async fn a_missing_store_is_not_a_fresh_start() {
    let (original, model) = populated().await;
    for path in ["/data/state", "/data/log"] {
        let files = original.fork(0);
        files.remove_dir(Path::new(path)).unwrap();
        assert!(damage_found(&files, &model).await.unwrap().0.starts_with(path));
    }
}

#[tokio::test]
async fn a_file_in_the_wrong_place_or_from_another_time_is_named() {
    let (original, model) = populated().await;
    let files = original.fork(0);
    let [first, second] =
        ["0000000000.idx", "0000000001.idx"].map(|it| Path::new(TOPIC_DIR).join(it));
    overwrite(&files, &second, 0, &files.read(&first).unwrap());
    assert_eq!(damage_found(&files, &model).await.unwrap().0, second);

    let later = original.fork(0);
    let disk = open(&later, TINY).unwrap();
    for number in 0..4 {
        Step::Commit(vec![Write::Put(key(number), noise(0, 3000))]).run(&disk).await.unwrap();
    }
    drop(disk);
    for path in ["tree", "journal.0", "journal.1"].map(|it| Path::new("/data/state").join(it)) {
        let files = later.fork(0);
        files.create(&path).unwrap();
        overwrite(&files, &path, 0, &original.read(&path).unwrap());
        assert!(damage_found(&files, &model).await.unwrap().0.starts_with("/data/state"));
    }
}

#[tokio::test]
async fn an_index_read_does_not_depend_on_the_bodies() {
    let (files, _) = populated().await;
    let path = Path::new(TOPIC_DIR).join("0000000000.log");
    let bodies = record(0, 2, 1, 20).bodies;
    let at = files.read(&path).unwrap().windows(20).position(|bytes| bytes == bodies).unwrap();
    overwrite(&files, &path, at, &[!bodies[0]]);
    let (log, _state) = open(&files, TINY).unwrap();
    assert_eq!(log.read(TOPIC, 0, 0..16, Part::Index, usize::MAX).await.unwrap().len(), 16);
    let error = read_all(&log, TOPIC, 0).await.unwrap_err().to_string();
    assert!(error.contains(&format!("0000000000.log is damaged at offset {at}")), "{error}");
}
