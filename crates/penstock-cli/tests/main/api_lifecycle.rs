//! Starting and stopping the server, and clients that go away.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::PermissionsExt;

use penstock_client::Client;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Process, Server, TOKEN, eventually, listening, penstock};

/// Returns once the server is in a long poll, which shows when the ack in that request is applied.
async fn open_long_poll(server: &Server) -> TcpStream {
    server.send("POST /v1/topics/t/messages", json!("first")).await.is(200);
    let body = json!({"wait": "60s", "ack": [server.pull_one().await["receipt"]]}).to_string();
    let mut stream = TcpStream::connect(&server.address).unwrap();
    let head = format!("authorization: Bearer {TOKEN}\r\ncontent-length: {}", body.len());
    write!(stream, "POST /v1/subscriptions/s/pull HTTP/1.1\r\nhost: x\r\n{head}\r\n\r\n{body}")
        .unwrap();
    eventually("the poll is open", async || server.stats("s").await["processed"] == 1).await;
    stream
}

#[tokio::test]
async fn nothing_is_leased_to_a_client_that_hung_up_in_a_long_poll() {
    let server = Server::with_t().await;
    let mut stream = open_long_poll(&server).await;
    // To the server this is a hang-up, and here it shows when the server has noticed.
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(stream.read(&mut [0; 1]).unwrap(), 0);

    server.send("POST /v1/topics/t/messages", json!("second")).await.is(200);
    assert_eq!(server.stats("s").await["in_flight"], 0);
    let message = server.pull_one().await;
    assert_eq!((&message["payload"], &message["attempt"]), (&json!("second"), &json!(1)));
}

#[tokio::test]
async fn sigterm_answers_an_open_long_poll_and_keeps_its_ack() {
    let mut server = Server::start();
    server.create_t().await;
    let (mut poll, _idle) =
        (open_long_poll(&server).await, TcpStream::connect(&server.address).unwrap());
    let ended = server.terminate().succeeded();
    assert!(!ended.stderr.contains("still in progress"), "{ended:?}");
    let mut reply = String::new();
    poll.read_to_string(&mut reply).unwrap();
    assert!(
        reply.starts_with("HTTP/1.1 200") && reply.ends_with(r#"{"messages":[],"stale":[]}"#),
        "{reply}"
    );

    server.restart();
    let stats = server.stats("s").await;
    assert_eq!((&stats["processed"], &stats["backlog"]), (&json!(1), &json!(0)));
}

#[tokio::test]
async fn the_first_start_writes_a_private_admin_token_and_later_ones_keep_it() {
    let folder = TempDir::new().unwrap();
    let (file, mut tokens) = (folder.path().join("penstock-data/admin.token"), Vec::new());
    for _ in 0..2 {
        let mut serve = penstock(folder.path(), &["serve", "--listen", "127.0.0.1:0"]);
        let (process, url) = listening(Process::spawn(&mut serve)).unwrap();
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        let token = fs::read_to_string(&file).unwrap().trim().to_owned();
        let client = Client::builder(&url).token(&token).build().unwrap();
        client.create_topic(&format!("t{}", tokens.len()), &Default::default()).await.unwrap();
        assert!(!(process.stdout() + &process.stderr()).contains(&token));
        tokens.push(token);
    }
    assert_eq!(tokens[0], tokens[1]);
}

#[tokio::test]
async fn a_token_that_notepad_saved_is_read_without_its_byte_order_mark() {
    let folder = TempDir::new().unwrap();
    let saved = "\u{feff}chosen-token\r\n";
    fs::create_dir(folder.path().join("penstock-data")).unwrap();
    fs::write(folder.path().join("penstock-data/admin.token"), saved).unwrap();
    let from_file = penstock(folder.path(), &["serve", "--listen", "127.0.0.1:0"]);
    let mut from_variable =
        penstock(folder.path(), &["serve", "--memory", "--listen", "127.0.0.1:0"]);
    from_variable.env("PENSTOCK_ADMIN_TOKEN", saved);
    for mut serve in [from_file, from_variable] {
        let (_process, url) = listening(Process::spawn(&mut serve)).unwrap();
        let client = Client::builder(&url).token("chosen-token").build().unwrap();
        client.create_topic("orders", &Default::default()).await.unwrap();
        // A command finds the file by itself.
        let mut list = penstock(folder.path(), &["topic", "list", "--url", &url]);
        assert!(Process::spawn(&mut list).finish().succeeded().stdout.contains("orders"));
    }
}

#[test]
fn a_given_token_is_not_written_and_a_second_server_is_refused_the_folder() {
    let server = Server::start();
    server
        .cli(&["serve", "--listen", "127.0.0.1:0", "--data", "data"])
        .failed(1, &["another process"]);
    assert!(!server.path("data/admin.token").exists());
}
