//! CEL filters over a message's headers, key, event type, topic and payload.
//!
//! The `cel` crate parses a filter, `tokens` and `compile` decide what may be saved, and `evaluate`
//! runs the `tree` that results. The crate's own interpreter is not used, because nothing can count
//! its steps or stop it, and it walks a map in an order that differs from run to run.
//!
//! A verdict depends on the message alone, since routing is redone after a crash and for a trace.
//! So there is no clock and no database of time zones, and cost is counted in steps, not in time.

mod budget;
mod compile;
mod evaluate;
mod functions;
mod operators;
mod pattern;
pub(super) mod payload;
mod syntax;
mod terms;
#[cfg(test)]
mod tests;
mod text_test;
mod time;
mod tokens;
mod tree;
mod value;

use self::evaluate::Evaluation;
pub(super) use self::terms::{Lookup, Terms};
use self::tree::Node;
pub(super) use self::value::Value;
use crate::api::{Error, Result};
use crate::limits::quote;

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

/// A compiled filter, whose cost is at most linear in the size of the message, plus a fixed budget.
#[derive(Debug, Clone)]
pub struct Filter {
    root: Node,
    /// The top-level fields of the payload that it names, in order, unless it uses the whole.
    payload_fields: Option<Box<[Box<str>]>>,
}

impl Filter {
    /// Compiles an expression, or says what is wrong with it and where.
    pub fn parse(source: &str) -> Result<Self> {
        compile::compile(&syntax::parse(source)?)
            .map_err(|problem| Error::invalid(format!("filter {}: {problem}", quote(source))))
    }

    /// The verdict on a message. `None` is an evaluation error, or a result that is not a boolean.
    pub fn evaluate(&self, input: &impl FilterInput) -> Option<bool> {
        Evaluation::new(self.payload_fields.as_deref(), input).test(&self.root)
    }

    pub(super) fn terms(&self) -> Terms<'_> {
        let mut terms = Terms::default();
        terms.add(&self.root);
        terms
    }
}
