//! A proxy on loopback in front of a server, which treats each request as a test's rule says.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::harness::{Server, TOKEN};

#[derive(Clone, Copy)]
pub enum Treat {
    Pass,
    /// Answers with this status, as a proxy does.
    Refuse(u16),
    /// Answers with this status and code, as the bus does.
    Problem(u16, &'static str),
    /// Passes the request on, and answers 502.
    LoseReply,
    /// Passes the request on, and moves the reply's date and lease expiries on by 400 years, which
    /// keeps the day of the week.
    ClockAhead,
    /// Neither passes the request on nor answers.
    Hang,
}

type Rule = Box<dyn FnMut(&str, &[u8]) -> Treat + Send>;

pub struct Proxy {
    pub url: String,
    rule: Arc<Mutex<Rule>>,
}

impl Proxy {
    pub async fn start(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_, _| Treat::Pass)));
        let (shared, target) = (Arc::clone(&rule), server.url.clone());
        let routes = axum::Router::new().fallback(move |request| answer(request, shared, target));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, rule }
    }

    /// The rule is given each request's path and body.
    pub fn treat(&self, rule: impl FnMut(&str, &[u8]) -> Treat + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    pub fn client(&self) -> penstock_client::Client {
        penstock_client::Client::builder(&self.url).token(TOKEN).build().unwrap()
    }
}

async fn answer(request: Request, rule: Arc<Mutex<Rule>>, target: String) -> Response {
    let refusal = |status| (StatusCode::from_u16(status).unwrap(), "the proxy says no");
    let (mut head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return refusal(400).into_response() };
    let treat = rule.lock()(head.uri.path(), &body);
    match treat {
        Treat::Refuse(status) => return refusal(status).into_response(),
        Treat::Problem(status, code) => {
            let problem = serde_json::json!({"code": code, "detail": "the bus says no"});
            return (refusal(status).0, problem.to_string()).into_response();
        }
        Treat::Hang => std::future::pending().await,
        Treat::Pass | Treat::LoseReply | Treat::ClockAhead => {}
    }
    head.uri = format!("{target}{}", head.uri).parse().unwrap();
    let pool = Client::builder(TokioExecutor::new()).build_http();
    match (treat, pool.request(Request::from_parts(head, Body::from(body))).await) {
        (Treat::Pass, Ok(reply)) => reply.into_response(),
        (Treat::ClockAhead, Ok(reply)) => {
            let (mut head, body) = reply.into_parts();
            let mut date = head.headers["date"].to_str().unwrap().to_owned();
            date.replace_range(12..14, "24");
            head.headers.insert("date", date.parse().unwrap());
            let (old, new) = (r#""lease_expires_at":"20"#, r#""lease_expires_at":"24"#);
            let body = to_bytes(Body::new(body), usize::MAX).await.unwrap();
            Response::from_parts(head, String::from_utf8_lossy(&body).replace(old, new).into())
        }
        _ => refusal(502).into_response(),
    }
}
