//! Refuses a schema that could exhaust memory or the stack, before the validator sees it.
//!
//! The validator recurses once for each subschema that it enters, and through `$ref` a small
//! schema can nest without end. So this works out the deepest that any allowed payload leads it.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::limits::{JSON_DEPTH, quote};

const MOST_BYTES: usize = 64 << 10;
const MOST_NESTING: usize = 64;
const MOST_PATTERNS: usize = 100;
/// The most subschemas open at once: five for each level of the deepest payload, and a few more.
const MOST_OPEN: usize = 5 * JSON_DEPTH + 32;

/// Keywords that hold a subschema or a list of them, and whether those apply to a part of the value.
const SINGLE_OR_LIST: [(&str, bool); 16] = [
    ("allOf", false),
    ("anyOf", false),
    ("oneOf", false),
    ("not", false),
    ("if", false),
    ("then", false),
    ("else", false),
    ("contentSchema", false),
    ("items", true),
    ("prefixItems", true),
    ("additionalItems", true),
    ("unevaluatedItems", true),
    ("contains", true),
    ("additionalProperties", true),
    ("unevaluatedProperties", true),
    ("propertyNames", true),
];
/// The same for keywords that hold subschemas by name.
const BY_NAME: [(&str, bool); 4] = [
    ("dependencies", false),
    ("dependentSchemas", false),
    ("properties", true),
    ("patternProperties", true),
];

type Subschema = Map<String, Value>;

pub(super) fn check(schema: &Value) -> Result<(), String> {
    if !is_shallow(schema, MOST_NESTING) {
        return Err(format!("it is nested more than {MOST_NESTING} deep"));
    }
    let bytes = schema.to_string().len();
    if bytes > MOST_BYTES {
        return Err(format!("it may be {MOST_BYTES} bytes long without spacing, not {bytes}"));
    }
    let Some(root) = schema.as_object() else { return Ok(()) };
    let mut survey = Survey::new(schema);
    survey.index(root)?;
    survey.depth(root, JSON_DEPTH, 0)?;
    if survey.has_references && survey.has_inner_ids {
        return Err("with $ref, only the top level may have an $id; use \"#/$defs/NAME\"".into());
    }
    if survey.patterns.len() > MOST_PATTERNS {
        return Err(format!("it has more than {MOST_PATTERNS} regular expressions"));
    }
    Ok(())
}

fn is_shallow(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels > 0 && items.iter().all(|item| is_shallow(item, levels - 1)),
        Value::Object(fields) => {
            levels > 0 && fields.values().all(|item| is_shallow(item, levels - 1))
        }
        _ => true,
    }
}

/// The subschemas that `parent` applies, and whether each applies to a part of the value.
fn applied(parent: &Subschema) -> Vec<(&Subschema, bool)> {
    let mut found = Vec::new();
    for (keyword, value) in parent {
        let find = |table: &[(&str, bool)]| {
            table.iter().find(|(name, _)| name == keyword).map(|row| row.1)
        };
        if let Some(descends) = find(&SINGLE_OR_LIST) {
            let list = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            found.extend(list.iter().filter_map(Value::as_object).map(|child| (child, descends)));
        } else if let Some(descends) = find(&BY_NAME) {
            found.extend(members(value).map(|child| (child, descends)));
        }
    }
    found
}

fn members(value: &Value) -> impl Iterator<Item = &Subschema> {
    value.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_object)
}

fn text<'a>(subschema: &'a Subschema, keyword: &str) -> Option<&'a str> {
    subschema.get(keyword)?.as_str()
}

struct Survey<'a> {
    schema: &'a Value,
    anchors: HashMap<&'a str, &'a Subschema>,
    patterns: HashSet<&'a str>,
    has_references: bool,
    has_inner_ids: bool,
    /// Results of `depth`, by the subschema's address and the levels of payload left.
    depths: HashMap<(*const Subschema, usize), usize>,
}

impl<'a> Survey<'a> {
    fn new(schema: &'a Value) -> Self {
        let (anchors, patterns, depths) = Default::default();
        Self { schema, anchors, patterns, depths, has_references: false, has_inner_ids: false }
    }

