//! The limit on what a filter may cost.

use super::{Sample, sample, verdict};

/// A list of 20,000 numbers, and 500,000 letters with no order to them.
fn large() -> Sample {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..500_000).map(|_| if random.bool() { 'a' } else { 'b' }).collect();
    sample(&serde_json::json!({"list": Vec::from_iter(0..20_000), "text": text}).to_string())
}

#[test]
fn a_few_passes_over_a_large_payload_are_within_the_limit() {
    for source in [
        "payload.list.filter(n, n % 2 == 0).map(n, n + 1).all(n, n % 2 == 1)",
        "payload.list.all(n, size(payload.list) > n)",
        "!payload.text.matches('(a+)+c') && payload.text.matches('^[ab]*$')",
    ] {
        assert_eq!(verdict(source, &large()), Some(true), "{source}");
    }
}

#[test]
fn every_way_to_multiply_work_or_memory_is_an_error() {
    let input = large();
    let each = |test| format!("payload.list.all(n, {test})");
    for source in [
        each("payload.list.all(m, payload.list.all(k, true))"),
        each("payload.list.exists(m, 1 / 0 == 1) || true"),
        each("!(-1 in payload.list)"),
        each("payload.list == payload.list"),
        each("size(payload.list + payload.list) > 0"),
        each("payload.text == payload.text"),
        each("payload.text <= payload.text"),
        each("bytes(payload.text) == bytes(payload.text)"),
        each("string(bytes(payload.text)) != ''"),
        each("size(payload.text) > 0"),
        each("payload.text.lowerAscii() != ''"),
        each("!payload.text.contains('c')"),
        each("payload.text.startsWith(payload.text)"),
        each("!payload.text.matches('c')"),
        each("size({payload.text: 1}) == 1"),
        each("int(payload.text) == 1 || true"),
        "!payload.text.matches('a[ab]{30}c')".into(),
        format!("size([payload.text]{}) == 1", ".map(x, x + x)".repeat(20)),
        format!("size([payload.list]{}) == 1", ".map(x, x + x)".repeat(20)),
        // These lists share their items, so they are cheap to make and vast to compare.
        format!("[1]{0} == [1]{0}", ".map(x, [x, x, x, x])".repeat(14)),
    ] {
        assert_eq!(verdict(&source, &input), None, "{source}");
    }
}

#[test]
fn the_tests_of_a_filter_share_the_limit() {
    let passes = |count| vec!["payload.list.all(n, n >= 0)"; count].join(" && ");
    assert_eq!(verdict(&passes(10), &large()), Some(true));
    assert_eq!(verdict(&passes(14), &large()), None);
}

#[test]
fn a_test_with_no_loop_or_pattern_is_never_over_the_limit() {
    let costly = "payload.list.all(n, n in payload.list)";
    let input = large();
    assert_eq!(verdict(&format!("{costly} && headers.region == 'us'"), &input), Some(false));
    assert_eq!(verdict(&format!("{costly} || 19999 in payload.list"), &input), Some(true));
    assert_eq!(verdict(&["!(-1 in payload.list)"; 64].join("&&"), &input), Some(true));
}
