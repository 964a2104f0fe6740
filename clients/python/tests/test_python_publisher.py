"""What only Python's publisher has, or what the shared scenarios cannot see."""

import asyncio
import errno
import http.client
import selectors
import subprocess
import sys
import threading
from concurrent.futures import Future
from datetime import datetime, timedelta, timezone
from typing import Any

import pytest

from bus import Bus
from penstock_bus import AsyncClient, Client, PenstockError, Published, PublishError, _held_keys
from programs import CLIENTS
from proxy import Proxy, Request
from waiting import PATIENCE, eventually


def payloads(bus: Bus) -> list[Any]:
    return [it["payload"] for it in bus.stored()]


def hold_requests(proxy: Proxy) -> tuple[threading.Event, threading.Event]:
    """The first is set when a request arrives, and the second lets requests through."""
    arrived, gate = threading.Event(), threading.Event()

    def rule(_: Request) -> None:
        arrived.set()
        gate.wait(PATIENCE)

    proxy.rule = rule
    return arrived, gate


def test_every_option_reaches_the_bus(bus: Bus) -> None:
    bus.subscribe()
    with Client(bus.url, token=bus.token) as client:
        options: Any = {"key": "k", "event_type": "e", "headers": {"a": "é"}}
        first = client.publish("orders", {"id": 7}, idempotency_key="i", ttl=3600, **options)
        again = client.publish("orders", {"id": 7}, idempotency_key="i", key="k")
        text = client.publish("orders", "é", content_type="text/plain", key=None)
        later = [
            client.publish("orders", 1, delay=timedelta(hours=1)),
            client.publish("orders", 1, deliver_at=datetime.now(timezone.utc) + timedelta(1)),
        ]

    stored = {it["id"]: it for it in bus.stored()}
    assert {name: stored[first.id][name] for name in options} == options
    assert stored[first.id]["expires_at"]
    assert (again.id, again.duplicate, first.duplicate) == (first.id, True, False)
    assert stored[text.id]["payload_base64"] == "w6k="
    assert [bus.step(it.id)["state"] for it in later] == ["waiting", "waiting"]


def test_bad_input_is_refused_in_the_caller(bus: Bus) -> None:
    cases: list[tuple[object, Any, str]] = [
        ({"n": float("nan")}, {}, "not JSON compliant"),
        ({1, 2}, {}, "set"),
        ("\ud83d", {}, "surrogates"),
        ({}, {"content_type": "text/plain"}, "bytes or str"),
        (1, {"key": 7}, "key must be a str"),
        (1, {"kye": "k"}, "kye"),
        (1, {"ttl": -1}, "ttl"),
        (1, {"deliver_at": datetime(2030, 1, 1)}, "time zone"),
    ]
    with Client(bus.url, token=bus.token) as client:
        for payload, options, cause in cases:
            with pytest.raises((TypeError, ValueError), match=cause):
                client.submit("orders", payload, **options)
    assert bus.stored() == []


def test_the_token_is_never_shown() -> None:
    assert "hunter2" not in repr(Client("http://bus.invalid", token="hunter2"))
    for url, token in [("http://a:hunter2@bus.invalid", "t"), ("http://bus.invalid", "hunter2\nx")]:
        with pytest.raises(ValueError) as refusal:
            Client(url, token=token)
        assert "hunter2" not in str(refusal.value)


def test_a_cancelled_message_is_never_sent(bus: Bus, proxy: Proxy) -> None:
    arrived, gate = hold_requests(proxy)
    with Client(proxy.url, token=bus.token) as client:
        sent = client.submit("orders", "sent", key="k")
        assert arrived.wait(PATIENCE)
        cancelled = client.submit("orders", "cancelled", key="k")
        client.submit("orders", "last", key="k")
        assert (sent.cancel(), cancelled.cancel()) == (False, True)
        gate.set()
    assert payloads(bus) == ["sent", "last"]


def test_cancelling_a_task_spoils_no_other_publish(bus: Bus, proxy: Proxy) -> None:
    arrived, gate = hold_requests(proxy)

    async def main() -> None:
        async with AsyncClient(proxy.url, token=bus.token) as client:
            sent = asyncio.create_task(client.publish("orders", "sent", key="k"))
            assert await asyncio.to_thread(arrived.wait, PATIENCE)
            queued = asyncio.create_task(client.publish("orders", "cancelled", key="k"))
            await asyncio.sleep(0)
            sent.cancel()
            queued.cancel()
            await asyncio.wait([sent, queued])
            gate.set()
            await client.publish("orders", "last", key="k")

    asyncio.run(main())
    assert payloads(bus) == ["sent", "last"]


def test_a_key_in_doubt_is_held_until_it_is_repeated_or_time_passes(
    bus: Bus, proxy: Proxy, monkeypatch: pytest.MonkeyPatch
) -> None:
    def fail_in_doubt(client: Client, payload: str) -> PublishError:
        proxy.rule = lambda _: "lose the reply"
        with pytest.raises(PublishError, match="may or may not") as failure:
            client.publish("orders", payload, key="k")
        proxy.mend()
        return failure.value

    with Client(proxy.url, token=bus.token, timeout=2) as client:
        doubt = fail_in_doubt(client, "first")
        with pytest.raises(PublishError) as held:
            client.publish("orders", "overtaker", key="k")
        assert (doubt.in_doubt, held.value.in_doubt, held.value.code) == (True, False, "key_held")
        repeat = client.publish("orders", "first", key="k", idempotency_key=doubt.idempotency_key)
        assert repeat.duplicate

        monkeypatch.setattr(_held_keys, "HOLD_SECONDS", 0)
        fail_in_doubt(client, "second")
        client.publish("orders", "third", key="k")
    assert payloads(bus) == ["first", "second", "third"]


