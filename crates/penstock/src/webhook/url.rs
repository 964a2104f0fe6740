//! An endpoint's URL. Errors never repeat one whole, since it can hold a credential.

use http::Uri;
use penstock_core::api::{Error, Result};

const LONGEST: usize = 8 << 10;

#[derive(Debug)]
pub(super) struct Url {
    /// The setting that it came from.
    pub setting: &'static str,
    pub is_https: bool,
    /// The host and any port, as they were written.
    pub authority: String,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    /// The path and query.
    pub target: Uri,
}

impl Url {
    pub fn parse(setting: &'static str, text: &str) -> Result<Self> {
        let invalid = |problem: &str| Error::invalid(format!("{setting} {problem}"));
        if text.len() > LONGEST {
            return Err(invalid("is longer than 8 KiB"));
        }
        if let Some(odd) = text.chars().find(|c| !c.is_ascii_graphic() || *c == '\\') {
            return Err(invalid(&format!(
                "has {odd:?}: use percent-encoding in a path, and punycode in a name"
            )));
        }
        let uri: Uri = text.parse().map_err(|error| invalid(&format!("is not a URL: {error}")))?;
        let (is_https, authority) = match (uri.scheme_str(), uri.authority()) {
            (Some(scheme @ ("https" | "http")), Some(authority)) => (scheme == "https", authority),
            _ => return Err(invalid("must begin with https:// or http://")),
        };
        if authority.as_str().contains('@') {
            return Err(invalid("may not hold a user name or password: use webhook.headers"));
        }
        let host = authority.host();
        let port = match &authority.as_str()[host.len()..] {
            "" => Some(if is_https { 443 } else { 80 }),
            _ => authority.port_u16().filter(|port| *port != 0),
        };
        let port = port.ok_or_else(|| invalid("has a port that is not from 1 to 65535"))?;
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) if address.parse::<std::net::Ipv6Addr>().is_ok() => address,
            None if !host.is_empty() => host,
            _ => return Err(invalid("has no valid host")),
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let target = Uri::builder().path_and_query(format!("{}{query}", uri.path())).build();
        let target = target.map_err(|error| invalid(&format!("is not a URL: {error}")))?;
        let (authority, host) = (authority.to_string(), host.to_owned());
        Ok(Self { setting, is_https, authority, host, port, target })
    }
}
