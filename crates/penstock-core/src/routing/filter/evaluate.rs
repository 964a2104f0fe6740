//! Runs a filter on one message. Throughout, `None` is an evaluation error.

use super::budget::Budget;
use super::pattern::Caches;
use super::payload::{self, Treatment};
use super::tree::{Binary, Loop, Node, Outcome, Variable};
use super::value::Value;
use super::{FilterInput, functions, operators, text_test};

/// Finding a header may take a look at each of the others.
const HEADER_STEPS: usize = 8;

pub(super) struct Evaluation<'a, I> {
    input: &'a I,
    payload_fields: Option<&'a [Box<str>]>,
    /// The payload and the map of headers are made when they are first needed.
    payload: Option<Option<Value<'a>>>,
    headers: Option<Value<'a>>,
    /// The present item of each loop that is running, outermost first.
    items: Vec<Value<'a>>,
    caches: Caches,
    budget: Budget,
}

impl<'a, I: FilterInput> Evaluation<'a, I> {
    pub fn new(payload_fields: Option<&'a [Box<str>]>, input: &'a I) -> Self {
        Self {
            input,
            payload_fields,
            payload: None,
            headers: None,
            items: Vec::new(),
            caches: Caches::default(),
            budget: Budget::new(),
        }
    }

    pub fn test(&mut self, node: &'a Node) -> Option<bool> {
        match node {
            Node::TextTest(operator, operands) => {
                text_test::evaluate(*operator, operands, self.input)
            }
            Node::Logic { decisive, sides } => self.logic(*decisive, sides),
            Node::Not(operand) => self.budget.spend(1).and_then(|()| Some(!self.test(operand)?)),
            _ => match self.value(node)? {
                Value::Bool(verdict) => Some(verdict),
                _ => None,
            },
        }
    }

    fn value(&mut self, node: &'a Node) -> Option<Value<'a>> {
        self.budget.spend(1)?;
        match node {
            Node::Constant(constant) => Some(constant.value()),
            Node::Variable(variable) => self.variable(*variable),
            Node::Item(depth) => self.items.get(*depth).cloned(),
            Node::Field(map, name) => self.field(map, name)?,
            Node::Has(map, name) => Some(Value::Bool(self.field(map, name)?.is_some())),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::TextTest(..) | Node::Logic { .. } | Node::Not(_) => {
                self.test(node).map(Value::Bool)
            }
            Node::Choice(nodes) => {
                let chosen = if self.test(&nodes[0])? { &nodes[1] } else { &nodes[2] };
                self.value(chosen)
            }
            Node::Unary(function, operand) => {
                functions::apply(*function, self.value(operand)?, &mut self.budget)
            }
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::Matches(text, pattern) => {
                let text = self.value(text)?;
                pattern.is_in(text.as_text()?, &mut self.caches, &mut self.budget).map(Value::Bool)
            }
            Node::Loop(walk) => self.walk(walk),
            Node::Counted(test) => {
                self.budget.is_counting = true;
                let value = self.value(test);
                self.budget.is_counting = false;
                value
            }
        }
    }

    fn variable(&mut self, variable: Variable) -> Option<Value<'a>> {
        let input = self.input;
        match variable {
            Variable::Topic => Some(Value::text(input.topic())),
            Variable::Key => Some(Value::text_or_null(input.key())),
            Variable::EventType => Some(Value::text_or_null(input.event_type())),
            Variable::Headers => {
                let entry = |(name, text)| (Value::text(name), Value::text(text));
                let make = || Value::map(input.headers().map(entry).collect());
                Some(self.headers.get_or_insert_with(make).clone())
            }
            Variable::Payload => {
                let treat = |name: &str| match self.payload_fields {
                    Some(fields) if fields.binary_search_by(|it| (**it).cmp(name)).is_err() => {
                        Treatment::Skip
                    }
                    _ => Treatment::Keep,
                };
                let read = || payload::read(input.json_payload()?, &treat);
                self.payload.get_or_insert_with(read).clone()
            }
        }
    }

