"""One run of a worker: it pulls, hands leases to handlers, and stops in good order."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from ._delivery import parse_pull
from ._errors import Abandoned, PenstockError
from ._extender import Extender
from ._lease import RELEASE, Lease, Outcome
from ._retry import Backoff, log
from ._schedule import Schedule
from ._settler import Settler
from ._transport import Failure, Transport, path_of
from ._values import to_json

# A stop waits for the last pull: one that is cut off may have leased messages, which would each
# lose an attempt. So pulls are short.
_PULL_WAIT = 1
_PULL_SECONDS = 30
# How long a stop waits for that pull, and for releases.
_PATIENCE = 3


class Engine:
    def __init__(
        self, transport: Transport, subscription: str, concurrency: int, stop_timeout: float
    ) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ValueError(f"concurrency must be a whole number from 1, not {concurrency!r}")
        self._transport, self._subscription = transport, subscription
        self._stop_timeout = stop_timeout
        path = path_of("subscriptions", subscription, "ack")
        self._settler = Settler(transport, path, self._on_settled, self._end_runs, self._on_lasting)
        self._extender = Extender(transport, path, self._on_extended, self._on_lasting)
        self._changed = threading.Condition()
        self._schedule = Schedule(concurrency)
        self._launch: Callable[[Lease], None] | None = None
        # Unlike a lock or an Event, this is safe in a signal handler.
        self._wake: SimpleQueue[None] = SimpleQueue()
        self._is_stopping = self._is_forced = self._is_over = False
        self._error: BaseException | None = None

    def stop(self, force: bool = False) -> None:
        self._is_stopping = True
        self._is_forced |= force
        self._wake.put(None)

    def prepare(self, launch: Callable[[Lease], None]) -> None:
        """`launch` must soon lead to a call of `may_begin`, elsewhere. It must not block."""
        with self._changed:
            if self._launch:
                raise RuntimeError("a worker runs only once: make another")
            self._launch = launch

    def run(self) -> None:
        puller = self._spawn("pull", self._pull)
        self._spawn("ack", self._settler.run)
        self._spawn("extend", self._extender.run)
        try:
            while not self._is_stopping:
                self._nap(0.5)
                with self._changed:
                    self._release(self._schedule.take_surplus())
            self._drain(puller)
        finally:
            abandoned = self._close()
        if self._error:
            if abandoned:
                log.warning("%s", abandoned)
            raise self._error
        if abandoned:
            raise abandoned

    def may_begin(self, lease: Lease) -> bool:
        """If so, the caller runs the handler and calls `finish`."""
        if self._is_stopping or lease.delivery.lease_lost.is_set() or lease.may_have_run_out():
            self.finish(lease, RELEASE)
            return False
        return True

    def finish(self, lease: Lease, outcome: Outcome) -> None:
        with self._changed:
            if self._is_over:
                return
            if not lease.delivery.lease_lost.is_set():
                self._settler.add(lease, outcome)
                if outcome.verb != "ack":
                    self._release(self._schedule.take_waiting(lease.lane))
            self._schedule.finish(lease)
            self._advance()

    def _spawn(self, name: str, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._error = self._error or error
                self.stop()

        thread = threading.Thread(target=guarded, name=f"penstock-{name}", daemon=True)
        thread.start()
        return thread

    def _nap(self, seconds: float) -> None:
        try:
            self._wake.get(timeout=seconds)
        except Empty:
            return

    def _pull(self) -> None:
        path = path_of("subscriptions", self._subscription, "pull")
        backoff = Backoff(f"pulling from {self._subscription!r}")
        while count := self._wait_for_room():
            body = to_json({"max": count, "wait": f"{_PULL_WAIT}s"})
            sent_at = time.monotonic()
            try:
                pulled = self._transport.post_dated(path, body, _PULL_SECONDS, parse_pull)
            except Failure as failure:
                if failure.is_lasting:
                    self._on_lasting(failure)
                    return
                pause = backoff.after(failure, failure.retry_after)
                with self._changed:
                    self._changed.wait_for(lambda: self._is_stopping, pause)
                continue
            backoff.reset()
            if pulled:
                # A reply that is later than the pull's wait may have been held up on its way.
                pulled_at = min(time.monotonic(), sent_at + _PULL_WAIT)
                self._accept([Lease(it, pulled_at) for it in pulled])

    def _wait_for_room(self) -> int:
        with self._changed:
            while not self._is_stopping:
                if count := self._schedule.wanted(self._settler.backlog()):
                    return count
                self._changed.wait(0.25)
            return 0

    def _accept(self, leases: list[Lease]) -> None:
        self._extender.add(leases)
        with self._changed:
            if self._is_stopping:
                self._release(leases)
                return
            for lease in leases:
                self._schedule.add(lease)
            self._advance()

    def _advance(self) -> None:
        assert self._launch
        while not self._is_stopping and (lease := self._schedule.start_next()):
            self._launch(lease)
        if self._schedule.wanted(self._settler.backlog()):
            self._changed.notify()

    def _release(self, leases: list[Lease]) -> None:
        for lease in leases:
            self._settler.add(lease, RELEASE)

    def _on_settled(self, leases: list[Lease]) -> None:
        self._extender.remove(leases)
        with self._changed:
            self._advance()

    def _end_runs(self, leases: list[Lease]) -> None:
        with self._changed:
            for lease in leases:
                self._release(self._schedule.take_waiting(lease.lane))

    def _on_extended(self, lost: list[Lease]) -> None:
        with self._changed:
            for lease in lost:
                # Its own ack may be what ended it.
                if lease.is_ending:
                    continue
                log.warning(
                    "the lease on message %s is lost, so another worker may get it",
                    lease.delivery.id,
                )
                lease.delivery.lease_lost.set()
                self._release(self._schedule.take_waiting(lease.lane))
            self._advance()

    def _on_lasting(self, failure: Failure) -> None:
        self._error = self._error or failure.to_error()
        self.stop()

    def _drain(self, puller: threading.Thread) -> None:
        began = time.monotonic()
        with self._changed:
            self._release(self._schedule.take_all_waiting())
            self._changed.notify()
        while not self._is_forced and (waited := time.monotonic() - began) < self._stop_timeout:
            # Work passes from each of these to the next, so they are read in this order.
            is_pulling = puller.is_alive()
            is_working = self._schedule.running or self._settler.owed()
            is_tidying = is_pulling or len(self._settler)
            if not is_working and (not is_tidying or waited > _PATIENCE):
                return
            self._nap(0.01)

    def _close(self) -> PenstockError | None:
        with self._changed:
            self._is_stopping = self._is_over = True
            running = list(self._schedule.running.values())
        self._extender.close()
        unsent = self._settler.close()
        # These are left to run out. A release would hand out a key whose handler still runs.
        for lease in running:
            lease.delivery.lease_lost.set()
        if not running and not unsent:
            return None
        abandoned = Abandoned(
            f"the worker of {self._subscription!r} stopped with handlers running ({len(running)}) "
            f"or acks unsent ({unsent}); those messages may be delivered again"
        )
        abandoned.running, abandoned.unsent = len(running), unsent
        return abandoned
