//! Telling which failures have one cause.

/// How much of a reason identifies its cause.
const MASKED_CHARS: usize = 200;

/// A reason with its ids and numbers masked, so that `account 17 not found` and
/// `account 4021 not found` are one cause. An HTTP status is kept, since it is the cause.
pub fn mask(reason: &str) -> String {
    let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '@' | '+' | '.' | '=');
    let (mut masked, mut rest) = (String::new(), reason.trim());
    while let Some(first) = rest.chars().next()
        && masked.len() < 4 * MASKED_CHARS
    {
        let length = rest.find(|c| !is_word(c)).unwrap_or(rest.len());
        let word = rest[..length].trim_end_matches('.');
        let is_status = masked == "HTTP " && word.len() == 3;
        if word.is_empty() {
            masked.push(if first.is_whitespace() { ' ' } else { first });
        } else if !is_status && is_identifier(word) {
            masked.push('#');
        } else {
            masked.push_str(word);
        }
        rest = &rest[word.len().max(first.len_utf8())..];
    }
    masked.chars().take(MASKED_CHARS).collect()
}

/// Anything with a digit, an address, or a long run of hex digits that happens to be all letters.
fn is_identifier(word: &str) -> bool {
    word.contains(|c: char| c.is_numeric() || c == '@')
        || word.len() >= 8 && word.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

#[cfg(test)]
mod tests {
    use super::mask;

    #[test]
    fn ids_and_numbers_are_masked_and_words_are_not() {
        for (reason, masked) in [
            ("account 4021 not found.", "account # not found."),
            ("no order 6fa459ea-ee8a-3ca4-894e-db77e160355e", "no order #"),
            ("cus_9XbQ owes 12.50 to zoë@example.com", "# owes # to #"),
            ("HTTP 503: {\"id\": 7}", "HTTP 503: {\"id\": #}"),
            ("card declined\n", "card declined"),
            ("... 支払い失敗", "... 支払い失敗"),
        ] {
            assert_eq!(mask(reason), masked);
        }
        assert_eq!(mask(&"é".repeat(5000)).chars().count(), 200);
    }
}