    /// `Some(None)` is a map that lacks the field.
    fn field(&mut self, map: &'a Node, name: &str) -> Option<Option<Value<'a>>> {
        self.budget.read(name.len())?;
        if map.is_headers() {
            self.budget.spend(HEADER_STEPS)?;
            let header = self.input.headers().find(|(other, _)| *other == name);
            return Some(header.map(|(_, text)| Value::text(text)));
        }
        Some(self.value(map)?.get(&Value::text(name))?.cloned())
    }

    fn list(&mut self, items: &'a [Node]) -> Option<Value<'a>> {
        self.budget.make_items(items.len())?;
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            values.push(self.value(item)?);
        }
        Some(Value::list(values))
    }

    fn map(&mut self, entries: &'a [[Node; 2]]) -> Option<Value<'a>> {
        self.budget.make_items(2 * entries.len())?;
        let mut values = Vec::with_capacity(entries.len());
        for [key, value] in entries {
            let key = self.value(key)?;
            self.budget.read(key.byte_length())?;
            values.push((key, self.value(value)?));
        }
        Value::checked_map(values)
    }

    /// In CEL a decisive side wins over an error on the other, whichever comes first.
    fn logic(&mut self, decisive: bool, [left, right]: &'a [Node; 2]) -> Option<bool> {
        self.budget.spend(1)?;
        match self.test(left) {
            Some(left) if left == decisive => Some(left),
            Some(_) => self.test(right),
            None => self.test(right).filter(|&right| right == decisive),
        }
    }

    fn binary(&mut self, operator: Binary, [left, right]: &'a [Node; 2]) -> Option<Value<'a>> {
        let left = self.value(left)?;
        // This common test needs no list to be made.
        if let (Binary::In, Node::List(choices)) = (operator, right) {
            let mut found = false;
            for choice in choices {
                found |= operators::equal(&left, &self.value(choice)?, &mut self.budget)?;
            }
            return Some(Value::Bool(found));
        }
        operators::apply(operator, &left, &self.value(right)?, &mut self.budget)
    }

    fn walk(&mut self, walk: &'a Loop) -> Option<Value<'a>> {
        let range = self.value(&walk.range)?;
        let items = range.items()?;
        let depth = self.items.len();
        self.items.push(Value::Null);
        let outcome = match &walk.outcome {
            Outcome::Logic { decisive } => self.any(items, &walk.test, *decisive).map(Value::Bool),
            Outcome::ExistsOne => self.count(items, &walk.test).map(|it| Value::Bool(it == 1)),
            Outcome::Collect(value) => self.collect(items, &walk.test, value),
        };
        self.items.truncate(depth);
        outcome
    }

    /// Moves the innermost loop on to an item.
    fn enter(&mut self, item: Value<'a>) -> Option<()> {
        *self.items.last_mut()? = item;
        self.budget.spend(1)
    }

    /// As with `&&` and `||`, a decisive item wins over an error on any other.
    fn any(
        &mut self,
        items: impl Iterator<Item = Value<'a>>,
        test: &'a Node,
        decisive: bool,
    ) -> Option<bool> {
        let mut otherwise = Some(!decisive);
        for item in items {
            self.enter(item)?;
            match self.test(test) {
                Some(verdict) if verdict == decisive => return Some(decisive),
                Some(_) => {}
                None => otherwise = None,
            }
        }
        otherwise
    }

    fn count(&mut self, items: impl Iterator<Item = Value<'a>>, test: &'a Node) -> Option<usize> {
        let mut count = 0;
        for item in items {
            self.enter(item)?;
            count += usize::from(self.test(test)?);
        }
        Some(count)
    }

    fn collect(
        &mut self,
        items: impl Iterator<Item = Value<'a>>,
        test: &'a Node,
        value: &'a Node,
    ) -> Option<Value<'a>> {
        self.budget.make_items(0)?;
        let mut values = Vec::new();
        for item in items {
            self.enter(item)?;
            if self.test(test)? {
                values.push(self.value(value)?);
            }
        }
        Some(Value::list(values))
    }
}
