//! A compiled filter. It is small, since a bus may hold one for each of very many subscriptions.

use super::pattern::Pattern;
use super::time::Part;
use super::value::{Shared, Value};

#[derive(Debug, Clone)]
pub(super) enum Node {
    Constant(Constant),
    Variable(Variable),
    /// The variable of a loop around it, counted from the outermost.
    Item(usize),
    Field(Box<Node>, Box<str>),
    Has(Box<Node>, Box<str>),
    List(Box<[Node]>),
    Map(Box<[[Node; 2]]>),
    /// `||` when `decisive` is true, and `&&` when it is false.
    Logic {
        decisive: bool,
        sides: Box<[Node; 2]>,
    },
    Not(Box<Node>),
    /// A condition, and the values for when it is true and false.
    Choice(Box<[Node; 3]>),
    Unary(Unary, Box<Node>),
    Binary(Binary, Box<[Node; 2]>),
    /// A test that `text_test` takes, outside any other.
    TextTest(Binary, Box<[Node; 2]>),
    Matches(Box<Node>, Box<Pattern>),
    Loop(Box<Loop>),
    /// A test under the outer logic that holds a loop or a pattern, and so spends the budget.
    Counted(Box<Node>),
}

#[derive(Debug, Clone)]
pub(super) enum Constant {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Text(Box<str>),
    Bytes(Box<[u8]>),
    Type(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Variable {
    Topic,
    Key,
    EventType,
    Headers,
    Payload,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Unary {
    Negate,
    Size,
    Type,
    Bool,
    Bytes,
    Double,
    Int,
    String,
    Uint,
    Timestamp,
    Duration,
    LowerAscii,
    UpperAscii,
    Get(Part),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Binary {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Index,
    Arithmetic(Arithmetic),
    Contains,
    StartsWith,
    EndsWith,
    GetInZone(Part),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// A walk over a list's items or a map's keys, with a test of each.
#[derive(Debug, Clone)]
pub(super) struct Loop {
    pub range: Node,
    pub test: Node,
    pub outcome: Outcome,
}

#[derive(Debug, Clone)]
pub(super) enum Outcome {
    /// `exists` when `decisive` is true, and `all` when it is false.
    Logic {
        decisive: bool,
    },
    ExistsOne,
    /// A list of this value for each item that passes, which is both `filter` and `map`.
    Collect(Node),
}

impl Constant {
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Int(value) => Value::Int(*value),
            Self::Uint(value) => Value::Uint(*value),
            Self::Double(value) => Value::Double(*value),
            Self::Text(text) => Value::Text(Shared::Borrowed(text)),
            Self::Bytes(bytes) => Value::Bytes(Shared::Borrowed(bytes)),
            Self::Type(name) => Value::Type(name),
        }
    }
}

impl Variable {
    pub const ALL: [Self; 5] =
        [Self::Headers, Self::Key, Self::EventType, Self::Topic, Self::Payload];

    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Key => "key",
            Self::EventType => "event_type",
            Self::Headers => "headers",
            Self::Payload => "payload",
        }
    }
}

impl Node {
    #[inline]
    pub fn is_headers(&self) -> bool {
        matches!(self, Self::Variable(Variable::Headers))
    }

    #[inline]
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Constant(Constant::Text(text)) => Some(text),
            _ => None,
        }
    }
}
