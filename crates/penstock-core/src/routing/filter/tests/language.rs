//! What the operators, loops, patterns and times give.

use super::{sample, verdict};

const ORDER: &str = r#"{
    "lines": [{"sku": "A-1", "n": 2}, {"sku": "b-22", "n": 10.0}, {"sku": "C-3"}],
    "stock": {"b": 0, "c": 5, "a": 1}, "email": "Ann@Example.com",
    "at": "2024-02-29T23:30:15.25+01:00", "due": 1709332215.0, "ttl": "1h30m"
}"#;

fn assert_all(expected: Option<bool>, sources: &[&str]) {
    for source in sources {
        assert_eq!(verdict(source, &sample(ORDER)), expected, "{source}");
    }
}

/// Each of these values is an error, where any other equals itself.
fn assert_errors(values: &[&str]) {
    for value in values {
        assert_all(None, &[&format!("{value} == {value}")]);
    }
}

#[test]
fn operators_and_conversions_follow_cel() {
    assert_all(
        Some(true),
        &[
            "7 / 2 == 3 && -7 % 2 == -1 && 7u - 2u == 5 && 1 / 0.0 > 1e308 && -(1.5) < -1",
            "-1 < 0u && 18446744073709551615u > 9223372036854775807 && false < true",
            "'a' + 'é' == 'aé' && size('aé') == 2 && size(bytes('aé')) == 3 && b'a' + b'b' > b'aa'",
            "[1] + [2.0] == [1u, 2] && [4, 5][1.0] == 5 && [1] != [1, 1] && 1 != '1'",
            "{1: 'a', true: 'b'} == {true: 'b', 1u: 'a'} && {1: 2}[1.0] == 2 && !(1.5 in {1: 2})",
            "int(-1.9) == -1 && uint('7') == 7 && double('1e3') == 1000 && bool('t')",
            "string(1.5) + string(2u) + string(true) + string(b'x') == '1.52truex'",
            "type(1) == int && type(null) == null_type && type(int) == type && dyn(1) == 1",
            "double('NaN') != double('NaN') && (true ? 1 : 1 / 0) == 1",
            "headers.`x-tier` == '3' && headers['reg' + 'ion'] == 'eu'",
            "'Àb-C'.lowerAscii() == 'Àb-c' && 'àb-C'.upperAscii() == 'àB-C'",
        ],
    );
    assert_errors(&[
        "9223372036854775807 + 1",
        "-9223372036854775808 % -1",
        "0u - 1u",
        "1 + 1u",
        "1 / 0",
        "[1][1]",
        "[1][-1]",
        "[1] + {'a': 1}",
        "{1: 1, 1u: 2}",
        "{1.0: 1}",
        "(null in {1: 1})",
        "(1 < 'a')",
        "int(1e19)",
        "uint(-1)",
        "string(b'\\xff')",
        "(1 ? 2 : 3)",
        "has(payload.lines.sku)",
    ]);
}

#[test]
fn a_remainder_takes_a_whole_number_in_any_form() {
    for number in ["10", "10.0", "1e1"] {
        let source = "payload % 2 == 0 && payload % 4.0 == 2 && 25 % payload == 5";
        assert_eq!(verdict(source, &sample(number)), Some(true), "{number}");
    }
    assert_errors(&["10.5 % 2", "10 % 2.5", "10.0 % 0.0", "9007199254740993.0 % 2"]);
}

#[test]
fn loops_walk_items_and_keys() {
    assert_all(
        Some(true),
        &[
            "payload.lines.exists(line, line.n > 5) && payload.lines.all(line, has(line.sku))",
            "payload.lines.exists_one(l, !has(l.n)) && !payload.lines.exists_one(l, has(l.n))",
            "payload.lines.filter(l, has(l.n)).map(l, l.n * 2) == [4, 20]",
            "payload.lines.map(l, !has(l.n), l.sku) == ['C-3']",
            "[].all(x, false) && ![].exists(x, true)",
            "headers.exists(name, name.startsWith('x-') && headers[name] == '3')",
            "[[1, 2], [3]].map(x, x.map(y, y + size(x))) == [[3, 4], [4]]",
            "[[1]].all(x, x.all(x, x == 1) && x == [1])",
            "[{'a': 1}].all(payload, payload.a == 1) && [{'a': 1}].all(headers, 'a' in headers)",
        ],
    );
    assert_errors(&["payload.email.all(x, true)", "[1].all(x, x)", "[1].filter(x, x)"]);
}

