"""A delivery, and how it is read from a pull's reply with its payload's bytes intact."""

import base64
import json
import math
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any


@dataclass(frozen=True, kw_only=True, eq=False)
class Delivery:
    """One attempt at a message. To test a handler, make one with only a payload."""

    payload: bytes = field(repr=False)
    """The bytes that were published."""
    id: str = ""
    """The same in every delivery of this message."""
    topic: str = ""
    partition: int = 0
    sequence: int = 0
    key: str | None = None
    event_type: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    content_type: str = "application/json"
    published_at: datetime = field(default_factory=lambda: datetime.now().astimezone())
    attempt: int = 1
    replay: bool = False
    traceparent: str | None = None
    tracestate: str | None = None
    baggage: str | None = field(default=None, repr=False)
    results_json: str = field(default="{}", repr=False)
    """The text of `results`."""
    lease_lost: threading.Event = field(default_factory=threading.Event, repr=False)
    """Set once another worker may get this message. In a coroutine, use only `is_set()`."""

    def json(self) -> Any:
        """Parses the payload."""
        return json.loads(self.payload)

    @cached_property
    def results(self) -> dict[str, Any]:
        """What the subscription's prerequisites returned, by their names."""
        results: dict[str, Any] = json.loads(self.results_json)
        return results


@dataclass(frozen=True, slots=True)
class Pulled:
    delivery: Delivery
    receipt: str
    term: float
    """The lease had at least this many seconds left when the reply was made."""


# Numbers stay text, because `int` refuses a very long one, and that would void the whole reply.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_MESSAGES = re.compile(r'\s*\{\s*"messages"\s*:\s*\[\s*')
_NAME = re.compile(r'[{,]\s*"([^"]*)"\s*:(\s*)')
_SPACE = re.compile(r"\s*")
_BETWEEN = re.compile(r"[\s,]*")
_TIME = re.compile(r"(.{19})(?:\.(\d{1,6})\d*)?Z")


def parse_pull(text: str, date: str) -> list[Pulled]:
    # The local clock may be far from the bus's. `date` is rounded down to a second.
    moment = parsedate_tz(date)
    replied_by = mktime_tz(moment) + 1 if moment else math.inf
    at = _match(_MESSAGES, text, 0).end()
    pulled = []
    while text[at] != "]":
        fields: dict[str, Any] = {}
        while text[at] != "}":
            name = _match(_NAME, text, at)
            value, at = _DECODER.raw_decode(text, name.end())
            if text[at].isspace():
                at = _match(_SPACE, text, at).end()
            is_raw = name[1] in ("payload", "results")
            fields[name[1]] = text[name.start(2) : at] if is_raw else value
        pulled.append(_pulled(fields, replied_by))
        at = _match(_BETWEEN, text, at + 1).end()
    return pulled


def _pulled(fields: dict[str, Any], replied_by: float) -> Pulled:
    encoded = fields.get("payload_base64")
    delivery = Delivery(
        payload=fields["payload"].encode() if encoded is None else base64.b64decode(encoded),
        id=fields["id"],
        topic=fields["topic"],
        partition=int(fields["partition"]),
        sequence=int(fields["sequence"]),
        key=fields.get("key"),
        event_type=fields.get("event_type"),
        headers=fields["headers"],
        content_type=fields["content_type"],
        published_at=_time(fields["published_at"]),
        attempt=int(fields["attempt"]),
        replay=fields["replay"],
        traceparent=fields.get("traceparent"),
        tracestate=fields.get("tracestate"),
        baggage=fields.get("baggage"),
        results_json=fields.get("results", "{}"),
    )
    term = max(_time(fields["lease_expires_at"]).timestamp() - replied_by, 0)
    return Pulled(delivery, fields["receipt"], term)


def _time(text: str) -> datetime:
    # Python 3.10 reads neither a `Z` nor a fraction of any length.
    whole, fraction = _match(_TIME, text, 0).groups("")
    return datetime.fromisoformat(f"{whole}.{fraction:0<6}+00:00")


def _match(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if match := pattern.match(text, at):
        return match
    raise ValueError(f"unexpected text at {at}")
