//! The guard and the signer, as pure functions. Nothing here touches the network.

use std::time::Duration;

use penstock_core::api::Rotation;

use super::{Signer, TargetGuard};
use crate::base::records::Secrets;

const PUBLIC: &str = "1.1.1.1 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2606:4700::1
    2001:4860::1 ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2002:101:101::1";
const LOOPBACK: &str = "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1";
const OTHER: &str = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.100.100.200 168.63.129.16
    169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.168.1.1 198.19.0.1
    224.0.0.1 240.0.0.1 255.255.255.255 :: fe80::1 fec0::1 fc00::1 fd00:ec2::254 ff02::1 100::1
    2001:db8::1 2001::1 ::ffff:10.0.0.1 ::ffff:169.254.169.254 ::ffff:0.0.0.0 ::10.0.0.1 ::127.0.0.1
    ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b::127.0.0.1 64:ff9b:1::1.1.1.1 2002:a00:1::1
    2002:7f00:1::1 2002:a9fe:a9fe::1";

fn guard(loopback: bool, ranges: &str) -> TargetGuard {
    let ranges: Vec<_> = ranges.split_whitespace().map(str::to_owned).collect();
    TargetGuard::new(loopback, &ranges).unwrap()
}

/// Checks the verdicts on each address: by HTTP, and by HTTPS.
#[track_caller]
fn assert_allows(guard: &TargetGuard, addresses: &str, expected: [bool; 2]) {
    for address in addresses.split_whitespace() {
        let verdicts = [false, true].map(|tls| guard.check(address.parse().unwrap(), tls));
        for refusal in verdicts.iter().filter_map(|verdict| verdict.as_ref().err()) {
            assert!(refusal.detail().contains("--webhook-allow"), "{refusal}");
        }
        assert_eq!(verdicts.map(|verdict| verdict.is_ok()), expected, "{address}");
    }
}

#[test]
fn only_public_addresses_by_https_and_loopback_if_allowed_pass_in_any_form() {
    for loopback in [false, true] {
        let guard = guard(loopback, "");
        assert_allows(&guard, PUBLIC, [false, true]);
        assert_allows(&guard, LOOPBACK, [loopback; 2]);
        assert_allows(&guard, OTHER, [false; 2]);
    }
}

#[test]
fn a_range_allows_its_own_addresses_and_no_others() {
    let guard = guard(false, "10.1.0.0/16 fd00::/64 127.0.0.1 ::ffff:192.168.0.0/120 1.1.1.0/24");
    let inside = "10.1.255.255 ::ffff:10.1.0.1 fd00::5 127.0.0.1 192.168.0.7 1.1.1.1";
    assert_allows(&guard, inside, [true; 2]);
    assert_allows(&guard, "10.2.0.0 fd00:0:0:1::5 127.0.0.2 ::1 192.168.1.7", [false; 2]);
}

#[test]
fn allowing_all_of_ipv6_allows_no_mapped_ipv4() {
    assert_allows(&guard(false, "::/0"), "10.0.0.1 ::ffff:10.0.0.1", [false; 2]);
}

/// The old secret and its signature are the Standard Webhooks libraries' test vector.
#[test]
fn the_old_secret_signs_until_the_overlap_ends() {
    const NOW_MS: u64 = 1_614_265_330_000;
    const BY_OLD: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
    let signatures = |secrets: &Secrets| {
        let (id, body) = ("msg_p5jXN8AQM9LWM0D4loKWxJek", br#"{"test": 2432232314}"#);
        let (_, signatures) = Signer::new(secrets).unwrap().sign(id, body, NOW_MS);
        signatures.split(' ').map(|signature| signature == BY_OLD).collect::<Vec<_>>()
    };
    let old = Secrets::new(Some("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".into()));
    assert_eq!(signatures(&old), [true]);

    let minute = Rotation::default().overlap(Duration::from_secs(60));
    let (mut overlapping, mut ended) = (old.clone(), old);
    overlapping.rotate(minute.clone(), NOW_MS - 59_999);
    ended.rotate(minute.clone(), NOW_MS - 60_000);
    assert_eq!((signatures(&overlapping), signatures(&ended)), (vec![false, true], vec![false]));

    let repeat = minute.secret(overlapping.current.clone());
    overlapping.rotate(repeat.clone(), NOW_MS);
    assert_eq!(signatures(&overlapping), [false, true]);
    overlapping.rotate(repeat.overlap(Duration::ZERO), NOW_MS);
    assert_eq!(signatures(&overlapping), [false]);
}
