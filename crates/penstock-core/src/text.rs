//! Text as editors save it: on Windows, it often begins with a byte-order mark.

/// What a byte-order mark decodes to.
pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// The text of a UTF-8 file, less its mark. Bytes that are not UTF-8 become U+FFFD.
#[cfg(feature = "bus")]
pub fn decode(file: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode_with_bom_removal(file).0
}

/// Trims a value that a caller or a shell may have read from a file, mark and all.
pub fn trim(value: &str) -> &str {
    value.trim_start_matches(BYTE_ORDER_MARK).trim()
}
