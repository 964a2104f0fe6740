//! CEL filters over a message's headers, key, event type, topic and payload.
//!
//! `tokens` and `syntax` decide what may be saved. `condition` evaluates logic and the common tests
//! on text without allocating, and hands every other part of an expression to `interpreter`.

mod condition;
mod interpreter;
mod json;
pub(super) mod payload;
mod syntax;
mod terms;
#[cfg(test)]
mod tests;
mod tokens;
mod value;

use std::cell::LazyCell;

use self::condition::Condition;
use self::syntax::Uses;
pub(super) use self::terms::{Lookup, Terms};
pub(super) use self::value::Value;
use crate::api::Result;

/// What a filter can see of a message.
pub trait FilterInput {
    /// The name of its topic.
    fn topic(&self) -> &str;
    /// Its key, which a filter sees as `null` when absent.
    fn key(&self) -> Option<&str>;
    /// Its event type, which a filter sees as `null` when absent.
    fn event_type(&self) -> Option<&str>;
    /// Its headers, as names and values. Names are distinct.
    fn headers(&self) -> impl Iterator<Item = (&str, &str)>;
    /// Its payload, if that is JSON.
    fn json_payload(&self) -> Option<&[u8]>;
}

/// A compiled filter, whose cost is at most linear in the size of the message.
#[derive(Debug, Clone)]
pub struct Filter {
    condition: Condition,
    uses: Uses,
    tree: cel::IdedExpr,
}

impl Filter {
    /// Compiles an expression, or says what is wrong with it and where.
    pub fn parse(source: &str) -> Result<Self> {
        let (tree, uses) = syntax::parse(source)?;
        Ok(Self { condition: Condition::new(&tree), uses, tree })
    }

    /// The verdict on a message. `None` is an evaluation error, or a result that is not a boolean.
    pub fn evaluate(&self, input: &impl FilterInput) -> Option<bool> {
        let scope = LazyCell::new(|| interpreter::bind(&self.uses, input));
        self.condition.evaluate(input, &|tree| interpreter::evaluate(tree, &scope))
    }

    pub(super) fn terms(&self) -> Terms<'_> {
        let mut terms = Terms::default();
        terms.add(&self.tree);
        terms
    }
}
