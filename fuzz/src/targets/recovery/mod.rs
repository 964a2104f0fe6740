//! Recovery of a small folder on a simulated disk, after the changes that the input lists; and the
//! reader of backups.

mod backup;
mod damage;
mod folder;

use std::path::Path;
use std::sync::Arc;

use self::damage::Damage;
use self::folder::{Contents, ORIGINAL, ROOT, TOPIC};
use super::block_on;
use crate::files::simulated::SimulatedFiles;
use crate::store::disk::{Finding, Folder};
use crate::store::{StoreError, StoreResult};

/// An input that begins with this is a backup.
const BACKUP: u8 = b'B';

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = damage::seeds(&ORIGINAL.files);
    seeds.push([&[BACKUP][..], &backup::seed()].concat());
    seeds
}

pub fn check(input: &[u8]) {
    if let Some(items) = input.strip_prefix(&[BACKUP]) {
        return backup::check(items);
    }
    let files = ORIGINAL.files.fork(0);
    let damage = Damage::apply(&files, input);
    let outcome = Folder::open(Arc::new(files.fork(0)), Path::new(ROOT)).and_then(|folder| {
        if damage.reaches("state") {
            survey_state(&folder);
        }
        // This recovers the log too, and spares most inputs the slow opening of the tree.
        survey_log(&folder, &damage)?;
        recover(&files, &damage)
    });
    match outcome {
        Err(StoreError::Damaged { path, .. } | StoreError::NewerFormat { path, .. }) => {
            assert!(path.starts_with(ROOT) && !damage.touched.is_empty(), "{path:?}");
        }
        other => other.unwrap(),
    }
}

/// Fails only with an error that the folder's damage caused.
fn recover(files: &SimulatedFiles, damage: &Damage) -> StoreResult<()> {
    let mut stores = folder::open(files)?;
    let mut found = block_on(Contents::read(&stores))?;
    if !damage.is_forged {
        // Only the end of a file that takes appends can be lost unnoticed, and never to one flip.
        let may_be_cut = |file: &Path| !damage.is_one_flip && damage.touched.contains(file);
        let kept = ORIGINAL.history.iter().rposition(|then| then.records == found.records);
        let lost = ORIGINAL.history.len() - 1 - kept.expect("the log is not a prefix");
        assert!(lost == 0 || may_be_cut(&ORIGINAL.active_segment), "{lost} appends are lost");
        let kept = ORIGINAL.history.iter().rposition(|then| then.rows == found.rows);
        let lost = ORIGINAL.history.len() - 1 - kept.expect("the state is not a prefix");
        assert!(lost == 0 || may_be_cut(&ORIGINAL.active_journal), "{lost} commits are lost");
    }

    // What was recovered takes writes, and is all there after a power cut.
    block_on(async {
        stores.put(Vec::new(), "new".into()).await?;
        found.grow(&mut stores).await
    })?;
    found.rows.retain(|(key, _)| !key.is_empty());
    found.rows.insert(0, (Vec::new(), "new".into()));
    drop(stores);
    files.cut_power();
    let again = folder::open(files).and_then(|stores| block_on(Contents::read(&stores)));
    assert_eq!(again.unwrap(), found);
    Ok(())
}

/// The reader that salvages the state comes to an end, with its keys in order.
fn survey_state(folder: &Folder) {
    let (mut survey, mut cursor, mut rows) = (folder.survey_state(), Some(vec![]), vec![]);
    while cursor.is_some() {
        rows.extend(survey.next(&mut cursor));
    }
    assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
}

/// The reader that salvages the log comes to an end, and finds no fault only if nothing is lost.
fn survey_log(folder: &Folder, damage: &Damage) -> StoreResult<()> {
    let (survey, mut problems) = (folder.survey_log(TOPIC)?, Vec::new());
    let findings: Vec<_> =
        survey.segments.iter().flat_map(|&number| survey.read(number, &mut problems)).collect();
    let is_found =
        |record| findings.iter().any(|it| matches!(it, Finding::Record(it) if it == record));
    let is_whole = ORIGINAL.history.last().unwrap().records.iter().flatten().all(is_found);
    let structure = survey.check_structure();
    let is_sound = structure.is_ok() && problems.is_empty();
    assert!((is_sound && is_whole) || damage.reaches("log"));
    let may_be_cut = damage.is_forged || damage.touched.contains(&ORIGINAL.active_segment);
    assert!(!is_sound || is_whole || may_be_cut);
    structure
}
