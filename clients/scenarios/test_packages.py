"""What the Python and TypeScript packages promise beyond the scenarios of every client."""

import json
from pathlib import Path

import pytest

from bus import Bus
from programs import Program, Programs
from proxy import Fault, Proxy, Request
from waiting import eventually

pytestmark = pytest.mark.parametrize("programs", ["python", "asyncio", "typescript"], indirect=True)


def receipts(proxy: Proxy, verb: str) -> list[str]:
    bodies = [json.loads(it.body) for it in proxy.passed + proxy.spoiled]
    return [receipt for body in bodies for receipt in body.get(verb, [])]


def cut_off(proxy: Proxy, extensions: Fault) -> None:
    """Spoils extensions, once the worker has no pull open that could take its messages again."""

    def no_pulls(request: Request) -> Fault:
        return 502 if request.path.endswith("/pull") else None

    proxy.rule = no_pulls
    proxy.until_spoiled(1)
    proxy.rule = lambda request: extensions if b"extend" in request.body else no_pulls(request)


def take_over(bus: Bus) -> None:
    """As another worker, acks the first of a run and keeps the second."""
    first, _ = eventually(lambda: bus.pull(ack_timeout="1h"), "the run")
    bus.call("POST", "subscriptions/work/ack", {"ack": [first["receipt"]]})


def started_by_the_stop(worker: Program) -> list[str]:
    worker.signal()
    assert worker.wait() == 0
    return [it["id"] for it in worker.seen("start")]


def test_a_result_too_large_for_a_proxy_is_a_dead_letter(
    bus: Bus, proxy: Proxy, programs: Programs
) -> None:
    bus.subscribe()
    proxy.rule = lambda request: 413 if len(request.body) > 4000 else None
    ids = bus.publish_all([{"payload": {"result": "x" * 8000}}] * 4 + [{"payload": {}}])
    worker = programs.worker(concurrency=1, url=proxy.url)

    for id in ids[:4]:
        bus.until_state(id, "dead_lettered")
        assert "413" in bus.dead_letters()[id]["reason"]
    bus.until_acked(1)
    assert sorted(started_by_the_stop(worker)) == sorted(ids)


@pytest.mark.parametrize("concurrency", [1, 2])
def test_acks_that_a_proxy_refuses_hold_only_their_keys(
    bus: Bus, proxy: Proxy, programs: Programs, concurrency: int
) -> None:
    bus.subscribe(ack_timeout="10m", max_per_key=4)
    proxy.rule = lambda request: 403 if b"forbidden" in request.body else None
    for key in range(12):
        run = [{"result": "forbidden"}, {}]
        bus.publish_all([{"payload": payload, "key": f"k{key}"} for payload in run])
    worker = programs.worker(concurrency=concurrency, url=proxy.url)
    for key in range(12):
        worker.until("end", key=f"k{key}")
    bus.publish_all([{"payload": {}}] * 20)

    bus.until_acked(20)
    proxy.mend()
    bus.until_acked(44)
    assert len(started_by_the_stop(worker)) == 44


def test_a_worker_stops_pulling_once_a_hundred_acks_are_refused(
    bus: Bus, proxy: Proxy, programs: Programs
) -> None:
    bus.subscribe(ack_timeout="10m")
    proxy.rule = lambda request: 403 if request.is_ack else None
    # A worker pulls ahead by its pace, so quicker handlers could run them all before any refusal.
    bus.publish_all([{"payload": {"sleep": 0.01}}] * 300)
    worker = programs.worker(concurrency=1, url=proxy.url)
    worker.until("end", 101)
    proxy.until_spoiled(len(proxy.spoiled) + 20)

    assert len(worker.seen("start")) < 300
    proxy.mend()
    bus.until_acked(300)


def test_a_lease_that_ran_out_is_not_started_whatever_the_clock(
    bus: Bus, proxy: Proxy, programs: Programs, tmp_path: Path
) -> None:
    bus.subscribe(ack_timeout="2s", max_per_key=2)
    proxy.hours_ahead = 1
    gate = tmp_path / "gate"
    run = [{"until": str(gate)}, {}]
    first, _ = bus.publish_all([{"payload": payload, "key": "k"} for payload in run])
    worker = programs.worker(url=proxy.url)
    worker.until("start")
    cut_off(proxy, "stall")
    take_over(bus)
    gate.touch()

    eventually(lambda: receipts(proxy, "ack"), "the ack")
    assert started_by_the_stop(worker) == [first]


def test_a_stale_ack_ends_its_run_though_the_message_is_acked(
    bus: Bus, proxy: Proxy, programs: Programs, tmp_path: Path
) -> None:
    bus.subscribe(ack_timeout="10m", max_per_key=2)
    gate = tmp_path / "gate"
    run = [{"until": str(gate)}, {}]
    first, _ = bus.publish_all([{"payload": payload, "key": "k"} for payload in run])
    worker = programs.worker(url=proxy.url)
    worker.until("start")
    cut_off(proxy, 502)
    eventually(lambda: sum(b"extend" in it.body for it in proxy.spoiled) > 1, "failed extensions")
    # The leases end within their term, as in a crash without `durable_leases`.
    bus.call("POST", "subscriptions/work/ack", {"release": list(set(receipts(proxy, "extend")))})
    take_over(bus)
    gate.touch()

    eventually(lambda: receipts(proxy, "release") or worker.seen("start")[1:], "the run's end")
    assert started_by_the_stop(worker) == [first]


def test_a_result_that_becomes_a_dead_letter_ends_its_run(
    bus: Bus, proxy: Proxy, programs: Programs, tmp_path: Path
) -> None:
    bus.subscribe(max_per_key=3)
    proxy.rule = lambda request: 413 if len(request.body) > 4000 else None
    gate = tmp_path / "gate"
    run = [{"result": "x" * 8000}, {"until": str(gate)}, {}]
    first, _, last = bus.publish_all([{"payload": payload, "key": "k"} for payload in run])
    worker = programs.worker(url=proxy.url)
    bus.until_state(first, "dead_lettered")
    gate.touch()

    eventually(lambda: receipts(proxy, "release"), "the run's end")
    assert last not in started_by_the_stop(worker)


def test_a_publish_to_a_full_disk_is_in_doubt(proxy: Proxy, programs: Programs) -> None:
    proxy.rule = lambda _: "disk full"
    publisher = programs.publisher(timeout=1, url=proxy.url)
    publisher.send({"payload": 1})
    assert publisher.until("failed")[0]["in_doubt"]
