use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

#[derive(Debug, Default)]
struct Message {
    key: Option<&'static str>,
    event_type: Option<&'static str>,
    headers: Vec<(&'static str, &'static str)>,
    payload: Option<String>,
    payload_reads: Cell<u32>,
}

impl FilterInput for Message {
    fn topic(&self) -> &str {
        "x"
    }

    fn key(&self) -> Option<&str> {
        self.key
    }

    fn event_type(&self) -> Option<&str> {
        self.event_type
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().copied()
    }

    fn json_payload(&self) -> Option<&[u8]> {
        self.payload_reads.update(|reads| reads + 1);
        self.payload.as_deref().map(str::as_bytes)
    }
}

/// An index of 500 selectors, whose filters have their id in place of `N`.
fn tenants(types: Option<&[&str]>, template: &str) -> SelectorIndex<u32> {
    let types = types.map(|types| EventTypes::new(types.iter().copied()));
    let mut index = SelectorIndex::default();
    for id in 0..500 {
        let filter = Filter::parse(&template.replace('N', &id.to_string())).unwrap();
        index.insert(id, types.as_ref(), Some(&filter));
    }
    index
}

fn find(index: &SelectorIndex<u32>, message: &Message) -> (Vec<u32>, Vec<GroupId>) {
    let mut candidates = Vec::new();
    let mut groups = Vec::new();
    index.find(message, |found| match found {
        Found::Candidate(id) => candidates.push(*id),
        Found::Failing(group) => groups.push(group),
    });
    (candidates, groups)
}

fn paid(payload: &str) -> Message {
    Message { event_type: Some("paid"), payload: Some(payload.into()), ..Message::default() }
}

#[test]
fn a_message_finds_its_tenant_and_hardly_any_other() {
    let payload = r#"{"n": 7.0, "user": {"id": "t7"}, "tags": ["t7", "t7", "other"]}"#;
    let message = Message { key: Some("t7"), headers: vec![("tenant", "t7")], ..paid(payload) };
    for template in [
        "headers.tenant == 'tN'",
        "'tN' == headers['tenant']",
        "headers.tenant in ['tN', 'uN']",
        "key == 'uN' || key == 'tN' || key in ['vN']",
        "event_type == 'paid' && headers.tenant == 'tN'",
        "size(key) > 0 && (topic == 'x' && (payload.n > 1 && key == 'tN'))",
        "has(headers.tenant) && headers.tenant == 'tN'",
        "payload.n == N",
        "payload.n in [-1, -2.5, Nu]",
        "payload['user'].id == 'tN'",
        "'tN' in payload.tags || 'uN' in payload.tags",
    ] {
        for types in [None, Some(&["paid"][..])] {
            let (candidates, groups) = find(&tenants(types, template), &message);
            // The first selectors may be filed under a common test, while its bucket is empty.
            assert!(candidates.contains(&7) && candidates.len() <= 3, "{template}: {candidates:?}");
            assert_eq!(groups, [], "{template}");
        }
    }
}

