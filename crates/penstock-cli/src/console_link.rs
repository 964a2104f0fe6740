//! The address of the web console, as `serve` and `demo` print it.

use std::net::SocketAddr;

use penstock_core::text;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');

/// The console's URL for a browser on this machine.
pub fn plain(address: SocketAddr, tls: bool) -> String {
    let (ip, port) = (address.ip(), address.port());
    match tls {
        // A certificate is likelier to have the name than the address.
        true if ip.is_loopback() || ip.is_unspecified() => format!("https://localhost:{port}/"),
        true => format!("https://{address}/"),
        false if ip.is_unspecified() => format!("http://localhost:{port}/"),
        false => format!("http://{address}/"),
    }
}

/// A link that signs in. The token is in the fragment, which a browser never sends.
pub fn signing_in(address: SocketAddr, tls: bool, token: &str) -> String {
    let token = text::trim(token);
    format!("{}#token={}", plain(address, tls), utf8_percent_encode(token, ESCAPED))
}

#[cfg(test)]
mod tests {
    use super::signing_in;

    #[test]
    fn a_link_can_be_opened_whatever_the_address_and_the_token() {
        let link = |address: &str, tls, token| signing_in(address.parse().unwrap(), tls, token);
        assert_eq!(link("[::1]:7", false, "pst_a-b\n"), "http://[::1]:7/#token=pst_a-b");
        assert_eq!(link("0.0.0.0:7", false, "a+%#."), "http://localhost:7/#token=a%2B%25%23%2E");
        assert_eq!(link("[::1]:7", false, "\u{feff}a\r\n"), "http://[::1]:7/#token=a");
        assert_eq!(link("127.0.0.1:7", true, "a"), "https://localhost:7/#token=a");
    }
}
