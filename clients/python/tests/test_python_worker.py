"""What only Python's worker has, or what the shared scenarios cannot see."""

import asyncio
import http.client
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pytest
from opentelemetry import baggage, context, propagate, trace

from bus import Bus
from penstock_bus import Abandoned, AsyncClient, Client, Delivery, Worker
from test_handling import TRACE
from waiting import PATIENCE, eventually


@pytest.fixture
def client(bus: Bus) -> Iterator[Client]:
    bus.subscribe()
    with Client(bus.url, token=bus.token) as client:
        yield client


@contextmanager
def running(worker: Worker) -> Iterator[None]:
    with ThreadPoolExecutor() as pool:
        ended = pool.submit(worker.run)
        try:
            yield
        finally:
            worker.stop()
        ended.result()


def test_results_that_cannot_be_kept_are_dead_letters(bus: Bus, client: Client) -> None:
    deep: object = 0
    for _ in range(150):
        deep = [deep]
    results = [float("inf"), {1}, deep, *range(20)]
    ids = bus.publish_all([{"payload": n} for n in range(len(results))])
    together = threading.Barrier(len(ids))

    def handle(delivery: Delivery) -> object:
        together.wait(PATIENCE)
        return results[delivery.json()]

    with running(client.worker("work", handle, concurrency=len(ids))):
        bus.until_acked(20)
    dead = bus.dead_letters()
    assert set(dead) == set(ids[:3])
    assert "nested" in dead[ids[2]]["reason"]


def test_any_exception_is_only_a_failed_attempt(
    bus: Bus, client: Client, caplog: pytest.LogCaptureFixture
) -> None:
    # pytest cannot pass half a character between its processes.
    caplog.set_level("ERROR", "penstock_bus")

    def handle(delivery: Delivery) -> None:
        raise [SystemExit(1), ValueError("\ud83d"), KeyboardInterrupt()][delivery.attempt - 1]

    id = bus.publish({})
    with running(client.worker("work", handle)):
        bus.until_state(id, "dead_lettered")
    assert bus.dead_letters()[id]["category"] == "nacked"


def test_what_was_pulled_ahead_is_given_back_when_handlers_slow(bus: Bus, client: Client) -> None:
    bus.publish_all([{"payload": n, "key": f"k{n}"} for n in range(1000)])
    started, gate = [], threading.Event()

    def handle(delivery: Delivery) -> None:
        started.append(delivery)
        if len(started) > 200:
            gate.wait(PATIENCE)

    others: list[dict[str, object]] = []

    def has_the_rest() -> bool:
        others.extend(bus.pull(max=1000, ack_timeout="1h"))
        return len(others) == 1000 - 201

    with running(client.worker("work", handle)):
        eventually(lambda: len(started) > 200, "a slow handler")
        eventually(has_the_rest, "the releases")
        gate.set()
    assert {it["attempt"] for it in others} == {1}


def test_trace_context_passes_from_publisher_to_handler(bus: Bus, client: Client) -> None:
    previous = context.attach(propagate.extract(TRACE))
    client.publish("orders", {})
    context.detach(previous)
    seen = []

    def handle(delivery: Delivery) -> None:
        span = trace.get_current_span().get_span_context()
        seen.append(
            (f"{span.trace_id:032x}", span.trace_state.to_header(), dict(baggage.get_all()))
        )

    with running(client.worker("work", handle)):
        bus.until_acked(1)
    assert seen == [(TRACE["traceparent"].split("-")[1], "vendor=7", {"tenant": "acme"})]


def test_the_sync_client_runs_an_async_handler(bus: Bus, client: Client) -> None:
    async def handle(delivery: Delivery) -> str:
        await asyncio.sleep(0)
        return "awaited"

    id = bus.publish({})
    with running(client.worker("work", handle)):
        bus.until_acked(1)
    assert bus.step(id)["result"] == "awaited"


def test_cancelling_a_run_is_a_stop(bus: Bus) -> None:
    bus.subscribe()
    id = bus.publish({})

    async def main() -> None:
        async def handle(delivery: Delivery) -> None:
            run.cancel()
            await asyncio.sleep(0.05)

        worker = AsyncClient(bus.url, token=bus.token).worker("work", handle)
        run = asyncio.create_task(worker.run())
        await asyncio.wait([run])
        assert run.cancelled()

    asyncio.run(main())
    assert bus.step(id)["state"] == "acked"


def test_a_forced_stop_tells_handlers_and_the_caller(bus: Bus, client: Client) -> None:
    id, told = bus.publish({}), threading.Event()

    def handle(delivery: Delivery) -> None:
        worker.stop(force=True)
        if delivery.lease_lost.wait(PATIENCE):
            told.set()

    worker = client.worker("work", handle)
    with pytest.raises(Abandoned) as abandoned:
        worker.run()
    assert (abandoned.value.running, abandoned.value.unsent) == (1, 0)
    assert told.wait(PATIENCE)
    assert bus.step(id)["state"] == "in_flight"


def test_one_signal_stops_every_worker_and_handlers_are_restored(bus: Bus) -> None:
    bus.subscribe("first")
    bus.subscribe("second", after=["first"])
    bus.publish({})
    before = signal.getsignal(signal.SIGTERM)

    async def handle(delivery: Delivery) -> str:
        if delivery.results:
            signal.raise_signal(signal.SIGTERM)
        return "done"

    async def main() -> None:
        async with AsyncClient(bus.url, token=bus.token) as client:
            await asyncio.gather(*(client.worker(it, handle).run() for it in ("first", "second")))

    asyncio.run(main())
    assert signal.getsignal(signal.SIGTERM) == before
    bus.until_acked(1, "second")


def test_requests_are_retried_after_an_unexpected_exception(
    bus: Bus, client: Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    request, to_fail = http.client.HTTPConnection.request, {"penstock-pull", "penstock-ack"}

    def fail_once(*arguments: Any) -> None:
        if (name := threading.current_thread().name) in to_fail:
            to_fail.remove(name)
            raise RuntimeError("unexpected")
        request(*arguments)

    monkeypatch.setattr(http.client.HTTPConnection, "request", fail_once)
    bus.publish({})
    with running(client.worker("work", lambda _: None)):
        bus.until_acked(1)
    assert not to_fail
