//! One message's stored form: a byte of flags, the fields that they name, and the payload.

use penstock_core::api::Message;
use penstock_core::payload::JSON_TYPE;

use super::wire::{Reader, put_text, put_varint};

const JSON: u8 = 1;
const KEY: u8 = 1 << 1;
const EVENT_TYPE: u8 = 1 << 2;
const CONTENT_TYPE: u8 = 1 << 3;
const TRACEPARENT: u8 = 1 << 4;
const HEADERS: u8 = 1 << 5;
/// Not a message, but the place of one that was lost.
pub(super) const PLACEHOLDER: u8 = 1 << 7;

#[derive(Debug, Clone, Default)]
pub(crate) struct Body<'a> {
    pub is_json: bool,
    pub key: Option<&'a str>,
    pub event_type: Option<&'a str>,
    /// `None` is `application/json`.
    pub content_type: Option<&'a str>,
    pub traceparent: Option<&'a str>,
    headers: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Body<'a> {
    pub fn write(message: &Message, out: &mut Vec<u8>) {
        let flags_at = out.len();
        out.push(if message.is_json() { JSON } else { 0 });
        for (flag, text) in [
            (KEY, message.key.as_deref()),
            (EVENT_TYPE, message.event_type.as_deref()),
            (CONTENT_TYPE, Some(message.content_type()).filter(|text| *text != JSON_TYPE)),
            (TRACEPARENT, message.traceparent.as_deref().filter(|text| is_traceparent(text))),
        ] {
            if let Some(text) = text {
                out[flags_at] |= flag;
                put_text(out, text);
            }
        }
        if !message.headers.is_empty() {
            out[flags_at] |= HEADERS;
            let texts = || message.headers.iter().flat_map(|(name, value)| [name, value]);
            let varint_len = |value: usize| value.max(1).ilog2() as usize / 7 + 1;
            put_varint(
                out,
                texts().map(|text| varint_len(text.len()) + text.len()).sum::<usize>() as u64,
            );
            texts().for_each(|text| put_text(out, text));
        }
        out.extend_from_slice(message.payload());
    }

    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let flags = reader.byte()?;
        if flags == JSON {
            return Some(Self { is_json: true, payload: reader.0, ..Self::default() });
        }
        Some(Self {
            is_json: flags & JSON != 0,
            key: reader.flagged(flags & KEY, Reader::text)?,
            event_type: reader.flagged(flags & EVENT_TYPE, Reader::text)?,
            content_type: reader.flagged(flags & CONTENT_TYPE, Reader::text)?,
            traceparent: reader.flagged(flags & TRACEPARENT, Reader::text)?,
            headers: reader.flagged(flags & HEADERS, Reader::counted)?.unwrap_or_default(),
            payload: reader.0,
        })
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let mut reader = Reader(self.headers);
        std::iter::from_fn(move || Some((reader.text()?, reader.text()?)))
    }
}

/// W3C Trace Context says to start a new trace, and not to fail, when the header is malformed.
fn is_traceparent(text: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let is_set = |field: &str| field.bytes().any(|byte| byte != b'0');
    let mut fields = text.split('-');
    let fields =
        [2, 32, 16, 2].map(|width| fields.next().filter(|it| it.len() == width && is_hex(it)));
    matches!(fields, [Some(version), Some(trace), Some(parent), Some(_)]
        if text.len() == 55 && version != "ff" && is_set(trace) && is_set(parent))
}
