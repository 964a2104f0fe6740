"""The thread that keeps leases alive, whatever the handlers are doing."""

import math
import threading
import time
from collections.abc import Callable, Iterable

from ._lease import Lease
from ._retry import Backoff, BatchSize
from ._settler import parse_stale
from ._transport import Failure, Transport
from ._values import to_json

# An extension that stalls must leave time for another.
_ATTEMPT_SECONDS = 3


class Extender:
    def __init__(
        self,
        transport: Transport,
        path: str,
        on_extended: Callable[[list[Lease]], None],
        on_lasting: Callable[[Failure], None],
    ) -> None:
        """`on_extended` is called after each extension, with the leases that turned out lost."""
        self._transport, self._path = transport, path
        self._on_extended, self._on_lasting = on_extended, on_lasting
        self._changed = threading.Condition()
        self._leases: set[Lease] = set()
        self._period = 1.0
        self._is_closed = False
        self._size = BatchSize()
        self._backoff = Backoff("extending leases")

    def add(self, leases: list[Lease]) -> None:
        period = min(lease.extend_every for lease in leases)
        with self._changed:
            if not self._leases or period < self._period:
                self._period = period
                self._changed.notify()
            self._leases.update(leases)

    def remove(self, leases: Iterable[Lease]) -> None:
        with self._changed:
            self._leases.difference_update(leases)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        while due := self._next_due():
            self._extend(due)

    def _next_due(self) -> list[Lease]:
        with self._changed:
            while not self._is_closed:
                self._changed.wait(self._period / 2 if self._leases else None)
                since = time.monotonic() - self._period / 2
                due = [lease for lease in self._leases if lease.renewed_at <= since]
                if due and not self._is_closed:
                    return due
            return []

    def _extend(self, due: list[Lease]) -> None:
        while due and not self._is_closed:
            batch = due[: self._size.most]
            body = to_json({"extend": [lease.receipt for lease in batch]})
            sent_at = time.monotonic()
            try:
                stale, _ = self._transport.post(self._path, body, _ATTEMPT_SECONDS, parse_stale)
            except Failure as failure:
                if failure.is_about_content and len(batch) > 1:
                    self._size.refused(len(batch))
                    continue
                # A crash of the bus can end leases early, so none starts until it is confirmed.
                for lease in due:
                    lease.renewed_at = -math.inf
                if failure.is_lasting:
                    self._on_lasting(failure)
                else:
                    # The next round is the retry, since a lease cannot wait out a long pause.
                    self._backoff.after(failure)
                return
            self._backoff.reset()
            self._size.accepted()
            del due[: len(batch)]
            for lease in batch:
                if lease.receipt not in stale:
                    lease.renewed_at = sent_at
            lost = [lease for lease in batch if lease.receipt in stale]
            self.remove(lost)
            self._on_extended(lost)
