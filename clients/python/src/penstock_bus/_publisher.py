"""The threads that send each topic's queue, one batch at a time."""

import heapq
import itertools
import json
import threading
import time
from concurrent.futures import Future, wait

from ._errors import PublishError
from ._held_keys import HOLD_SECONDS, HeldKeys
from ._message import Message, Published
from ._retry import log
from ._topic_queue import Entry, TopicQueue, publish_error
from ._transport import Failure, Transport, path_of

_MOST_THREADS = 16
_QUEUE_BYTES = 32 << 20
_LONGEST_ATTEMPT = 15
_HELD = (
    "an earlier message of its key is in doubt; publish that again with its idempotency_key, "
    f"or wait {HOLD_SECONDS} s"
)


class Publisher:
    """Its threads end when there is nothing to send, and until then keep the process alive."""

    def __init__(self, transport: Transport, timeout: float) -> None:
        self._transport = transport
        self._timeout = timeout
        lock = threading.Lock()
        self._work = threading.Condition(lock)
        self._room = threading.Condition(lock)
        self._queues: dict[str, TopicQueue] = {}
        # A queue is in this heap unless a thread is working on it.
        self._due: list[tuple[float, int, TopicQueue]] = []
        self._turns = itertools.count()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._held = HeldKeys()
        self._unresolved: set[Future[Published]] = set()

    def enqueue(self, topic: str, message: Message) -> Future[Published]:
        path_of("topics", topic, "batch")  # This refuses a name that is not text, in the caller.
        with self._work:
            entry = Entry(message, time.monotonic() + self._timeout)
            if self._held.is_held(topic, message):
                if not self._held.admit_repeat(topic, message):
                    entry.future.set_exception(publish_error(entry, Failure(_HELD, "key_held")))
                    return entry.future
                entry.in_doubt = True
            if topic not in self._queues:
                queue = TopicQueue(topic)
                self._schedule(queue)
                self._queues[topic] = queue
            self._queues[topic].add(entry)
            self._unresolved.add(entry.future)
        return entry.future

    def wait_for_room(self, topic: str) -> None:
        with self._room:
            # A future's callback would wait for its own thread.
            if threading.current_thread() in self._threads:
                return
            while (queue := self._queues.get(topic)) and queue.bytes > _QUEUE_BYTES:
                self._room.wait()

    def flush(self) -> None:
        with self._work:
            futures = list(self._unresolved)
        wait(futures)

    def _schedule(self, queue: TopicQueue) -> None:
        if len(self._due) >= self._idle and len(self._threads) < _MOST_THREADS:
            thread = threading.Thread(target=self._serve, name="penstock-publish", daemon=False)
            thread.start()
            self._threads.add(thread)
            self._idle += 1
        self._push(queue)

    def _push(self, queue: TopicQueue) -> None:
        due_at = max(queue.not_before, time.monotonic())
        heapq.heappush(self._due, (due_at, next(self._turns), queue))
        self._work.notify()

    def _serve(self) -> None:
        while turn := self._next_turn():
            queue, batch = turn
            outcome = self._send(queue.topic, batch) if batch else None
            finished = self._end_turn(queue, batch, outcome)
            # Callbacks run here, and may publish.
            for entry in finished:
                _resolve(entry)
            with self._work:
                self._unresolved.difference_update(entry.future for entry in finished)
                self._idle += 1

    def _next_turn(self) -> tuple[TopicQueue, list[Entry]] | None:
        with self._work:
            while self._due and (pause := self._due[0][0] - time.monotonic()) > 0:
                self._work.wait(pause)
            self._idle -= 1
            if not self._due:
                self._threads.remove(threading.current_thread())
                return None
            queue = heapq.heappop(self._due)[2]
            return queue, [] if queue.has_expired() else queue.next_batch()

    def _send(self, topic: str, batch: list[Entry]) -> list[Published] | Failure:
        def parse(text: str) -> list[Published]:
            return [
                Published(it["id"], it["partition"], it["sequence"], it["duplicate"])
                for it, _ in zip(json.loads(text)["results"], batch, strict=True)
            ]

        timeout = min(max(batch[0].deadline - time.monotonic(), 0.5), _LONGEST_ATTEMPT)
        try:
            body = b'{"messages":[%b]}' % b",".join(entry.message.encoded for entry in batch)
            return self._transport.post(path_of("topics", topic, "batch"), body, timeout, parse)
        except Failure as failure:
            return failure
        except Exception as error:
            return Failure(f"sending failed: {type(error).__name__}", "unavailable", in_doubt=True)

    def _end_turn(
        self, queue: TopicQueue, batch: list[Entry], outcome: list[Published] | Failure | None
    ) -> list[Entry]:
        with self._work:
            if isinstance(outcome, Failure):
                queue.failed(batch, outcome)
            elif outcome:
                queue.confirmed(batch, outcome)
            queue.expire()
            finished = queue.take_finished()
            for entry in finished:
                if entry.in_doubt and isinstance(entry.outcome, PublishError):
                    self._held.hold(queue.topic, entry.message)
            if queue.entries:
                self._push(queue)
            else:
                del self._queues[queue.topic]
            self._room.notify_all()
            return finished


def _resolve(entry: Entry) -> None:
    try:
        if isinstance(entry.outcome, PublishError):
            entry.future.set_exception(entry.outcome)
        elif entry.outcome:
            entry.future.set_result(entry.outcome)
    except BaseException:
        # A future lets a callback's SystemExit through, and other messages need this thread.
        log.exception("a publish's callback failed")
