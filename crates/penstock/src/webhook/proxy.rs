//! An egress proxy: a tunnel for `https`, and a forwarded request for `http`.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderValue, Request};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use penstock_core::api::{Error, Result};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tokio_util::task::AbortOnDropHandle;

use super::resolver::Name;
use super::url::Url;

const SETTING: &str = "--webhook-proxy";

pub(super) struct Proxy {
    pub name: Name,
    pub authorization: Option<HeaderValue>,
}

impl Proxy {
    /// Errors never repeat the URL, since it can hold a password.
    pub fn parse(text: &str) -> Result<Self> {
        let scheme =
            text.trim().split_once("://").filter(|(it, _)| it.eq_ignore_ascii_case("http"));
        let Some((_, rest)) = scheme else {
            return Err(Error::invalid(format!("{SETTING} must begin with http://")));
        };
        let (user, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let url = Url::parse(SETTING, &format!("http://{rest}"))?;
        if url.target != "/" {
            return Err(Error::invalid(format!("{SETTING} must have no path")));
        }
        Ok(Self { name: Name::new(&url.host, url.port), authorization: user.map(basic) })
    }

    /// Has the proxy join a connection to an endpoint.
    pub async fn tunnel(&self, stream: TcpStream, to: &Url) -> Result<TcpStream, String> {
        let is_v6 = to.host.contains(':');
        let place = if is_v6 {
            format!("[{}]:{}", to.host, to.port)
        } else {
            format!("{}:{}", to.host, to.port)
        };
        let mut request = Request::connect(&place).header(HOST, &place);
        if let Some(authorization) = &self.authorization {
            request = request.header(PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(|error| error.to_string())?;
        let failed = |error| format!("the proxy failed: {error}");
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
        let (mut sender, driver) = handshake.map_err(failed)?;
        let _task = AbortOnDropHandle::new(tokio::spawn(driver.with_upgrades()));
        let reply = sender.send_request(request).await.map_err(failed)?;
        if !reply.status().is_success() {
            return Err(format!("the proxy answered {}", reply.status()));
        }
        let upgraded = hyper::upgrade::on(reply).await.map_err(failed)?;
        let parts = upgraded.downcast::<TokioIo<TcpStream>>().ok();
        // In TLS the client speaks first.
        let parts = parts.filter(|parts| parts.read_buf.is_empty());
        Ok(parts.ok_or("the proxy sent more than its reply")?.io.into_inner())
    }
}

fn basic(user_and_password: &str) -> HeaderValue {
    let mut bytes = Vec::from_iter(percent_decode_str(user_and_password));
    bytes.extend((!user_and_password.contains(':')).then_some(b':'));
    let text = format!("Basic {}", BASE64_STANDARD.encode(bytes));
    let mut value = HeaderValue::try_from(text).expect("base64 is visible ASCII");
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_url_may_hold_a_password_which_no_error_repeats() {
        let proxy = Proxy::parse(" HTTP://me:p%40ss@[::1]:3128/ ").unwrap();
        assert_eq!(proxy.authorization.unwrap(), "Basic bWU6cEBzcw==");
        for text in [
            "me:hunter2@proxy",
            "https://me:hunter2@proxy",
            "http://me:hunter2@proxy/a",
            "http://me:hunter2@",
        ] {
            let error = Proxy::parse(text).err().unwrap().to_string();
            assert!(error.starts_with(SETTING) && !error.contains("hunter2"), "{error}");
        }
    }
}
