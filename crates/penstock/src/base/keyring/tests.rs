use std::sync::Arc;

use super::*;
use crate::store::files::simulated::{Fault, SimulatedFiles};

fn folder(files: &SimulatedFiles) -> Folder {
    Folder::open(Arc::new(files.clone()), Path::new("/data")).unwrap()
}

/// Cuts the power at each call that `rotate` makes, and once more after it has returned.
fn at_every_power_cut(
    before: &SimulatedFiles,
    rotate: impl Fn(&Folder) -> Result<()>,
    check: impl Fn(&Folder, bool),
) {
    for calls in 0.. {
        let mut finished = false;
        for seed in 0..8 {
            let files = before.fork(seed);
            let opened = folder(&files);
            files.fail_after(calls, Fault::Crash);
            finished = rotate(&opened).is_ok();
            drop(opened);
            files.cut_power();
            check(&folder(&files), finished);
        }
        if finished {
            return assert!(calls > 4);
        }
    }
}

#[test]
fn a_power_cut_while_rotating_the_folders_key_never_locks_the_data_away() {
    let files = SimulatedFiles::new(0);
    let root = unlock(&folder(&files), None).unwrap();
    let old = Master::require(&folder(&files), None).unwrap();
    at_every_power_cut(&files, rotate_in_folder, |folder, finished| {
        assert_eq!(unlock(folder, None).unwrap(), root);
        if !finished {
            rotate_in_folder(folder).unwrap();
        }
        assert_eq!(unlock(folder, None).unwrap(), root);
        assert!(old.open_folder(folder).is_err());
    });
}

#[test]
fn after_a_power_cut_while_changing_key_files_exactly_one_opens_and_a_rerun_finishes() {
    let keys = tempfile::tempdir().unwrap();
    let old_file = keys.path().join("old.key");
    std::fs::write(&old_file, text(&[1; 32])).unwrap();
    let new = Master { key: [2; 32], source: "new.key".into() };
    for key_file in [Some(old_file.as_path()), None] {
        let files = SimulatedFiles::new(0);
        let root = unlock(&folder(&files), key_file).unwrap();
        let rotate = |folder: &Folder| rotate_to(folder, key_file, &new);
        at_every_power_cut(&files, rotate, |folder, finished| {
            let opened = [open(folder, key_file), new.open_folder(folder)];
            assert_eq!(opened.into_iter().flatten().collect::<Vec<_>>(), [root]);
            if !finished && Master::require(folder, key_file).is_ok() {
                rotate(folder).unwrap();
            }
            assert_eq!(new.open_folder(folder).unwrap(), root);
            assert_eq!(folder.read_file(MASTER_FILE).unwrap(), None);
        });
    }
}
