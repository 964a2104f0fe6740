use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::*;

fn scratch(memory_bytes: usize) -> (TempDir, Spill) {
    let folder = tempfile::tempdir().unwrap();
    let scratch = Spill::new(folder.path().into(), memory_bytes);
    (folder, scratch)
}

fn value(key: u128, length: usize) -> Vec<u8> {
    key.to_le_bytes().repeat(length / 16 + 1)[..length].into()
}

impl Spill {
    fn recent_bytes(&self) -> usize {
        self.0.recent_bytes.load(Relaxed)
    }

    fn file(&self) -> Option<File> {
        self.0.disk.inspect().0
    }

    /// The number and size of the runs of its only spill map.
    fn runs(&self) -> (usize, u64) {
        self.0.members.lock().values().next().unwrap().table.lock().inspect()
    }
}

/// Makes random calls on a spill map, and checks each answer against a map.
fn compare_with_a_map(mut spill_map: Box<dyn SpillMap>, seed: u64, calls: u32) {
    let (mut random, mut model) = (fastrand::Rng::with_seed(seed), HashMap::new());
    for call in 0..calls {
        let key = random.u128(..1000) << (64 * random.u8(..2));
        // The spill map fills and empties in turn.
        let puts = if call / 5000 % 2 == 0 { 7 } else { 1 };
        match random.u8(..10) {
            9 => assert_eq!(spill_map.get(key), SpillMap::get(&mut model, key)),
            choice if choice < puts => {
                let length = [0, 24, 24, 100, 1000][random.usize(..5)];
                let value = value(random.u128(..), length);
                spill_map.put(key, &value);
                model.put(key, &value);
            }
            _ => assert_eq!(spill_map.take(key), model.take(key)),
        }
    }
    assert!(model.into_iter().all(|(key, value)| spill_map.take(key) == Some(value)));
    assert!(!spill_map.is_broken());
}

#[test]
fn a_spill_map_answers_as_a_map_does_whatever_the_budget() {
    for budget in [0, 4 << 10, 64 << 10, 64 << 20] {
        let (_folder, scratch) = scratch(budget);
        compare_with_a_map(scratch.new_map(), budget as u64, 16_000);
    }
}

#[test]
fn spill_maps_on_several_threads_keep_their_own_values() {
    let (_folder, scratch) = scratch(32 << 10);
    std::thread::scope(|threads| {
        for seed in 0..4 {
            let spill_map = scratch.new_map();
            threads.spawn(move || compare_with_a_map(spill_map, seed, 8000));
        }
    });
    assert_eq!(scratch.recent_bytes(), 0);
}

#[test]
fn many_spill_maps_share_the_budget_and_give_all_back_when_dropped() {
    let (folder, scratch) = scratch(64 << 10);
    let mut spill_maps: Vec<_> = (0..1000).map(|_| scratch.new_map()).collect();
    assert!(scratch.recent_bytes() == 0 && scratch.file().is_none());
    for key in 0..5000 {
        spill_maps[key % 500].put(key as u128, &value(key as u128, 100));
        assert!(scratch.recent_bytes() <= 32 << 10);
    }
    for key in 0..5000 {
        assert_eq!(spill_maps[key % 500].get(key as u128), Some(value(key as u128, 100)));
        assert_eq!(spill_maps[(key + 1) % 500].get(key as u128), None);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    drop(spill_maps);
    assert!(matches!(scratch.0.disk.inspect(), (None, 32_768)));
    assert!(scratch.recent_bytes() == 0 && scratch.0.members.lock().is_empty());
}

#[test]
fn churn_does_not_grow_the_file_and_emptying_frees_the_runs() {
    let (_folder, scratch) = scratch(16 << 10);
    let mut spill_map = scratch.new_map();
    let live_bytes = 500 * 220;
    for key in 0..30_000 {
        spill_map.put(key, &value(key, 200));
        spill_map.put(u128::MAX - key % 50, &[0; 200]);
        if let Some(old) = key.checked_sub(450) {
            assert_eq!(spill_map.take(old), Some(value(old, 200)));
        }
        let (runs, bytes) = scratch.runs();
        assert!(runs < 24 && bytes < 4 * live_bytes, "{runs} runs of {bytes} bytes");
    }
    assert!(scratch.file().unwrap().metadata().unwrap().len() < 20 * live_bytes);
    for key in (29_550..30_000).chain(u128::MAX - 49..=u128::MAX) {
        assert!(spill_map.take(key).is_some());
    }
    assert!(scratch.runs().1 < live_bytes / 4, "{:?}", scratch.runs());
}

#[test]
fn a_spill_map_too_large_for_the_shared_file_keeps_every_value() {
    let (_folder, scratch) = scratch(24 << 20);
    let mut spill_map = scratch.new_map();
    (0..5000).for_each(|key| spill_map.put(key, &value(key, 8000)));
    assert!((0..5000).all(|key| spill_map.get(key) == Some(value(key, 8000))));
    assert!(scratch.recent_bytes() <= MOST_RECENT_BYTES);
}

#[test]
fn data_stays_in_memory_until_the_folder_can_be_written() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("later");
    let scratch = Spill::new(folder.clone(), 4 << 10);
    let mut spill_map = scratch.new_map();
    (0..1000).for_each(|key| spill_map.put(key, &value(key, 24)));
    assert!(scratch.recent_bytes() > 24_000);

    std::fs::create_dir(folder).unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while scratch.recent_bytes() > 2 << 10 {
        assert!(Instant::now() < deadline, "writing was not tried again");
        spill_map.put(0, &value(0, 24));
    }
    assert!((0..1000).all(|key| spill_map.get(key) == Some(value(key, 24))));
    assert!(!spill_map.is_broken());
}

#[test]
fn a_damaged_file_breaks_the_spill_map_and_gives_no_wrong_value() {
    fn overwrite(mut file: File, offset: u64) {
        file.seek(SeekFrom::Start(offset)).unwrap();
        file.write_all(b"damage").unwrap();
    }
    let damages: [fn(File); 3] =
        [|file| overwrite(file, 0), |file| overwrite(file, 200), |file| file.set_len(100).unwrap()];
    for damage in damages {
        for found_by_a_merge in [false, true] {
            let (_folder, scratch) = scratch(0);
            let mut spill_map = scratch.new_map();
            spill_map.put(1, &value(1, 500));
            damage(scratch.file().unwrap());
            if found_by_a_merge {
                spill_map.put(2, &value(2, 500));
            } else {
                assert_eq!(spill_map.get(1), None);
            }
            assert!(spill_map.is_broken());
        }
    }
}
