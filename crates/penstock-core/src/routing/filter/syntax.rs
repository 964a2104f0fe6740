//! Parses a filter, bounds its cost, and notes which parts of a message it reads.

use std::collections::BTreeSet;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::parser::PrattParser;
use cel::{IdedExpr, ParseErrors};

use super::interpreter;
use super::tokens::{self, MOST_DEPTH, TOO_DEEP, error_at};
use crate::api::{Error, Result};
use crate::limits::quote;

const MOST_BYTES: usize = 2048;
/// The most levels of the tree under its outer `&&`, `||` and `!`. Unoptimised, the interpreter
/// takes about 70 KiB of stack for each.
const MOST_INTERPRETED_DEPTH: usize = 14;
/// Each mention of the payload may cost a pass over it.
const MOST_PAYLOAD_READS: usize = 64;
/// A mention inside a list, a map or a sum may also keep a copy of it.
const MOST_PAYLOAD_COPIES: usize = 8;

/// What a filter reads, so that nothing else is prepared for it.
#[derive(Debug, Clone, Default)]
pub(super) struct Uses {
    pub variables: BTreeSet<String>,
    /// The top-level fields of the payload that it names.
    pub payload_fields: BTreeSet<String>,
    /// Whether it also uses the payload other than through those fields.
    pub whole_payload: bool,
}

pub(super) fn parse(source: &str) -> Result<(IdedExpr, Uses)> {
    if source.len() > MOST_BYTES {
        let length = source.len();
        return Err(Error::invalid(format!(
            "a filter may be {MOST_BYTES} bytes long, not {length}"
        )));
    }
    tokens::check(source)?;
    let parser = PrattParser::new().error_recovery_limit(0);
    let mut tree = parser.parse(source).map_err(|errors| syntax_error(source, &errors))?;
    let mut survey = Survey::default();
    survey
        .visit(&mut tree, Place::default())
        .map_err(|problem| Error::invalid(format!("filter {}: {problem}", quote(source))))?;
    Ok((tree, survey.uses))
}

fn syntax_error(source: &str, errors: &ParseErrors) -> Error {
    // The parser gives a line and a column in bytes. Line 0 marks its note that it gave up.
    let Some(error) = errors.errors.iter().find(|error| error.pos.0 > 0) else {
        return error_at(source, source.len(), "the expression is incomplete");
    };
    let earlier_lines = source.split_inclusive('\n').take(error.pos.0 as usize - 1);
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.pos.1.max(1) as usize - 1;
    let problem = error.msg.trim_start_matches("Syntax error: ").replace(char::is_control, " ");
    error_at(source, offset, &problem[..problem.floor_char_boundary(200)])
}

#[derive(Default)]
struct Survey {
    uses: Uses,
    payload_reads: usize,
    payload_copies: usize,
}

/// Where a node stands in the tree.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    depth: usize,
    /// How many of the nodes above it are not outer logic.
    interpreted_depth: usize,
    /// Whether its value may be copied into a larger one.
    copied: bool,
    /// The field that its parent takes from it.
    field: Option<&'a str>,
}

impl Survey {
    fn visit(&mut self, tree: &mut IdedExpr, place: Place) -> Result<(), String> {
        if place.depth > MOST_DEPTH {
            return Err(TOO_DEEP.into());
        }
        if place.interpreted_depth > MOST_INTERPRETED_DEPTH {
            return Err(format!(
                "one of its tests is nested or chained more than {MOST_INTERPRETED_DEPTH} deep"
            ));
        }
        let outer = place.interpreted_depth == 0 && is_logic(tree);
        let interpreted_depth = place.interpreted_depth + usize::from(!outer);
        let below = Place { depth: place.depth + 1, interpreted_depth, field: None, ..place };
        let copied = Place { copied: true, ..below };
        match &mut tree.expr {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.variable(name, place),
            Expr::Select(select) => {
                self.visit(&mut select.operand, Place { field: Some(&select.field), ..below })
            }
            Expr::Call(call) => self.call(call, below),
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|item| self.visit(item, copied))
            }
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&mut entry.key, copied)?;
                    self.visit(&mut entry.value, copied)
                }
                EntryExpr::StructField(_) => Err("a map needs keys, not fields".into()),
            }),
            _ => Err("only values, operators and function calls are allowed".into()),
        }
    }

    fn call(&mut self, call: &mut CallExpr, mut below: Place) -> Result<(), String> {
        check_call(call)?;
        below.copied |= call.func_name == operators::ADD;
        interpreter::allow_mixed_numbers(call);
        if let (operators::INDEX, [operand, index]) = (&*call.func_name, &mut call.args[..])
            && let Expr::Literal(LiteralValue::String(field)) = &index.expr
        {
            return self.visit(operand, Place { field: Some(field.inner()), ..below });
        }
        let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
        operands.try_for_each(|operand| self.visit(operand, below))
    }

    fn variable(&mut self, name: &str, place: Place) -> Result<(), String> {
        // A name with a leading dot looks like a field among the tokens.
        tokens::name_problem(name, false, false).map_or(Ok(()), Err)?;
        self.uses.variables.insert(name.into());
        if name != "payload" {
            return Ok(());
        }
        self.uses.payload_fields.extend(place.field.map(String::from));
        self.uses.whole_payload |= place.field.is_none();
        self.payload_reads += 1;
        self.payload_copies += usize::from(place.copied);
        if self.payload_reads > MOST_PAYLOAD_READS {
            return Err(format!(
                "it costs too much: payload may appear {MOST_PAYLOAD_READS} times"
            ));
        }
        if self.payload_copies > MOST_PAYLOAD_COPIES {
            return Err(format!(
                "it costs too much: payload may appear {MOST_PAYLOAD_COPIES} times in lists, maps and sums"
            ));
        }
        Ok(())
    }
}

fn is_logic(tree: &IdedExpr) -> bool {
    let logic = [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::LOGICAL_NOT];
    matches!(&tree.expr, Expr::Call(call) if logic.contains(&&*call.func_name))
}

fn check_call(call: &CallExpr) -> Result<(), String> {
    let (name, is_method) = (&*call.func_name, call.target.is_some());
    let is_operator =
        name.starts_with(['@', '!', '-']) || (name.starts_with('_') && name.ends_with(['_', ']']));
    if is_operator {
        return Ok(());
    }
    tokens::name_problem(name, is_method, true).map_or(Ok(()), Err)?;
    let (wanted, given) = (usize::from(!(is_method && name == "size")), call.args.len());
    if given != wanted {
        return Err(format!(
            "{name}() takes {}, not {given}",
            ["no argument", "1 argument"][wanted]
        ));
    }
    Ok(())
}
