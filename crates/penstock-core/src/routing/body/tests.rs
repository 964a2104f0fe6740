use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::routing::seeded;

const ALPHABET: &[char] = &['a', 'a', 'a', 'b', '.', '\n', 'é', '€', '😀'];

/// Tracks the places in the text that each prefix of the pattern can end at.
fn oracle(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    let mut ends = vec![false; text.len() + 1];
    ends[0] = true;
    let mut pattern = pattern.chars().peekable();
    while let Some(wanted) = pattern.next() {
        let fits = |at: usize| wanted == '.' || wanted == text[at];
        if pattern.next_if_eq(&'*').is_some() {
            (0..text.len()).for_each(|at| ends[at + 1] |= ends[at] && fits(at));
        } else {
            (0..text.len()).rev().for_each(|at| ends[at + 1] = ends[at] && fits(at));
            ends[0] = false;
        }
    }
    ends[text.len()]
}

fn matches(pattern: &str, text: &str) -> bool {
    BodyPattern::parse(pattern).unwrap().matches(text)
}

/// A pattern of up to `most` atoms, and a text made to match it and then perhaps changed.
fn near_match(most: usize) -> impl Strategy<Value = (String, String)> {
    (1..=most, select(&[0.02, 0.3, 0.97][..]), any::<u64>()).prop_map(|(atoms, stars, seed)| {
        let mut random = fastrand::Rng::with_seed(seed);
        let letter = |random: &mut fastrand::Rng| ALPHABET[random.usize(..ALPHABET.len())];
        let (mut pattern, mut text) = (Vec::new(), Vec::new());
        let only_dot_stars = random.u8(..4) == 0;
        while pattern.len() < atoms {
            let starred =
                pattern.len() + 1 < MOST_CHARACTERS && f64::from(random.u8(..100)) < stars * 100.0;
            let wanted = match letter(&mut random) {
                _ if only_dot_stars && starred => '.',
                '.' if only_dot_stars => 'b',
                other => other,
            };
            pattern.push(wanted);
            pattern.extend(starred.then_some('*'));
            for _ in 0..if starred { random.usize(..4).saturating_sub(1) } else { 1 } {
                text.push(if wanted == '.' { letter(&mut random) } else { wanted });
            }
        }
        for _ in 0..random.usize(..3) {
            let at = random.usize(..=text.len());
            let removed = at..text.len().min(at + random.usize(..2));
            text.splice(removed, random.bool().then(|| letter(&mut random)));
        }
        (pattern.into_iter().collect(), text.into_iter().collect())
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn short_patterns_agree_with_the_oracle((pattern, text) in near_match(10)) {
        prop_assert_eq!(matches(&pattern, &text), oracle(&pattern, &text));
    }

    #[test]
    fn patterns_of_many_words_agree_with_the_oracle((pattern, text) in near_match(500)) {
        prop_assert_eq!(matches(&pattern, &text), oracle(&pattern, &text));
    }
}

#[test]
fn a_pattern_matches_the_whole_text_by_scalar_value() {
    for (pattern, text, expected) in [
        ("a", "aa", false),
        ("a", "A", false),
        ("a*", "", true),
        ("c*a*b", "aab", true),
        ("a.c", "a\nc", true),
        (".", "😀", true),
        (".", "e\u{301}", false),
        ("ab.*ba", "aba", false),
        (".*ab.*ba.*", "aba", false),
        ("[a]+\\?$", "[a]+\\?$", true),
    ] {
        assert_eq!(matches(pattern, text), expected, "{pattern:?} on {text:?}");
    }
}

#[test]
fn every_length_of_pattern_carries_across_words() {
    for length in 1..=MOST_CHARACTERS {
        let pattern = BodyPattern::parse(&".".repeat(length)).unwrap();
        let results = [length - 1, length, length + 1].map(|n| pattern.matches(&"é".repeat(n)));
        assert_eq!(results, [false, true, false], "{length}");
    }
    assert!(matches(&format!("{}.", "a*".repeat(249)), "b"));
}

#[test]
fn a_malformed_pattern_is_refused_with_its_cause() {
    for (pattern, cause) in
        [("", "empty"), ("*a", "starts with"), ("a**", "\"**\""), (&"é".repeat(501), "500")]
    {
        let error = BodyPattern::parse(pattern).unwrap_err();
        assert!(error.detail().contains(cause), "{error}");
    }
    assert!(BodyPattern::parse(&"é".repeat(500)).is_ok());
}
