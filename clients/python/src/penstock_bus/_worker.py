"""Workers: the engine, with handlers in threads or in an event loop."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from queue import SimpleQueue

from . import _tracing
from ._delivery import Delivery
from ._engine import Engine
from ._lease import RELEASE, Lease, raised, returned
from ._signals import stopping_on_signals


class Worker:
    """Runs a handler for each message of a subscription. `Client.worker` makes one."""

    def __init__(
        self, engine: Engine, handler: Callable[[Delivery], object], concurrency: int
    ) -> None:
        self._engine, self._handler, self._concurrency = engine, handler, concurrency
        self._launched: SimpleQueue[Lease | None] = SimpleQueue()
        self._threads = 0

    def run(self, *, signals: bool = True) -> None:
        """Works until `stop`, or in the main thread until SIGTERM or SIGINT.

        Raises `Abandoned` if the stop left work unfinished, and `PenstockError` for a failure that
        waiting cannot mend, such as a revoked token.
        """
        if inspect.iscoroutinefunction(self._handler):
            asyncio.run(AsyncWorker(self._engine, self._handler).run(signals=signals))
            return
        self._engine.prepare(self._launch)
        try:
            with stopping_on_signals(self._engine.stop, signals):
                self._engine.run()
        finally:
            for _ in range(self._threads):
                self._launched.put(None)

    def stop(self, *, force: bool = False) -> None:
        """Asks `run` to finish what is running and return. `force` does not wait for that."""
        self._engine.stop(force)

    def _launch(self, lease: Lease) -> None:
        self._launched.put(lease)
        if self._threads < self._concurrency:
            self._threads += 1
            # A daemon, so that a handler that hangs cannot keep an abandoning process alive.
            threading.Thread(target=self._serve, name="penstock-handler", daemon=True).start()

    def _serve(self) -> None:
        while lease := self._launched.get():
            if not self._engine.may_begin(lease):
                continue
            try:
                with _trace_of(lease.delivery):
                    value = self._handler(lease.delivery)
                    if inspect.isawaitable(value):
                        raise TypeError("the handler gave an awaitable, but is not an `async def`")
                outcome = returned(lease, value)
            except BaseException as error:
                outcome = raised(lease, error)
            self._engine.finish(lease, outcome)


class AsyncWorker:
    """Runs a task for each message of a subscription. `AsyncClient.worker` makes one."""

    def __init__(self, engine: Engine, handler: Callable[[Delivery], Awaitable[object]]) -> None:
        self._engine, self._handler = engine, handler
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, *, signals: bool = True) -> None:
        """As `Worker.run`. Cancelling it is a stop, and cancelling it again a forced one."""
        loop = asyncio.get_running_loop()

        def launch(lease: Lease) -> None:
            loop.call_soon_threadsafe(self._start, lease)

        self._engine.prepare(launch)
        with stopping_on_signals(self._engine.stop, signals):
            ended = asyncio.wrap_future(self._run_in_thread())
            try:
                await asyncio.wait([ended])
            except asyncio.CancelledError:
                self._engine.stop()
                await ended
                raise
            finally:
                self._engine.stop(force=True)
                for task in self._tasks:
                    task.cancel()
            ended.result()

    def stop(self, *, force: bool = False) -> None:
        """Asks `run` to finish what is running and return. `force` cancels it instead."""
        self._engine.stop(force)

    def _run_in_thread(self) -> Future[None]:
        """The loop's own executor is small, and handlers may need all of it."""
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def run() -> None:
            try:
                self._engine.run()
                ended.set_result(None)
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=run, name="penstock-worker", daemon=True).start()
        return ended

    def _start(self, lease: Lease) -> None:
        task = asyncio.create_task(self._handle(lease))
        self._tasks.add(task)
        task.add_done_callback(partial(self._forget, lease))

    def _forget(self, lease: Lease, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        # Only a task that never began ends so, as when `asyncio.run` winds up.
        if task.cancelled():
            self._engine.finish(lease, RELEASE)

    async def _handle(self, lease: Lease) -> None:
        if not self._engine.may_begin(lease):
            return
        try:
            with _trace_of(lease.delivery):
                value = self._handler(lease.delivery)
                outcome = returned(lease, await value if inspect.isawaitable(value) else value)
        except BaseException as error:
            outcome = raised(lease, error)
        self._engine.finish(lease, outcome)


def _trace_of(delivery: Delivery) -> AbstractContextManager[None]:
    fields = {name: value for name in _tracing.FIELDS if (value := getattr(delivery, name))}
    return _tracing.continuing(fields)
