"""Signals, and what a stop leaves behind."""

import signal
import time
from pathlib import Path

from bus import Bus
from programs import Programs
from proxy import Proxy
from waiting import eventually


def test_a_signal_finishes_what_runs_and_releases_the_rest(
    bus: Bus, programs: Programs, tmp_path: Path
) -> None:
    bus.subscribe(max_per_key=4, ack_timeout="10m")
    gate = tmp_path / "gate"
    first, *rest = bus.publish_all([{"payload": {"until": str(gate)}, "key": "k"}] * 4)
    worker = programs.worker()
    worker.until("start")

    # Under `npm run`, one Ctrl-C arrives twice.
    worker.signal(signal.SIGINT)
    time.sleep(0.02)
    worker.signal(signal.SIGINT)
    eventually(lambda: bus.step(rest[0])["state"] != "in_flight", "the releases")
    gate.touch()

    assert worker.wait() == 0
    assert [it["event"] for it in worker.events] == ["start", "end", "stopped"]
    assert bus.step(first)["state"] == "acked"
    assert [(it["id"], it["attempt"]) for it in bus.pull()] == [(id, 1) for id in rest]


def test_a_second_signal_abandons_handlers_and_keeps_their_leases(
    bus: Bus, programs: Programs
) -> None:
    bus.subscribe(ack_timeout="10m")
    id = bus.publish({"sleep": 600}, key="k")
    worker = programs.worker(stop_timeout=600)
    worker.until("start")

    def is_forced() -> bool:
        worker.signal()
        time.sleep(0.4)
        return bool(worker.seen("abandoned"))

    eventually(is_forced, "a forced stop")
    assert worker.wait() == 3
    assert bus.step(id)["state"] == "in_flight"


def test_a_stalled_ack_cannot_hold_a_stop(bus: Bus, proxy: Proxy, programs: Programs) -> None:
    bus.subscribe()
    proxy.rule = lambda request: "stall" if request.is_ack else None
    bus.publish({})
    worker = programs.worker(stop_timeout=0.5, url=proxy.url)
    proxy.until_spoiled(1)

    worker.signal()
    assert worker.wait() == 3
    assert worker.events[-1] == {"event": "abandoned"}


def test_a_worker_that_never_got_an_answer_stops_cleanly(proxy: Proxy, programs: Programs) -> None:
    proxy.rule = lambda _: "stall"
    worker = programs.worker(stop_timeout=0.5, url=proxy.url)
    proxy.until_spoiled(1)

    worker.signal()
    assert worker.wait() == 0
    assert worker.events == [{"event": "stopped"}]
