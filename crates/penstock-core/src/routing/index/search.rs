//! Walks the fields of one message, and reports the selectors that they lead to.

use super::fields::{FieldId, MESSAGE, Step};
use super::needs::Shape;
use super::{Found, SelectorIndex};
use crate::routing::FilterInput;
use crate::routing::filter::Value;
use crate::routing::filter::payload::{self, Treatment};

pub(super) struct Search<'a, T, F> {
    index: &'a SelectorIndex<T>,
    /// The message's event type, if the needs of some selector depend on it.
    event_type: Option<FieldId>,
    found: F,
}

/// What a message has where selectors look for a field.
#[derive(Clone, Copy)]
enum Holder<'a> {
    /// A map, and in order those of its fields that are indexed.
    Map(&'a [FieldId]),
    List,
    Scalar,
    /// JSON with a part that cannot be read, which is an error only for the filters that use it.
    Unknown,
}

impl<'a, T, F: FnMut(Found<'a, T>)> Search<'a, T, F> {
    pub fn run(index: &'a SelectorIndex<T>, input: &impl FilterInput, found: F) {
        let variable = |name| index.fields.child(MESSAGE, Step::Name(name));
        let types = variable("event_type");
        let event_type = types
            .zip(input.event_type())
            .and_then(|(types, name)| index.fields.child(types, Step::Name(name)));
        let mut search = Self { index, event_type, found };
        for (field, text) in [
            (types, input.event_type()),
            (variable("key"), input.key()),
            (variable("topic"), Some(input.topic())),
        ] {
            if let Some(field) = field {
                search.equal(field, &Value::text_or_null(text));
            }
        }
        if let Some(headers) = variable("headers") {
            search.headers(headers, input);
        }
        if let Some(payload) = variable("payload") {
            search.payload(payload, input.json_payload());
        }
    }

    fn headers(&mut self, headers: FieldId, input: &impl FilterInput) {
        let mut present = Vec::new();
        for (name, text) in input.headers() {
            if let Some(field) = self.index.fields.child(headers, Step::Name(name)) {
                present.push(field);
                self.equal(field, &Value::text(text));
            }
        }
        present.sort_unstable();
        self.unmet(headers, Holder::Map(&present));
    }

    fn payload(&mut self, field: FieldId, json: Option<&[u8]>) {
        let Some(json) = json else { return self.unmet(MESSAGE, Holder::Map(&[])) };
        // A filter may use more of the payload than its indexed field, and fail on that part.
        let treat = |name: &str| match self.index.fields.child(field, Step::Name(name)) {
            Some(_) => Treatment::Keep,
            None => Treatment::Check,
        };
        match payload::read(json, &treat) {
            Some(value) => self.visit(field, &value),
            None => self.unmet(MESSAGE, Holder::Unknown),
        }
    }

    fn visit(&mut self, field: FieldId, value: &Value) {
        match value {
            Value::Map(entries) => {
                let mut present = Vec::new();
                for (name, value) in entries.iter() {
                    let step = name.as_text().map(Step::Name);
                    if let Some(child) = step.and_then(|it| self.index.fields.child(field, it)) {
                        present.push(child);
                        self.visit(child, value);
                    }
                }
                present.sort_unstable();
                self.among(field, entries.iter().map(|(name, _)| name));
                self.unmet(field, Holder::Map(&present));
            }
            Value::List(items) => {
                self.among(field, items.iter());
                self.unmet(field, Holder::List);
            }
            _ => {
                self.equal(field, value);
                self.unmet(field, Holder::Scalar);
            }
        }
    }

    fn equal(&mut self, field: FieldId, value: &Value) {
        let index = self.index;
        for slot in
            index.buckets.key(field, value).into_iter().flat_map(|it| index.buckets.slots(it))
        {
            (self.found)(Found::Candidate(index.id(slot)));
        }
    }

    fn among<'v>(&mut self, holder: FieldId, items: impl Iterator<Item = &'v Value<'v>>) {
        let index = self.index;
        let Some(field) = index.fields.child(holder, Step::Items) else { return };
        let keys = index.buckets.keys(field, items);
        let mut slots: Vec<_> = keys.into_iter().flat_map(|key| index.buckets.slots(key)).collect();
        // A selector may want several of the items.
        slots.sort_unstable();
        slots.dedup();
        for slot in slots {
            (self.found)(Found::Candidate(index.id(slot)));
        }
    }

    /// Reports the selectors that need more of a field than the message has there.
    fn unmet(&mut self, parent: FieldId, holder: Holder) {
        let index = self.index;
        let types = std::iter::once(None).chain(self.event_type.map(Some));
        for class in types.flat_map(|event_type| index.needs.classes(parent, event_type)) {
            let present = match (holder, class.shape) {
                (Holder::Map(present), Shape::MapWithField) => present,
                (Holder::Map(_), _) | (Holder::List, Shape::ListOrMap) => continue,
                _ => &[],
            };
            index.needs.lacking(class, present, |group| {
                if class.is_certain && !matches!(holder, Holder::Unknown) {
                    return (self.found)(Found::Failing(group));
                }
                for slot in index.needs.slots(group) {
                    (self.found)(Found::Candidate(index.id(slot)));
                }
            });
        }
    }
}
