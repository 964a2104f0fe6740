"""Values as the API writes them."""

import json
import math
from datetime import timedelta

Duration = float | timedelta
"""Seconds, or a timedelta."""

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_LONGEST = 100 * 365 * 86400


def to_json(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def seconds(name: str, duration: Duration) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 <= value <= _LONGEST:
        raise ValueError(f"{name} must be from 0 to 100 years, not {duration!r}")
    return value


def duration_text(name: str, duration: Duration) -> str:
    return f"{math.ceil(seconds(name, duration) * 1000)}ms"
