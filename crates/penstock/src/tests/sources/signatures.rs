//! Which requests are taken to be a provider's.

use super::*;

const BODY: &str = r#"{"n": 1}"#;

#[tokio::test]
async fn any_changed_byte_of_what_is_signed_is_refused_and_stores_nothing() {
    for provider in PROVIDERS {
        let rig = rig_with(source(provider)).await;
        let right = Request::signed(provider, SECRET, now(&rig), BODY);
        let mut wrong = vec![Request::signed(provider, OTHER_SECRET, now(&rig), BODY)];
        for at in 0..right.body.len() {
            let mut changed = right.clone();
            changed.body[at] ^= 1;
            wrong.push(changed);
        }
        let has_unsigned_headers = matches!(provider, Provider::GitHub | Provider::Shopify);
        let signed = if has_unsigned_headers { 1 } else { right.headers.len() };
        for (place, (name, value)) in right.headers[..signed].iter().enumerate() {
            for at in 0..value.len() {
                let mut changed = value.clone();
                changed.replace_range(at..=at, if &value[at..=at] == "0" { "1" } else { "0" });
                wrong.extend(
                    [changed.as_str(), &value[..at]].map(|it| right.clone().with(name, it)),
                );
            }
            let (mut missing, mut twice) = (right.clone(), right.clone());
            missing.headers.remove(place);
            twice.headers.push((name, value.clone()));
            wrong.extend([missing, twice, right.clone().with(name, "é".repeat(32))]);
        }
        for request in &wrong {
            let refusal = request.send(&rig, "in").await.map_err(|error| error.kind());
            assert_eq!(refusal, Err(ErrorKind::Unauthenticated), "{request:?}");
        }
        assert_eq!(rig.retained().await, 0);
        right.store(&rig, "in").await;
        let counts = counts(&rig, "in").await;
        assert_eq!([counts.accepted, counts.bad_signature + counts.stale], [1, wrong.len() as u64]);
    }
}

#[tokio::test]
async fn a_timestamp_may_be_five_minutes_off_either_way() {
    for provider in [Provider::Stripe, Provider::Slack, Provider::Standard] {
        let rig = rig_with(source(provider)).await;
        let at = |offset| {
            Request::signed(provider, SECRET, now(&rig).saturating_add_signed(offset), BODY)
        };
        at(-240).store(&rig, "in").await;
        at(300).store(&rig, "in").await;
        refused(at(-301).send(&rig, "in").await, ErrorKind::Unauthenticated, "behind");
        refused(at(360).send(&rig, "in").await, ErrorKind::Unauthenticated, "ahead of");
        assert_eq!(counts(&rig, "in").await.stale, 2);
    }
}

#[tokio::test]
async fn any_signature_in_a_list_may_match_any_secret() {
    let lists =
        [(Provider::Stripe, "v0=1,v1=00,", ",v1=zz"), (Provider::Standard, "v1a,x ", " v1,")];
    for (provider, before, after) in lists {
        let rig = rig_with(SourceSettings::new("t", provider, [SECRET, OTHER_SECRET])).await;
        for secret in [SECRET, OTHER_SECRET] {
            let mut request = Request::signed(provider, secret, now(&rig), BODY);
            request.headers[0].1 = format!("{before}{}{after}", request.headers[0].1);
            request.store(&rig, "in").await;
        }
    }
}

#[tokio::test]
async fn stripes_header_must_have_one_time() {
    let rig = rig_with(source(Provider::Stripe)).await;
    let mut request = Request::signed(Provider::Stripe, SECRET, now(&rig), BODY);
    request.headers[0].1 += ",t=1";
    refused(request.send(&rig, "in").await, ErrorKind::Unauthenticated, "one t");
}

#[tokio::test]
async fn a_standard_signature_fits_only_one_id_time_and_body() {
    let rig = rig_with(source(Provider::Standard)).await;
    let time = now(&rig);
    // The same bytes are signed as `e1`, and as the id `e1.TIME.x` with the shorter body.
    let long_body = Request::signed(Provider::Standard, SECRET, time, format!("x.{time}.{BODY}"));
    let mut long_id = long_body.clone().with("webhook-id", format!("e1.{time}.x"));
    long_id.body = BODY.into();
    refused(long_id.send(&rig, "in").await, ErrorKind::Unauthenticated, "hold a dot");
    refused(long_body.send(&rig, "in").await, ErrorKind::Unauthenticated, "ambiguous");
    for body in [format!(r#"{{"v":"1.{time}.2"}}"#), "1.2.3".into(), time.to_string()] {
        Request::signed(Provider::Standard, SECRET, time, body).store(&rig, "in").await;
    }
}

#[tokio::test]
async fn shopifys_headers_may_lack_their_prefix() {
    let rig = rig_with(source(Provider::Shopify)).await;
    let request = Request::signed(Provider::Shopify, SECRET, 0, BODY);
    let mut request = request.with("x-shopify-shop-domain", "a.example");
    request.headers.iter_mut().for_each(|(name, _)| *name = &name[2..]);
    request.store(&rig, "in").await;
    let message = serde_json::to_value(&*rig.one("s").await).unwrap();
    assert_eq!(message["event_type"], "paid");
    assert_eq!(message["headers"]["source-event-id"], "e1");
    assert_eq!(message["headers"]["shopify-shop-domain"], "a.example");
}
