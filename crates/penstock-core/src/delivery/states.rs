//! The states on one page. A lane that matches few messages keeps only those.

use super::State;

/// A page is sparse until it has this many states.
const MOST_SPARSE: usize = if cfg!(test) { 4 } else { 128 };

/// A message that has no state here is `Outside`.
#[derive(Debug)]
pub(super) enum States {
    /// In the order of their offsets.
    Sparse(Vec<(u16, State)>),
    Dense(Vec<State>),
}

impl Default for States {
    fn default() -> Self {
        Self::Sparse(Vec::new())
    }
}

impl States {
    pub fn is_sparse(&self) -> bool {
        matches!(self, Self::Sparse(_))
    }

    /// The offset after the last that has been set.
    pub fn len(&self) -> usize {
        match self {
            Self::Sparse(states) => states.last().map_or(0, |(last, _)| usize::from(*last) + 1),
            Self::Dense(states) => states.len(),
        }
    }

    pub fn get(&self, offset: u16) -> State {
        match self {
            Self::Sparse(states) => {
                let place = states.binary_search_by_key(&offset, |it| it.0);
                place.map_or(State::Outside, |place| states[place].1)
            }
            Self::Dense(states) => states.get(usize::from(offset)).copied().unwrap_or_default(),
        }
    }

    /// Returns the state before.
    pub fn set(&mut self, offset: u16, state: State) -> State {
        match self {
            Self::Sparse(states) => match states.binary_search_by_key(&offset, |it| it.0) {
                Ok(place) => std::mem::replace(&mut states[place].1, state),
                Err(place) if states.len() < MOST_SPARSE => {
                    states.insert(place, (offset, state));
                    State::Outside
                }
                Err(_) => {
                    self.make_dense();
                    self.set(offset, state)
                }
            },
            Self::Dense(states) => {
                let offset = usize::from(offset);
                if offset >= states.len() {
                    states.resize(offset + 1, State::Outside);
                }
                std::mem::replace(&mut states[offset], state)
            }
        }
    }

    /// Sets a run of states, which begins at or after the end.
    pub fn push_run(&mut self, first: u16, count: u16, state: State) {
        match self {
            Self::Sparse(states) if states.len() + usize::from(count) <= MOST_SPARSE => {
                states.extend((first..first + count).map(|offset| (offset, state)));
            }
            Self::Sparse(_) => {
                self.make_dense();
                self.push_run(first, count, state);
            }
            Self::Dense(states) => {
                states.resize(first.into(), State::Outside);
                states.resize((first + count).into(), state);
            }
        }
    }

    fn make_dense(&mut self) {
        let Self::Sparse(sparse) = &*self else { return };
        let mut dense = vec![State::Outside; self.len()];
        sparse.iter().for_each(|(offset, state)| dense[usize::from(*offset)] = *state);
        *self = Self::Dense(dense);
    }

    /// The first offset at or after `from` whose state is wanted. `Outside` must not be.
    pub fn find(&self, from: u16, wanted: impl Fn(State) -> bool) -> Option<u16> {
        match self {
            Self::Sparse(states) => {
                let rest = &states[states.partition_point(|it| it.0 < from)..];
                rest.iter().find(|it| wanted(it.1)).map(|it| it.0)
            }
            Self::Dense(states) => {
                let found = states.get(usize::from(from)..)?.iter().position(|it| wanted(*it));
                found.map(|distance| from + distance as u16)
            }
        }
    }

    /// Gives each state and how many times it repeats, from the page's start.
    pub fn for_each_run(&self, mut visit: impl FnMut(State, usize)) {
        match self {
            Self::Sparse(states) => {
                let mut reached = 0;
                for run in states.chunk_by(|a, b| (a.0 + 1, a.1) == *b) {
                    let (first, state) = run[0];
                    visit(State::Outside, usize::from(first) - reached);
                    visit(state, run.len());
                    reached = usize::from(first) + run.len();
                }
            }
            Self::Dense(states) => {
                let mut rest = &states[..];
                while let Some(&state) = rest.first() {
                    let length = run_length(rest, state);
                    visit(state, length);
                    rest = &rest[length..];
                }
            }
        }
    }
}

/// How many of the first states are `state`.
fn run_length(states: &[State], state: State) -> usize {
    const STRIDE: usize = if cfg!(test) { 4 } else { 32 };
    if states.get(1) != Some(&state) {
        return 1;
    }
    // With no early exit inside a stride, the compiler compares it all at once.
    let is_same =
        |stride: &&[State; STRIDE]| stride.iter().fold(true, |all, it| all & (*it == state));
    let whole = STRIDE * states.as_chunks().0.iter().take_while(is_same).count();
    whole + states[whole..].iter().take_while(|it| **it == state).count()
}
