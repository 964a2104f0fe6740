"""The two clients. They share everything but how their callers wait."""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING

from . import _manifest
from ._delivery import Delivery
from ._engine import Engine
from ._manifest import OMITTED, Applied, Settings
from ._message import Published, PublishOptions, encode
from ._publisher import Publisher
from ._transport import Transport
from ._values import Duration, seconds
from ._worker import AsyncWorker, Worker

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_clients: weakref.WeakSet[_Base] = weakref.WeakSet()


class _Base:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        timeout: Duration = 60,
    ) -> None:
        """The first three default to `PENSTOCK_URL`, `PENSTOCK_TOKEN` and `PENSTOCK_CA`.

        `ca` is a PEM file of authorities to trust as well as the system's. `timeout` is how long a
        publish or `apply` is retried.
        """
        self._timeout = seconds("timeout", timeout)
        if not self._timeout:
            raise ValueError("timeout must be more than 0")
        self._transport = Transport(
            url or os.environ.get("PENSTOCK_URL") or "http://127.0.0.1:7411",
            os.environ.get("PENSTOCK_TOKEN", "") if token is None else token,
            ca or os.environ.get("PENSTOCK_CA"),
        )
        self._publisher = Publisher(self._transport, self._timeout)
        _clients.add(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._transport.url!r})"

    def _engine(self, subscription: str, concurrency: int, stop_timeout: Duration) -> Engine:
        timeout = seconds("stop_timeout", stop_timeout)
        return Engine(self._transport, subscription, concurrency, timeout)


class Client(_Base):
    """A client for threads. One is enough for a process, and it may be made before a fork."""

    def publish(self, topic: str, payload: object, **options: Unpack[PublishOptions]) -> Published:
        """Returns once the message is on disk, or raises `PublishError`.

        Bytes are sent as they are, and any other payload as JSON.
        """
        return self._publisher.enqueue(topic, encode(payload, options)).result()

    def submit(
        self, topic: str, payload: object, **options: Unpack[PublishOptions]
    ) -> Future[Published]:
        """Queues a message, and blocks only while its topic's queue is full.

        If the future's `cancel()` returns True, the message is never sent. Its callbacks run in a
        thread that sends, so they must not block.
        """
        future = self._publisher.enqueue(topic, encode(payload, options))
        self._publisher.wait_for_room(topic)
        return future

    def flush(self) -> None:
        """Waits until every message queued so far is confirmed or has failed."""
        self._publisher.flush()

    def worker(
        self,
        subscription: str,
        handler: Callable[[Delivery], object],
        *,
        concurrency: int = 1,
        stop_timeout: Duration = 25,
    ) -> Worker:
        """A worker that calls `handler` in threads, or in an event loop if it is an `async def`.

        Returning acks the message, with any value but None as its result. An exception is a failed
        attempt; see also `Reject` and `RetryAfter`.
        """
        return Worker(self._engine(subscription, concurrency, stop_timeout), handler, concurrency)

    def apply(
        self,
        *,
        topics: Settings | None = OMITTED,
        subscriptions: Settings | None = OMITTED,
        sources: Settings | None = OMITTED,
        dry_run: bool = False,
        force: bool = False,
        prune: bool = False,
    ) -> Applied:
        """Checks all these settings, then creates or updates what differs."""
        settings = {"topics": topics, "subscriptions": subscriptions, "sources": sources}
        flags = {"dry_run": dry_run, "force": force, "prune": prune}
        return _manifest.apply(self._transport, self._timeout, settings, **flags)

    def close(self) -> None:
        """Flushes, and closes idle connections."""
        self.flush()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """A client for asyncio. Its requests run in threads, so a blocked loop loses no lease."""

    async def publish(
        self, topic: str, payload: object, **options: Unpack[PublishOptions]
    ) -> Published:
        """As `Client.publish`. Cancelling it does not call back a message that was sent."""
        return await asyncio.wrap_future(self._publisher.enqueue(topic, encode(payload, options)))

    async def flush(self) -> None:
        """Waits until every message queued so far is confirmed or has failed."""
        await asyncio.to_thread(self._publisher.flush)

    def worker(
        self,
        subscription: str,
        handler: Callable[[Delivery], Awaitable[object]],
        *,
        concurrency: int = 1,
        stop_timeout: Duration = 25,
    ) -> AsyncWorker:
        """As `Client.worker`, with each call of `handler` a task of the loop that awaits `run`."""
        return AsyncWorker(self._engine(subscription, concurrency, stop_timeout), handler)

    async def apply(
        self,
        *,
        topics: Settings | None = OMITTED,
        subscriptions: Settings | None = OMITTED,
        sources: Settings | None = OMITTED,
        dry_run: bool = False,
        force: bool = False,
        prune: bool = False,
    ) -> Applied:
        """As `Client.apply`."""
        settings = {"topics": topics, "subscriptions": subscriptions, "sources": sources}
        flags = {"dry_run": dry_run, "force": force, "prune": prune}
        return await asyncio.to_thread(
            _manifest.apply, self._transport, self._timeout, settings, **flags
        )

    async def close(self) -> None:
        """Flushes, and closes idle connections."""
        await self.flush()
        self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _reset_after_fork() -> None:
    """The parent goes on using its connections, and sends what it had queued."""
    for client in _clients:
        client._transport.reset_after_fork()
        client._publisher = Publisher(client._transport, client._timeout)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
