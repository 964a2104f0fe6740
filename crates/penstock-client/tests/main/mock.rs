//! A server that records each request and answers as a test's script says. It runs on the test's
//! own thread, so that it keeps pace with Tokio's clock when a test has paused that.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock_client::{Client, Message};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};

#[derive(Clone)]
pub struct Seen {
    pub at: Instant,
    /// The request line and the headers.
    pub head: String,
    pub body: String,
}

impl Seen {
    /// The text of each message of a batch.
    pub fn messages(&self) -> Vec<&RawValue> {
        #[derive(serde::Deserialize)]
        struct Batch<'a> {
            #[serde(borrow)]
            messages: Vec<&'a RawValue>,
        }
        serde_json::from_str::<Batch>(&self.body).unwrap().messages
    }
}

pub enum Answer {
    Reply { status: u16, header: String, body: String },
    HangUp,
    Silence,
}

impl Answer {
    pub fn ok(body: impl ToString) -> Self {
        Self::Reply { status: 200, header: String::new(), body: body.to_string() }
    }

    pub fn problem(status: u16, code: &str, detail: &str) -> Self {
        let body = json!({"status": status, "code": code, "detail": detail}).to_string();
        Self::Reply { status, header: String::new(), body }
    }

    pub fn overloaded(retry_after: &str) -> Self {
        let body = json!({"code": "overloaded", "detail": "no room"}).to_string();
        Self::Reply { status: 429, header: format!("retry-after: {retry_after}\r\n"), body }
    }

    pub fn confirm(batch: &Seen) -> Self {
        let result = r#"{"id":"m","partition":0,"sequence":0,"duplicate":false}"#;
        Self::ok(format!(r#"{{"results":[{}]}}"#, vec![result; batch.messages().len()].join(",")))
    }
}

pub struct Mock {
    pub client: Client,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// `script` is given each request and its number, from 0.
    pub fn start(script: impl Fn(usize, &Seen) -> Answer + Send + 'static) -> Self {
        Self::slow(Duration::ZERO, script)
    }

    /// The same, but it takes `delay` over each request.
    pub fn slow(delay: Duration, script: impl Fn(usize, &Seen) -> Answer + Send + 'static) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        tokio::spawn(keep_jumps_short());
        tokio::spawn(async move {
            let mut unanswered = Vec::new();
            for number in 0.. {
                let (mut stream, _) = listener.accept().await.unwrap();
                let request = read_request(&mut stream).await;
                let answer = script(number, &request);
                log.lock().unwrap().push(request);
                sleep(delay).await;
                match answer {
                    Answer::Reply { status, header, body } => {
                        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{header}");
                        let reply = format!("{head}content-length: {}\r\n\r\n{body}", body.len());
                        stream.write_all(reply.as_bytes()).await.unwrap();
                    }
                    Answer::HangUp => {}
                    Answer::Silence => unanswered.push(stream),
                }
            }
        });
        Self { client: Client::builder(url).token("secret").build().unwrap(), seen }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

/// A paused clock jumps to the next timer whenever every task is idle, even if bytes are on their
/// way. Without a nearer timer, that would be the client's timeout.
async fn keep_jumps_short() {
    loop {
        sleep(Duration::from_millis(1)).await;
    }
}

async fn read_request(stream: &mut TcpStream) -> Seen {
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while reader.read_line(&mut head).await.unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |text| text.parse().unwrap());
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body).await.unwrap();
    Seen { at: Instant::now(), head, body }
}

pub fn numbered(count: usize) -> Vec<Message> {
    (0..count).map(|n| Message::json(&n).unwrap()).collect()
}
