//! The logic of a filter, and its tests on text, which the interpreter would allocate for.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

use super::FilterInput;

/// A part of a filter that should give a boolean.
#[derive(Debug, Clone)]
pub(super) enum Condition {
    /// `||` when `decisive` is true, and `&&` when it is false.
    Logic {
        decisive: bool,
        sides: Box<[Condition; 2]>,
    },
    Not(Box<Condition>),
    /// `in` a list, and `==` as a list of one.
    OneOf(Text, Vec<Text>),
    /// A test that is an error on `null`.
    Compare(Text, Comparison, Text),
    HasHeader(Text),
    Interpreted(IdedExpr),
}

type Comparison = fn(&str, &str) -> bool;

/// A part of a filter that gives a string or `null`.
#[derive(Debug, Clone)]
pub(super) enum Text {
    Topic,
    Key,
    EventType,
    Header(String),
    Literal(Option<String>),
}

impl Condition {
    pub(super) fn new(tree: &IdedExpr) -> Self {
        let direct = match &tree.expr {
            Expr::Call(call) => Self::from_call(call),
            Expr::Select(select) if select.test && is_headers(&select.operand) => {
                Some(Self::HasHeader(Text::Literal(Some(select.field.clone()))))
            }
            _ => None,
        };
        direct.unwrap_or_else(|| Self::Interpreted(tree.clone()))
    }

    fn from_call(call: &CallExpr) -> Option<Self> {
        let name = &*call.func_name;
        let (left, right) = match (call.target.as_deref(), &call.args[..]) {
            (None, [operand]) if name == operators::LOGICAL_NOT => {
                return Some(Self::Not(Box::new(Self::new(operand))));
            }
            (None, [left, right]) | (Some(left), [right]) => (left, right),
            _ => return None,
        };
        let equal = || Some(Self::OneOf(Text::new(left)?, vec![Text::new(right)?]));
        Some(match (name, &right.expr) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR, _) => Self::Logic {
                decisive: name == operators::LOGICAL_OR,
                sides: Box::new([Self::new(left), Self::new(right)]),
            },
            (operators::EQUALS, _) => equal()?,
            (operators::NOT_EQUALS, _) => Self::Not(Box::new(equal()?)),
            (operators::IN, Expr::List(list)) => Self::OneOf(
                Text::new(left)?,
                list.elements.iter().map(Text::new).collect::<Option<_>>()?,
            ),
            (operators::IN, _) if is_headers(right) => Self::HasHeader(Text::new(left)?),
            _ => Self::Compare(Text::new(left)?, comparison(name)?, Text::new(right)?),
        })
    }

    /// `None` is an error.
    pub(super) fn evaluate(
        &self,
        input: &impl FilterInput,
        interpret: &impl Fn(&IdedExpr) -> Option<bool>,
    ) -> Option<bool> {
        match self {
            // In CEL a decisive side wins over an error on the other, whichever comes first.
            Self::Logic { decisive, sides } => match sides[0].evaluate(input, interpret) {
                Some(left) if left == *decisive => Some(left),
                Some(_) => sides[1].evaluate(input, interpret),
                None => sides[1].evaluate(input, interpret).filter(|right| right == decisive),
            },
            Self::Not(operand) => operand.evaluate(input, interpret).map(|verdict| !verdict),
            Self::OneOf(text, choices) => {
                let text = text.read(input)?;
                choices
                    .iter()
                    .try_fold(false, |found, choice| Some(choice.read(input)? == text || found))
            }
            Self::Compare(left, test, right) => Some(test(left.read(input)??, right.read(input)??)),
            Self::HasHeader(name) => Some(header(input, name.read(input)??).is_some()),
            Self::Interpreted(tree) => interpret(tree),
        }
    }
}

impl Text {
    fn new(tree: &IdedExpr) -> Option<Self> {
        match &tree.expr {
            Expr::Ident(name) if name == "topic" => Some(Self::Topic),
            Expr::Ident(name) if name == "key" => Some(Self::Key),
            Expr::Ident(name) if name == "event_type" => Some(Self::EventType),
            Expr::Literal(LiteralValue::Null) => Some(Self::Literal(None)),
            Expr::Literal(LiteralValue::String(text)) => {
                Some(Self::Literal(Some(text.inner().into())))
            }
            Expr::Select(select) if !select.test && is_headers(&select.operand) => {
                Some(Self::Header(select.field.clone()))
            }
            Expr::Call(call) if call.func_name == operators::INDEX => match &call.args[..] {
                [map, name] if is_headers(map) => match Self::new(name)? {
                    Self::Literal(name) => name.map(Self::Header),
                    _ => None,
                },
                _ => None,
            },
            _ => None,
        }
    }

    /// `None` is an error, and `Some(None)` is `null`.
    fn read<'a>(&'a self, input: &'a impl FilterInput) -> Option<Option<&'a str>> {
        Some(match self {
            Self::Topic => Some(input.topic()),
            Self::Key => input.key(),
            Self::EventType => input.event_type(),
            Self::Header(name) => Some(header(input, name)?),
            Self::Literal(text) => text.as_deref(),
        })
    }
}

fn comparison(name: &str) -> Option<Comparison> {
    Some(match name {
        operators::LESS => |left, right| left < right,
        operators::LESS_EQUALS => |left, right| left <= right,
        operators::GREATER => |left, right| left > right,
        operators::GREATER_EQUALS => |left, right| left >= right,
        "contains" => |left, right| left.contains(right),
        "startsWith" => |left, right| left.starts_with(right),
        "endsWith" => |left, right| left.ends_with(right),
        _ => return None,
    })
}

fn is_headers(tree: &IdedExpr) -> bool {
    matches!(&tree.expr, Expr::Ident(name) if name == "headers")
}

fn header<'a>(input: &'a impl FilterInput, wanted: &str) -> Option<&'a str> {
    input.headers().find(|(name, _)| *name == wanted).map(|(_, value)| value)
}
