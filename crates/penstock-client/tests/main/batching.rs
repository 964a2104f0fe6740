use penstock_client::{ErrorKind, Message};

use crate::mock::{Answer, Mock, numbered};

#[tokio::test]
async fn many_messages_are_split_by_count_and_stay_in_order() {
    let mock = Mock::start(|_, seen| Answer::confirm(seen));
    assert_eq!(mock.client.publish_all("t", &numbered(20_001)).await.unwrap().len(), 20_001);
    let seen = mock.seen();
    let batches: Vec<_> = seen.iter().map(|batch| batch.messages()).collect();
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [10_000, 10_000, 1]);
    for (n, message) in batches.concat().iter().enumerate() {
        assert_eq!(message.get(), format!(r#"{{"payload":{n}}}"#));
    }
}

#[tokio::test]
async fn large_messages_are_split_by_size() {
    let mock = Mock::start(|_, seen| Answer::confirm(seen));
    let large = Message::bytes(format!("\"{}\"", "x".repeat(1_000_000)), "application/json");
    mock.client.publish_all("t", &vec![large.unwrap(); 34]).await.unwrap();
    let sizes: Vec<_> = mock.seen().iter().map(|batch| batch.body.len() / 1_000_000).collect();
    assert_eq!(sizes, [33, 1]);
}

#[tokio::test]
async fn a_refusal_midway_says_how_far_it_got_and_sends_no_more() {
    let mock = Mock::start(|number, seen| match number {
        0 => Answer::confirm(seen),
        _ => Answer::problem(422, "schema_violation", "messages[7]: not a string"),
    });
    let partly = mock.client.publish_all("t", &numbered(20_001)).await.unwrap_err();
    assert_eq!(
        (partly.published.len(), partly.refused, partly.in_doubt),
        (10_000, Some(10_007), 0)
    );
    assert_eq!((partly.error.detail(), mock.seen().len()), ("not a string", 2));
    assert_eq!(partly.error.index(), Some(10_007));
}

#[tokio::test]
async fn a_batch_that_cannot_be_atomic_is_not_sent() {
    let mock = Mock::start(|_, seen| Answer::confirm(seen));
    let error = mock.client.publish_batch("t", &numbered(10_001)).await.unwrap_err();
    assert_eq!((error.kind(), mock.seen().len()), (ErrorKind::TooLarge, 0));
}

#[tokio::test]
async fn a_reply_that_confirms_too_few_is_an_error() {
    let mock = Mock::start(|_, _| Answer::ok(r#"{"results": []}"#));
    let error = mock.client.publish("t", &numbered(1)[0]).await.unwrap_err();
    assert!(error.detail().contains("confirmed 0 of 1"), "{error}");
}

#[tokio::test]
async fn a_batch_that_a_proxy_refuses_is_halved_until_one_message_is_to_blame() {
    let mock = Mock::start(|_, seen| match seen.body.len() {
        ..200 => Answer::confirm(seen),
        _ => Answer::problem(413, "too_large", "request entity too large"),
    });
    let mut messages = numbered(50);
    assert_eq!(mock.client.publish_all("t", &messages).await.unwrap().len(), 50);
    messages[40] = Message::json(&"x".repeat(200)).unwrap();
    let partly = mock.client.publish_all("t", &messages).await.unwrap_err();
    assert_eq!((partly.published.len(), partly.refused), (40, Some(40)));
}
