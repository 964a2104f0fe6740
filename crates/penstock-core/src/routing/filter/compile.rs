//! Turns the parser's tree into a filter, and refuses what is unknown or over a limit.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedEntryExpr, LiteralValue, operators,
};

use super::Filter;
use super::pattern::Patterns;
use super::text_test;
use super::time::{self, Part};
use super::tokens::{self, MOST_DEPTH, TOO_DEEP, TYPES};
use super::tree::{Arithmetic, Binary, Constant, Loop, Node, Outcome, Unary, Variable};
use crate::limits::quote;

/// Each mention of the payload may cost a pass over it.
const MOST_PAYLOAD_READS: usize = 64;
/// A mention inside a list, a map or a sum may also keep a copy of it.
const MOST_PAYLOAD_COPIES: usize = 8;
const NOT_ALLOWED: &str = "only values, operators and function calls are allowed";

type Result<T> = std::result::Result<T, String>;

pub(super) fn compile(tree: &IdedExpr) -> Result<Filter> {
    let mut compiler = Compiler::default();
    let root = compiler.node(tree, Place::default())?;
    let fields = compiler.payload_fields.into_iter().map(Box::from);
    Ok(Filter { root, payload_fields: (!compiler.uses_whole_payload).then(|| fields.collect()) })
}

#[derive(Default)]
struct Compiler<'a> {
    /// The variables of the loops around the present node, outermost first.
    items: Vec<&'a str>,
    patterns: Patterns,
    /// Whether the present test has a loop or a pattern.
    is_counted: bool,
    payload_fields: BTreeSet<&'a str>,
    uses_whole_payload: bool,
    payload_reads: usize,
    payload_copies: usize,
}

/// Where a node stands in the tree.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    depth: usize,
    /// Whether anything but logic is above it.
    in_test: bool,
    /// Whether its value may be copied into a larger one.
    copied: bool,
    /// The field that its parent takes from it.
    field: Option<&'a str>,
}

impl<'a> Compiler<'a> {
    fn node(&mut self, tree: &'a IdedExpr, place: Place<'a>) -> Result<Node> {
        if place.depth > MOST_DEPTH {
            return Err(TOO_DEEP.into());
        }
        let in_test = place.in_test || !is_logic(tree);
        let below = Place { depth: place.depth + 1, in_test, field: None, ..place };
        let copied = Place { copied: true, ..below };
        let node = match &tree.expr {
            Expr::Literal(literal) => Ok(Node::Constant(constant(literal))),
            Expr::Ident(name) => self.variable(name, place),
            Expr::Select(select) => {
                let kind = if select.test { Node::Has } else { Node::Field };
                self.field(kind, &select.operand, &select.field, below)
            }
            Expr::Call(call) => self.call(call, below),
            Expr::List(list) => self.nodes(&list.elements, copied).map(|it| Node::List(it.into())),
            Expr::Map(map) => self.map(&map.entries, copied),
            Expr::Comprehension(expansion) => self.comprehension(expansion, below),
            _ => Err(NOT_ALLOWED.into()),
        }?;
        Ok(if place.in_test { node } else { self.finish_test(node) })
    }

    fn finish_test(&mut self, test: Node) -> Node {
        match test {
            _ if std::mem::take(&mut self.is_counted) => Node::Counted(Box::new(test)),
            Node::Binary(operator, operands) if text_test::applies(operator, &operands) => {
                Node::TextTest(operator, operands)
            }
            _ => test,
        }
    }

