//! The command line's reader of JSON files. The first byte chooses its settings.

use std::io::{self, Read};

use serde_json::Value;
use serde_json::value::RawValue;

use crate::input::{Arrays, FieldPath, Values};

/// The values up to the end or a mistake, each with its line, and then the mistake.
#[derive(Debug)]
struct Reading {
    values: Vec<(u64, String)>,
    mistake: Option<String>,
}

impl Reading {
    fn accepted(&self) -> Option<&[(u64, String)]> {
        self.mistake.is_none().then_some(&self.values)
    }

    fn texts(&self) -> Option<Vec<&str>> {
        Some(self.accepted()?.iter().map(|(_, json)| json.as_str()).collect())
    }
}

/// Gives its bytes a few at a time, as a slow pipe does.
struct Trickle<'a>(&'a [u8], u64);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.0).take(self.1).read(buffer)
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let files = [
        "{\"a\": \"Zoë 🦀\", \"b\": [{\"c\": 1.10}]}\r\n\n-1e+400\rnull\n12",
        "\u{feff}[\n 1,\n [2, \"]\"],\n {}\n]\n",
        "[1,2]\n\n[3][]{}\n",
        "{\n\"a\": 1,\n}",
    ];
    let texts = files.iter().flat_map(|file| (0..3).map(|it| [&[it], file.as_bytes()].concat()));
    texts.chain([b"\x00\xff\xfe1\x00\n\x00".to_vec()]).collect()
}

pub fn check(input: &[u8]) {
    let Some((&settings, file)) = input.split_first() else { return };
    let arrays = [Arrays::Auto, Arrays::Split, Arrays::Whole][usize::from(settings & 3) % 3];
    let is_limited = settings & 4 != 0;
    let max_bytes = if is_limited { 24 } else { 1 << 20 };
    let read = |file: &[u8], at_a_time| read(Trickle(file, at_a_time), arrays, max_bytes);

    let reading = read(file, u64::MAX);
    assert!(reading.values.iter().all(|(_, json)| json.len() <= max_bytes));
    let slow = read(file, u64::from(settings >> 5) + 1);
    // The look ahead for a second line of arrays goes only about as far as the limit.
    if !(is_limited && arrays == Arrays::Auto && slow.mistake.is_some()) {
        assert_eq!(slow.accepted(), reading.accepted(), "{slow:?}, and at once {reading:?}");
    }

    // A zero byte makes it UTF-16.
    let Some(text) = str::from_utf8(file).ok().filter(|text| !text.contains('\0')) else { return };
    let to_bytes = if settings & 8 == 0 { u16::to_le_bytes } else { u16::to_be_bytes };
    let wide = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(to_bytes);
    assert_eq!(read(&Vec::from_iter(wide), u64::MAX).accepted(), reading.accepted());
    if let Some(mistake) = &reading.mistake {
        let (line, _) = mistake.strip_prefix("line ").unwrap().split_once(':').unwrap();
        assert!((1..=lines(text).len()).contains(&line.parse().unwrap()), "{mistake}");
    }
    if !is_limited {
        check_meaning(text, arrays, &reading);
    }
    if let Some((_, json)) = reading.values.first() {
        check_fields(json);
    }
}

fn read(source: impl Read, arrays: Arrays, max_bytes: usize) -> Reading {
    let (mut reader, mut values) = (Values::new(source, arrays, max_bytes), Vec::new());
    loop {
        match reader.next() {
            Ok(Some((line, json))) => values.push((line, json.get().to_owned())),
            end => return Reading { values, mistake: end.err().map(|it| it.to_string()) },
        }
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.split("\r\n").flat_map(|part| part.split(['\r', '\n'])).collect()
}

fn one_value(text: &str) -> Option<&str> {
    serde_json::from_str::<&RawValue>(text).ok().map(RawValue::get)
}

/// Each documented form of file gives what `serde_json` finds in it, and nothing is ever invented
/// or passed over.
fn check_meaning(text: &str, arrays: Arrays, reading: &Reading) {
    let filled =
        (1..).zip(lines(text)).filter(|(_, line)| !line.trim_matches([' ', '\t']).is_empty());
    let json_lines: Option<Vec<_>> =
        filled.map(|(number, line)| Some((number, one_value(line)?.to_owned()))).collect();
    let elements = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    if let Some(elements) = elements.filter(|_| arrays != Arrays::Whole) {
        assert_eq!(reading.texts(), Some(elements.into_iter().map(RawValue::get).collect()));
    } else if let Some(document) = one_value(text) {
        assert_eq!(reading.texts(), Some(vec![document]));
    } else if let Some(json_lines) = json_lines.filter(|_| arrays != Arrays::Split) {
        assert_eq!(reading.accepted(), Some(&json_lines[..]));
    }

    let Some(values) = reading.texts() else { return };
    let frame = if arrays == Arrays::Whole { "" } else { "[]," };
    let content = |text: &str| {
        text.replace(|it| " \t\r\n\x1e\u{feff}".contains(it) || frame.contains(it), "")
    };
    assert_eq!(content(&values.concat()), content(text));
}

/// Every scalar of a value is found by its path, unless a dot in a name makes paths ambiguous.
fn check_fields(json: &str) {
    let Ok(tree) = serde_json::from_str::<Value>(json) else { return };
    let raw: &RawValue = serde_json::from_str(json).unwrap();
    let mut pending: Vec<(Vec<String>, _)> = vec![(Vec::new(), &tree)];
    for _ in 0..16 {
        let Some((path, value)) = pending.pop() else { return };
        let children: Vec<_> = match value {
            Value::Object(members) if members.keys().any(|name| name.contains('.')) => return,
            Value::Object(members) => members.iter().map(|(name, it)| (name.clone(), it)).collect(),
            Value::Array(items) => (0..).map(|at: u32| at.to_string()).zip(items).collect(),
            _ => Vec::new(),
        };
        pending.extend(children.into_iter().map(|(name, it)| ([&path[..], &[name]].concat(), it)));
        if path.is_empty() {
            continue;
        }
        let found = path.join(".").parse::<FieldPath>().unwrap().text_in(raw).ok();
        match value {
            Value::String(text) => assert_eq!(found.as_ref(), (!text.is_empty()).then_some(text)),
            Value::Number(_) | Value::Bool(_) => {
                assert_eq!(&serde_json::from_str::<Value>(&found.unwrap()).unwrap(), value);
            }
            _ => assert_eq!(found, None),
        }
    }
}
