//! Reading damaged stores for a salvage.

use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::store::State;
use crate::store::disk::Finding;
use crate::store::files::{OsFileSystem, ReadOnlyFiles};

fn flip(file: &Path, at: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[at] ^= 4;
    fs::write(file, bytes).unwrap();
}

fn read_only(path: &Path) -> Folder {
    Folder::existing(Arc::new(ReadOnlyFiles), path).unwrap()
}

#[tokio::test]
async fn a_damaged_page_of_the_tree_costs_only_its_own_rows() {
    let folder = tempfile::tempdir().unwrap();
    let rows: BTreeMap<_, _> = (0..200).map(|n| (key(n), noise(n.into(), 200))).collect();
    let (log, state) = open_at(OsFileSystem, folder.path(), TINY).unwrap();
    state.commit(batch(rows.clone().into_iter().map(|(k, v)| Write::Put(k, v)))).await.unwrap();
    for _ in 0..3 {
        state.commit(batch([Write::Delete(vec![9; 3000])])).await.unwrap();
    }
    drop((log, state));
    let survey = || {
        let (mut survey, mut cursor) = (read_only(folder.path()).survey_state(), Some(vec![]));
        let mut found = Vec::new();
        while cursor.is_some() {
            found.extend(survey.next(&mut cursor));
        }
        assert!(found.iter().all(|(key, value)| rows[key] == value));
        (found.len(), survey.has_lost_commits, survey.problems.len())
    };
    assert_eq!(survey(), (200, false, 0));
    let tree = folder.path().join("state/tree");
    for number in [0, 100, 199] {
        let (bytes, value) = (fs::read(&tree).unwrap(), &rows[&key(number)][..16]);
        let at = bytes.windows(16).position(|window| window == value).unwrap();
        flip(&tree, at);
        let (count, has_lost_commits, _) = survey();
        assert!((180..200).contains(&count) && has_lost_commits, "{number}: {count}");
        flip(&tree, at);
    }
}

#[tokio::test]
async fn damage_anywhere_in_a_closed_segment_is_noticed_and_costs_at_most_one_write() {
    let folder = tempfile::tempdir().unwrap();
    let records: Vec<_> = (0..9).map(|n| record(0, n, 1, 1000)).collect();
    let (log, state) = open_at(OsFileSystem, folder.path(), TINY).unwrap();
    log.create(TOPIC, 1).await.unwrap();
    for record in &records {
        log.append(TOPIC, vec![record.clone()], None).await.unwrap();
    }
    drop((log, state));
    let survey = || {
        let survey = read_only(folder.path()).survey_log(TOPIC).unwrap();
        let mut problems = Vec::from_iter(survey.check_structure().err());
        let findings = survey.segments.iter().flat_map(|&it| survey.read(it, &mut problems));
        let whole = findings.filter(|it| matches!(it, Finding::Record(it) if records.contains(it)));
        (whole.count(), problems.is_empty())
    };
    assert_eq!(survey(), (9, true));
    for name in ["0000000000.log", "0000000000.idx"] {
        let file = folder.path().join(format!("log/{TOPIC:016x}/{name}"));
        let bytes = fs::read(&file).unwrap();
        // Padding is zeros, and no checksum covers it.
        for at in (0..bytes.len()).filter(|at| bytes[*at] != 0 && (*at < 100 || at % 97 == 0)) {
            flip(&file, at);
            let (count, is_sound) = survey();
            assert!(count >= 8 && !is_sound, "{name} at {at}: {count}");
            flip(&file, at);
        }
    }

    // Every checksum holds in a file that has taken another's place.
    let segment = |number: u64| folder.path().join(format!("log/{TOPIC:016x}/{number:010}.log"));
    fs::copy(segment(1), segment(0)).unwrap();
    assert!(!survey().1);
}
