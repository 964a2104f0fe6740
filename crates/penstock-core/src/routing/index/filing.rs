//! Chooses the test by which a selector is indexed, and works out when that test is an error.

use super::buckets::{BucketKey, Buckets};
use super::fields::{FieldId, Fields, Step};
use super::needs::{Class, Need, Shape};
use crate::routing::filter::{Lookup, Terms, Value};
use crate::routing::{EventTypes, Filter};

/// Where a selector is in the index, which is all that is kept of it.
#[derive(Default)]
pub(super) struct Filing {
    pub keys: Box<[BucketKey]>,
    pub needs: Box<[Need]>,
    /// The fields to release when it is removed.
    pub held: Box<[FieldId]>,
}

impl Filing {
    /// `None` if the selector has no test that can be indexed.
    pub fn new(
        event_types: Option<&EventTypes>,
        filter: Option<&Filter>,
        fields: &mut Fields,
        buckets: &Buckets,
    ) -> Option<Self> {
        let mut terms = filter.map(Filter::terms).unwrap_or_default();
        if let Some(types) = event_types {
            let constants = types.iter().map(Value::text).collect();
            let lookup = Lookup { path: vec!["event_type"], among_items: false, constants };
            terms.lookups.insert(0, lookup);
        }
        let chosen = terms.lookups.iter().min_by_key(|lookup| {
            let field = fields.find(&steps(lookup));
            let keys = field.map(|field| buckets.keys(field, &lookup.constants));
            let sizes = keys.iter().flatten().map(|&key| buckets.size(key));
            // The smallest bucket counts first, so that `tenant in ['t1', 'all']` is still chosen
            // when every selector shares its second value.
            (sizes.clone().min().unwrap_or(0), sizes.sum::<usize>())
        })?;
        let field = fields.hold(&steps(chosen));
        let keys = buckets.keys(field, &chosen.constants).into();
        let mut held = vec![field];
        let needs = needs(&terms, chosen, field, fields, &mut held).into();
        Some(Self { keys, needs, held: held.into() })
    }
}

fn steps<'a>(lookup: &Lookup<'a>) -> Vec<Step<'a>> {
    let names = lookup.path.iter().map(|name| Step::Name(name));
    names.chain(lookup.among_items.then_some(Step::Items)).collect()
}

/// A need for each step on the way to the chosen field that a message can fail to have.
fn needs(
    terms: &Terms,
    chosen: &Lookup,
    mut field: FieldId,
    fields: &mut Fields,
    held: &mut Vec<FieldId>,
) -> Vec<Need> {
    // Of the variables, only the payload can be missing.
    let depths = usize::from(chosen.path[0] != "payload")..steps(chosen).len();
    if depths.is_empty() {
        return Vec::new();
    }
    // On any other event type the selector fails without an error, whatever the message lacks.
    let types =
        terms.lookups.iter().filter(|lookup| lookup.path == ["event_type"]).find_map(|lookup| {
            lookup.constants.iter().map(Value::as_text).collect::<Option<Vec<_>>>()
        });
    let is_certain = !terms.has_others
        && terms.lookups.len() == 1 + usize::from(types.is_some())
        && terms.guards.iter().all(|guard| chosen.path.starts_with(guard));
    let mut hold_type = |name| Some(fields.hold(&[Step::Name("event_type"), Step::Name(name)]));
    let types = types.map_or(vec![None], |names| names.into_iter().map(&mut hold_type).collect());
    held.extend(types.iter().flatten());

    let mut needs = Vec::new();
    for depth in depths.rev() {
        let shape = match chosen.path.get(..=depth) {
            None => Shape::ListOrMap,
            Some(path) if is_guarded(terms, path) => Shape::Map,
            Some(_) => Shape::MapWithField,
        };
        let parent = fields.parent(field);
        let class = |&event_type| Class { parent, event_type, shape, is_certain };
        needs.extend(types.iter().map(class).map(|class| Need { class, field }));
        field = parent;
    }
    needs
}

/// Whether some term is false when the last name of a path is not in the map before it.
fn is_guarded(terms: &Terms, path: &[&str]) -> bool {
    let Some((&name, map)) = path.split_last() else { return false };
    let tests_key = |lookup: &Lookup| {
        let is_name = |constant: &Value| constant.as_text() == Some(name);
        lookup.among_items && lookup.path == map && lookup.constants.iter().all(is_name)
    };
    terms.guards.iter().any(|guard| guard == path) || terms.lookups.iter().any(tests_key)
}