#[test]
fn a_maps_keys_come_in_order() {
    assert_all(Some(true), &["payload.stock.map(name, name) == ['a', 'b', 'c']"]);
}

#[test]
fn only_a_decisive_item_outweighs_an_error() {
    assert_all(Some(true), &["[0, 1].exists(x, 1 / x == 1)", "![0, 1].all(x, 1 / x == 2)"]);
    assert_errors(&[
        "[0, 1].exists(x, 1 / x == 2)",
        "[0, 1].all(x, 1 / x == 1)",
        "[1, 0].exists_one(x, 1 / x == 1)",
        "[1, 0].map(x, 1 / x)",
    ]);
}

#[test]
fn a_pattern_matches_any_part_of_a_text() {
    assert_all(
        Some(true),
        &[
            r"payload.email.matches(r'(?i)^[\w.]+@example\.com$') && matches(topic, 'ders')",
            r"payload.lines.filter(l, l.sku.matches(r'^[A-Z]-\d$')).size() == 2",
            "''.matches('') && 'ab'.matches('a') && 'ab'.matches('b$') && !'ab'.matches('^b')",
            r"'é'.matches('^.$') && 'é'.matches(r'\pL') && !'a\nb'.matches('a.b')",
            r"!'é'.matches(r'\w') && !'٣'.matches(r'\d') && 'éa b'.matches(r'\ba\s\S')",
            r"r'\d'.matches(r'^\\d$') && '<a>'.matches(r'^\<a\>$')",
        ],
    );
    assert_errors(&["key.matches('')", "payload.due.matches('1')"]);
}

#[test]
fn timestamps_and_durations_compare_add_and_convert() {
    assert_all(
        Some(true),
        &[
            "timestamp(payload.at) == timestamp('2024-02-29T22:30:15.250Z')",
            "timestamp(payload.due) - timestamp(payload.at) == duration('23h59m59.75s')",
            "timestamp(payload.at) + duration(payload.ttl) > timestamp('2024-03-01T00:00:00Z')",
            "string(timestamp(payload.at) - duration('.25s')) == '2024-02-29T22:30:15Z'",
            "int(timestamp('1969-12-31T23:59:59.5Z')) == -1 && int(timestamp(5)) == 5",
            "timestamp('9999-12-31T23:59:59Z') > timestamp('0001-01-01T00:00:00Z')",
            "duration('1.5h') == duration(payload.ttl) && duration('0') < duration('1ns')",
            "string(duration('-1m500ms')) == '-60.5s' && string(duration('0s')) == '0s'",
            "duration('1ms') - duration('1us') + duration('1ns') == duration('999001ns')",
            "[duration('2h1.5s')].all(d, [d.getHours(), d.getMinutes(), d.getSeconds(), d.getMilliseconds()] == [2, 120, 7201, 500])",
            "[timestamp(payload.at)].all(t, [t.getFullYear(), t.getMonth(), t.getDate(), t.getDayOfMonth(), t.getDayOfWeek(), t.getDayOfYear()] == [2024, 1, 29, 28, 4, 59])",
            "[timestamp(payload.at)].all(t, [t.getHours(), t.getMinutes('UTC'), t.getSeconds(), t.getMilliseconds(), t.getHours('-08:00'), t.getMonth('+05:30')] == [22, 30, 15, 250, 14, 2])",
        ],
    );
    assert_errors(&[
        "timestamp(payload.email)",
        "timestamp('2024-02-29T00:00:00' + '')",
        "timestamp(1.5)",
        "timestamp(9223372036854775807)",
        "timestamp(-9223372036854775808)",
        "timestamp('9999-12-31T23:59:59Z') + duration('1s')",
        "timestamp('0001-01-01T00:00:00Z') - duration('1ns')",
        "timestamp('9999-01-01T00:00:00Z') - timestamp(0)",
        "timestamp(0).getHours(topic)",
        "duration('1s').getMonth()",
        "(timestamp(0) < 1)",
    ]);
    for text in ["", "-", "1", "s", ".s", "1..0s", "1s1", "1 s", "1e3s", "9999999h", "1é"] {
        assert_errors(&[&format!("duration('{text}' + '')")]);
    }
}
