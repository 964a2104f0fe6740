"""What a handler is given, and what comes of the way that it ends."""

import base64
import time
from pathlib import Path

import pytest

from bus import Bus
from programs import Programs

TRACE = {
    "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
    "tracestate": "vendor=7",
    "baggage": "tenant=acme",
}


def test_a_handler_gets_exact_bytes_results_and_trace_context(bus: Bus, programs: Programs) -> None:
    bus.subscribe("payload")
    bus.subscribe(after=["payload"])
    texts = [
        b' {"b": 1.10,\n "a": 123456789012345678901234567890, "payload": "\\u00e9\\"}]\\\\"} \n',
        '"é 😀 \u2028"'.encode(),
        b"null",
        b"9" * 5000,
    ]
    sent = {bus.call("POST", "topics/orders/messages", text)["id"]: text for text in texts[:3]}
    for data, content_type in [(texts[3], "application/json"), (b"\0\xff", "a/b"), (b"", "a/b")]:
        message = {"payload_base64": base64.b64encode(data).decode(), "content_type": content_type}
        sent[bus.publish_all([message])[0]] = data
    traced = bus.publish({"result": {"payment": "é"}}, headers={"payload": "x"}, **TRACE)

    programs.worker("payload")
    worker = programs.worker(token=bus.new_token("consume", "subscription:work")["token"])
    starts = {it["id"]: it for it in worker.until("start", len(sent) + 1)}

    assert {id: base64.b64decode(starts[id]["payload_base64"]) for id in sent} == sent
    assert all(starts[id]["results"] == {} for id in sent)
    assert starts[traced]["results"] == {"payload": {"payment": "é"}}
    assert {name: starts[traced][name] for name in TRACE} == TRACE
    bus.until_acked(len(sent) + 1)


def test_a_poison_message_holds_only_its_key(bus: Bus, programs: Programs) -> None:
    bus.subscribe(max_per_key=10)
    poison, behind, rejected, flaky, *good = bus.publish_all(
        [
            {"payload": {"fail": 99}, "key": "poison"},
            {"payload": {}, "key": "poison"},
            {"payload": {"reject": "stolen card " + "😀" * 3000}},
            {"payload": {"fail": 1}, "key": "flaky"},
            *[{"payload": {}, "key": key} for key in ("flaky", "a", "b")],
        ]
    )
    worker = programs.worker(concurrency=8)
    bus.until_acked(4)
    bus.until_state(poison, "dead_lettered")
    bus.until_state(rejected, "dead_lettered")

    dead = bus.dead_letters()
    assert (dead[poison]["category"], dead[poison]["failure_count"]) == ("nacked", 3)
    assert "boom" in dead[poison]["reason"]
    assert (dead[rejected]["category"], dead[rejected]["failure_count"]) == ("rejected", 1)
    assert dead[rejected]["reason"].startswith("stolen card")
    assert not worker.seen("start", id=behind)
    runs = [(it["id"], it["attempt"]) for it in worker.until("start", 3, key="flaky")]
    assert runs == [(flaky, 1), (flaky, 2), (good[0], 1)]


def test_a_handler_chooses_when_it_is_retried(bus: Bus, programs: Programs) -> None:
    bus.subscribe(retry={"initial_backoff": "1h", "max_backoff": "1h"})
    worker = programs.worker()
    published_at = time.monotonic()
    bus.publish({"retry_after": 1.5})
    worker.until("end", attempt=2)
    assert time.monotonic() - published_at >= 1.5


def test_a_result_that_is_refused_voids_no_other_ack(bus: Bus, programs: Programs) -> None:
    bus.subscribe()
    results = [*range(10), "x" * 20_000, *range(11)]
    ids = bus.publish_all([{"payload": {"result": result}} for result in results])
    worker = programs.worker(concurrency=32)

    bus.until_acked(21)
    bus.until_state(ids[10], "dead_lettered")
    assert "result" in bus.dead_letters()[ids[10]]["reason"]
    assert len(worker.until("start", 22)) == 22


@pytest.mark.parametrize("max_per_key", [1, 8])
def test_each_key_runs_in_order_at_full_concurrency(
    bus: Bus, programs: Programs, tmp_path: Path, max_per_key: int
) -> None:
    bus.subscribe(max_per_key=max_per_key)
    keys, gate = [f"key-{n}" for n in range(16)], tmp_path / "gate"
    worker = programs.worker(concurrency=len(keys))
    firsts = bus.publish_all([{"payload": {"until": str(gate)}, "key": key} for key in keys])
    worker.until("start", len(keys))
    messages = [
        {"payload": {"sleep": n % 3 / 500, "fail": int(n % 37 == 0)}, "key": keys[n % 16]}
        for n in range(320)
    ]
    ids = firsts + bus.publish_all(messages)
    fails = set(ids[16::37])
    gate.touch()

    bus.until_acked(len(ids))
    worker.until("end", len(ids) + len(fails))
    for place, key in enumerate(keys):
        expected = [
            (event, id)
            for id in ids[place::16]
            for event in ["start", "end"] * (2 if id in fails else 1)
        ]
        assert [(it["event"], it["id"]) for it in worker.events if it["key"] == key] == expected


def test_slow_handlers_leave_the_backlog_to_other_workers(bus: Bus, programs: Programs) -> None:
    bus.subscribe()
    bus.publish_all([{"payload": {"sleep": 600}}] * 50)
    worker = programs.worker(concurrency=3)
    worker.until("start", 3)

    others = bus.pull(ack_timeout="1h")
    assert len(others) >= 50 - 2 * 3
    assert len(worker.seen("start")) == 3
