//! Runs every way of matching a pattern at once, one bit for each.
//!
//! Bit `i` of the state says that the text so far can be matched with atom `i` next to be used;
//! the bit after the last atom's accepts. A character costs a few operations per 64 atoms.

use super::{Atom, MOST_CHARACTERS};

const WORDS: usize = (MOST_CHARACTERS + 1).div_ceil(64);

/// A bit for each atom, lowest word first.
type Bits = [u64; WORDS];

#[derive(Debug, Clone)]
pub(super) struct Automaton {
    atom_count: usize,
    starred: Bits,
    /// The atoms that accept each class of character. Class 0 is those that the pattern lacks.
    accepting: Vec<Bits>,
    classes: Classes,
    /// Whether the last atom is `.*`, so that a text which matches still does with more after it.
    open_ended: bool,
}

impl Automaton {
    pub(super) fn new(atoms: &[Atom]) -> Self {
        let bits_where = |test: &dyn Fn(&Atom) -> bool| {
            let mut bits = Bits::default();
            for (index, atom) in atoms.iter().enumerate() {
                bits[index / 64] |= u64::from(test(atom)) << (index % 64);
            }
            bits
        };
        let dots = bits_where(&|atom| atom.character.is_none());
        let mut automaton = Self {
            atom_count: atoms.len(),
            starred: bits_where(&|atom| atom.starred),
            accepting: vec![dots],
            classes: Classes::new(),
            open_ended: atoms.last() == Some(&Atom::ANYTHING),
        };
        for (index, atom) in atoms.iter().enumerate() {
            let Some(character) = atom.character else { continue };
            let class = automaton.classes.entry(character);
            if *class == 0 {
                *class = automaton.accepting.len() as u16;
                automaton.accepting.push(dots);
            }
            automaton.accepting[usize::from(*class)][index / 64] |= 1 << (index % 64);
        }
        automaton
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        // A fixed width lets the compiler unroll the steps and keep the state in registers.
        match self.atom_count / 64 {
            0 => self.run::<1>(text),
            1 => self.run::<2>(text),
            2 | 3 => self.run::<4>(text),
            _ => self.run::<WORDS>(text),
        }
    }

    fn run<const N: usize>(&self, text: &str) -> bool {
        /// Looking for an early answer costs about a step, so it is done once in this many bytes.
        const STRIDE: usize = 64;
        let mut state = [0; N];
        state[0] = 1;
        state = self.skip_starred(state);
        let mut rest = text;
        loop {
            let accepted = state[self.atom_count / 64] >> (self.atom_count % 64) & 1 == 1;
            if rest.is_empty() || (accepted && self.open_ended) || state == [0; N] {
                return accepted;
            }
            let (stride, later) = rest.split_at(rest.floor_char_boundary(STRIDE));
            state = stride
                .chars()
                .fold(state, |state, next| self.skip_starred(self.consume(state, next)));
            rest = later;
        }
    }

    /// A starred atom that accepts the character stays next; any other passes on to its successor.
    #[inline(always)]
    fn consume<const N: usize>(&self, mut state: [u64; N], character: char) -> [u64; N] {
        let accepting = &self.accepting[self.classes.get(character)];
        let mut carry = 0;
        for (index, word) in state.iter_mut().enumerate() {
            let alive = *word & accepting[index];
            let staying = alive & self.starred[index];
            let moving = alive ^ staying;
            *word = staying | moving << 1 | carry;
            carry = moving >> 63;
        }
        state
    }

    /// A starred atom may match nothing. Adding a bit to a run of ones carries it past the run's
    /// end and flips all between, which marks every atom that skipping can reach.
    #[inline(always)]
    fn skip_starred<const N: usize>(&self, mut state: [u64; N]) -> [u64; N] {
        let mut carry = false;
        for (word, &starred) in state.iter_mut().zip(&self.starred) {
            let sum;
            (sum, carry) = (*word & starred).carrying_add(starred, carry);
            *word |= sum ^ starred;
        }
        state
    }
}

/// The class of each character, in two levels of table. A hash map would double the cost of a step.
#[derive(Debug, Clone)]
struct Classes {
    /// Which page describes each block of characters. Page 0 is all zeros.
    blocks: Vec<u16>,
    pages: Vec<[u16; Classes::BLOCK]>,
}

impl Classes {
    const BLOCK: usize = 64;

    fn new() -> Self {
        Self { blocks: Vec::new(), pages: vec![[0; Self::BLOCK]] }
    }

    #[inline(always)]
    fn get(&self, character: char) -> usize {
        let page = self.blocks.get(character as usize / Self::BLOCK).copied().unwrap_or(0);
        self.pages[usize::from(page)][character as usize % Self::BLOCK].into()
    }

    fn entry(&mut self, character: char) -> &mut u16 {
        let block = character as usize / Self::BLOCK;
        self.blocks.resize(self.blocks.len().max(block + 1), 0);
        if self.blocks[block] == 0 {
            self.blocks[block] = self.pages.len() as u16;
            self.pages.push([0; Self::BLOCK]);
        }
        &mut self.pages[usize::from(self.blocks[block])][character as usize % Self::BLOCK]
    }
}
