"""Keys with a message that failed in doubt, which a later message must not overtake."""

import time
from collections import OrderedDict

from ._message import Message

# Proxies commonly give up on a request within this time, so it cannot arrive later.
HOLD_SECONDS = 60


class HeldKeys:
    def __init__(self) -> None:
        # Each has the end of its hold, and the idempotency keys that are in doubt.
        self._held: OrderedDict[tuple[str, str], tuple[float, set[str]]] = OrderedDict()

    def hold(self, topic: str, message: Message) -> None:
        if message.key is not None:
            _, doubts = self._held.pop((topic, message.key), (0.0, set[str]()))
            doubts.add(message.idempotency_key)
            self._held[topic, message.key] = (time.monotonic() + HOLD_SECONDS, doubts)

    def is_held(self, topic: str, message: Message) -> bool:
        while self._held and next(iter(self._held.values()))[0] <= time.monotonic():
            self._held.popitem(last=False)
        return (topic, message.key) in self._held

    def admit_repeat(self, topic: str, message: Message) -> bool:
        """Whether a message of a held key is one of those in doubt. The last lifts the hold."""
        assert message.key is not None
        _, doubts = self._held[topic, message.key]
        if message.idempotency_key not in doubts:
            return False
        doubts.remove(message.idempotency_key)
        if not doubts:
            del self._held[topic, message.key]
        return True
