//! Dot-star patterns: literals, `.` for any character, and `*` for any number of the one before.

mod automaton;
#[cfg(test)]
mod tests;

use memchr::memmem::Finder;

use self::automaton::Automaton;
use crate::api::{Error, Result};
use crate::limits::quote;

/// The longest pattern, in Unicode scalar values.
const MOST_CHARACTERS: usize = 500;

/// A compiled pattern that must match a whole text. Matching takes time linear in the text.
#[derive(Debug, Clone)]
pub struct BodyPattern {
    /// The literal characters that the pattern starts with.
    head: String,
    /// The literal characters that it ends with, after those of `head`.
    tail: String,
    /// Literals that the text between must hold, in this order.
    needles: Vec<Finder<'static>>,
    /// Decides on the text between. Not needed when only `.*` surrounds the needles.
    automaton: Option<Automaton>,
}

/// A literal or a dot, and whether a star follows it.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Atom {
    /// `None` for a dot.
    character: Option<char>,
    starred: bool,
}

impl Atom {
    /// `.*`
    const ANYTHING: Self = Self { character: None, starred: true };

    fn literal(&self) -> Option<char> {
        self.character.filter(|_| !self.starred)
    }
}

impl BodyPattern {
    /// Compiles a pattern.
    pub fn parse(pattern: &str) -> Result<Self> {
        let atoms = atoms(pattern)?;
        let is_wild = |atom: &Atom| atom.literal().is_none();
        let text = |atoms: &[Atom]| atoms.iter().filter_map(Atom::literal).collect::<String>();
        let (head, rest) = atoms.split_at(atoms.iter().position(is_wild).unwrap_or(atoms.len()));
        let (middle, tail) = rest.split_at(rest.iter().rposition(is_wild).map_or(0, |at| at + 1));

        let mut runs: Vec<_> = middle.split(is_wild).filter(|run| !run.is_empty()).collect();
        let plain = !middle.is_empty()
            && middle.iter().all(|atom| !is_wild(atom) || *atom == Atom::ANYTHING);
        if !plain {
            // The search only spares the automaton hopeless texts, and one literal does that.
            runs = runs.into_iter().max_by_key(|run| run.len()).into_iter().collect();
        }
        Ok(Self {
            head: text(head),
            tail: text(tail),
            needles: runs.iter().map(|run| Finder::new(&text(run)).into_owned()).collect(),
            automaton: (!plain).then(|| Automaton::new(middle)),
        })
    }

    /// Whether the whole text matches.
    pub fn matches(&self, text: &str) -> bool {
        let middle = text.strip_prefix(&self.head).and_then(|rest| rest.strip_suffix(&self.tail));
        middle.is_some_and(|middle| {
            self.holds_needles(middle.as_bytes())
                && self.automaton.as_ref().is_none_or(|automaton| automaton.matches(middle))
        })
    }

    /// Bytes can be searched because one character's UTF-8 never appears inside another's.
    fn holds_needles(&self, text: &[u8]) -> bool {
        let found = self.needles.iter().try_fold(0, |start, needle| {
            Some(start + needle.find(&text[start..])? + needle.needle().len())
        });
        found.is_some()
    }
}

fn atoms(pattern: &str) -> Result<Vec<Atom>> {
    let refuse = |problem| Err(Error::invalid(format!("pattern {} {problem}", quote(pattern))));
    if pattern.is_empty() {
        return refuse("is empty; \".*\" matches everything");
    }
    if pattern.chars().nth(MOST_CHARACTERS).is_some() {
        return refuse("is longer than 500 characters");
    }
    let mut atoms: Vec<Atom> = Vec::new();
    for character in pattern.chars() {
        match (character, atoms.last_mut()) {
            ('*', None) => return refuse("starts with '*', which must follow a character or '.'"),
            ('*', Some(last)) if last.starred => return refuse("holds \"**\""),
            ('*', Some(last)) => last.starred = true,
            ('.', _) => atoms.push(Atom { character: None, starred: false }),
            _ => atoms.push(Atom { character: Some(character), starred: false }),
        }
    }
    Ok(atoms)
}
