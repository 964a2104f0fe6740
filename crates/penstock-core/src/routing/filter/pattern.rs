//! The regular expressions of `matches`.
//!
//! Each is a DFA that is built as the text needs it, and is driven from here so that the building
//! is paid for. What was built is dropped with the evaluation: a cache that outlived a message would
//! make the next one's cost, and so its verdict, depend on what came before.

use std::error::Error;

use regex_automata::Input;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::syntax;

use super::budget::Budget;
use crate::limits::quote;

/// The most that a filter's compiled patterns may hold together.
const MOST_BYTES: usize = 256 << 10;
/// The compiler takes stack for each level.
const MOST_NESTING: u32 = 32;
/// Folding the case of a wide class takes milliseconds, and may leave nothing large behind.
const MOST_FOLDED_CLASSES: usize = 32;
/// A cache that grows to this is emptied, and its states are paid for again.
const CACHE_BYTES: usize = 256 << 10;
const BYTES_A_STEP: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    /// Its place among the filter's patterns.
    number: usize,
    dfa: DFA,
}

/// Compiles the patterns of one filter.
#[derive(Default)]
pub(super) struct Patterns {
    count: usize,
    bytes: usize,
    folded_classes: usize,
}

/// What one evaluation has built of each pattern.
#[derive(Default)]
pub(super) struct Caches(Vec<Option<Box<Cache>>>);

impl Patterns {
    pub fn compile(&mut self, source: &str) -> Result<Pattern, String> {
        self.folded_classes += folded_classes(source);
        if self.folded_classes > MOST_FOLDED_CLASSES {
            return Err(format!(
                "its patterns that ignore case have more than {MOST_FOLDED_CLASSES} character classes"
            ));
        }
        let refusal = |error: &dyn Error| {
            // A syntax error draws the pattern first, and names the fault on its last line.
            let error = error.to_string();
            let fault = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern {} is refused: {fault}", quote(source))
        };
        let too_large = || format!("its patterns compile to more than {} KiB", MOST_BYTES >> 10);
        let syntax = syntax::Config::new().nest_limit(MOST_NESTING);
        let tree = syntax::parse_with(&with_ascii_classes(source), &syntax)
            .map_err(|error| refusal(&error))?;
        let config = thompson::Config::new()
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MOST_BYTES));
        let nfa =
            thompson::Compiler::new().configure(config).build_from_hir(&tree).map_err(|error| {
                if error.size_limit().is_some() { too_large() } else { refusal(&error) }
            })?;
        self.bytes += nfa.memory_usage();
        if self.bytes > MOST_BYTES {
            return Err(too_large());
        }
        let config = DFA::config().cache_capacity(CACHE_BYTES).skip_cache_capacity_check(true);
        let dfa = DFA::builder()
            .configure(config)
            .build_from_nfa(nfa)
            .map_err(|error| refusal(&error))?;
        self.count += 1;
        Ok(Pattern { number: self.count - 1, dfa })
    }
}

/// Estimates from above how many classes have their case folded. Operators on sets count as well.
fn folded_classes(source: &str) -> usize {
    let ignores_case = source.split('?').skip(1).any(|after| {
        let rest = after.trim_start_matches(|it| "imsxuUR-".contains(it));
        rest.starts_with([':', ')']) && after[..after.len() - rest.len()].contains('i')
    });
    let marks = ["[", r"\p", r"\P", "&&", "--", "~~"];
    if ignores_case { marks.iter().map(|mark| source.matches(mark).count()).sum() } else { 0 }
}

/// CEL's patterns are RE2's, whose `\d`, `\s`, `\w` and `\b` know only ASCII. Here they would know
/// all of Unicode, and be hundreds of times as large.
fn with_ascii_classes(source: &str) -> String {
    let mut pattern = String::new();
    let mut characters = source.chars();
    while let Some(character) = characters.next() {
        match (character == '\\').then(|| characters.next()).flatten() {
            Some('d') => pattern += "[0-9]",
            Some('D') => pattern += "[^0-9]",
            Some('s') => pattern += r"[\t\n\f\r\x20]",
            Some('S') => pattern += r"[^\t\n\f\r\x20]",
            Some('w') => pattern += "[0-9A-Za-z_]",
            Some('W') => pattern += "[^0-9A-Za-z_]",
            Some('b') => pattern += r"(?-u:\b)",
            Some('B') => pattern += r"(?-u:\B)",
            // RE2 reads these as the characters themselves, and not as the ends of a word.
            Some(bracket @ ('<' | '>')) => pattern.push(bracket),
            escaped => pattern.extend(std::iter::once(character).chain(escaped)),
        }
    }
    pattern
}

impl Pattern {
    /// Whether it matches any part of a text. `None` is an evaluation error.
    pub fn is_in(&self, text: &str, caches: &mut Caches, budget: &mut Budget) -> Option<bool> {
        let dfa = &self.dfa;
        // Working out a transition may visit every state of the NFA.
        let transition_steps = 16 + dfa.get_nfa().states().len() / 2;
        if caches.0.len() <= self.number {
            caches.0.resize_with(self.number + 1, || None);
        }
        let cache = &mut caches.0[self.number];
        if cache.is_none() {
            budget.spend(4 * transition_steps)?;
        }
        let cache = cache.get_or_insert_with(|| Box::new(dfa.create_cache()));

        let mut state = dfa.start_state_forward(cache, &Input::new(text)).ok()?;
        for chunk in text.as_bytes().chunks(BYTES_A_STEP) {
            budget.spend(1)?;
            for &byte in chunk {
                // With no prefilter and no bytes to quit on, only a match or a dead end is tagged.
                if state.is_tagged() {
                    return Some(state.is_match());
                }
                let known = dfa.next_state_untagged(cache, state, byte);
                state = if known.is_unknown() {
                    budget.spend(transition_steps)?;
                    dfa.next_state(cache, state, byte).ok()?
                } else {
                    known
                };
            }
        }
        // A match shows one byte late, so the end of the text is a transition too. It is worked out
        // once at most for each state, and the making of that state has paid for it.
        Some(state.is_match() || dfa.next_eoi_state(cache, state).ok()?.is_match())
    }
}
