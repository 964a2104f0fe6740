"""SIGTERM and SIGINT, shared among the workers that run in the main thread."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# One Ctrl-C can arrive twice: from the terminal, and from a launcher that passes it on.
_ECHO_SECONDS = 1

# Each has the time of its first signal.
_listeners: dict[Callable[[bool], None], float | None] = {}
_previous: dict[signal.Signals, Any] = {}


def _on_signal(*_: object) -> None:
    now = time.monotonic()
    for stop, first in list(_listeners.items()):
        if first is None:
            _listeners[stop] = now
        stop(first is not None and now - first > _ECHO_SECONDS)


@contextmanager
def stopping_on_signals(stop: Callable[[bool], None], is_wanted: bool) -> Iterator[None]:
    if not is_wanted or threading.current_thread() is not threading.main_thread():
        yield
        return
    _listeners[stop] = None
    if len(_listeners) == 1:
        for number in (signal.SIGTERM, signal.SIGINT):
            _previous[number] = signal.signal(number, _on_signal)
    try:
        yield
    finally:
        del _listeners[stop]
        if not _listeners:
            for number, handler in _previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
