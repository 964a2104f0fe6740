//! Random steps, and a naive model of what the stores must hold after them.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::store::{PartitionExtent, State, Usage};

const PARTITIONS: u16 = 3;
const KEYS: u32 = 200;

#[derive(Debug, Clone)]
pub(super) enum Step {
    Create(TopicId),
    Remove(TopicId),
    Append(TopicId, Vec<Record>),
    Trim(TopicId, Trim),
    /// Rewrites as one the stretches that lie before these sequences, but for the first few.
    Rewrite(TopicId, Vec<u64>, usize),
    Commit(Vec<Write>),
    Tidy,
}

impl Step {
    pub async fn run(&self, (log, state): &Disk) -> StoreResult<()> {
        match self.clone() {
            Step::Create(topic) => log.create(topic, PARTITIONS).await,
            Step::Remove(topic) => log.remove(topic).await,
            Step::Append(topic, records) => log.append(topic, records, None).await,
            Step::Trim(topic, trim) => log.trim(topic, trim).await.map(drop),
            Step::Rewrite(topic, young_from, skipped) => {
                let stretches = log.stretches(topic, young_from).await?;
                match stretches.get(skipped.min(stretches.len().saturating_sub(1))..) {
                    Some(stretches @ [_, ..]) => thin_out(log, topic, stretches).await,
                    _ => Ok(()),
                }
            }
            Step::Commit(writes) => state.commit(batch(writes)).await,
            Step::Tidy => state.tidy().await,
        }
    }
}

#[derive(Clone, Default)]
struct Partition {
    /// Every record ever appended.
    records: Vec<Record>,
    /// How many of them a trim has let go.
    released: usize,
    /// How many times a rewrite may have thinned a record.
    rewrites: usize,
}

impl Partition {
    /// Whether these are its last records, each as it was appended or as rewrites have left it.
    fn ends_with(&self, found: &[Record]) -> bool {
        let matches = |(appended, found): (&Record, &Record)| {
            let forms = std::iter::successors(Some(appended.clone()), |it| Some(thinned(it)));
            forms.take(self.rewrites + 1).any(|form| form == *found)
        };
        found.len() <= self.records.len()
            && self.records.iter().rev().zip(found.iter().rev()).all(matches)
    }

    fn end(&self) -> u64 {
        self.records.last().map_or(0, Record::end)
    }
}

#[derive(Clone, Default)]
pub(super) struct Model {
    topics: BTreeMap<TopicId, Vec<Partition>>,
    entries: BTreeMap<Vec<u8>, Bytes>,
}

impl Model {
    pub fn random_step(&self, rng: &mut Rng) -> Step {
        if rng.u8(..12) == 0 {
            return Step::Tidy;
        }
        if rng.bool() {
            return Step::Commit((0..rng.usize(1..4)).flat_map(|_| random_writes(rng)).collect());
        }
        let topic = rng.u64(1..3);
        let Some(partitions) = self.topics.get(&topic) else { return Step::Create(topic) };
        let mut ends: Vec<u64> = partitions.iter().map(Partition::end).collect();
        match rng.u8(..28) {
            0 => Step::Remove(topic),
            1 | 2 => Step::Trim(topic, keep_from(&ends)),
            3..=5 => {
                let young_from = Vec::from_iter(ends.iter().map(|&end| rng.u64(..=2 * end)));
                let roll_before_ms = 1000 + rng.u64(..=ends[1]);
                let kept = Vec::from_iter(ends.iter().map(|&end| rng.u64(end / 2..=end)));
                Step::Trim(topic, Trim { young_from, roll_before_ms, ..keep_from(&kept) })
            }
            6..=9 => Step::Rewrite(topic, ends, rng.usize(..2)),
            _ => {
                let records = (0..rng.usize(1..5)).map(|_| {
                    let (partition, count) = (rng.u16(..PARTITIONS), rng.u32(1..5));
                    let end = &mut ends[usize::from(partition)];
                    *end += u64::from(count);
                    record(partition, *end - u64::from(count), count, rng.usize(..1200))
                });
                Step::Append(topic, records.collect())
            }
        }
    }

    pub fn after(&self, step: &Step) -> Model {
        let mut model = self.clone();
        match step.clone() {
            Step::Create(topic) => {
                model.topics.insert(topic, vec![Partition::default(); PARTITIONS.into()]);
            }
            Step::Remove(topic) => drop(model.topics.remove(&topic)),
            Step::Append(topic, records) => {
                let partitions = model.topics.get_mut(&topic).unwrap();
                for record in records {
                    partitions[usize::from(record.partition)].records.push(record);
                }
            }
            Step::Trim(topic, trim) => {
                let partitions = model.topics.get_mut(&topic).unwrap();
                for (number, partition) in partitions.iter_mut().enumerate() {
                    let free = partition.records.iter().filter(|it| it.end() <= trim.cut(number));
                    partition.released = partition.released.max(free.count());
                }
            }
            Step::Rewrite(topic, ..) => {
                // One that is tried again after an error may be made twice.
                model.topics.get_mut(&topic).unwrap().iter_mut().for_each(|it| it.rewrites += 2);
            }
            Step::Tidy => {}
            Step::Commit(writes) => writes.into_iter().for_each(|write| match write {
                Write::Put(key, value) => drop(model.entries.insert(key, value)),
                Write::Delete(key) => drop(model.entries.remove(&key)),
                Write::DeleteRange(keys) => model.entries.retain(|key, _| !keys.contains(key)),
            }),
        }
        model
    }

