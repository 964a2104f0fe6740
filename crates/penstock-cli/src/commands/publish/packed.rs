//! Input that is not text: gzip is inflated, and other common exports are named.

use std::io::{BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use crate::failure::{Failure, Outcome};

const GZIP: &[u8] = b"\x1f\x8b";
const EXPORT: &str = "export its rows as JSON Lines";
const EXTRACT: &str = "extract the JSON files in it, and publish those";

/// The input, inflated if it is gzip.
pub fn unpacked<'a>(input: impl Read + 'a) -> Outcome<Box<dyn Read + 'a>> {
    let mut input = BufReader::new(input);
    let head = checked_head(&mut input)?;
    // A pipe's first read may have one byte, and no text begins with that one.
    if !head.starts_with(GZIP) && head != &GZIP[..1] {
        return Ok(Box::new(input));
    }
    let mut inflated = BufReader::new(Inflated(MultiGzDecoder::new(input)));
    checked_head(&mut inflated)?;
    Ok(Box::new(inflated))
}

/// What the first read gives, unless it is a format that is not read. Waiting for more would hold up
/// the first line of a pipe.
fn checked_head(input: &mut impl BufRead) -> Outcome<&[u8]> {
    let head = input.fill_buf().map_err(Failure::new)?;
    match format_of(head) {
        Some((format, advice)) => {
            Err(Failure::new(format!("it is {format}, not JSON")).hint(advice))
        }
        None => Ok(head),
    }
}

/// Each test goes past the letters that a line's key could begin with too.
fn format_of(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let has = |at: usize, bytes: &[u8]| head.get(at..).is_some_and(|it| it.starts_with(bytes));
    Some(match head {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", "pipe it in through zstd -dc"),
        [0x04, 0x22, 0x4d, 0x18, ..] => ("compressed with lz4", "pipe it in through lz4 -dc"),
        _ if has(0, b"\xfd7zXZ\0") => ("compressed with xz", "pipe it in through xz -dc"),
        _ if has(0, b"BZh") && has(4, b"1AY&SY") => {
            ("compressed with bzip2", "pipe it in through bzip2 -dc")
        }
        _ if has(0, b"PK\x03\x04") => ("a zip archive or a spreadsheet", EXTRACT),
        _ if has(257, b"ustar\0") || has(257, b"ustar  \0") => ("a tar archive", EXTRACT),
        _ if has(0, b"PAR1\x15") => ("a Parquet file", EXPORT),
        _ if has(0, b"ARROW1\0\0") => ("an Arrow file", EXPORT),
        _ if has(0, b"Obj\x01") => ("an Avro file", EXPORT),
        _ if has(0, b"PGDMP\x01") => ("a pg_dump archive", EXPORT),
        _ if has(0, b"SQLite format 3\0") => ("an SQLite database", EXPORT),
        _ => return None,
    })
}

/// Says in its errors that they are gzip's.
struct Inflated<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Inflated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            std::io::Error::new(error.kind(), format!("the gzip data cannot be read: {error}"))
        })
    }
}
