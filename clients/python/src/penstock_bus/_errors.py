"""What the package raises, and what a handler may raise."""

from ._values import Duration, seconds


class PenstockError(Exception):
    """A request that failed. The message names the cause."""

    code: str = "unavailable"
    """The bus's own code, such as `not_found`, or one that this package adds."""
    status: int | None = None
    """The HTTP status, if there was a reply."""
    in_doubt: bool = False
    """Whether the request may have taken effect all the same."""


class PublishError(PenstockError):
    """A message that was not confirmed. If `in_doubt`, it may have been stored."""

    idempotency_key: str = ""
    """Publishing the message again with this stores it at most once."""


class Abandoned(PenstockError):
    """A worker stopped with work unfinished. Those messages will be delivered again."""

    code = "abandoned"
    running: int = 0
    """How many handlers had not returned."""
    unsent: int = 0
    """How many acks and nacks the bus had not confirmed."""


class Reject(Exception):
    """Raised by a handler to make its message a dead letter at once."""


class RetryAfter(Exception):
    """Raised by a handler to fail this attempt, and have the next after `delay`."""

    def __init__(self, delay: Duration, reason: str = "the handler asked for a retry") -> None:
        super().__init__(delay, reason)
        self.delay = seconds("delay", delay)
        self.reason = reason

    def __str__(self) -> str:
        return self.reason
