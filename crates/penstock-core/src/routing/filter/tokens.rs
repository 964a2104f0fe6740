//! Checks made on the tokens of a filter. They know where a name stands, which the parsed tree
//! does not, and they stop an expression that would overflow the parser's stack.

use cel::parser::pratt_parser::{Lexer, Token, TokenKind};

use super::time::Part;
use super::tree::Variable;
use crate::api::{Error, Result};
use crate::limits::quote;

/// What `type(x)` can be compared with.
pub(super) const TYPES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
const FUNCTIONS: &[&str] = &[
    "has",
    "size",
    "type",
    "dyn",
    "bool",
    "bytes",
    "double",
    "int",
    "string",
    "uint",
    "timestamp",
    "duration",
    "matches",
];
const METHODS: &[&str] =
    &["contains", "startsWith", "endsWith", "size", "matches", "lowerAscii", "upperAscii"];
pub(super) const LOOPS: &[&str] = &["all", "exists", "exists_one", "existsOne", "filter", "map"];

/// The deepest nesting of brackets, and of the parsed tree.
pub(super) const MOST_DEPTH: usize = 24;
/// The highest that [`Nesting`] may estimate. It errs high, so there is slack.
const MOST_ESTIMATED_DEPTH: usize = 4 * MOST_DEPTH;
pub(super) const TOO_DEEP: &str = "the expression is nested or chained more than 24 deep";

pub(super) fn check(source: &str) -> Result<()> {
    let mut lexer = Lexer::new(source);
    // The parser reports a token that cannot be read, and goes no further.
    let tokens: Vec<Token> = std::iter::repeat_with(|| lexer.lex())
        .take_while(|token| !matches!(token.kind, TokenKind::TokEnd | TokenKind::TokError))
        .filter(|token| !matches!(token.kind, TokenKind::TokWhitespace | TokenKind::TokComment))
        .collect();
    let is = |index: usize, kind| tokens.get(index).is_some_and(|token| token.kind == kind);
    let text = |index: usize| {
        tokens.get(index).and_then(|token| source.get(token.start..token.end)).unwrap_or_default()
    };
    let mut nesting = Nesting::default();
    let mut loop_variables = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if !nesting.admit(token.kind) {
            return Err(error_at(source, token.start, TOO_DEEP));
        }
        if token.kind != TokenKind::TokIdent {
            continue;
        }
        let name = text(index);
        let after_dot = is(index.wrapping_sub(1), TokenKind::TokDot);
        let problem = if is(index + 1, TokenKind::TokLeftParen) {
            loop_variables.extend(LOOPS.contains(&name).then(|| text(index + 2)));
            call_problem(name, after_dot)
        } else {
            let is_known = after_dot
                || TYPES.contains(&name)
                || loop_variables.contains(&name)
                || Variable::ALL.map(Variable::name).contains(&name);
            (!is_known).then(|| unknown_variable(name))
        };
        if let Some(problem) = problem {
            return Err(error_at(source, token.start, &problem));
        }
    }
    Ok(())
}

/// An error at a byte offset. Lines and columns count from 1, and columns count characters.
pub(super) fn error_at(source: &str, offset: usize, problem: &str) -> Error {
    let before = &source[..source.floor_char_boundary(offset)];
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    Error::invalid(format!("filter {} at line {line}, column {column}: {problem}", quote(source)))
}

pub(super) fn unknown_variable(name: &str) -> String {
    unknown("variable", name, &Variable::ALL.map(Variable::name))
}

pub(super) fn call_problem(name: &str, is_method: bool) -> Option<String> {
    if !is_method {
        return (!FUNCTIONS.contains(&name)).then(|| unknown("function", name, FUNCTIONS));
    }
    let known = [METHODS, LOOPS, &Part::METHODS.map(|(name, _)| name)].concat();
    (!known.contains(&name)).then(|| unknown("method", name, &known))
}

fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    format!("there is no {what} {}, only {}", quote(name), known.join(", "))
}

/// Estimates the depth of the tree from above: every operator may put all before it a level down.
#[derive(Default)]
struct Nesting {
    depth: usize,
    level: Level,
    outer: Vec<Level>,
}

/// The part of the expression inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// The depth at which each of its terms starts.
    base: usize,
    peak: usize,
}

impl Nesting {
    /// Counts a token, and says whether the expression is still shallow enough.
    fn admit(&mut self, kind: TokenKind) -> bool {
        use TokenKind::*;
        match kind {
            TokLeftParen | TokLeftBracket | TokLeftBrace => {
                self.depth += 1;
                let inner = Level { base: self.depth, peak: self.depth };
                self.outer.push(std::mem::replace(&mut self.level, inner));
            }
            TokRightParen | TokRightBracket | TokRightBrace => {
                self.depth = self.level.peak;
                self.level = self.outer.pop().unwrap_or_default();
            }
            // These make a list or a balanced tree, not a chain.
            TokComma | TokLogicalAnd | TokLogicalOr => self.depth = self.level.base,
            TokQuestion => {
                self.level.base += 1;
                self.depth += 1;
            }
            TokIdent | TokString | TokBytes | TokInt | TokUint | TokFloat | TokColon => {}
            _ => self.depth += 1,
        }
        self.level.peak = self.level.peak.max(self.depth);
        self.outer.len() <= MOST_DEPTH && self.depth <= MOST_ESTIMATED_DEPTH
    }
}
