"""One topic's unconfirmed messages: what to send next, and what each reply means for them.

It does no I/O, and its caller holds the publisher's lock.
"""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from ._errors import PublishError
from ._message import Message, Published
from ._retry import Backoff, BatchSize
from ._transport import Failure

_BATCH_BYTES = 1_000_000
# Roughly what a message's future and bookkeeping take.
_OVERHEAD_BYTES = 2048


@dataclass(eq=False, slots=True)
class Entry:
    message: Message
    deadline: float
    in_doubt: bool = False
    future: Future[Published] = field(default_factory=Future)
    outcome: Published | PublishError | None = None

    def claim(self) -> bool:
        """Puts it beyond `cancel`, and returns False if that came first."""
        return self.future.running() or self.future.set_running_or_notify_cancel()


def publish_error(entry: Entry, failure: Failure) -> PublishError:
    verdict = "may or may not be stored" if entry.in_doubt else "was not stored"
    error = PublishError(f"the message {verdict}: {failure}")
    error.code, error.status, error.in_doubt = failure.code, failure.status, entry.in_doubt
    error.idempotency_key = entry.message.idempotency_key
    return error


class TopicQueue:
    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.entries: deque[Entry] = deque()
        self.bytes = 0
        self.not_before = 0.0
        self._finished: list[Entry] = []
        self._size = BatchSize()
        self._backoff = Backoff(f"publishing to {topic!r}")
        self._failure: Failure | None = None

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.bytes += len(entry.message.encoded) + _OVERHEAD_BYTES

    def take_finished(self) -> list[Entry]:
        finished, self._finished = self._finished, []
        return finished

    def has_expired(self) -> bool:
        return bool(self.entries) and self.entries[0].deadline <= time.monotonic()

    def expire(self) -> None:
        now = time.monotonic()
        if self.has_expired():
            failure = self._failure or Failure("it timed out in the queue", "unavailable")
            self._fail_with_followers(lambda entry: entry.deadline <= now, failure)

    def next_batch(self) -> list[Entry]:
        """Takes entries out, until `confirmed` or `failed` is told of them."""
        batch: list[Entry] = []
        size = 0
        while self.entries and len(batch) < self._size.most:
            entry = self.entries[0]
            size += len(entry.message.encoded) + 1
            # Nothing joins a batch that is in doubt, since it would likely share that fate.
            if batch and (size > _BATCH_BYTES or entry.in_doubt != batch[0].in_doubt):
                break
            self.entries.popleft()
            if entry.claim():
                batch.append(entry)
            else:
                self._finish(entry, None)
        return batch

    def confirmed(self, batch: list[Entry], results: list[Published]) -> None:
        self._failure = None
        self._backoff.reset()
        self._size.accepted()
        for entry, result in zip(batch, results, strict=True):
            self._finish(entry, result)

    def failed(self, batch: list[Entry], failure: Failure) -> None:
        for entry in batch:
            entry.in_doubt |= failure.in_doubt
        self.entries.extendleft(reversed(batch))
        if failure.is_transient:
            self._failure = failure
            pause = self._backoff.after(failure, failure.retry_after)
            self.not_before = min(time.monotonic() + pause, batch[0].deadline)
        elif failure.is_about_content:
            self._size.refused(len(batch))
            index = 0 if len(batch) == 1 else failure.index
            if index is not None and 0 <= index < len(batch):
                self._refuse(index, failure)
        else:
            self._fail_with_followers(set(batch).__contains__, failure)

    def _refuse(self, index: int, failure: Failure) -> None:
        entry = self.entries[index]
        if entry.in_doubt:
            self._fail_with_followers(lambda other: other is entry, failure)
        else:
            del self.entries[index]
            self._finish(entry, publish_error(entry, failure))

    def _fail_with_followers(self, is_failed: Callable[[Entry], bool], failure: Failure) -> None:
        behind = Failure(f"an earlier message of its key failed: {failure}", "key_held")
        keys: set[str] = set()
        entries, self.entries = self.entries, deque()
        for entry in entries:
            key, has_failed = entry.message.key, is_failed(entry)
            if not has_failed and key not in keys:
                self.entries.append(entry)
            elif entry.claim():
                self._finish(entry, publish_error(entry, failure if has_failed else behind))
                if key is not None:
                    keys.add(key)
            else:
                self._finish(entry, None)

    def _finish(self, entry: Entry, outcome: Published | PublishError | None) -> None:
        entry.outcome = outcome
        self.bytes -= len(entry.message.encoded) + _OVERHEAD_BYTES
        self._finished.append(entry)
