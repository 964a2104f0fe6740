"""W3C trace context, through OpenTelemetry if the application has it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

try:
    from opentelemetry import context, propagate

    _INSTALLED = True
except ImportError:
    _INSTALLED = False

FIELDS = ("traceparent", "tracestate", "baggage")


def current() -> dict[str, str]:
    carrier: dict[str, str] = {}
    if _INSTALLED:
        propagate.inject(carrier)
    return {name: carrier[name] for name in FIELDS if carrier.get(name)}


@contextmanager
def continuing(fields: Mapping[str, str]) -> Iterator[None]:
    if not (_INSTALLED and fields):
        yield
        return
    previous = context.attach(propagate.extract(fields))
    try:
        yield
    finally:
        context.detach(previous)
