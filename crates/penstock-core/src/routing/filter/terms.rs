//! Finds the terms of a filter's outer `&&` that compare a field with constants.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};

use super::value::Value;

/// A variable's name, and then the names of the fields taken from it.
pub(in crate::routing) type Path<'a> = Vec<&'a str>;

/// A filter as a run of `&&`, which is false if any one of its terms is.
#[derive(Default)]
pub(in crate::routing) struct Terms<'a> {
    pub lookups: Vec<Lookup<'a>>,
    /// The fields that a term tests with `has`.
    pub guards: Vec<Path<'a>>,
    /// Whether some term is neither of those.
    pub has_others: bool,
}

/// A test that a field equals, or holds, one of some constants. It is an error without the field.
pub(in crate::routing) struct Lookup<'a> {
    pub path: Path<'a>,
    /// Whether it looks among the field's items or keys, which is an error if it can have none.
    pub among_items: bool,
    pub constants: Vec<Value<'a>>,
}

impl<'a> Terms<'a> {
    pub(super) fn add(&mut self, tree: &'a IdedExpr) {
        if let Some((operators::LOGICAL_AND, left, right)) = binary(tree) {
            self.add(left);
            self.add(right);
        } else if let Some(path) = guard(tree) {
            self.guards.push(path);
        } else if let Some(lookup) = lookup(tree) {
            self.lookups.push(lookup);
        } else {
            self.has_others = true;
        }
    }
}

fn guard(tree: &IdedExpr) -> Option<Path<'_>> {
    if let Expr::Select(select) = &tree.expr
        && select.test
    {
        return Some([path(&select.operand)?, vec![&select.field]].concat());
    }
    let (operators::IN, name, map) = binary(tree)? else { return None };
    (path(map)? == ["headers"]).then_some(vec!["headers", text(name)?])
}

fn lookup(tree: &IdedExpr) -> Option<Lookup<'_>> {
    let (operator, left, right) = binary(tree)?;
    let equal = |field, constants| {
        let path = path(field)?;
        let is_field =
            matches!(path[..], ["topic" | "key" | "event_type"] | ["headers", _] | ["payload", ..]);
        is_field.then_some(Lookup { path, among_items: false, constants })
    };
    match (operator, &right.expr) {
        (operators::EQUALS, Expr::Literal(_)) => equal(left, vec![constant(right)?]),
        (operators::EQUALS, _) => equal(right, vec![constant(left)?]),
        (operators::IN, Expr::List(list)) => {
            equal(left, list.elements.iter().map(constant).collect::<Option<_>>()?)
        }
        (operators::IN, _) => {
            // Looking for `null` among a map's keys is an error, and not false.
            let item = constant(left).filter(|item| !matches!(item, Value::Null))?;
            let path = path(right).filter(|path| path[0] == "payload")?;
            Some(Lookup { path, among_items: true, constants: vec![item] })
        }
        (operators::LOGICAL_OR, _) => {
            let (mut left, right) = (lookup(left)?, lookup(right)?);
            left.constants.extend(right.constants);
            (left.path == right.path && left.among_items == right.among_items).then_some(left)
        }
        _ => None,
    }
}

fn binary(tree: &IdedExpr) -> Option<(&str, &IdedExpr, &IdedExpr)> {
    let Expr::Call(call) = &tree.expr else { return None };
    let [left, right] = &call.args[..] else { return None };
    Some((&call.func_name, left, right))
}

fn path(tree: &IdedExpr) -> Option<Path<'_>> {
    let (operand, field) = match &tree.expr {
        Expr::Ident(name) => return Some(vec![name]),
        Expr::Select(select) if !select.test => (&*select.operand, &*select.field),
        _ => {
            let (operators::INDEX, operand, field) = binary(tree)? else { return None };
            (operand, text(field)?)
        }
    };
    Some([path(operand)?, vec![field]].concat())
}

fn text(tree: &IdedExpr) -> Option<&str> {
    let Expr::Literal(LiteralValue::String(text)) = &tree.expr else { return None };
    Some(text.inner())
}

fn constant(tree: &IdedExpr) -> Option<Value<'_>> {
    let Expr::Literal(literal) = &tree.expr else { return None };
    Some(match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(value) => Value::Int(*value.inner()),
        LiteralValue::UInt(value) => Value::Uint(*value.inner()),
        LiteralValue::Double(value) => Value::Double(*value.inner()),
        LiteralValue::String(value) => Value::text(value.inner()),
        LiteralValue::Bytes(_) => return None,
    })
}