    fn nodes(
        &mut self,
        trees: impl IntoIterator<Item = &'a IdedExpr>,
        place: Place<'a>,
    ) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        for tree in trees {
            nodes.push(self.node(tree, place)?);
        }
        Ok(nodes)
    }

    fn field(
        &mut self,
        kind: fn(Box<Node>, Box<str>) -> Node,
        operand: &'a IdedExpr,
        name: &'a str,
        below: Place<'a>,
    ) -> Result<Node> {
        let operand = self.node(operand, Place { field: Some(name), ..below })?;
        Ok(kind(Box::new(operand), name.into()))
    }

    fn map(&mut self, entries: &'a [IdedEntryExpr], below: Place<'a>) -> Result<Node> {
        let mut pairs = Vec::new();
        for entry in entries {
            let EntryExpr::MapEntry(entry) = &entry.expr else {
                return Err("a map needs keys, not fields".into());
            };
            pairs.push([self.node(&entry.key, below)?, self.node(&entry.value, below)?]);
        }
        Ok(Node::Map(pairs.into()))
    }

    fn call(&mut self, call: &'a CallExpr, mut below: Place<'a>) -> Result<Node> {
        check_call(call)?;
        if let (operators::INDEX, [operand, index]) = (&*call.func_name, &call.args[..])
            && let Expr::Literal(LiteralValue::String(name)) = &index.expr
        {
            return self.field(Node::Field, operand, name.inner(), below);
        }
        below.copied |= call.func_name == operators::ADD;
        let operands = self.nodes(call.target.as_deref().into_iter().chain(&call.args), below)?;
        let name = &*call.func_name;
        let operands = match <[Node; 1]>::try_from(operands) {
            Ok([operand]) => return unary(name, operand),
            Err(operands) => operands,
        };
        match <Box<[Node; 2]>>::try_from(operands) {
            Ok(operands) if name == "matches" => self.matches(*operands),
            Ok(operands) => binary(name, operands),
            Err(operands) => operands.try_into().map(Node::Choice).map_err(|_| NOT_ALLOWED.into()),
        }
    }

    fn matches(&mut self, [text, pattern]: [Node; 2]) -> Result<Node> {
        let pattern =
            pattern.as_text().ok_or("the pattern of matches() must be a string in quotes")?;
        self.is_counted = true;
        Ok(Node::Matches(Box::new(text), Box::new(self.patterns.compile(pattern)?)))
    }

    /// The parser has expanded the macro into a fold, whose step shows which macro it was.
    fn comprehension(&mut self, fold: &'a ComprehensionExpr, below: Place<'a>) -> Result<Node> {
        let range = self.node(&fold.iter_range, below)?;
        self.is_counted = true;
        self.items.push(&fold.iter_var);
        let (test, step) = match as_call(&fold.loop_step) {
            Some((operators::CONDITIONAL, [test, step, _])) => (Some(test), step),
            Some((operators::LOGICAL_AND | operators::LOGICAL_OR, [_, test])) => {
                (Some(test), &fold.loop_step)
            }
            _ => (None, &fold.loop_step),
        };
        let test = match test {
            Some(test) => self.node(test, below)?,
            None => Node::Constant(Constant::Bool(true)),
        };
        let outcome = match as_call(step) {
            Some((operators::LOGICAL_AND, _)) => Outcome::Logic { decisive: false },
            Some((operators::LOGICAL_OR, _)) => Outcome::Logic { decisive: true },
            Some((operators::ADD, [_, IdedExpr { expr: Expr::List(added), .. }])) => {
                Outcome::Collect(self.node(added.elements.first().ok_or(NOT_ALLOWED)?, below)?)
            }
            Some((operators::ADD, _)) => Outcome::ExistsOne,
            _ => return Err(NOT_ALLOWED.into()),
        };
        self.items.pop();
        Ok(Node::Loop(Box::new(Loop { range, test, outcome })))
    }

    fn variable(&mut self, name: &str, place: Place<'a>) -> Result<Node> {
        if let Some(item) = self.items.iter().rposition(|item| *item == name) {
            return Ok(Node::Item(item));
        }
        if let Some(name) = TYPES.iter().find(|known| **known == name) {
            return Ok(Node::Constant(Constant::Type(name)));
        }
        // The tokens do not show a loop's scope, and a name with a leading dot looks like a field.
        let variable = Variable::ALL.into_iter().find(|variable| variable.name() == name);
        let variable = variable.ok_or_else(|| tokens::unknown_variable(name))?;
        if variable == Variable::Payload {
            self.note_payload(place)?;
        }
        Ok(Node::Variable(variable))
    }

    fn note_payload(&mut self, place: Place<'a>) -> Result<()> {
        self.payload_fields.extend(place.field);
        self.uses_whole_payload |= place.field.is_none();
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

fn as_call(tree: &IdedExpr) -> Option<(&str, &[IdedExpr])> {
    let Expr::Call(call) = &tree.expr else { return None };
    Some((&call.func_name, &call.args))
}

/// `dyn` counts as logic because it compiles to nothing.
fn is_logic(tree: &IdedExpr) -> bool {
    let logic = [operators::LOGICAL_AND, operators::LOGICAL_OR, operators::LOGICAL_NOT, "dyn"];
    as_call(tree).is_some_and(|(name, _)| logic.contains(&name))
}

fn constant(literal: &LiteralValue) -> Constant {
    match literal {
        LiteralValue::Null => Constant::Null,
        LiteralValue::Boolean(value) => Constant::Bool(*value.inner()),
        LiteralValue::Int(value) => Constant::Int(*value.inner()),
        LiteralValue::UInt(value) => Constant::Uint(*value.inner()),
        LiteralValue::Double(value) => Constant::Double(*value.inner()),
        LiteralValue::String(text) => Constant::Text(text.inner().into()),
        LiteralValue::Bytes(bytes) => Constant::Bytes(bytes.inner().into()),
    }
}

fn check_call(call: &CallExpr) -> Result<()> {
    let name = &*call.func_name;
    let is_operator =
        name.starts_with(['@', '!', '-']) || (name.starts_with('_') && name.ends_with(['_', ']']));
    if is_operator {
        return Ok(());
    }
    let is_method = call.target.is_some();
    tokens::call_problem(name, is_method).map_or(Ok(()), Err)?;
    let (counts, wanted) = match (name, is_method) {
        ("size" | "lowerAscii" | "upperAscii", true) => (&[0][..], "no argument"),
        ("matches", false) => (&[2][..], "2 arguments"),
        // The parser has expanded every macro whose arguments are right.
        _ if tokens::LOOPS.contains(&name) => (&[][..], "a variable and an expression"),
        _ if Part::named(name).is_some() => (&[0, 1][..], "no argument, or a time zone"),
        _ => (&[1][..], "1 argument"),
    };
    if !counts.contains(&call.args.len()) {
        return Err(format!("{name}() takes {wanted}, not {}", call.args.len()));
    }
    Ok(())
}

fn unary(name: &str, operand: Node) -> Result<Node> {
    let function = match name {
        "dyn" => return Ok(operand),
        operators::LOGICAL_NOT => return Ok(Node::Not(Box::new(operand))),
        operators::NEGATE => Unary::Negate,
        "size" => Unary::Size,
        "type" => Unary::Type,
        "bool" => Unary::Bool,
        "bytes" => Unary::Bytes,
        "double" => Unary::Double,
        "int" => Unary::Int,
        "string" => Unary::String,
        "uint" => Unary::Uint,
        "lowerAscii" => Unary::LowerAscii,
        "upperAscii" => Unary::UpperAscii,
        "timestamp" => {
            let what = "a timestamp such as '2030-01-31T12:00:00Z'";
            check_text(&operand, time::parse_timestamp, what).map(|()| Unary::Timestamp)?
        }
        "duration" => {
            let what = "a duration such as '1h30m', in h, m, s, ms, us and ns";
            check_text(&operand, time::parse_duration, what).map(|()| Unary::Duration)?
        }
        _ => Unary::Get(Part::named(name).ok_or(NOT_ALLOWED)?),
    };
    Ok(Node::Unary(function, Box::new(operand)))
}

fn binary(name: &str, operands: Box<[Node; 2]>) -> Result<Node> {
    let [left, right] = &*operands;
    let operator = match name {
        operators::LOGICAL_AND => return Ok(Node::Logic { decisive: false, sides: operands }),
        operators::LOGICAL_OR => return Ok(Node::Logic { decisive: true, sides: operands }),
        operators::IN => match left.as_text().filter(|_| right.is_headers()) {
            Some(header) => return Ok(Node::Has(Box::new(right.clone()), header.into())),
            None => Binary::In,
        },
        operators::EQUALS => Binary::Equal,
        operators::NOT_EQUALS => Binary::NotEqual,
        operators::LESS => Binary::Less,
        operators::LESS_EQUALS => Binary::LessOrEqual,
        operators::GREATER => Binary::Greater,
        operators::GREATER_EQUALS => Binary::GreaterOrEqual,
        operators::INDEX => Binary::Index,
        operators::ADD => Binary::Arithmetic(Arithmetic::Add),
        operators::SUBSTRACT => Binary::Arithmetic(Arithmetic::Subtract),
        operators::MULTIPLY => Binary::Arithmetic(Arithmetic::Multiply),
        operators::DIVIDE => Binary::Arithmetic(Arithmetic::Divide),
        operators::MODULO => Binary::Arithmetic(Arithmetic::Remainder),
        "contains" => Binary::Contains,
        "startsWith" => Binary::StartsWith,
        "endsWith" => Binary::EndsWith,
        _ => {
            let what = "'UTC' or an offset such as '+05:30': the rules of named zones change";
            check_text(right, time::parse_zone, what)?;
            Binary::GetInZone(Part::named(name).ok_or(NOT_ALLOWED)?)
        }
    };
    Ok(Node::Binary(operator, operands))
}

/// Refuses a constant that would be an error on every message.
fn check_text<T>(operand: &Node, parse: fn(&str) -> Option<T>, what: &str) -> Result<()> {
    match operand.as_text() {
        Some(text) if parse(text).is_none() => Err(format!("{} is not {what}", quote(text))),
        _ => Ok(()),
    }
}
