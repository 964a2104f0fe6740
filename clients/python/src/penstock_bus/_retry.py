"""How long to wait after a failure, how much to send next, and when to say so."""

import logging
import random
import time

log = logging.getLogger("penstock_bus")

MOST_IN_BATCH = 1000


class Backoff:
    """Pauses that double. It warns of the first failure in a row, and then every ten seconds."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self.reset()

    def reset(self) -> None:
        self._pause = 0.05
        self._warn_at = 0.0

    def warn(self, failure: Exception) -> None:
        now = time.monotonic()
        if now >= self._warn_at:
            self._warn_at = now + 10
            log.warning("%s failed, and will be tried again: %s", self._activity, failure)

    def after(self, failure: Exception, at_least: float = 0) -> float:
        self.warn(failure)
        pause = self._pause * random.uniform(0.5, 1)
        self._pause = min(self._pause * 2, 1)
        return max(pause, at_least)


class BatchSize:
    """Halving finds what a proxy lets through, or the one entry that spoils a batch."""

    def __init__(self) -> None:
        self.most = MOST_IN_BATCH

    def refused(self, count: int) -> None:
        self.most = max(1, count // 2)

    def accepted(self) -> None:
        self.most = min(MOST_IN_BATCH, self.most + self.most // 8 + 1)
