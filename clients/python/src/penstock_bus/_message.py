"""A message on its way to a topic."""

import base64
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from . import _tracing
from ._values import Duration, duration_text, to_json


class PublishOptions(TypedDict, total=False):
    """The keyword arguments of `publish`. None counts as absent."""

    key: str | None
    """Messages that share a key complete in publish order."""
    event_type: str | None
    headers: Mapping[str, str] | None
    content_type: str | None
    """With this, the payload is bytes or text, and is sent as it is."""
    idempotency_key: str | None
    """By default a random one, which covers this client's own retries."""
    ttl: Duration | None
    delay: Duration | None
    deliver_at: datetime | None
    traceparent: str | None
    """By default this, `tracestate` and `baggage` come from OpenTelemetry, if it is installed."""
    tracestate: str | None
    baggage: str | None


@dataclass(frozen=True, slots=True)
class Published:
    """The confirmation that a message is on disk."""

    id: str
    partition: int
    sequence: int
    duplicate: bool
    """Whether its idempotency key was seen before, as it is after a lost reply."""


@dataclass(frozen=True, slots=True)
class Message:
    key: str | None
    idempotency_key: str
    encoded: bytes


def encode(payload: object, options: PublishOptions) -> Message:
    if unknown := options.keys() - PublishOptions.__optional_keys__:
        raise TypeError(f"a message has no option {min(unknown)!r}")
    fields: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in fields.items():
        fields[name] = _field(name, value)
    if "idempotency_key" not in fields:
        fields["idempotency_key"] = secrets.token_hex(16)
    if "traceparent" not in fields:
        fields = _tracing.current() | fields
    if isinstance(payload, str) and "content_type" in fields:
        payload = payload.encode()
    if isinstance(payload, bytes | bytearray | memoryview):
        fields.setdefault("content_type", "application/octet-stream")
        fields["payload_base64"] = base64.b64encode(payload).decode()
    elif "content_type" in fields:
        raise TypeError("with a content_type, the payload must be bytes or str")
    else:
        fields["payload"] = payload
    return Message(fields.get("key"), fields["idempotency_key"], to_json(fields))


def _field(name: str, value: Any) -> object:
    if name in ("ttl", "delay"):
        return duration_text(name, value)
    if name == "deliver_at":
        if not isinstance(value, datetime) or value.utcoffset() is None:
            raise ValueError("deliver_at must be a datetime with a time zone")
        return value.isoformat()
    if name == "headers":
        return dict(value)
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    return value
