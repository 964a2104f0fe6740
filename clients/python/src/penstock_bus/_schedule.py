"""Which lease starts next, and how many more to pull.

It does no I/O, and its caller holds the worker's lock.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Hashable

from ._lease import Lease
from ._retry import MOST_IN_BATCH

# A worker pulls ahead by as many messages as it has finished in this many seconds.
_AHEAD_SECONDS = 0.25
_AHEAD_BYTES = 64 << 20
_LONGEST_WAIT = 1


class Schedule:
    def __init__(self, concurrency: int) -> None:
        self._concurrency = concurrency
        self.running: dict[Hashable, Lease] = {}
        # Each lane with a lease that runs or waits has a queue of those that wait.
        self._lanes: dict[Hashable, deque[Lease]] = {}
        self._ready: OrderedDict[Hashable, None] = OrderedDict()
        self._count = 0
        self._bytes = 0
        self._finishes: deque[float] = deque(maxlen=MOST_IN_BATCH)

    def add(self, lease: Lease) -> None:
        self._lanes.setdefault(lease.lane, deque()).append(lease)
        if lease.lane not in self.running:
            self._ready[lease.lane] = None
        self._count += 1
        self._bytes += len(lease.delivery.payload)

    def start_next(self) -> Lease | None:
        if len(self.running) >= self._concurrency or not self._ready:
            return None
        lane = next(iter(self._ready))
        # After a pause or an outage another worker may have it. The next extension will tell.
        if self._lanes[lane][0].may_have_run_out():
            return None
        del self._ready[lane]
        lease = self.running[lane] = self._lanes[lane].popleft()
        return lease

    def finish(self, lease: Lease) -> None:
        del self.running[lease.lane]
        self._forget(lease)
        self._finishes.append(time.monotonic())
        if self._lanes[lease.lane]:
            self._ready[lease.lane] = None
        else:
            del self._lanes[lease.lane]

    def take_waiting(self, lane: Hashable) -> list[Lease]:
        waiting = list(self._lanes.pop(lane, ()))
        self._ready.pop(lane, None)
        if lane in self.running:
            self._lanes[lane] = deque()
        for lease in waiting:
            self._forget(lease)
        return waiting

    def take_all_waiting(self) -> list[Lease]:
        return [lease for lane in list(self._lanes) for lease in self.take_waiting(lane)]

    def take_surplus(self) -> list[Lease]:
        """What was pulled ahead before the handlers slowed down, which other workers could run."""
        keep, old = self._concurrency + self._ahead(), time.monotonic() - _LONGEST_WAIT
        surplus: list[Lease] = []
        for lane in list(reversed(self._ready)):
            if len(self._lanes) > keep and self._lanes[lane][0].pulled_at < old:
                surplus += self.take_waiting(lane)
        return surplus

    def wanted(self, unsettled: int) -> int:
        ahead = self._ahead()
        slots = self._concurrency + ahead
        room = min(
            slots - len(self._lanes), 2 * slots - self._count, 3 * slots - self._count - unsettled
        )
        # A busy worker waits until a pull is worth its cost.
        return min(room, MOST_IN_BATCH) if room > ahead // 2 else 0

    def _ahead(self) -> int:
        since = time.monotonic() - _AHEAD_SECONDS
        while self._finishes and self._finishes[0] < since:
            self._finishes.popleft()
        return len(self._finishes) if self._bytes < _AHEAD_BYTES else 0

    def _forget(self, lease: Lease) -> None:
        self._count -= 1
        self._bytes -= len(lease.delivery.payload)
