//! How a request's body is coded. A coding that is not undone would be stored as the payload.

use axum::body::HttpBody;
use axum::extract::Request;
use axum::http::{HeaderName, header};
use penstock::{Error, Result};
use penstock_core::limits::quote;

/// Hyper undoes a last `chunked`, and passes over whatever is named before it.
pub(crate) fn check_transfer_coding(request: &Request) -> Result<()> {
    match codings(request, header::TRANSFER_ENCODING).as_str() {
        "" | "chunked" => Ok(()),
        other => Err(Error::invalid(format!(
            "Transfer-Encoding {} is not taken: use only chunked, and Content-Encoding for gzip",
            quote(other)
        ))),
    }
}

/// Whether the body is gzip. Any other content coding is an error.
pub(crate) fn is_gzip(request: &Request) -> Result<bool> {
    if request.body().is_end_stream() {
        return Ok(false);
    }
    match codings(request, header::CONTENT_ENCODING).as_str() {
        "" => Ok(false),
        "gzip" | "x-gzip" => Ok(true),
        other => Err(Error::invalid(format!(
            "Content-Encoding {} is not taken: send the body as gzip, or uncompressed",
            quote(other)
        ))),
    }
}

/// The codings in all lines of a header that change anything, in lower case.
fn codings(request: &Request, name: HeaderName) -> String {
    let mut found = Vec::new();
    for line in request.headers().get_all(name) {
        let line = String::from_utf8_lossy(line.as_bytes()).to_ascii_lowercase();
        // Some clients name a character set here.
        let is_coding = |name: &&str| !["", "identity", "utf-8"].contains(name);
        found.extend(line.split(',').map(str::trim).filter(is_coding).map(str::to_owned));
    }
    found.join(", ")
}
