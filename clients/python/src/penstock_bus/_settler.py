"""The thread that sends acks, nacks and releases, until the bus confirms each."""

import json
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from ._lease import Lease, Outcome, unusable_result
from ._retry import Backoff, BatchSize, log
from ._transport import Failure, Transport
from ._values import to_json

_BATCH_BYTES = 1_000_000
_ATTEMPT_SECONDS = 10
# Past this many, a proxy is likely refusing every ack, and more work would only be repeated.
_MOST_PARKED = 100
_PARKED_SECONDS = 1
_BETWEEN_REFUSALS_SECONDS = 0.1


@dataclass(slots=True)
class _Pending:
    lease: Lease
    outcome: Outcome
    not_before: float = 0


def parse_stale(text: str) -> tuple[set[str], set[str]]:
    """The receipts that are stale, and those of them whose messages are acked."""
    reply = json.loads(text)
    return set(reply["stale"]), set(reply.get("already_acked", ()))


class Settler:
    def __init__(
        self,
        transport: Transport,
        path: str,
        on_settled: Callable[[list[Lease]], None],
        end_runs: Callable[[list[Lease]], None],
        on_lasting: Callable[[Failure], None],
    ) -> None:
        """`end_runs` is given leases after which the rest of their keys must not start."""
        self._transport, self._path = transport, path
        self._on_settled, self._on_lasting = on_settled, on_lasting
        self._end_runs = end_runs
        self._changed = threading.Condition()
        self._pending: dict[str, _Pending] = {}
        # By lane, those that a proxy refused alone, in the order that they are tried again.
        self._parked: dict[Hashable, _Pending] = {}
        self._in_parked_lanes = 0
        self._retry_parked_at = 0.0
        self._closed = threading.Event()
        self._size = BatchSize()
        self._backoff = Backoff("sending acks")
        self._refusals = Backoff("sending an ack")
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, lease: Lease, outcome: Outcome) -> None:
        lease.is_ending = True
        with self._changed:
            self._pending[lease.receipt] = _Pending(lease, outcome)
            self._in_parked_lanes += lease.lane in self._parked
            self._changed.notify()

    def backlog(self) -> int:
        """How many count against the worker's room. Those that hold only their own key do not."""
        with self._changed:
            spared = self._in_parked_lanes if len(self._parked) <= _MOST_PARKED else 0
            return len(self._pending) - spared

    def owed(self) -> int:
        """Acks and nacks that are still to send. A lease that is not released only runs out."""
        with self._changed:
            return sum(it.outcome.verb != "release" for it in self._pending.values())

    def close(self) -> int:
        """Returns how many acks and nacks were never confirmed."""
        with self._changed:
            self._closed.set()
            self._changed.notify()
            return self._dropped + self.owed()

    def run(self) -> None:
        while batch := self._next_batch():
            try:
                stale, acked = self._transport.post(
                    self._path, _encode(batch), _ATTEMPT_SECONDS, parse_stale
                )
            except Failure as failure:
                self._failed(batch, failure)
                continue
            self._backoff.reset()
            self._size.accepted()
            late = [
                it.lease for it in batch if it.outcome.verb == "ack" and it.lease.receipt in stale
            ]
            # Even if the message is acked, that may be by another worker, which has the key now.
            self._end_runs(late)
            for lease in late:
                if lease.receipt not in acked:
                    log.warning(
                        "message %s may be delivered again: its lease had ended before its ack",
                        lease.delivery.id,
                    )
            self._remove(batch)

    def _next_batch(self) -> list[_Pending]:
        with self._changed:
            while not self._closed.is_set():
                if batch := self._due():
                    return batch
                self._changed.wait(0.1 if self._pending else None)
            return []

    def _due(self) -> list[_Pending]:
        now, size = time.monotonic(), 0
        parked = next(iter(self._parked.values()), None)
        if parked and max(parked.not_before, self._retry_parked_at) <= now:
            return [parked]
        batch: list[_Pending] = []
        for it in self._pending.values():
            # The bus takes a key's acks only in order.
            if it.lease.lane in self._parked:
                continue
            batch.append(it)
            size += len(it.outcome.result or it.outcome.reason)
            if len(batch) >= self._size.most or size >= _BATCH_BYTES:
                break
        return batch

    def _failed(self, batch: list[_Pending], failure: Failure) -> None:
        first = batch[0]
        if failure.is_transient:
            self._closed.wait(self._backoff.after(failure, failure.retry_after))
        elif failure.is_lasting and not failure.is_about_content:
            self._on_lasting(failure)
            self._remove(batch, is_dropped=True)
        elif len(batch) > 1:
            self._size.refused(len(batch))
        elif failure.is_about_content and first.outcome.result is not None:
            first.outcome = unusable_result(first.lease, str(failure))
            self._end_runs([first.lease])
        elif not failure.from_bus:
            self._refusals.warn(failure)
            self._park(first)
        else:
            log.error("message %s cannot be settled: %s", first.lease.delivery.id, failure)
            self._remove(batch, is_dropped=True)

    def _park(self, refused: _Pending) -> None:
        """The proxy may object to this one alone, so it waits while the others go on."""
        with self._changed:
            refused.not_before = time.monotonic() + _PARKED_SECONDS
            self._retry_parked_at = time.monotonic() + _BETWEEN_REFUSALS_SECONDS
            self._parked.pop(refused.lease.lane, None)
            self._parked[refused.lease.lane] = refused
            self._count_parked()

    def _count_parked(self) -> None:
        self._in_parked_lanes = sum(it.lease.lane in self._parked for it in self._pending.values())

    def _remove(self, batch: list[_Pending], *, is_dropped: bool = False) -> None:
        with self._changed:
            for it in batch:
                del self._pending[it.lease.receipt]
                self._dropped += is_dropped and it.outcome.verb != "release"
            # One that is parked is sent alone.
            if self._parked.pop(batch[0].lease.lane, None):
                self._count_parked()
        self._on_settled([it.lease for it in batch])


def _encode(batch: list[_Pending]) -> bytes:
    lists: dict[str, list[Any]] = {"ack": [], "nack": [], "release": []}
    results = []
    for it in batch:
        receipt, outcome = it.lease.receipt, it.outcome
        if outcome.verb == "nack":
            nack = {"reason": outcome.reason, "dead_letter": outcome.dead_letter}
            lists["nack"].append({"receipt": receipt, "delay": outcome.delay, **nack})
        else:
            lists[outcome.verb].append(receipt)
        if outcome.result is not None:
            results.append(b"%b:%b" % (to_json(receipt), outcome.result))
    return b'%b,"results":{%b}}' % (to_json(lists)[:-1], b",".join(results))
