//! Who comes after whom.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::limits::quote;

/// Named nodes and their prerequisites, with no cycle.
///
/// Adding a node costs as much as its own edges. Removing one, or giving it a prerequisite that
/// stood later in the order, is one pass over the graph.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    /// Every node stands after its prerequisites.
    nodes: Vec<Node>,
    positions: HashMap<Arc<str>, usize>,
}

#[derive(Debug, Clone)]
struct Node {
    name: Arc<str>,
    /// The positions of its prerequisites.
    after: Vec<usize>,
}

/// Why a list of prerequisites is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum GraphError {
    /// The node is in its own list.
    #[error("it cannot be its own prerequisite")]
    SelfReference,
    /// This name is in the list twice.
    #[error("the prerequisite {} is listed twice", quote(.0))]
    Repeated(String),
    /// This name is not in the graph.
    #[error("the prerequisite {} does not exist", quote(.0))]
    Unknown(String),
    /// Each of these would come after the next. The node being set is the first and the last.
    #[error("the prerequisites would form a cycle: {}", .0.join(" after "))]
    Cycle(Vec<String>),
}

impl Graph {
    /// Adds a node at the end of the order, or replaces its prerequisites. An error changes nothing.
    pub fn set(&mut self, name: &str, after: &[impl AsRef<str>]) -> Result<(), GraphError> {
        Self::check_list(name, after)?;
        let position_of =
            |name: &str| self.position(name).ok_or_else(|| GraphError::Unknown(name.into()));
        let after =
            after.iter().map(|name| position_of(name.as_ref())).collect::<Result<_, _>>()?;
        if let Some(position) = self.position(name) {
            return self.replace(position, after);
        }
        let name = Arc::<str>::from(name);
        self.positions.insert(Arc::clone(&name), self.nodes.len());
        self.nodes.push(Node { name, after });
        Ok(())
    }

    /// Drops a node and every edge that names it; the others keep their order. False if unknown.
    pub fn remove(&mut self, name: &str) -> bool {
        let Some(gone) = self.positions.remove(name) else { return false };
        self.nodes.remove(gone);
        for node in &mut self.nodes[gone..] {
            node.after.retain(|&position| position != gone);
        }
        self.renumber(gone, |position| position - usize::from(position > gone));
        true
    }

    /// Whether [`Graph::set`] would succeed and move no node. It costs only as much as the list.
    pub fn keeps_its_order_with(&self, name: &str, after: &[impl AsRef<str>]) -> bool {
        let own = self.position(name).unwrap_or(usize::MAX);
        Self::check_list(name, after).is_ok()
            && after
                .iter()
                .all(|it| self.position(it.as_ref()).is_some_and(|position| position < own))
    }

    /// The nodes that come directly after one.
    pub fn dependents(&self, name: &str) -> impl Iterator<Item = &str> {
        let own = self.position(name).unwrap_or(self.nodes.len());
        self.nodes[own..]
            .iter()
            .filter(move |node| node.after.contains(&own))
            .map(|node| &*node.name)
    }

    /// Every name, prerequisites first.
    pub fn order(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| &*node.name)
    }

    /// Where a name stands in [`Graph::order`].
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Every name in order, with the positions of its prerequisites.
    pub fn nodes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.nodes.iter().map(|node| (&*node.name, &*node.after))
    }

    /// Finds the faults that a list of prerequisites has whatever the graph holds.
    pub(crate) fn check_list(name: &str, after: &[impl AsRef<str>]) -> Result<(), GraphError> {
        let names = || after.iter().map(AsRef::as_ref);
        if names().any(|other| other == name) {
            return Err(GraphError::SelfReference);
        }
        let mut seen = HashSet::with_capacity(after.len());
        match names().find(|other| !seen.insert(*other)) {
            Some(repeated) => Err(GraphError::Repeated(repeated.into())),
            None => Ok(()),
        }
    }

    fn replace(&mut self, position: usize, after: Vec<usize>) -> Result<(), GraphError> {
        if after.iter().all(|&prerequisite| prerequisite < position) {
            self.nodes[position].after = after;
            return Ok(());
        }
        // Edges point backwards, so one backward sweep finds all that the node would wait for.
        let mut needed_by = vec![None; self.nodes.len()];
        after.iter().for_each(|&prerequisite| needed_by[prerequisite] = Some(position));
        for later in (position + 1..self.nodes.len()).rev() {
            if needed_by[later].is_some() {
                for &prerequisite in &self.nodes[later].after {
                    needed_by[prerequisite].get_or_insert(later);
                }
            }
        }
        if needed_by[position].is_some() {
            return Err(self.cycle(position, &needed_by));
        }
        self.nodes[position].after = after;
        self.move_ahead(position, |later| needed_by[later].is_some());
        Ok(())
    }

    fn cycle(&self, start: usize, needed_by: &[Option<usize>]) -> GraphError {
        let between = std::iter::successors(needed_by[start], |&at| needed_by[at]);
        let path = [start].into_iter().chain(between.take_while(|&at| at != start)).chain([start]);
        let mut names: Vec<_> = path.map(|at| self.nodes[at].name.to_string()).collect();
        names.reverse();
        GraphError::Cycle(names)
    }

    /// Moves the chosen nodes ahead of the one at `position`, keeping their order.
    fn move_ahead(&mut self, position: usize, chosen: impl Fn(usize) -> bool) {
        let mut moved_to: Vec<_> = (0..self.nodes.len()).collect();
        let tail = (position..).zip(self.nodes.split_off(position));
        let (ahead, behind): (Vec<_>, Vec<_>) = tail.partition(|(old, _)| chosen(*old));
        for (old, node) in ahead.into_iter().chain(behind) {
            moved_to[old] = self.nodes.len();
            self.nodes.push(node);
        }
        self.renumber(position, |old| moved_to[old]);
    }

    /// Corrects every stored position after the nodes from `first` on have moved.
    fn renumber(&mut self, first: usize, moved_to: impl Fn(usize) -> usize) {
        let edges = self.nodes[first..].iter_mut().flat_map(|node| &mut node.after);
        for position in edges.chain(self.positions.values_mut()) {
            *position = moved_to(*position);
        }
    }
}
