"""A delivery that this worker holds, and how its handler ended."""

import time
from dataclasses import dataclass
from typing import Literal

from ._delivery import Pulled
from ._errors import Reject, RetryAfter
from ._retry import log
from ._values import duration_text, to_json

_RESULT_BYTES = 16 << 10
_REASON_CHARACTERS = 2048


class Lease:
    def __init__(self, pulled: Pulled, pulled_at: float) -> None:
        self.delivery = pulled.delivery
        self.receipt = pulled.receipt
        key = self.delivery.key
        self.lane = self.receipt if key is None else (self.delivery.topic, key)
        """Leases that share a lane run one at a time."""
        self.pulled_at = self.renewed_at = pulled_at
        self._term = pulled.term
        self.extend_every = min(max(self._term / 4, 0.05), 1)
        self.is_ending = False

    def may_have_run_out(self) -> bool:
        # A term is known only to a second, so a short one may seem to be none at all.
        return time.monotonic() - self.renewed_at > max(self._term, 1)


@dataclass(frozen=True, slots=True)
class Outcome:
    verb: Literal["ack", "nack", "release"]
    result: bytes | None = None
    reason: str = ""
    delay: str | None = None
    dead_letter: bool = False


ACK = Outcome("ack")
RELEASE = Outcome("release")


def returned(lease: Lease, value: object) -> Outcome:
    if value is None:
        return ACK
    try:
        result = to_json(value)
    except Exception as error:
        return unusable_result(lease, str(error))
    if len(result) > _RESULT_BYTES:
        return unusable_result(lease, f"it has {len(result)} bytes, and the limit is 16 KiB")
    return Outcome("ack", result=result)


def unusable_result(lease: Lease, cause: str) -> Outcome:
    """Another attempt would repeat the handler's work, so it is left to an operator."""
    reason = _reason(f"the handler finished, but its result cannot be kept: {cause}")
    log.error("message %s becomes a dead letter: %s", lease.delivery.id, reason)
    return Outcome("nack", reason=reason, dead_letter=True)


def raised(lease: Lease, error: BaseException) -> Outcome:
    try:
        text = str(error)
    except Exception:
        text = "its text cannot be shown"
    if isinstance(error, Reject):
        return Outcome("nack", reason=_reason(text), dead_letter=True)
    if isinstance(error, RetryAfter):
        return Outcome("nack", reason=_reason(text), delay=duration_text("delay", error.delay))
    delivery = lease.delivery
    log.warning("attempt %d at message %s failed", delivery.attempt, delivery.id, exc_info=error)
    return Outcome("nack", reason=_reason(f"{type(error).__name__}: {text}"))


def _reason(text: str) -> str:
    return text[:_REASON_CHARACTERS].encode(errors="replace").decode()
