//! A server that records each request and answers as a test's script says.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock_client::{Client, Message};
use serde_json::json;
use serde_json::value::RawValue;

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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        std::thread::spawn(move || {
            let mut unanswered = Vec::new();
            for (number, stream) in listener.incoming().enumerate() {
                let mut stream = stream.unwrap();
                let request = read_request(&stream);
                let answer = script(number, &request);
                log.lock().unwrap().push(request);
                match answer {
                    Answer::Reply { status, header, body } => {
                        let head = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{header}");
                        write!(stream, "{head}content-length: {}\r\n\r\n{body}", body.len())
                            .unwrap();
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

fn read_request(stream: &TcpStream) -> Seen {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).unwrap() > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = String::new();
    reader.take(length.map_or(0, |text| text.parse().unwrap())).read_to_string(&mut body).unwrap();
    Seen { at: Instant::now(), head, body }
}

pub fn numbered(count: usize) -> Vec<Message> {
    (0..count).map(|n| Message::json(&n).unwrap()).collect()
}
