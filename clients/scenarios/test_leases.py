"""Leases, through slow handlers, restarts and proxies."""

import signal
from contextlib import closing
from pathlib import Path

import pytest

from bus import Bus, certificate
from programs import Programs
from proxy import Fault, Proxy, Request
from waiting import eventually


@pytest.mark.parametrize("way", ["sleep", "block"])
def test_a_handler_outlasts_ack_timeout(bus: Bus, programs: Programs, way: str) -> None:
    bus.subscribe(ack_timeout="2s")
    first = bus.publish({way: 3.5})
    worker = programs.worker()
    worker.until("start")
    # This one is leased, if at all, while the first blocks.
    second = bus.publish({})

    bus.until_acked(2)
    starts = [(it["id"], it["attempt"]) for it in worker.until("start", 2)]
    assert starts == [(first, 1), (second, 1)]
    assert bus.stats()["failed"] == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["restart", "kill"])
def test_a_worker_outlasts_its_server(
    bus: Bus, programs: Programs, tmp_path: Path, how: signal.Signals
) -> None:
    bus.subscribe(durable_leases=True)
    during, after = tmp_path / "during", tmp_path / "after"
    ids = [bus.publish({"until": str(gate)}, key=gate.name) for gate in (during, after)]
    ids.append(bus.publish({}, key="during"))
    worker = programs.worker()
    worker.until("start", 2)

    bus.stop(how)
    during.touch()
    worker.until("end")
    eventually(lambda: worker.stderr, "a warning")
    bus.start()
    after.touch()
    ids.append(bus.publish({}))

    for id in ids:
        bus.until_state(id, "acked")
    assert sorted(it["id"] for it in worker.until("start", 4)) == sorted(ids)


def test_a_handler_is_told_that_its_lease_is_lost(
    bus: Bus, proxy: Proxy, programs: Programs
) -> None:
    bus.subscribe(ack_timeout="2s", max_per_key=2)
    first, second = bus.publish_all(
        [{"payload": {"until_lost": True}, "key": "k"}, {"payload": {}, "key": "k"}]
    )
    worker = programs.worker(url=proxy.url)
    worker.until("start")
    proxy.rule = lambda _: 502
    eventually(lambda: bus.step(first)["failures"], "the lease to run out")
    proxy.mend()

    bus.until_acked(2)
    worker.until("end", id=second)
    assert [(it["event"], it["id"]) for it in worker.events] == [
        ("start", first),
        ("lost", first),
        ("start", first),
        ("end", first),
        ("start", second),
        ("end", second),
    ]


def test_pulls_and_acks_outlast_a_proxys_errors(bus: Bus, proxy: Proxy, programs: Programs) -> None:
    bus.subscribe(ack_timeout="10m")
    pulls: list[Fault] = [403, 404, 502]
    acks: list[Fault] = [403, 404, 502, "disk full", "lose the reply"]

    def rule(request: Request) -> Fault:
        faults = acks if request.is_ack else pulls if request.path.endswith("/pull") else []
        return faults.pop(0) if faults else None

    proxy.rule = rule
    ids = bus.publish_all([{"payload": {"result": n}} for n in range(4)])
    worker = programs.worker(url=proxy.url)

    bus.until_acked(4)
    assert [bus.step(id)["result"] for id in ids] == [0, 1, 2, 3]
    assert not pulls and not acks
    worker.signal()
    assert worker.wait() == 0
    assert len(worker.seen("start")) == 4
    assert worker.stderr


def test_acks_fit_through_a_proxy_and_one_that_cannot_holds_no_other(
    bus: Bus, proxy: Proxy, programs: Programs, tmp_path: Path
) -> None:
    bus.subscribe(ack_timeout="10m")
    proxy.rule = lambda request: 413 if len(request.body) > 4000 else None
    gate = tmp_path / "gate"
    results = ["x" * 8000] + ["x" * 1000] * 31
    ids = bus.publish_all([{"payload": {"until": str(gate), "result": it}} for it in results])
    worker = programs.worker(concurrency=32, url=proxy.url)
    worker.until("start", 32)
    gate.touch()

    for id in ids[1:]:
        bus.until_state(id, "acked")
    assert len(worker.seen("start")) == 32


def test_an_error_that_cannot_pass_ends_the_worker(bus: Bus, programs: Programs) -> None:
    bus.subscribe()
    bus.publish({})
    token = bus.new_token("consume", "subscription:work")
    unknown, revoked = programs.worker("nowhere"), programs.worker(token=token["token"])
    bus.until_acked(1)
    bus.call("DELETE", f"tokens/{token['id']}")

    assert (unknown.wait(), revoked.wait()) == (1, 1)
    assert "nowhere" in unknown.seen("error")[0]["message"]
    assert "token" in revoked.seen("error")[0]["message"]


def test_damage_is_not_retried_in_silence(proxy: Proxy, programs: Programs) -> None:
    proxy.rule = lambda _: "damaged"
    worker = programs.worker(url=proxy.url)
    eventually(lambda: "a log is damaged" in worker.stderr + str(worker.events), "the cause")


def test_certificates_are_checked(programs: Programs, tmp_path: Path) -> None:
    (folder := tmp_path / "tls").mkdir()
    cert, key = certificate(folder, "IP:127.0.0.1")
    with closing(Bus(folder, "--memory", "--tls-cert", cert, "--tls-key", key)) as bus:
        trusting = programs.worker(url=bus.url, token=bus.token, ca=cert)
        unknown_authority = programs.worker(url=bus.url, token=bus.token)
        other_name = bus.url.replace("127.0.0.1", "localhost")
        publisher = programs.publisher(timeout=600, url=other_name, token=bus.token, ca=cert)
        publisher.send({"payload": 1})

        # This bus has no subscriptions, and only a worker that gets through can learn that.
        assert "work" in trusting.until("error")[0]["message"]
        assert "certificate" not in trusting.events[0]["message"]
        assert "certificate" in unknown_authority.until("error")[0]["message"]
        assert "certificate" in publisher.until("failed", in_doubt=False)[0]["message"]
