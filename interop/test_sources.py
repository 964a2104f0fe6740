"""Sources accept what the providers' own libraries sign, and nothing that was altered afterwards.

The libraries only sign or verify here, and connect to nothing.
"""

import base64
import hmac
import json
import time
from datetime import UTC, datetime

import pytest
import requests
import stripe
from shopify_app import ShopifyApp
from slack_sdk.signature import SignatureVerifier
from standardwebhooks import Webhook

import servers

SECRET = "whsec_" + base64.b64encode(b"twenty-four or more bytes").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"some other bytes entirely").decode()
BODY = '{"id": "e1", "event_id": "e1",\r\n "type": "paid", "who": {"name": "Zoë"}}\n'


def by_stripe(secret, body, at):
    return {"Stripe-Signature": stripe.WebhookSignature.generate_signature_header(body, secret, at)}


def by_slack(secret, body, at):
    signature = SignatureVerifier(secret).generate_signature(timestamp=str(at), body=body)
    return {"X-Slack-Signature": signature, "X-Slack-Request-Timestamp": str(at)}


def by_standard(secret, body, at):
    signature = Webhook(secret).sign("e1", datetime.fromtimestamp(at, UTC), body)
    return {"webhook-signature": signature, "webhook-id": "e1", "webhook-timestamp": str(at)}


@pytest.fixture
def bus():
    with servers.bus() as bus:
        bus.call("PUT", "/v1/topics/t")
        yield bus


def create(bus, verify, secret):
    settings = {"topic": "t", "verify": verify, "secrets": [secret], "key_field": "who.name"}
    bus.call("PUT", "/v1/sources/in", json=settings)


def post(bus, headers, body):
    return requests.post(f"{bus.url}/in/in", body.encode(), headers=headers, timeout=60)


def stored(bus):
    return bus.call("GET", "/v1/topics/t/messages")["items"]


@pytest.mark.parametrize(
    ("verify", "sign", "secret"),
    [
        ("stripe", by_stripe, SECRET),
        ("slack", by_slack, SECRET),
        ("standard", by_standard, SECRET),
        ("standard", by_standard, SECRET.removeprefix("whsec_").rstrip("=")),
    ],
)
def test_a_signed_event_is_stored_once_and_an_altered_one_is_not(bus, verify, sign, secret):
    create(bus, verify, secret)
    now = int(time.time())
    right = sign(secret, BODY, now)
    later = {name: value.replace(str(now), str(now + 1)) for name, value in right.items()}
    for headers, body in [
        (right, BODY.replace("paid", "void")),
        (right, BODY.strip()),
        (later, BODY),
        (sign(OTHER_SECRET, BODY, now), BODY),
        (sign(secret, BODY, now - 400), BODY),
    ]:
        assert post(bus, headers, body).status_code == 401
    assert stored(bus) == []

    assert not post(bus, right, BODY).json()["duplicate"]
    assert post(bus, sign(secret, BODY, now + 1), BODY).json()["duplicate"]
    [message] = stored(bus)
    assert (message["event_type"], message["key"]) == ("paid", "Zoë")
    assert message["payload"] == json.loads(BODY)


def test_slacks_challenge_comes_back(bus):
    create(bus, "slack", SECRET)
    body = json.dumps({"token": "t", "type": "url_verification", "challenge": "c"})
    assert post(bus, by_slack(SECRET, body, int(time.time())), body).json() == {"challenge": "c"}


@pytest.mark.parametrize("prefix", ["X-Shopify", "Shopify"])
def test_shopifys_library_which_cannot_sign_gives_the_same_verdicts(bus, prefix):
    create(bus, "shopify", SECRET)
    app = ShopifyApp("client", SECRET)
    for secret, body, is_right in [
        (SECRET, BODY, True),
        (SECRET, BODY.strip(), False),
        (OTHER_SECRET, BODY, False),
    ]:
        tag = base64.b64encode(hmac.digest(secret.encode(), BODY.encode(), "sha256")).decode()
        headers = {f"{prefix}-Hmac-Sha256": tag, f"{prefix}-Shop-Domain": "a.myshopify.com"}
        request = {"method": "POST", "url": "", "headers": headers, "body": body}
        assert app.verify_webhook_req(request).ok == is_right
        assert post(bus, headers, body).status_code == (200 if is_right else 401)


def test_the_example_in_githubs_documentation_is_accepted(bus):
    create(bus, "github", "It's a Secret to Everybody")
    tag = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    headers = {"X-Hub-Signature-256": f"sha256={tag}"}
    assert post(bus, headers, "Hello, World?").status_code == 401
    assert post(bus, headers, "Hello, World!").status_code == 200


def test_a_source_accepts_what_a_webhook_of_the_bus_sends(bus):
    create(bus, "standard", SECRET)
    with servers.receiver() as receiver:
        bus.call("PUT", "/v1/topics/out")
        settings = {"topics": ["out"], "secret": SECRET, "webhook": {"url": receiver.url}}
        bus.call("PUT", "/v1/subscriptions/hook", json=settings)
        published = bus.call("POST", "/v1/topics/out/messages", json={"total": 7})
        call = receiver.calls.get(timeout=60)
    assert post(bus, call.headers, call.body.decode()).status_code == 200
    assert stored(bus)[0]["headers"]["source-event-id"] == published["id"]
