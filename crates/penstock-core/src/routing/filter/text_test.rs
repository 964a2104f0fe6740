//! A short cut for the commonest tests, which compare the labels and headers of a message as text.
//!
//! It gives what `evaluate` would in a third of the time, since it makes no values.

use super::FilterInput;
use super::tree::{Binary, Constant, Node, Variable};

/// Whether a node always gives a string, `null` or an error.
fn is_text(node: &Node) -> bool {
    match node {
        Node::Constant(Constant::Text(_) | Constant::Null) => true,
        Node::Variable(Variable::Topic | Variable::Key | Variable::EventType) => true,
        Node::Field(map, _) => map.is_headers(),
        _ => false,
    }
}

/// Whether [`evaluate`] takes this test.
pub(super) fn applies(operator: Binary, [left, right]: &[Node; 2]) -> bool {
    is_text(left)
        && match (operator, right) {
            (Binary::In, Node::List(choices)) => choices.iter().all(is_text),
            (Binary::In | Binary::Index | Binary::Arithmetic(_) | Binary::GetInZone(_), _) => false,
            _ => is_text(right),
        }
}

/// `None` is an error.
pub(super) fn evaluate(
    operator: Binary,
    [left, right]: &[Node; 2],
    input: &impl FilterInput,
) -> Option<bool> {
    let left = read(left, input)?;
    if let Node::List(choices) = right {
        return choices.iter().try_fold(false, |found, it| Some(read(it, input)? == left || found));
    }
    let right = read(right, input)?;
    Some(match operator {
        Binary::Equal => left == right,
        Binary::NotEqual => left != right,
        Binary::Less => left? < right?,
        Binary::LessOrEqual => left? <= right?,
        Binary::Greater => left? > right?,
        Binary::GreaterOrEqual => left? >= right?,
        Binary::Contains => left?.contains(right?),
        Binary::StartsWith => left?.starts_with(right?),
        Binary::EndsWith => left?.ends_with(right?),
        _ => return None,
    })
}

/// `None` is an error, and `Some(None)` is `null`.
fn read<'a>(node: &'a Node, input: &'a impl FilterInput) -> Option<Option<&'a str>> {
    Some(match node {
        Node::Variable(Variable::Topic) => Some(input.topic()),
        Node::Variable(Variable::Key) => input.key(),
        Node::Variable(Variable::EventType) => input.event_type(),
        Node::Field(_, wanted) => Some(input.headers().find(|(name, _)| *name == &**wanted)?.1),
        _ => node.as_text(),
    })
}
