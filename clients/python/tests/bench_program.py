"""Does one task of the benchmark, and prints how many seconds it took."""

import asyncio
import itertools
import sys
import time
from collections import deque
from concurrent.futures import Future

from penstock_bus import AsyncClient, Client, Delivery, Published

PAYLOAD = {"pad": "x" * 246}
AT_ONCE = {"publish": 1000, "publish-each": 1}


def with_threads(task: str, count: int) -> None:
    bus = Client()
    if task == "work":
        handled = itertools.count(1)

        def handle(delivery: Delivery) -> None:
            delivery.json()
            if next(handled) == count:
                finish()
                worker.stop()

        worker = bus.worker("work", handle, concurrency=16)
        worker.run()
        return
    window: deque[Future[Published]] = deque()
    for n in range(count):
        window.append(bus.submit("orders", PAYLOAD, key=f"key-{n % 10_000}"))
        if len(window) >= AT_ONCE[task]:
            window.popleft().result()
    for future in window:
        future.result()
    finish()


async def with_asyncio(task: str, count: int) -> None:
    bus = AsyncClient()
    if task == "work":
        handled = itertools.count(1)

        async def handle(delivery: Delivery) -> None:
            delivery.json()
            if next(handled) == count:
                finish()
                worker.stop()

        worker = bus.worker("work", handle, concurrency=16)
        await worker.run()
        return
    numbers = iter(range(count))

    async def publish() -> None:
        for n in numbers:
            await bus.publish("orders", PAYLOAD, key=f"key-{n % 10_000}")

    await asyncio.gather(*(publish() for _ in range(AT_ONCE[task])))
    finish()


def finish() -> None:
    print(time.perf_counter() - began)


if __name__ == "__main__":
    style, task, count = sys.argv[1:]
    began = time.perf_counter()
    if style == "sync":
        with_threads(task, int(count))
    else:
        asyncio.run(with_asyncio(task, int(count)))
