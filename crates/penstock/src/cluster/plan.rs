//! Who should own each partition. Every node works this out alike from the same leases.

use crate::store::roster::{Lease, NodeId};

/// The owner that each lease should have. Leases come by topic, and there is at least one node.
///
/// No node has two more partitions than another, in any topic or in all. Within that, partitions
/// stay where they are.
pub(super) fn plan(nodes: &[NodeId], leases: &[Lease]) -> Vec<NodeId> {
    let mut totals = vec![0; nodes.len()];
    let mut topics = Vec::new();
    for (first, leases) in topics_of(leases) {
        let mut topic = Spread { held: vec![Vec::new(); nodes.len()], loose: Vec::new() };
        for (place, lease) in (first..).zip(leases) {
            match nodes.iter().position(|node| lease.owner == Some(*node)) {
                Some(node) => topic.held[node].push(place),
                None => topic.loose.push(place),
            }
        }
        totals.iter_mut().zip(&topic.held).for_each(|(total, held)| *total += held.len());
        topics.push(topic);
    }
    topics.iter_mut().for_each(|topic| topic.level(&mut totals));
    while let (poorest, richest) = extremes(nodes.len(), |node| totals[node])
        && totals[richest] > totals[poorest] + 1
        && let Some(topic) =
            topics.iter_mut().rfind(|it| it.held[richest].len() > it.held[poorest].len())
    {
        topic.shift(richest, poorest, &mut totals);
    }
    let mut owners = vec![0; leases.len()];
    for (node, held) in topics.iter().flat_map(|topic| nodes.iter().zip(&topic.held)) {
        held.iter().for_each(|place| owners[*place] = *node);
    }
    owners
}

/// Each topic's leases, and where they begin.
fn topics_of(leases: &[Lease]) -> impl Iterator<Item = (usize, &[Lease])> {
    leases
        .chunk_by(|a, b| a.topic == b.topic)
        .scan(0, |next, leases| Some((std::mem::replace(next, *next + leases.len()), leases)))
}

/// The nodes with the least and the most of something.
fn extremes<K: Ord>(nodes: usize, amount: impl Fn(usize) -> K) -> (usize, usize) {
    let least = (0..nodes).min_by_key(|node| amount(*node));
    (least.unwrap_or(0), (0..nodes).max_by_key(|node| amount(*node)).unwrap_or(0))
}

/// One topic's partitions, as places in the list of leases.
struct Spread {
    /// For each node. Those that it has been given come last, and so are the first to move on.
    held: Vec<Vec<usize>>,
    loose: Vec<usize>,
}

impl Spread {
    fn level(&mut self, totals: &mut [usize]) {
        loop {
            let (poorest, richest) =
                extremes(totals.len(), |node| (self.held[node].len(), totals[node]));
            if let Some(place) = self.loose.pop() {
                self.held[poorest].push(place);
                totals[poorest] += 1;
            } else if self.held[richest].len() > self.held[poorest].len() + 1 {
                self.shift(richest, poorest, totals);
            } else {
                return;
            }
        }
    }

    fn shift(&mut self, from: usize, to: usize, totals: &mut [usize]) {
        let place = self.held[from].pop();
        self.held[to].extend(place);
        totals[from] -= 1;
        totals[to] += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unowned(sizes: impl IntoIterator<Item = u16>) -> Vec<Lease> {
        let topic = |(topic, size)| {
            (0..size).map(move |partition| Lease { topic, partition, owner: None, epoch: 0 })
        };
        (0..).zip(sizes).flat_map(topic).collect()
    }

    /// Lets nodes act on the plan one at a time, in a random order, until none has anything to do.
    /// Returns how many partitions were given up.
    fn settle(nodes: &[NodeId], leases: &mut [Lease], random: &mut fastrand::Rng) -> usize {
        leases.iter_mut().for_each(|it| it.owner = it.owner.filter(|it| nodes.contains(it)));
        let mut released = 0;
        for _ in 0..100 * nodes.len() {
            let planned = plan(nodes, leases);
            if leases.iter().zip(&planned).all(|(lease, owner)| lease.owner == Some(*owner)) {
                return released;
            }
            let me = nodes[random.usize(..nodes.len())];
            for (lease, owner) in leases.iter_mut().zip(planned) {
                if lease.owner.is_none() && owner == me {
                    lease.owner = Some(me);
                } else if lease.owner == Some(me) && owner != me && random.bool() {
                    (lease.owner, released) = (None, released + 1);
                }
            }
        }
        panic!("the nodes never settled");
    }

    fn spread(nodes: &[NodeId], leases: &[Lease]) -> usize {
        let count = |node: usize| leases.iter().filter(|it| it.owner == Some(nodes[node])).count();
        let (least, most) = extremes(nodes.len(), count);
        count(most) - count(least)
    }

    #[test]
    fn nodes_that_come_and_go_settle_on_an_even_spread() {
        for seed in 0..60 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let sizes: Vec<_> = (0..random.usize(1..12)).map(|_| random.u16(1..14)).collect();
            let (mut leases, mut nodes) = (unowned(sizes), vec![0]);
            for newcomer in 1..10 {
                if nodes.len() > 1 && random.u8(..3) == 0 {
                    nodes.remove(random.usize(..nodes.len()));
                } else {
                    nodes.push(newcomer);
                }
                settle(&nodes, &mut leases, random);
                assert!(spread(&nodes, &leases) <= 1, "seed {seed}");
                assert!(topics_of(&leases).all(|(_, it)| spread(&nodes, it) <= 1), "seed {seed}");
            }
        }
    }

    #[test]
    fn only_the_partitions_that_must_move_do() {
        let (mut leases, random) = (unowned([12, 12]), &mut fastrand::Rng::with_seed(1));
        assert_eq!(settle(&[1, 2, 3], &mut leases, random), 0);
        assert_eq!(settle(&[1, 2, 3, 4], &mut leases, random), 6);
        assert_eq!(settle(&[1, 3, 4], &mut leases, random), 0);
    }
}
