//! W3C Trace Context and Baggage. What is malformed is left out, and never fails a publish.

use std::borrow::Cow;

/// How much of a `tracestate`, and of a `baggage`, is stored: what W3C Baggage asks to be passed on.
pub const LIST_BYTES: usize = 8 << 10;
/// The length of the four fields that every version begins with.
const KNOWN_BYTES: usize = 55;
const TRACEPARENT_BYTES: usize = 512;

/// Whether text is a `traceparent`. One that is needs no escaping in JSON or in a header.
pub fn is_traceparent(text: &str) -> bool {
    let Some((known, rest)) = text.split_at_checked(KNOWN_BYTES) else { return false };
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_set = |field: &str| field.bytes().any(|byte| byte != b'0');
    let mut fields = known.split('-');
    let fields =
        [2, 32, 16, 2].map(|width| fields.next().filter(|it| it.len() == width && is_hex(it)));
    let [Some(version), Some(trace), Some(parent), Some(_)] = fields else { return false };
    let has_later_fields = || {
        version != "00"
            && text.len() <= TRACEPARENT_BYTES
            && rest.starts_with('-')
            && rest.bytes().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\'))
    };
    version != "ff" && is_set(trace) && is_set(parent) && (rest.is_empty() || has_later_fields())
}

/// The whole entries of a `tracestate` or a `baggage` that can be in a header of this size, if any.
pub fn entries_within(list: &str, most_bytes: usize) -> Option<Cow<'_, str>> {
    let is_plain = |text: &str| text.bytes().all(|byte| matches!(byte, b'\t' | b' '..=b'~'));
    let list = list.trim_ascii();
    if list.len() <= most_bytes && is_plain(list) {
        return (!list.is_empty()).then_some(list.into());
    }
    let mut kept = String::new();
    for entry in list.split(',').map(str::trim_ascii) {
        let comma = if kept.is_empty() { "" } else { "," };
        let fits = kept.len() + comma.len() + entry.len() <= most_bytes;
        if fits && !entry.is_empty() && is_plain(entry) {
            kept.extend([comma, entry]);
        }
    }
    (!kept.is_empty()).then_some(kept.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_version_may_have_more_fields() {
        let ids = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let long = format!("-{}", "a".repeat(500));
        for (version, rest, is_valid) in [
            ("00", "", true),
            ("00", "-more", false),
            ("cc", "", true),
            ("cc", "-what-the-future-will-be", true),
            ("cc", "0", false),
            ("cc", "-\"", false),
            ("cc", "-\r\nHost: b", false),
            ("cc", &long, false),
            ("ff", "", false),
            ("é", "", false),
        ] {
            let text = format!("{version}-{ids}{rest}");
            assert_eq!(is_traceparent(&text), is_valid, "{text}");
        }
    }

    #[test]
    fn a_list_loses_only_whole_entries() {
        for (list, kept) in [
            (" a=1, b=2 ", Some("a=1, b=2")),
            ("a=1, b=2, c=3, d=4", Some("a=1,b=2,c=3")),
            ("a=1,long=123456789,c=3", Some("a=1,c=3")),
            ("a=\n1,b=é,c=3", Some("c=3")),
            ("long=123456789", None),
            (" ", None),
        ] {
            assert_eq!(entries_within(list, 11).as_deref(), kept, "{list}");
        }
    }
}
