"""Publishers: each message is stored once and in order, or its error says what is known."""

import base64
import signal
import time
from typing import Any

from bus import Bus
from programs import Programs
from proxy import Fault, Proxy
from test_handling import TRACE


def numbered(numbers: range, padding: int = 0) -> list[dict[str, Any]]:
    return [{"payload": {"n": n, "pad": "x" * padding}, "key": f"key-{n % 5}"} for n in numbers]


def assert_stored_in_order(bus: Bus, numbers: list[int]) -> None:
    stored = bus.stored()
    for key in range(5):
        found = [it["payload"]["n"] for it in stored if it["key"] == f"key-{key}"]
        assert found == [n for n in numbers if n % 5 == key]


def test_publishes_are_batched_in_order(bus: Bus, proxy: Proxy, programs: Programs) -> None:
    publisher = programs.publisher(url=proxy.url)
    publisher.send(*numbered(range(1000)))
    data = base64.b64encode(b"\0\xff").decode()
    publisher.send({"payload_base64": data, "content_type": "a/b", **TRACE}, {"payload": None})

    assert publisher.wait() == 0
    assert len(proxy.passed) < 500
    assert_stored_in_order(bus, list(range(1000)))
    stored = {it["id"]: it for it in bus.stored()}
    lines = {it["line"]: stored[it["id"]] for it in publisher.seen("published")}
    assert [lines[n]["payload"]["n"] for n in range(1000)] == list(range(1000))
    assert (lines[1000]["payload_base64"], lines[1000]["content_type"]) == (data, "a/b")
    assert {name: lines[1000][name] for name in TRACE} == TRACE
    assert lines[1001]["payload"] is None


def test_nothing_is_repeated_through_lost_replies_and_a_kill(
    bus: Bus, proxy: Proxy, programs: Programs
) -> None:
    faults: list[Fault] = ["lose the reply", 429, 502, None, "lose the reply"]
    proxy.rule = lambda _: faults.pop(0) if faults else None
    publisher = programs.publisher(url=proxy.url)
    publisher.send(*numbered(range(100)))
    publisher.until("published", 100)

    spoiled = len(proxy.spoiled)
    proxy.rule = lambda _: "lose the reply"
    publisher.send(*numbered(range(100, 200)))
    proxy.until_spoiled(spoiled + 2)
    bus.stop(signal.SIGKILL)
    proxy.mend()
    bus.start()

    publisher.until("published", 200)
    assert_stored_in_order(bus, list(range(200)))


def test_a_batch_is_halved_for_a_proxy(bus: Bus, proxy: Proxy, programs: Programs) -> None:
    proxy.rule = lambda request: 413 if len(request.body) > 8000 else None
    publisher = programs.publisher(url=proxy.url)
    publisher.send(*numbered(range(50), 1000), *numbered(range(50, 51), 9000))
    publisher.send(*numbered(range(51, 100), 1000))

    assert publisher.wait() == 0
    assert [(it["line"], it["in_doubt"]) for it in publisher.seen("failed")] == [(50, False)]
    assert_stored_in_order(bus, [n for n in range(100) if n != 50])


def test_only_the_message_that_is_refused_fails(bus: Bus, programs: Programs) -> None:
    bus.call("PATCH", "topics/orders", {"schema": {"required": ["n"]}})
    messages = numbered(range(100))
    messages[20]["payload"] = messages[21]["payload"] = {}
    messages[60]["payload"]["pad"] = "x" * (1 << 20)
    messages[80]["key"] = "k" * 2000
    publisher = programs.publisher()
    publisher.send(*messages)

    assert publisher.wait() == 0
    refused = [20, 21, 60, 80]
    assert sorted(it["line"] for it in publisher.seen("failed", in_doubt=False)) == refused
    assert "schema" in publisher.seen("failed", line=20)[0]["message"]
    assert_stored_in_order(bus, [n for n in range(100) if n not in refused])


def test_a_message_in_doubt_is_not_overtaken(bus: Bus, proxy: Proxy, programs: Programs) -> None:
    # A refusal that follows a 502 does not end the doubt.
    proxy.rule = lambda it: None if b"doubtful" not in it.body else 429 if proxy.spoiled else 502
    publisher = programs.publisher(timeout=4, url=proxy.url)
    publisher.send({"payload": "doubtful", "key": "k"})
    proxy.until_spoiled(1)
    # The later messages must have time left when the first runs out of it.
    time.sleep(2)
    publisher.send({"payload": "behind", "key": "k"}, {"payload": "other", "key": "other"})

    assert publisher.wait() == 0
    assert {it["line"]: it["in_doubt"] for it in publisher.seen("failed")} == {0: True, 1: False}
    assert [it["payload"] for it in bus.stored()] == ["other"]


def test_a_message_that_was_only_refused_is_not_in_doubt(bus: Bus, programs: Programs) -> None:
    for publisher in [
        programs.publisher(timeout=600, token="wrong"),
        programs.publisher("nowhere", timeout=600),
    ]:
        publisher.send({"payload": 1})
        publisher.until("failed", in_doubt=False)

    bus.stop(signal.SIGKILL)
    publisher = programs.publisher(timeout=0.3)
    publisher.send({"payload": 1})
    assert bus.url in publisher.until("failed", in_doubt=False)[0]["message"]
