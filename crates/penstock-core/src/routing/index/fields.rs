//! Numbers the fields that selectors name, as a tree whose root is the message.

use std::collections::HashMap;

use super::slab::Slab;

pub(super) type FieldId = u32;

/// The message itself, whose fields are the variables of a filter.
pub(super) const MESSAGE: FieldId = 0;

/// The way from a field to one inside it.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Name(&'a str),
    /// To the items of a list or the keys of a map, all together.
    Items,
}

pub(super) struct Fields(Slab<Field>);

#[derive(Default)]
struct Field {
    parent: FieldId,
    /// `None` for the items of its parent.
    name: Option<Box<str>>,
    named: HashMap<Box<str>, FieldId>,
    items: Option<FieldId>,
    /// How often it, or a field inside it, is held.
    holds: usize,
}

impl Default for Fields {
    fn default() -> Self {
        let mut fields = Slab::default();
        fields.insert(Field::default());
        Self(fields)
    }
}

impl Fields {
    pub fn child(&self, parent: FieldId, step: Step) -> Option<FieldId> {
        match step {
            Step::Name(name) => self.0[parent].named.get(name).copied(),
            Step::Items => self.0[parent].items,
        }
    }

    pub fn parent(&self, field: FieldId) -> FieldId {
        self.0[field].parent
    }

    pub fn find(&self, steps: &[Step]) -> Option<FieldId> {
        steps.iter().try_fold(MESSAGE, |parent, &step| self.child(parent, step))
    }

    /// The number of a field, which stays in the tree until [`Self::release`] is called as often.
    pub fn hold(&mut self, steps: &[Step]) -> FieldId {
        steps.iter().fold(MESSAGE, |parent, &step| {
            let field = self.child(parent, step).unwrap_or_else(|| self.add(parent, step));
            self.0[field].holds += 1;
            field
        })
    }

    fn add(&mut self, parent: FieldId, step: Step) -> FieldId {
        let field = self.0.insert(Field { parent, ..Field::default() });
        match step {
            Step::Name(name) => {
                self.0[field].name = Some(name.into());
                self.0[parent].named.insert(name.into(), field);
            }
            Step::Items => self.0[parent].items = Some(field),
        }
        field
    }

    pub fn release(&mut self, mut field: FieldId) {
        while field != MESSAGE {
            let parent = self.parent(field);
            self.0[field].holds -= 1;
            if self.0[field].holds == 0 {
                match self.0.remove(field).name {
                    Some(name) => self.0[parent].named.remove(&name),
                    None => self.0[parent].items.take(),
                };
            }
            field = parent;
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0[MESSAGE].named.is_empty()
    }
}
