//! Finds the terms of a filter's outer `&&` that compare a field with constants.

use super::tree::{Binary, Node};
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
    pub(super) fn add(&mut self, node: &'a Node) {
        if let Node::Logic { decisive: false, sides } = node {
            sides.iter().for_each(|side| self.add(side));
        } else if let Node::Has(map, name) = node
            && let Some(path) = path_to(map, name)
        {
            self.guards.push(path);
        } else if let Some(lookup) = lookup(node) {
            self.lookups.push(lookup);
        } else {
            self.has_others = true;
        }
    }
}

fn lookup(node: &Node) -> Option<Lookup<'_>> {
    match node {
        Node::Binary(Binary::Equal, sides) | Node::TextTest(Binary::Equal, sides) => match &**sides
        {
            [field, value @ Node::Constant(_)] | [value, field] => {
                one_of(field, vec![constant(value)?])
            }
        },
        Node::Binary(Binary::In, sides) | Node::TextTest(Binary::In, sides) => match &**sides {
            [field, Node::List(values)] => {
                one_of(field, values.iter().map(constant).collect::<Option<_>>()?)
            }
            [item, field] => {
                // Looking for `null` among a map's keys is an error, and not false.
                let item = constant(item).filter(|item| !matches!(item, Value::Null))?;
                let path = path(field).filter(|path| path[0] == "payload")?;
                Some(Lookup { path, among_items: true, constants: vec![item] })
            }
        },
        Node::Logic { decisive: true, sides } => {
            let mut left = lookup(&sides[0])?;
            let right = lookup(&sides[1])?;
            left.constants.extend(right.constants);
            (left.path == right.path && left.among_items == right.among_items).then_some(left)
        }
        _ => None,
    }
}

fn one_of<'a>(field: &'a Node, constants: Vec<Value<'a>>) -> Option<Lookup<'a>> {
    let path = path(field)?;
    let is_field =
        matches!(path[..], ["topic" | "key" | "event_type"] | ["headers", _] | ["payload", ..]);
    is_field.then_some(Lookup { path, among_items: false, constants })
}

fn path(node: &Node) -> Option<Path<'_>> {
    match node {
        Node::Variable(variable) => Some(vec![variable.name()]),
        Node::Field(map, name) => path_to(map, name),
        _ => None,
    }
}

fn path_to<'a>(map: &'a Node, name: &'a str) -> Option<Path<'a>> {
    let mut path = path(map)?;
    path.push(name);
    Some(path)
}

/// A constant of a type that a message can hold.
fn constant(node: &Node) -> Option<Value<'_>> {
    let Node::Constant(constant) = node else { return None };
    Some(constant.value()).filter(|value| !matches!(value, Value::Bytes(_) | Value::Type(_)))
}