    /// Finds the anchors of a subschema and of all written inside it.
    fn index(&mut self, subschema: &'a Subschema) -> Result<(), String> {
        self.note(subschema);
        // Before draft 2019-09, an anchor is an id that is only a fragment.
        let old_style = ["$id", "id"].map(|keyword| text(subschema, keyword)?.strip_prefix('#'));
        let new_style = ["$anchor", "$dynamicAnchor"].map(|keyword| text(subschema, keyword));
        let names = old_style.into_iter().chain(new_style).flatten();
        for name in names.filter(|name| !name.is_empty() && !name.starts_with('/')) {
            if self
                .anchors
                .insert(name, subschema)
                .is_some_and(|other| !std::ptr::eq(other, subschema))
            {
                return Err(format!("the anchor {} is defined twice", quote(name)));
            }
        }
        let definitions =
            ["$defs", "definitions"].into_iter().filter_map(|name| subschema.get(name));
        let children = applied(subschema).into_iter().map(|(child, _)| child);
        children.chain(definitions.flat_map(members)).try_for_each(|child| self.index(child))
    }

    fn note(&mut self, subschema: &'a Subschema) {
        self.patterns.extend(text(subschema, "pattern"));
        if let Some(Value::Object(by_pattern)) = subschema.get("patternProperties") {
            self.patterns.extend(by_pattern.keys().map(String::as_str));
        }
        let is_root = self.schema.as_object().is_some_and(|root| std::ptr::eq(root, subschema));
        let mut ids = ["$id", "id"].into_iter().filter_map(|keyword| text(subschema, keyword));
        self.has_inner_ids |= !is_root && ids.any(|id| !id.starts_with('#'));
    }

    /// The most subschemas open at once from this one down, given that `open` already are, on a
    /// value nested `levels` deep.
    fn depth(
        &mut self,
        subschema: &'a Subschema,
        levels: usize,
        open: usize,
    ) -> Result<usize, String> {
        let known = self.depths.get(&(std::ptr::from_ref(subschema), levels)).copied();
        if open + known.unwrap_or(1) > MOST_OPEN {
            return Err("its $ref keywords loop without end, or chain too deeply".into());
        }
        if let Some(depth) = known {
            return Ok(depth);
        }
        let mut deepest = 0;
        for (child, descends) in self.children(subschema)? {
            if let Some(levels) = levels.checked_sub(usize::from(descends)) {
                deepest = deepest.max(self.depth(child, levels, open + 1)?);
            }
        }
        self.depths.insert((subschema, levels), deepest + 1);
        Ok(deepest + 1)
    }

    fn children(&mut self, subschema: &'a Subschema) -> Result<Vec<(&'a Subschema, bool)>, String> {
        // A pointer can lead to a subschema under a keyword that `index` does not know.
        self.note(subschema);
        let mut children = applied(subschema);
        // In a schema with one id, the dynamic kinds of reference resolve as `$ref` does.
        for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
            let Some(reference) = text(subschema, keyword) else { continue };
            self.has_references = true;
            let target = if keyword == "$recursiveRef" { "#" } else { reference };
            children.extend(self.resolve(target)?.map(|target| (target, false)));
        }
        Ok(children)
    }

    /// The target of a reference, or `None` for a target that is `true` or `false`.
    fn resolve(&self, reference: &str) -> Result<Option<&'a Subschema>, String> {
        let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let own_id = self.schema["$id"].as_str().map(|id| id.trim_end_matches('#'));
        if !document.is_empty() && Some(document) != own_id {
            return Err(format!(
                "$ref {} must point inside the schema, as \"#/$defs/NAME\" does",
                quote(reference)
            ));
        }
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        match (self.schema.pointer(&fragment), self.anchors.get(&*fragment)) {
            (Some(target), _) => Ok(target.as_object()),
            (None, Some(target)) => Ok(Some(target)),
            (None, None) => Err(format!("$ref {} points at nothing", quote(reference))),
        }
    }
}
