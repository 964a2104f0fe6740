//! 1,000 subscribers with 100 prerequisites each, 500-character patterns, 10,000 characters of text.

use std::hint::black_box;
use std::time::Duration;

use penstock_core::local::{DeliveryQueue, FnSubscriber, Outcome};

use crate::timed;

const SUBSCRIBERS: usize = 1000;
const PREREQUISITES: usize = 100;
const PATTERN_CHARACTERS: usize = 500;
const TEXT_CHARACTERS: usize = 10_000;
/// The subscribers are timed in this many parts, by turns with a whole publish, so that other work
/// on the machine falls on both sides alike.
const ROUNDS: usize = 5;

struct Case {
    name: &'static str,
    text: String,
    patterns: Vec<String>,
}

impl Case {
    /// Random text over an alphabet, and for each subscriber a pattern made from a slice of it.
    fn new(name: &'static str, alphabet: &[char], pattern: impl Fn(&[char]) -> String) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let text: Vec<_> =
            (0..TEXT_CHARACTERS).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
        let slices = text.windows(PATTERN_CHARACTERS).rev().take(SUBSCRIBERS);
        let patterns: Vec<_> = slices.map(pattern).collect();
        assert!(patterns.iter().all(|pattern| pattern.chars().count() == PATTERN_CHARACTERS));
        Self { name, text: text.iter().collect(), patterns }
    }
}

/// All but the first keep the automaton alive and undecided, with every literal present, until the
/// text's last character.
fn cases() -> Vec<Case> {
    let ascii: Vec<char> = ('a'..='z').collect();
    let chinese: Vec<char> = ('\u{4e00}'..).take(600).collect();
    let mixed: Vec<char> =
        ('a'..='z').chain('а'..='я').chain(('一'..).take(30)).chain(('😀'..).take(30)).collect();
    let literal = |slice: &[char]| format!(".*{}.*", String::from_iter(&slice[..496]));
    let dotted = |slice: &[char]| {
        let body =
            slice[..497].iter().enumerate().map(|(at, c)| if at % 8 == 0 { '.' } else { *c });
        format!(".*{}.", String::from_iter(body))
    };
    let starred = |slice: &[char]| {
        format!(".*{}..", slice[..248].iter().flat_map(|c| [*c, '*']).collect::<String>())
    };
    vec![
        Case::new("`.*literal.*`, found near the end", &ascii, literal),
        Case::new("Every character starred, two letters", &['a', 'b'], starred),
        Case::new("Every character starred, four scripts", &mixed, starred),
        Case::new("Literals and dots, one letter", &['a'], dotted),
        Case::new("Literals and dots, two letters", &['a', 'b'], dotted),
        Case::new("Literals and dots, 600 Chinese characters", &chinese, dotted),
        Case::new("Literals and dots, four scripts", &mixed, dotted),
    ]
}

/// The usual dynamic programme: a cell says whether a prefix of the text matches a prefix of the
/// pattern. It keeps two rows and is given decoded characters, which both favour it.
fn textbook(pattern: &[char], text: &[char]) -> bool {
    let mut above = vec![false; pattern.len() + 1];
    let mut row = above.clone();
    above[0] = true;
    for j in 2..=pattern.len() {
        above[j] = pattern[j - 1] == '*' && above[j - 2];
    }
    for &character in text {
        let fits = |wanted| wanted == '.' || wanted == character;
        row[0] = false;
        for j in 1..=pattern.len() {
            row[j] = match pattern[j - 1] {
                '*' => row[j - 2] || (above[j] && fits(pattern[j - 2])),
                wanted => above[j - 1] && fits(wanted),
            };
        }
        std::mem::swap(&mut above, &mut row);
    }
    above[pattern.len()]
}

fn queue(patterns: &[String]) -> DeliveryQueue {
    let ids: Vec<String> = (0..patterns.len()).map(|id| id.to_string()).collect();
    let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    let mut queue = DeliveryQueue::new(1).unwrap();
    for (at, pattern) in patterns.iter().enumerate() {
        let subscriber = FnSubscriber::new(ids[at], pattern, |_| Ok(()));
        queue.add_subscriber(subscriber, &ids[at.saturating_sub(PREREQUISITES)..at]).unwrap();
    }
    queue
}

/// The mean time of a publish, and the time for the textbook to try every pattern once.
fn measure(case: &Case) -> (Duration, Duration) {
    let mut queue = queue(&case.patterns);
    let text: Vec<char> = case.text.chars().collect();
    let patterns: Vec<Vec<char>> =
        case.patterns.iter().map(|pattern| pattern.chars().collect()).collect();
    let (mut ours, mut theirs) = (Duration::ZERO, Duration::ZERO);
    for (round, part) in patterns.chunks(SUBSCRIBERS / ROUNDS).enumerate() {
        let (report, time) = timed(|| queue.publish(black_box(&case.text)).unwrap());
        ours += time / ROUNDS as u32;
        let (expected, time) = timed(|| {
            part.iter().map(|pattern| textbook(pattern, black_box(&text))).collect::<Vec<_>>()
        });
        theirs += time;
        let matched = report.iter().map(|(_, outcome)| *outcome != Outcome::NotMatched);
        assert!(
            matched.skip(round * part.len()).take(part.len()).eq(expected),
            "the matchers disagree"
        );
    }
    (ours, theirs)
}

pub fn run() {
    println!("| Patterns and text | Publish | Textbook | Ratio |\n|---|---|---|---|");
    let mut worst = f64::INFINITY;
    for case in cases() {
        let (ours, theirs) = measure(&case);
        let ratio = theirs.div_duration_f64(ours);
        println!("| {} | {ours:.1?} | {theirs:.1?} | {ratio:.0} |", case.name);
        worst = worst.min(ratio);
    }
    println!("\nWorst ratio: {worst:.0}");
}
