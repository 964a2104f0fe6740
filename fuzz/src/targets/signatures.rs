//! The signature headers of a request to a source.
//!
//! The input is lines of `name:value`, an empty line, and a body. Each `@` in a value becomes a real
//! signature, and each `#` the time that was signed, so that the fuzzer need not guess either.

use base64::prelude::{BASE64_STANDARD, Engine};
use penstock::Provider;
use ring::hmac;

use super::owned;
use crate::signature::{Claim, Headers, Refusal};

const KEY: &[u8] = b"key";
const NOW_SECONDS: u64 = 1_800_000_000;
const BODY: &str = "1800000001.{}";

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    for (provider, prefix, signed_body, is_hex) in [
        (Provider::GitHub, String::new(), BODY, true),
        (Provider::Stripe, format!("{NOW_SECONDS}."), BODY, true),
        (Provider::Shopify, String::new(), BODY, false),
        (Provider::Slack, format!("v0:{NOW_SECONDS}:"), BODY, true),
        (Provider::Standard, format!("id.{NOW_SECONDS}."), "{}", false),
    ] {
        let key = hmac::Key::new(hmac::HMAC_SHA256, KEY);
        let tag = hmac::sign(&key, format!("{prefix}{signed_body}").as_bytes());
        let hex = String::from_iter(tag.as_ref().iter().map(|byte| format!("{byte:02x}")));
        let signature = if is_hex { hex } else { BASE64_STANDARD.encode(tag) };
        let head = head.replace('@', &signature).replace('#', &NOW_SECONDS.to_string());
        let headers = Vec::from_iter(head.lines().filter_map(|line| line.split_once(':')));
        let checked = Claim::read(provider, Headers(&headers), NOW_SECONDS * 1000)
            .and_then(|claim| claim.check(&[KEY.to_vec()], body.as_bytes()).map(|()| claim));
        match checked {
            Ok(claim) => assert_eq!((claim.prefix, body), (prefix, signed_body)),
            Err(Refusal::Signature(detail) | Refusal::Stale(detail)) => {
                assert!((1..200).contains(&detail.len()), "{detail}");
            }
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    owned(&[
        "x-hub-signature-256:sha256=@\n\n1800000001.{}",
        "stripe-signature:t=#,v1=00,v1=@\n\n1800000001.{}",
        "x-shopify-hmac-sha256:@\n\n1800000001.{}",
        "x-slack-signature:v0=@\nx-slack-request-timestamp:#\n\n1800000001.{}",
        "webhook-signature:v1a,x v1,@\nwebhook-id:id\nwebhook-timestamp:#\n\n{}",
    ])
}
