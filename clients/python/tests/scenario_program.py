"""The program that the shared scenarios drive. Its first argument is `sync` or `asyncio`."""

import asyncio
import base64
import json
import os
import sys
import threading
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

from penstock_bus import (
    Abandoned,
    AsyncClient,
    Client,
    Delivery,
    PenstockError,
    Published,
    PublishError,
    Reject,
    RetryAfter,
)

printing = threading.Lock()


def say(event: str, **fields: object) -> None:
    with printing:
        print(json.dumps({"event": event, **fields}), flush=True)


def begin(delivery: Delivery) -> dict[str, Any]:
    names = ("id", "key", "attempt", "results", "traceparent", "tracestate", "baggage")
    fields = {name: getattr(delivery, name) for name in names}
    say("start", payload_base64=base64.b64encode(delivery.payload).decode(), **fields)
    try:
        orders = delivery.json()
    except ValueError:
        return {}
    return orders if isinstance(orders, dict) else {}


def is_waiting(delivery: Delivery, orders: dict[str, Any]) -> bool:
    if orders.get("until_lost") and delivery.attempt == 1:
        return not delivery.lease_lost.is_set()
    return "until" in orders and not os.path.exists(orders["until"])


def end(delivery: Delivery, orders: dict[str, Any]) -> object:
    if orders.get("until_lost") and delivery.attempt == 1:
        say("lost", id=delivery.id)
        return None
    say("end", id=delivery.id, key=delivery.key, attempt=delivery.attempt)
    if delivery.attempt <= orders.get("fail", 0):
        raise RuntimeError("boom")
    if "retry_after" in orders and delivery.attempt == 1:
        raise RetryAfter(orders["retry_after"])
    if "reject" in orders:
        raise Reject(orders["reject"])
    return orders.get("result")


def handle(delivery: Delivery) -> object:
    orders = begin(delivery)
    time.sleep(orders.get("sleep", 0) + orders.get("block", 0))
    while is_waiting(delivery, orders):
        time.sleep(0.01)
    return end(delivery, orders)


async def handle_async(delivery: Delivery) -> object:
    orders = begin(delivery)
    await asyncio.sleep(orders.get("sleep", 0))
    time.sleep(orders.get("block", 0))
    while is_waiting(delivery, orders):
        await asyncio.sleep(0.01)
    return end(delivery, orders)


def work(style: str, subscription: str, concurrency: str, stop_timeout: str) -> int:
    options: dict[str, Any] = {"concurrency": int(concurrency), "stop_timeout": float(stop_timeout)}
    try:
        if style == "sync":
            Client().worker(subscription, handle, **options).run()
        else:
            asyncio.run(AsyncClient().worker(subscription, handle_async, **options).run())
    except Abandoned:
        say("abandoned")
        return 3
    except PenstockError as error:
        say("error", message=str(error))
        return 1
    say("stopped")
    return 0


def message(line: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(line)
    if "payload_base64" in fields:
        fields["payload"] = base64.b64decode(fields.pop("payload_base64"))
    return fields


def report(line: int, future: Future[Published] | asyncio.Future[Published]) -> None:
    try:
        say("published", line=line, id=future.result().id)
    except PublishError as error:
        say("failed", line=line, in_doubt=error.in_doubt, message=str(error))


def publish(topic: str, timeout: str) -> None:
    with Client(timeout=float(timeout)) as bus:
        for number, line in enumerate(sys.stdin):
            bus.submit(topic, **message(line)).add_done_callback(partial(report, number))


async def publish_async(topic: str, timeout: str) -> None:
    async with AsyncClient(timeout=float(timeout)) as bus:
        tasks: list[asyncio.Task[Published]] = []
        while line := await asyncio.to_thread(sys.stdin.readline):
            task = asyncio.create_task(bus.publish(topic, **message(line)))
            task.add_done_callback(partial(report, len(tasks)))
            tasks.append(task)
        await asyncio.gather(*tasks, return_exceptions=True)


if __name__ == "__main__":
    style, command, *arguments = sys.argv[1:]
    if command == "work":
        sys.exit(work(style, *arguments))
    elif style == "sync":
        publish(*arguments)
    else:
        asyncio.run(publish_async(*arguments))
