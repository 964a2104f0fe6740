//! Power cuts during an erase, and during the scrub that follows it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::stores::SHARING;
use super::traces::*;
use super::*;
use crate::store::files::simulated::SimulatedFiles;

/// From now on, it keeps the disk as it is before each change.
fn watch(rig: &Rig) -> Arc<Mutex<Vec<SimulatedFiles>>> {
    let moments = Arc::new(Mutex::new(Vec::new()));
    let list = Arc::clone(&moments);
    rig.disk().watch(move |_, _, before| list.lock().push(before));
    moments
}

async fn cut_power_at(rig: &mut Rig, moment: &SimulatedFiles, seed: u64) {
    rig.close().await.unwrap();
    let disk = moment.fork(seed);
    disk.cut_power();
    rig.try_reopen(disk).await.unwrap();
}

#[tokio::test]
async fn after_a_power_cut_at_any_change_all_can_be_read_and_a_repeat_finishes_the_erase() {
    let mut rig = Rig::on_tuned_disk(SHARING, topic().partitions(2)).await;
    let traces = leave_traces(&rig).await;
    let moments = watch(&rig);
    erase(&rig, by_key()).await;
    let moments = std::mem::take(&mut *moments.lock());
    let mut counts = std::collections::BTreeSet::new();
    for (seed, moment) in (0..).zip(&moments) {
        cut_power_at(&mut rig, moment, seed).await;
        let events = erase_events(&rig).await;
        // An event says that messages were discarded exactly if they were.
        let dead_letters = rig.dead("charge", usize::from(events.is_empty())).await;
        assert!(dead_letters.iter().all(|it| it.message.key() == Some(KEY)));
        assert!(events.iter().all(|it| it.detail["count"] == 3), "{events:?}");
        let is_finished = events.first().is_some_and(|it| it.detail["interrupted"] != true);
        assert!(!is_finished || Traces::of(&rig).await.kinds.is_empty());
        let stored = stored_numbers(&rig).await.len() as u64;

        assert_eq!(erase(&rig, by_key()).await, stored - 3);
        counts.insert((events.len(), stored));
        assert_only_neighbours_are_left(&rig).await;
        if seed % 8 == 0 {
            rig.while_time_passes("the scrub has run", async || is_scrubbed(&rig).await).await;
            assert!(traces.files(rig.disk()).is_empty(), "{:?}", traces.files(rig.disk()));
        }
    }
    assert_eq!(counts, [(0, 6), (1, 6), (1, 3)].into());
}

#[tokio::test]
async fn a_power_cut_during_the_scrub_loses_nothing_and_the_scrub_begins_again() {
    let mut rig = Rig::on_tuned_disk(SHARING, topic().partitions(2)).await;
    let traces = leave_traces(&rig).await;
    erase(&rig, by_key()).await;
    // This is only in the shared log, which is about to be wiped.
    rig.put_topic("u", topic()).await.unwrap();
    rig.publish("u", number(7)).await.unwrap();
    let moments = watch(&rig);
    rig.while_time_passes("the scrub has run", async || is_scrubbed(&rig).await).await;
    let moments = std::mem::take(&mut *moments.lock());
    assert!(moments.len() > 20, "{}", moments.len());
    for (seed, moment) in (0..).zip(&moments).filter(|(seed, _)| *seed < 40 || seed % 8 == 0) {
        cut_power_at(&mut rig, moment, seed).await;
        rig.while_time_passes("the scrub has run", async || is_scrubbed(&rig).await).await;
        assert!(traces.files(rig.disk()).is_empty(), "{:?}", traces.files(rig.disk()));
        let in_u = rig.browse("u", &Browse::default(), &Paging::default()).await.unwrap();
        assert_eq!(in_u.items[0].payload(), b"7");
        assert_only_neighbours_are_left(&rig).await;
    }
}
