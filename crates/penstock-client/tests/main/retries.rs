use std::time::Duration;

use penstock_client::{Client, DeadLetterFilter, ErrorKind, Replay, Timestamp};

use crate::mock::{Answer, Mock, numbered};

fn failing_once(failure: fn() -> Answer) -> Mock {
    Mock::start(move |number, seen| if number == 0 { failure() } else { Answer::confirm(seen) })
}

const UNSURE: [fn() -> Answer; 2] =
    [|| Answer::HangUp, || Answer::problem(503, "unavailable", "the disk failed")];

#[tokio::test]
async fn a_publish_in_doubt_is_not_sent_again_if_any_message_lacks_an_idempotency_key() {
    for failure in UNSURE {
        let mock = failing_once(failure);
        let mut messages = numbered(2);
        messages[0].idempotency_key = Some("a".into());
        let partly = mock.client.publish_all("t", &messages).await.unwrap_err();
        assert_eq!((partly.error.kind(), partly.in_doubt), (ErrorKind::Unavailable, 2));
        assert_eq!(mock.seen().len(), 1);
    }
}

#[tokio::test]
async fn a_full_disk_leaves_a_batch_in_doubt_and_a_single_message_not() {
    for (count, in_doubt) in [(3, 3), (1, 0)] {
        let mock = failing_once(|| Answer::problem(507, "disk_full", "the topic is full"));
        let partly = mock.client.publish_all("t", &numbered(count)).await.unwrap_err();
        assert_eq!((partly.error.kind(), partly.in_doubt), (ErrorKind::DiskFull, in_doubt));
        assert_eq!(mock.seen().len(), 1);
    }
}

#[tokio::test]
async fn a_publish_in_doubt_is_sent_again_unchanged_with_idempotency_keys() {
    for failure in UNSURE {
        let mock = failing_once(failure);
        mock.client.publish("t", &numbered(1).remove(0).idempotency_key("a")).await.unwrap();
        let seen = mock.seen();
        assert_eq!((seen.len(), &seen[0].body), (2, &seen[1].body));
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_is_asked_again_no_sooner_than_it_says() {
    let mock = failing_once(|| Answer::overloaded("1"));
    mock.client.publish_batch("t", &numbered(1)).await.unwrap();
    let seen = mock.seen();
    assert!(seen[1].at - seen[0].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_retry_after_beyond_the_time_allowed_ends_the_call() {
    let date = (Timestamp::now() + Duration::from_secs(3600)).strftime("%a, %d %b %Y %T GMT");
    for wait in ["3600".to_owned(), u64::MAX.to_string(), date.to_string()] {
        let mock = Mock::start(move |_, _| Answer::overloaded(&wait));
        let error = mock.client.topic("t").await.unwrap_err();
        assert_eq!((error.kind(), mock.seen().len()), (ErrorKind::Overloaded, 1));
    }
}

#[tokio::test]
async fn retries_end() {
    let mock = Mock::start(|_, _| Answer::overloaded("junk"));
    let error = mock.client.retry_for(Duration::from_millis(300)).topic("t").await.unwrap_err();
    assert_eq!(error.detail(), "no room");
    assert!(mock.seen().len() <= 4);
}

#[tokio::test]
async fn a_refusal_is_final_even_with_a_code_that_is_new() {
    for (status, code, kind) in [
        (404, "not_found", ErrorKind::NotFound),
        (507, "disk_full", ErrorKind::DiskFull),
        (400, "newly_invented", ErrorKind::InvalidArgument),
    ] {
        let mock = Mock::start(move |_, _| Answer::problem(status, code, "the cause"));
        let error = mock.client.topic("t").await.unwrap_err();
        assert_eq!((error.kind(), error.detail(), mock.seen().len()), (kind, "the cause", 1));
    }
}

#[tokio::test]
async fn a_dead_letter_action_in_doubt_is_not_repeated() {
    let mock = Mock::start(|_, _| Answer::HangUp);
    let filter = DeadLetterFilter::default().subscription("s");
    mock.client.discard_dead_letters(&filter).await.unwrap_err();
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn a_replay_in_doubt_is_not_started_again() {
    let mock = Mock::start(|_, _| Answer::HangUp);
    mock.client.start_replay(&Replay::new("s", Timestamp::UNIX_EPOCH)).await.unwrap_err();
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_action_may_outlast_the_timeout() {
    let mock = Mock::slow(Duration::from_secs(20), |_, _| Answer::ok(r#"{"count": 7}"#));
    let client = Client::builder(mock.client.url()).timeout(Duration::from_secs(10));
    let filter = DeadLetterFilter::default().cause("c");
    assert_eq!(client.build().unwrap().redirect_dead_letters(&filter, "t").await.unwrap(), 7);
}

#[tokio::test]
async fn a_delete_whose_reply_was_lost_succeeds() {
    let mock = Mock::start(|number, _| match number {
        0 => Answer::HangUp,
        _ => Answer::problem(404, "not_found", "there is no topic"),
    });
    mock.client.delete_topic("t", false).await.unwrap();
    assert_eq!(mock.client.delete_topic("t", false).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_times_out() {
    let mock = Mock::start(|_, _| Answer::Silence);
    let client = Client::builder(mock.client.url()).timeout(Duration::from_secs(10));
    let error = client.build().unwrap().publish_batch("t", &numbered(1)).await.unwrap_err();
    assert!(error.detail().contains("did not answer within 10s"), "{error}");
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_named_and_nothing_is_in_doubt() {
    // Bound and not listening, so that the port is this test's and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let client = Client::builder(&url).build().unwrap().retry_for(Duration::from_millis(100));
    let partly = client.publish_all("t", &numbered(1)).await.unwrap_err();
    assert!(partly.error.detail().starts_with(&format!("cannot reach Penstock at {url}")));
    assert_eq!(partly.in_doubt, 0);
}
