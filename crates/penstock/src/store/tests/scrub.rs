//! Scrubbing the files of what has been deleted, whatever fails meanwhile.

use super::*;
use crate::store::State;
use crate::store::files::simulated::Fault;

const FILES: [&str; 5] = [
    "log/shared/journal.0",
    "log/shared/journal.1",
    "state/journal.0",
    "state/journal.1",
    "state/tree",
];

fn files_with(files: &SimulatedFiles, bytes: &[u8]) -> Vec<&'static str> {
    let has_it = |name: &&str| {
        let contents = files.read(&Path::new("/data").join(name)).unwrap();
        contents.windows(16).any(|it| it == &bytes[bytes.len() - 16..])
    };
    FILES.into_iter().filter(has_it).collect()
}

async fn scrub((log, state): &Disk) -> StoreResult<bool> {
    Ok(log.scrub().await? && state.scrub().await?)
}

#[tokio::test(start_paused = true)]
async fn a_scrub_in_which_any_call_fails_loses_nothing_and_the_next_one_leaves_nothing() {
    let files = SimulatedFiles::new(1);
    let secret = record(0, 0, 1, 600);
    let (log, state) = open(&files, SHARING).unwrap();
    log.create(TOPIC, 1).await.unwrap();
    log.append(TOPIC, vec![secret.clone()], None).await.unwrap();
    log.trim(TOPIC, keep_from(&[1])).await.unwrap();
    for number in 0..12 {
        state.commit(batch([Write::Put(key(number), secret.bodies.clone())])).await.unwrap();
    }
    state.tidy().await.unwrap();
    let writes = [Write::DeleteRange(all_keys()), Write::Put(key(0), "kept".into())];
    state.commit(batch(writes)).await.unwrap();
    let kept = [record(0, 1, 1, 100), record(0, 2, 1, 100)];
    log.append(TOPIC, vec![kept[0].clone()], None).await.unwrap();
    drop((log, state));
    assert_eq!(files_with(&files, &secret.bodies), FILES[1..]);

    for calls in 0.. {
        let files = files.fork(calls as u64);
        let disk = open(&files, SHARING).unwrap();
        files.fail_after(calls, Fault::Io);
        let _ = scrub(&disk).await;
        let was_not_reached = files.cancel_failure();
        disk.0.append(TOPIC, vec![kept[1].clone()], None).await.unwrap();
        disk.1.commit(batch([Write::Put(key(1), "later".into())])).await.unwrap();
        assert!(scrub(&disk).await.unwrap());
        files.cut_power();
        drop(disk);

        let (log, state) = open(&files, SHARING).unwrap();
        assert_eq!(files_with(&files, &secret.bodies), [""; 0], "call {calls}");
        assert_eq!(read_all(&log, TOPIC, 0).await.unwrap(), kept);
        let rows = state.scan(all_keys(), 9).await.unwrap();
        assert_eq!(rows, [(key(0), "kept".into()), (key(1), "later".into())]);
        if was_not_reached {
            return assert!(calls > 20, "{calls}");
        }
    }
}