def test_a_stuck_topic_fills_only_its_own_queue(bus: Bus, proxy: Proxy) -> None:
    proxy.rule = lambda request: 429 if "stuck" in request.path else None
    futures: list[Future[Published]] = []
    with Client(proxy.url, token=bus.token) as client:

        def fill() -> None:
            for _ in range(40):
                futures.append(client.submit("stuck", "x" * (1 << 20)))

        filler = threading.Thread(target=fill)
        filler.start()
        eventually(lambda: len(futures) >= 31, "a full queue")
        client.publish("orders", "through")
        assert len(futures) == 31
        proxy.rule = lambda _: 404
        filler.join()
    assert [type(future.exception()) for future in futures] == [PublishError] * 40


def test_a_forked_child_publishes_and_an_exit_sends_what_is_queued(bus: Bus) -> None:
    program = """
import os
from penstock_bus import Client
bus = Client()
bus.publish("orders", "before")
bus.submit("orders", "at the fork")
child = os.fork()
for n in range(200):
    bus.submit("orders", "parent" if child else "child")
if child:
    os.wait()
"""
    variables = {"PENSTOCK_URL": bus.url, "PENSTOCK_TOKEN": bus.token}
    command = [sys.executable, "-c", program]
    subprocess.run(command, env=variables, cwd=CLIENTS / "python/src", check=True, timeout=PATIENCE)
    assert sorted(payloads(bus)) == ["at the fork", "before"] + ["child"] * 200 + ["parent"] * 200


def test_apply_reports_what_changes(bus: Bus, proxy: Proxy) -> None:
    settings: Any = {"topics": {"new": {}}, "subscriptions": {"work": {"topics": ["new"]}}}
    proxy.rule = lambda _: None if proxy.spoiled else 502
    with Client(proxy.url, token=bus.token) as client:
        planned = client.apply(**settings, dry_run=True)
        assert [it["action"] for it in planned["topics"]] == ["create"]
        assert [it["name"] for it in planned["orphaned_topics"]] == ["orders"]
        assert client.apply(**settings)["subscriptions"][0]["action"] == "create"
        with pytest.raises(PenstockError, match="retension") as refusal:
            client.apply(topics={"new": {"retension": "1d"}})
        assert (refusal.value.code, refusal.value.status) == ("invalid_argument", 400)

    async def prune() -> None:
        async with AsyncClient(bus.url, token=bus.token) as client:
            assert (await client.apply(**settings, prune=True))["orphaned_topics"][0]["deleted"]

    asyncio.run(prune())


def test_apply_takes_and_reports_sources(bus: Bus) -> None:
    source = {"topic": "orders", "verify": "github", "secrets": ["a secret of the provider's"]}
    with Client(bus.url, token=bus.token) as client:
        applied = client.apply(sources={"code": source})
        assert [(it["name"], it["action"]) for it in applied["sources"]] == [("code", "create")]
        orphans = client.apply(topics={"orders": {}})["orphaned_sources"]
        assert [it["name"] for it in orphans] == ["code"]


@pytest.mark.parametrize("section", ["topics", "subscriptions", "sources"])
def test_a_section_that_is_none_is_not_pruned(bus: Bus, section: str) -> None:
    bus.subscribe()
    settings: Any = {"topics": {"orders": {}}, section: None}
    with Client(bus.url, token=bus.token) as client:
        client.apply(**settings)
        with pytest.raises(PenstockError, match=section):
            client.apply(**settings, prune=True, force=True)
    with pytest.raises(PenstockError, match=section):
        asyncio.run(AsyncClient(bus.url, token=bus.token).apply(**settings, prune=True))
    assert bus.call("GET", "subscriptions/work")


def test_a_publish_outlasts_a_lack_of_descriptors(
    bus: Bus, monkeypatch: pytest.MonkeyPatch
) -> None:
    def refuse() -> None:
        raise OSError(errno.EMFILE, "Too many open files")

    client = Client(bus.url, token=bus.token)
    client.publish("orders", 1)
    monkeypatch.setattr(selectors, "DefaultSelector", refuse)
    assert client.submit("orders", 2).result(PATIENCE)
    client.close()


def test_an_unexpected_exception_is_a_failure_in_doubt(
    bus: Bus, monkeypatch: pytest.MonkeyPatch
) -> None:
    def refuse(_: object) -> None:
        raise MemoryError

    client = Client(bus.url, token=bus.token, timeout=1)
    with monkeypatch.context() as patch:
        patch.setattr(http.client.HTTPConnection, "getresponse", refuse)
        error = client.submit("orders", 1).exception(PATIENCE)
    assert isinstance(error, PublishError) and error.in_doubt and "MemoryError" in str(error)
    assert client.submit("orders", 2).result(PATIENCE)
    client.close()


def test_a_callback_that_exits_holds_no_other_publish(bus: Bus, proxy: Proxy) -> None:
    arrived, gate = hold_requests(proxy)
    client = Client(proxy.url, token=bus.token)
    client.submit("orders", 1).add_done_callback(lambda _: sys.exit())
    assert arrived.wait(PATIENCE)
    behind = client.submit("orders", 2)
    gate.set()
    assert behind.result(PATIENCE)
    client.close()
