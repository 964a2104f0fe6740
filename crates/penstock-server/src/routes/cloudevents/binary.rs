//! Binary mode: attributes in headers, and data as the body.

use axum::http::HeaderMap;
use bytes::Bytes;
use penstock::{Message, Result};
use penstock_core::payload::JSON_TYPE;
use percent_encoding::percent_decode_str;

use super::event::{Event, OPAQUE_TYPE, PREFIX, bad_attribute};
use crate::request::stated_type;

pub(super) fn read(headers: &HeaderMap, body: Bytes) -> Result<Event> {
    let mut event = Event::default();
    for (name, value) in headers {
        if let Some(name) = name.as_str().strip_prefix(PREFIX) {
            let undecodable = || bad_attribute(name, "is not UTF-8 once percent-decoded");
            event.set(name, decode(value.as_bytes()).ok_or_else(undecodable)?)?;
        }
    }
    // The binding forbids `ce-datacontenttype`, but some senders have it, or have both.
    if let Some(stated) = stated_type(headers)?
        && event.get("datacontenttype") != Some(stated)
    {
        event.set("datacontenttype", stated.to_owned())?;
    }
    event.data = match event.get("datacontenttype") {
        _ if body.is_empty() => None,
        Some(content_type) => Some(Message::event_data(body, content_type)?),
        // Senders leave it out both for JSON and for bytes.
        None => Some(
            Message::bytes(body.clone(), JSON_TYPE)
                .or_else(|_| Message::bytes(body, OPAQUE_TYPE))?,
        ),
    };
    Ok(event)
}

/// The binding asks for percent-encoding, but many senders write a value as it is. A `%` that begins
/// no escape gives such a sender away.
fn decode(value: &[u8]) -> Option<String> {
    // What is not UTF-8 is Latin-1, in which Python's and Node's clients write headers.
    let text = String::from_utf8(value.to_vec());
    let text = text.unwrap_or_else(|_| value.iter().copied().map(char::from).collect());
    let text = unquoted(&text).unwrap_or(text);
    let is_escape = |rest: &str| {
        rest.as_bytes().get(..2).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    if !text.split('%').skip(1).all(is_escape) {
        return Some(text);
    }
    percent_decode_str(&text).decode_utf8().ok().map(Into::into)
}

/// The content of an HTTP quoted string, if the whole text is one.
fn unquoted(text: &str) -> Option<String> {
    let mut rest = text.strip_prefix('"')?.chars();
    let mut content = String::new();
    loop {
        match rest.next()? {
            '"' => return rest.as_str().is_empty().then_some(content),
            '\\' => content.push(rest.next()?),
            other => content.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_header_is_decoded_once_and_only_if_it_was_encoded() {
        for (sent, meant) in [
            ("Euro%20%e2%82%ac %F0%9F%98%80", "Euro € 😀"),
            ("%2541", "%41"),
            ("100% of a%20b", "100% of a%20b"),
            ("a+b", "a+b"),
            (r#""a \"b\" %25""#, r#"a "b" %"#),
            (r#""a" or "b""#, r#""a" or "b""#),
            ("%22a%22", r#""a""#),
        ] {
            assert_eq!(decode(sent.as_bytes()).as_deref(), Some(meant));
        }
        assert_eq!(decode(b"caf\xe9").as_deref(), Some("café"));
        assert_eq!(decode(b"%C0%A0"), None);
    }
}
