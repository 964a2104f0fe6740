use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::routing::seeded;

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
        ("key.matches('a')", "column 5: matches() is not allowed"),
        ("payload.items.exists(x, x > 1)", "column 15: exists() is not allowed"),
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
        select(&["has(headers.a)", "has(payload.t)", "true", "false", "key", "key in []"][..])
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
    fn direct_evaluation_agrees_with_the_interpreter(
        source in any_condition(),
        key in select(&[None, Some("a"), Some("ab")][..]),
        headers in subsequence(&[("a", "ab"), ("b", "a"), ("A", "")][..], 0..=3),
    ) {
        let input = Sample { key, headers, ..sample(r#"{"s": "a", "t": 1}"#) };
        let (tree, mut uses) = syntax::parse(&source).unwrap();
        uses.whole_payload = true;
        let expected = interpreter::evaluate(&tree, &interpreter::bind(&uses, &input));
        prop_assert_eq!(verdict(&source, &input), expected);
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
