use std::cell::Cell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::routing::seeded;

mod cost;
mod language;

#[derive(Debug, Default)]
struct Sample {
    key: Option<&'static str>,
    headers: Vec<(&'static str, &'static str)>,
    payload: Option<String>,
    payload_reads: Cell<u32>,
}

impl FilterInput for Sample {
    fn topic(&self) -> &str {
        "orders.eu"
    }

    fn key(&self) -> Option<&str> {
        self.key
    }

    fn event_type(&self) -> Option<&str> {
        self.key.map(|_| "paid")
    }

    fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().copied()
    }

    fn json_payload(&self) -> Option<&[u8]> {
        self.payload_reads.update(|reads| reads + 1);
        self.payload.as_deref().map(str::as_bytes)
    }
}

fn sample(payload: &str) -> Sample {
    let headers = vec![("region", "eu"), ("x-tier", "3")];
    Sample { headers, payload: Some(payload.into()), ..Sample::default() }
}

fn verdict(source: &str, input: &Sample) -> Option<bool> {
    Filter::parse(source).unwrap().evaluate(input)
}

#[test]
fn filters_see_every_part_of_a_message() {
    let input = sample(r#"{"tags": ["a", "b\n"], "user": {"id": null}, "a\u0020b": true}"#);
    for (source, expected) in [
        ("headers.region == 'eu' && topic.startsWith('orders.')", Some(true)),
        ("int(headers['x-tier']) >= 3 && size(headers) == 2", Some(true)),
        ("key == null && event_type != 'paid'", Some(true)),
        ("'b\\n' in payload.tags && payload.user.id == null && payload['a b']", Some(true)),
        ("size(payload) == 3 && 'user' in payload && type(payload.tags) == list", Some(true)),
        ("has(payload.user) && !has(payload.other) && payload.tags.size() == 2", Some(true)),
        ("has(headers.Region)", Some(false)),
        ("headers.missing == 'x' || headers.region == 'eu'", Some(true)),
        ("headers.missing != 'x'", None),
        ("key.startsWith('a')", None),
        ("payload.other > 1", None),
        ("headers.region", None),
    ] {
        assert_eq!(verdict(source, &input), expected, "{source}");
    }
}

#[test]
fn json_numbers_compare_and_add_whatever_their_form() {
    for number in ["3", "3.0", "3e0"] {
        let input = sample(&format!(r#"{{"n": {number}, "price": 10.5, "id": 9007199254740993}}"#));
        for source in [
            "payload.n > 2 && payload.n == 3 && payload.n == 3.0 && payload.n in [1, 3]",
            "payload.n + 1 > 3 && payload.n - 0.5 == 2.5 && payload.n / 2.0 == 1.5",
            "payload.price > 10 && payload.price * payload.n == 31.5",
            "payload.id == 9007199254740993 && payload.id != 9007199254740992",
        ] {
            assert_eq!(verdict(source, &input), Some(true), "{source} with {number}");
        }
    }
}

#[test]
fn the_payload_is_read_at_most_once_and_only_when_needed() {
    for (source, reads) in [
        ("size(headers) > 0", 0),
        ("headers.region == 'eu' || payload.n == 1", 0),
        ("payload.n > 0 && payload.n < 2", 1),
    ] {
        let input = sample(r#"{"n": 1}"#);
        assert_eq!((verdict(source, &input), input.payload_reads.get()), (Some(true), reads));
    }
}

#[test]
fn a_payload_that_is_not_json_is_an_error_only_where_it_is_used() {
    for input in [Sample::default(), sample("{\"n\": 1} x"), sample(&"[".repeat(10_000))] {
        assert_eq!(verdict("payload.n == 1", &input), None);
        assert_eq!(verdict("payload.n == 1 || size(topic) > 0", &input), Some(true));
    }
}

#[test]
fn a_refusal_says_what_is_wrong_and_where() {
    for (source, expected) in [
        ("", "line 1, column 1"),
        ("headers.a ==", "line 1, column 13"),
        ("key == 'é' &&\n 'é' = topic", "line 2, column 6"),
        ("key == 'é' &&\r\n 'é' == eu", "line 2, column 9: there is no variable \"eu\""),
        ("key == 'open", "line 1, column 8"),
        ("key == “a”", "line 1, column 8"),
        ("now() > 1", "column 1: there is no function \"now\""),
        ("key.lower() == 'a'", "column 5: there is no method \"lower\""),
        ("key.matches(topic)", "must be a string in quotes"),
        ("key.matches('(a')", "the pattern \"(a\" is refused: unclosed group"),
        ("key.matches('(?=a)')", "look-around"),
        ("key.matches('((a{99}){99}){99}')", "more than 256 KiB"),
        (&["key.matches('a{999}')"; 50].join("||"), "more than 256 KiB"),
        (&format!("key.matches(r'(?si){}')", r"\p{Any}".repeat(33)), "32 character classes"),
        ("payload.exists(x, y > 1)", "column 19: there is no variable \"y\""),
        ("payload.exists(x, true) && x > 1", "there is no variable \"x\""),
        ("payload.exists(x)", "exists() takes a variable and an expression, not 1"),
        ("payload.exists(1, true)", "must be a simple name"),
        ("duration('1d') > duration(key)", "\"1d\" is not a duration"),
        ("timestamp('2030-01-31') > timestamp(key)", "is not a timestamp"),
        ("timestamp(key).getHours('Europe/Paris') > 8", "is not 'UTC' or an offset"),
        ("key.contains()", "contains() takes 1 argument, not 0"),
        (".other == 1", "there is no variable"),
        ("topic{} == 1", "only values"),
        (&format!("key == '{}'", "a".repeat(2040)), "2048 bytes long, not 2049"),
        (&["payload.a"; 65].join("||"), "64 times"),
        (&format!("size([{}]) > 0", ["payload"; 9].join(",")), "8 times"),
    ] {
        let error = Filter::parse(source).unwrap_err();
        assert!(error.detail().contains(expected), "{source}: {error}");
    }
}

#[test]
fn a_long_flat_filter_is_allowed() {
    let terms: Vec<_> = (0..80).map(|tier| format!("headers['x-tier']=='{tier}'")).collect();
    assert_eq!(verdict(&terms.join("||"), &sample("1")), Some(true));
    assert_eq!(verdict(&format!("-1 in [{}]", ["-1"; 600].join(",")), &sample("1")), Some(true));
}

#[test]
fn no_depth_of_any_construct_overflows_a_runtime_threads_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("!(", ")"),
        ("!", ""),
        ("-", ""),
        ("1+", ""),
        ("1<(", ")"),
        ("1?1:", ""),
        ("1?1&&1:", ""),
        ("1||1&&1<1+1*-(", ")"),
        ("", ".a"),
        ("", "[0]"),
        ("", ".size()"),
        ("(", ".a.a.a.a.a.a.a.a.a.a).size()"),
        ("payload.all(x,", ")"),
        ("payload.map(x,true,", ")"),
        ("", ".filter(x,true)"),
        (")(", ".a"),
    ];
    let run = move || {
        let input = sample(&format!("{}1{}", "{\"a\":".repeat(100), "}".repeat(100)));
        for (open, close) in shapes {
            let accepted =
                [1, 6, 12, 13, 14, 23, 24, 25, 47, 90, 2030 / (open.len() + close.len())].map(
                    |depth| {
                        let source =
                            format!("{}payload{} == 1", open.repeat(depth), close.repeat(depth));
                        Filter::parse(&source).map(|filter| filter.evaluate(&input)).is_ok()
                    },
                );
            assert!(!accepted[10] && (accepted[0] || open == ")("), "{open} {close}: {accepted:?}");
        }
        // Each loop wraps the items of the one before, so values nest deeper than the expression.
        let wraps = ".map(x,[[[[[[[[x]]]]]]]])".repeat(8);
        assert_eq!(verdict(&format!("[payload]{wraps}.all(x,x==x)"), &input), Some(true));
        let pattern = format!("topic.matches('{}o{}')", "(".repeat(15), ")+".repeat(15));
        let source = format!("{}{pattern}{}", "[1].all(x,".repeat(22), ")".repeat(22));
        assert_eq!(verdict(&source, &input), Some(true));
    };
    // A runtime's thread has 2 MiB, and its caller needs some.
    std::thread::Builder::new().stack_size(1280 << 10).spawn(run).unwrap().join().unwrap();
}

fn any_condition() -> impl Strategy<Value = String> {
    let text = || {
        select(
            &[
                "topic",
                "key",
                "event_type",
                "headers.a",
                "headers['b']",
                "headers[key]",
                "null",
                "'a'",
                "'ab'",
                "''",
                "'paid'",
                "1",
                "payload.s",
            ][..],
        )
    };
    let operator = select(&["==", "!=", "<", "<=", ">", ">="][..]);
    let method = select(&["contains", "startsWith", "endsWith"][..]);
    let test = prop_oneof![
        (text(), operator, text()).prop_map(|(a, operator, b)| format!("{a} {operator} {b}")),
        (text(), method, text()).prop_map(|(a, method, b)| format!("({a}).{method}({b})")),
        (text(), text(), text()).prop_map(|(a, b, c)| format!("{a} in [{b}, {c}]")),
        text().prop_map(|a| format!("{a} in headers")),
        select(
            &[
                "has(headers.a)",
                "has(payload.t)",
                "true",
                "false",
                "key",
                "key in []",
                "headers.exists(x, x == key)",
                "[1, 'a'].all(x, x < key)",
                "[key, 'a'].exists_one(x, x in headers)",
                "[key].map(x, x + 'b') == ['ab']"
            ][..]
        )
        .prop_map(String::from),
    ];
    test.prop_recursive(3, 8, 2, |inner| {
        prop_oneof![
            inner.clone().prop_map(|a| format!("!({a})")),
            (inner.clone(), select(&["&&", "||"][..]), inner)
                .prop_map(|(a, operator, b)| format!("({a}) {operator} ({b})")),
        ]
    })
}

const PIECES: &[&str] = &[
    "payload",
    "headers",
    "key",
    "int",
    "size",
    "has",
    "type",
    "bytes",
    ".all(x,",
    ".map(x,",
    "x",
    ".matches(",
    "duration(",
    "timestamp(",
    ".",
    "a",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    "?",
    "!",
    "-",
    "+",
    "*",
    "/",
    "%",
    "==",
    "<",
    "&&",
    "||",
    " in ",
    "0",
    "-1",
    "9223372036854775807",
    "1e999",
    "0x",
    "1u",
    "null",
    "'",
    "\"",
    "'''",
    "b'",
    "r'",
    "\\",
    "\\u",
    "\\x",
    "\\7",
    "d800",
    "`",
    "é",
    "😀",
    "\n",
    "\0",
    "//",
    " ",
];

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn evaluation_agrees_with_the_cel_crates_interpreter(
        source in any_condition(),
        key in select(&[None, Some("a"), Some("ab")][..]),
        headers in subsequence(&[("a", "ab"), ("b", "a"), ("A", "")][..], 0..=3),
    ) {
        let input = Sample { key, headers, ..sample(r#"{"s": "a", "t": 1}"#) };
        let mut scope = cel::Context::default();
        scope.add_variable("topic", input.topic()).unwrap();
        scope.add_variable("key", input.key()).unwrap();
        scope.add_variable("event_type", input.event_type()).unwrap();
        scope.add_variable("headers", input.headers().collect::<BTreeMap<_, _>>()).unwrap();
        scope.add_variable("payload", serde_json::json!({"s": "a", "t": 1})).unwrap();
        let expected = match cel::Value::resolve(&syntax::parse(&source).unwrap(), &scope) {
            Ok(cel::Value::Bool(verdict)) => Some(verdict),
            _ => None,
        };
        prop_assert_eq!(verdict(&source, &input), expected);
        // Inside another expression, no test takes the short cut for text.
        prop_assert_eq!(verdict(&format!("[{source}][0]"), &input), expected);
    }
}

#[test]
fn any_text_is_evaluated_or_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let input = sample(r#"{"a": [1, {"a": -9223372036854775808}]}"#);
    let mut verdicts = Vec::new();
    for _ in 0..50_000 {
        let pieces = (0..random.usize(1..8)).map(|_| PIECES[random.usize(..PIECES.len())]);
        let source: String = pieces.collect();
        for source in [format!("'{source}'"), format!("payload.a{source}"), source] {
            match Filter::parse(&source) {
                Ok(filter) => verdicts.push(filter.evaluate(&input)),
                Err(error) => assert!(error.detail().starts_with("filter "), "{error}"),
            }
        }
    }
    assert!([None, Some(true), Some(false)].iter().all(|verdict| verdicts.contains(verdict)));
}
