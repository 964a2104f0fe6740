//! A window onto a stream of UTF-8 or UTF-16 text, which knows its line.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_8, UTF_16BE, UTF_16LE};

use crate::failure::{Failure, Outcome};

const READ_BYTES: usize = 256 << 10;

/// A place in the text. A line ends with LF, CRLF or CR.
#[derive(Clone, Copy)]
pub struct Position {
    /// From 1.
    pub line: u64,
    /// In characters, from 1.
    pub column: u64,
    after_return: bool,
}

impl Position {
    /// The place that follows `text`, which begins here.
    pub fn after(mut self, mut text: &str) -> Self {
        while let Some(at) = memchr::memchr2(b'\r', b'\n', text.as_bytes()) {
            let is_return = text.as_bytes()[at] == b'\r';
            let completes_crlf = !is_return && at == 0 && self.after_return;
            let line = self.line + u64::from(!completes_crlf);
            self = Self { line, column: 1, after_return: is_return };
            text = &text[at + 1..];
        }
        self.column += text.chars().count() as u64;
        self.after_return &= text.is_empty();
        self
    }
}

pub struct Text<R> {
    source: R,
    bytes: Vec<u8>,
    /// Chosen when the first bytes arrive.
    decoder: Option<Decoder>,
    decoded: String,
    /// How much of `decoded` has been consumed.
    consumed: usize,
    position: Position,
    /// Why there is no more: an error is raised only once the text before it has been used.
    end: Option<End>,
}

enum End {
    Complete,
    Malformed(&'static str),
    Unreadable(io::Error),
}

impl<R: Read> Text<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            bytes: vec![0; READ_BYTES],
            decoder: None,
            decoded: String::new(),
            consumed: 0,
            position: Position { line: 1, column: 1, after_return: false },
            end: None,
        }
    }

    /// The text that has been read and not consumed.
    pub fn window(&self) -> &str {
        &self.decoded[self.consumed..]
    }

    /// Where the window begins.
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn consume(&mut self, bytes: usize) {
        self.position = self.position.after(&self.window()[..bytes]);
        self.consumed += bytes;
    }

    /// Waits for more text and adds it to the window. False means that the text has ended.
    pub fn fill(&mut self) -> Outcome<bool> {
        self.decoded.drain(..self.consumed);
        self.consumed = 0;
        let before = self.decoded.len();
        while self.decoded.len() == before {
            match &self.end {
                None => {
                    self.end =
                        self.decode_more().unwrap_or_else(|error| Some(End::Unreadable(error)))
                }
                Some(End::Complete) => return Ok(false),
                Some(End::Unreadable(error)) => return Err(Failure::new(error)),
                Some(End::Malformed(encoding)) => {
                    let Position { line, column, .. } = self.position.after(self.window());
                    let problem = format!("the bytes at column {column} are not valid {encoding}");
                    return Err(Failure::new(problem).on_line(line).hint("save the file as UTF-8"));
                }
            }
        }
        Ok(true)
    }

    fn decode_more(&mut self) -> io::Result<Option<End>> {
        let mut count = self.read_at(0)?;
        if count == 1 && self.decoder.is_none() {
            count += self.read_at(1)?;
        }
        let (bytes, is_last) = (&self.bytes[..count], count == 0);
        // JSON begins with ASCII, so a zero byte gives away UTF-16 that has no byte-order mark.
        let decoder = self.decoder.get_or_insert_with(|| match bytes {
            [0, _, ..] => UTF_16BE.new_decoder(),
            [_, 0, ..] => UTF_16LE.new_decoder(),
            _ => UTF_8.new_decoder(),
        });
        let room = decoder.max_utf8_buffer_length_without_replacement(count);
        self.decoded.reserve(room.ok_or(io::ErrorKind::OutOfMemory)?);
        let (result, _) =
            decoder.decode_to_string_without_replacement(bytes, &mut self.decoded, is_last);
        Ok(match result {
            DecoderResult::InputEmpty => is_last.then_some(End::Complete),
            DecoderResult::Malformed(..) => Some(End::Malformed(decoder.encoding().name())),
            DecoderResult::OutputFull => return Err(io::ErrorKind::OutOfMemory.into()),
        })
    }

    fn read_at(&mut self, offset: usize) -> io::Result<usize> {
        loop {
            match self.source.read(&mut self.bytes[offset..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}