    /// Reads everything, and says whether it is what the model holds.
    pub async fn matches(&self, (log, state): &Disk) -> StoreResult<bool> {
        let rows = state.scan(all_keys(), usize::MAX).await?;
        let mut same = rows.into_iter().eq(self.entries.clone());
        if !log.topics().await?.iter().eq(self.topics.keys()) {
            return Ok(false);
        }
        for (&topic, partitions) in &self.topics {
            let (extent, mut usage) = (log.extent(topic).await?, Usage::default());
            for (number, partition) in partitions.iter().enumerate() {
                let found = read_all(log, topic, number as u16).await?;
                let start = found.first().map_or(partition.end(), |record| record.first_sequence);
                let expected = PartitionExtent {
                    sequences: start..partition.end(),
                    last_published_at_ms: partition
                        .records
                        .last()
                        .map_or(0, |it| it.published_at_ms),
                    ordered_from: 0,
                };
                let indexes = log.read(topic, number as u16, 0..u64::MAX, Part::Index, usize::MAX);
                let indexes = indexes.await?.into_iter().map(|record| record.index);
                same &= extent.partitions[number] == expected
                    && indexes.eq(found.iter().map(|record| record.index.clone()))
                    && partition.ends_with(&found)
                    && found.len() >= partition.records.len() - partition.released;
                usage += found.iter().map(Record::usage).sum();
            }
            same &= extent.usage == usage;
        }
        Ok(same)
    }

    /// Checks a random short scan and a few random keys.
    pub async fn probe(&self, state: &DiskState, rng: &mut Rng) {
        let (keys, limit) =
            (key(rng.u32(..KEYS / 2))..key(rng.u32(KEYS / 2..KEYS)), rng.usize(1..9));
        let expected = self.entries.range(keys.clone()).take(limit);
        let rows = state.scan(keys, limit).await.unwrap();
        assert!(rows.iter().map(|(key, value)| (key, value)).eq(expected));
        let keys: Vec<_> = (0..8).map(|_| key(rng.u32(..KEYS))).collect();
        let expected: Vec<_> = keys.iter().map(|key| self.entries.get(key).cloned()).collect();
        assert_eq!(state.get(keys).await.unwrap(), expected);
    }
}

fn random_writes(rng: &mut Rng) -> Vec<Write> {
    let first = rng.u32(..KEYS);
    let run = first..first + rng.u32(..50);
    match rng.u8(..12) {
        0 => vec![Write::DeleteRange(key(run.start)..key(run.end))],
        1 | 2 => run.map(|number| Write::Delete(key(number))).collect(),
        3..=6 => run.map(|number| Write::Put(key(number), noise(rng.u64(..), 6))).collect(),
        7 => vec![Write::Put(key(first), noise(rng.u64(..), rng.usize(..6000)))],
        _ => vec![Write::Put(key(first), noise(rng.u64(..), rng.usize(..900)))],
    }
}

/// Steps from an empty folder, and the model before each of them and after the last.
pub(super) fn workload(seed: u64, steps: usize) -> (Vec<Step>, Vec<Model>) {
    let (mut rng, mut models) = (Rng::with_seed(seed), vec![Model::default()]);
    let steps = (0..steps).map(|done| {
        let step = match models[done].topics.keys().next() {
            // Too rare to leave to chance in a short run.
            Some(&topic) if done == steps * 3 / 4 => Step::Remove(topic),
            Some(&topic) if done % 16 == 13 => {
                Step::Trim(topic, Trim { roll_before_ms: u64::MAX, ..keep_from(&[0; 3]) })
            }
            Some(&topic) if done % 16 == 14 => Step::Rewrite(topic, vec![u64::MAX; 3], 0),
            _ if done == steps - 4 => Step::Commit(vec![Write::DeleteRange(key(5)..key(KEYS))]),
            _ if done == steps - 3 => Step::Tidy,
            _ => models[done].random_step(&mut rng),
        };
        models.push(models[done].after(&step));
        step
    });
    (steps.collect(), models)
}

#[tokio::test]
async fn the_stores_match_the_model_through_reopenings() {
    for seed in seeds(6) {
        let (files, mut rng) = (SimulatedFiles::new(seed), Rng::with_seed(seed));
        let tuning = Tuning { fold_in_background: seed % 2 == 0, ..TINY };
        let (mut disk, mut model) = (open(&files, tuning).unwrap(), Model::default());
        for number in 0..400 {
            let step = model.random_step(&mut rng);
            step.run(&disk).await.unwrap();
            model = model.after(&step);
            model.probe(&disk.1, &mut rng).await;
            match rng.u8(..60) {
                0 => files.cut_power(),
                1 => files.restart(),
                2 => {}
                _ => continue,
            }
            drop(disk);
            disk = open(&files, tuning).unwrap();
            assert!(model.matches(&disk).await.unwrap(), "seed {seed}, step {number}");
        }
        assert!(model.matches(&disk).await.unwrap(), "seed {seed}");
    }
}