#[test]
fn a_missing_field_fails_its_selectors_as_one_group() {
    for (types, template) in [
        (None, "headers.tenant == 'tN'"),
        (None, "headers.hN == 'x'"),
        (None, "payload.user.id == N"),
        (None, "has(payload.n.id) && payload.n.id == N"),
        (None, "N in payload.n"),
        (None, "event_type == 'paid' && headers.tenant == 'tN'"),
        (Some(&["paid", "sent"][..]), "headers.tenant == 'tN'"),
    ] {
        let index = tenants(types, template);
        let (candidates, groups) = find(&index, &paid(r#"{"n": 1}"#));
        assert!(candidates.len() <= 1 && groups.len() == 1, "{template}");
        assert_eq!(candidates.len() + index.members(groups[0]).count(), 500, "{template}");
    }
}

#[test]
fn a_missing_field_finds_nothing_behind_a_guard_or_another_event_type() {
    for (types, template) in [
        (None, "has(headers.tenant) && headers.tenant == 'tN'"),
        (None, "headers['x-id'] == 'tN' && 'x-id' in headers"),
        (None, "has(payload.user) && has(payload.user.id) && payload.user.id == N"),
        (None, "'id' in payload && payload.id == N"),
        (None, "event_type == 'sent' && headers.tenant == 'tN'"),
        (Some(&["sent"][..]), "headers.tenant == 'tN' && size(key) > 1"),
    ] {
        assert_eq!(find(&tenants(types, template), &paid("{}")), (vec![], vec![]), "{template}");
    }
}

#[test]
fn many_header_names_make_few_groups() {
    let index = tenants(None, "headers.hN == 'x'");
    let (candidates, groups) = find(&index, &Message { headers: vec![("h77", "x")], ..paid("1") });
    assert_eq!(candidates, [77]);
    assert!(groups.len() <= 9, "{groups:?}");
    assert_eq!(groups.iter().flat_map(|&group| index.members(group)).count(), 499);
}

#[test]
fn the_payload_is_read_once_and_only_while_a_field_of_it_is_indexed() {
    let mut index = tenants(None, "headers.tenant == 'tN'");
    let reads = |index: &SelectorIndex<u32>| {
        let message = paid("{}");
        find(index, &message);
        message.payload_reads.get()
    };
    assert_eq!(reads(&index), 0);
    index.insert(1, None, Some(&Filter::parse("payload.a == 1").unwrap()));
    index.insert(2, None, Some(&Filter::parse("1 in payload.b.c").unwrap()));
    assert_eq!(reads(&index), 1);
    index.insert(1, None, None);
    index.remove(&2);
    assert_eq!(reads(&index), 0);
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn any_filter(random: &mut Rng, depth: u32) -> String {
    const MEMBERS: &[&str] =
        &["headers.a", "headers.b", "payload.a", "payload.b", "payload.a.b", "payload.a.b.c"];
    const OTHERS: &[&str] =
        &["key", "event_type", "topic", "headers['c']", "payload", "payload['a']['a']", "headers"];
    const CONSTANTS: &[&str] =
        &["'x'", "'x'", "'a'", "'b'", "2", "2.0", "2u", "0", "null", "true", "9007199254740992.0"];
    let member = pick(random, MEMBERS);
    let other = pick(random, OTHERS);
    let field = pick(random, &[member, member, other]);
    let [a, b] = [(); 2].map(|()| pick(random, CONSTANTS));
    match random.u32(..if depth == 0 { 11 } else { 22 }) {
        0 | 1 => format!("{field} == {a}"),
        2 => format!("{a} == {field}"),
        3 => format!("{field} in [{a}, {b}]"),
        4 => format!("({field} == {a} || {field} == {b})"),
        5 => format!("{a} in {field}"),
        6 => format!("({a} in {field} || {b} in {field})"),
        7 => format!("has({member})"),
        8 => format!("has({member}) && {member} == {a}"),
        9 => format!("event_type in [{a}, {b}]"),
        10 => format!("{field} {}", pick(random, &["> 1", "!= 'x'", "in []", "== [2]"])),
        11 => format!("!({})", any_filter(random, depth - 1)),
        12 => format!("({} || {})", any_filter(random, depth - 1), any_filter(random, depth - 1)),
        _ => format!("({} && {})", any_filter(random, depth - 1), any_filter(random, depth - 1)),
    }
}

fn any_json(random: &mut Rng, depth: u32) -> String {
    const SCALARS: &[&str] =
        &[r#""x""#, r#""\u0061""#, "2", "2.0", "-0.0", "null", "true", "9007199254740993"];
    let count = random.usize(..4);
    match random.u32(..40) {
        0 => pick(random, &["1e999", r#""\ud800""#]).into(),
        1..7 if depth > 0 => {
            let items: Vec<_> = (0..count).map(|_| any_json(random, depth - 1)).collect();
            format!("[{}]", items.join(","))
        }
        7..30 if depth > 0 => {
            let field = |_| {
                let name = pick(random, &["a", "a", "b", "c", "x"]);
                format!("\"{name}\":{}", any_json(random, depth - 1))
            };
            format!("{{{}}}", (0..count).map(field).collect::<Vec<_>>().join(","))
        }
        _ => pick(random, SCALARS).into(),
    }
}

fn any_message(random: &mut Rng) -> Message {
    let mut text = || pick(random, &[None, Some("x"), Some("a")]);
    Message {
        key: text(),
        event_type: text(),
        headers: ["a", "b", "c"].into_iter().filter_map(|name| Some((name, text()?))).collect(),
        payload: (random.u32(..10) > 0).then(|| any_json(random, 3)),
        ..Message::default()
    }
}

#[test]
fn the_index_agrees_with_plain_evaluation_as_selectors_come_and_go() {
    const TYPES: &[Option<&[&str]>] =
        &[None, None, None, Some(&["x"]), Some(&["x", "a"]), Some(&[])];
    let random = &mut Rng::with_seed(1);
    let mut index = SelectorIndex::default();
    let mut selectors = BTreeMap::new();
    let mut failures = 0;
    for _ in 0..10_000 {
        let id = random.u32(..30);
        if random.u32(..4) == 0 {
            index.remove(&id);
            selectors.remove(&id);
        } else {
            let types = pick(random, TYPES).map(|types| EventTypes::new(types.iter().copied()));
            let source = (random.u32(..12) > 0).then(|| any_filter(random, 2));
            let filter = source.as_deref().map(|source| Filter::parse(source).unwrap());
            index.insert(id, types.as_ref(), filter.as_ref());
            selectors.insert(id, (types, filter, source));
        }

        let message = any_message(random);
        let (candidates, groups) = find(&index, &message);
        assert!(groups.iter().all(|&group| index.members(group).next().is_some()));
        let failing: Vec<_> = groups.iter().flat_map(|&it| index.members(it)).copied().collect();
        let reported: BTreeSet<_> = candidates.iter().chain(&failing).collect();
        assert_eq!(reported.len(), candidates.len() + failing.len(), "one is reported twice");
        assert!(reported.iter().all(|id| selectors.contains_key(id)));
        failures += failing.len();
        for (id, (types, filter, source)) in &selectors {
            if candidates.contains(id) {
                continue;
            }
            let verdict = if types.as_ref().is_none_or(|types| types.matches(message.event_type)) {
                filter.as_ref().map_or(Some(true), |filter| filter.evaluate(&message))
            } else {
                Some(false)
            };
            let expected = (!failing.contains(id)).then_some(false);
            assert_eq!(verdict, expected, "{types:?} and {source:?} on {message:?}");
        }
    }
    assert!(failures > 1000, "{failures}");

    selectors.keys().for_each(|id| index.remove(id));
    assert!(index.is_empty() && index.unindexed.is_empty());
    assert!(index.fields.is_empty() && index.buckets.is_empty() && index.needs.is_empty());
}
