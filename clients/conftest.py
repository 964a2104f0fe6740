"""Fixtures of the scenarios, and of the packages' own tests."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from bus import Bus
from programs import COMMANDS, Programs
from proxy import Proxy


@pytest.fixture
def bus(tmp_path: Path) -> Iterator[Bus]:
    """A server with the topic `orders`."""
    with closing(Bus(tmp_path)) as bus:
        bus.call("PUT", "topics/orders", {})
        yield bus


@pytest.fixture
def proxy(bus: Bus) -> Iterator[Proxy]:
    with closing(Proxy(bus.port)) as proxy:
        yield proxy


@pytest.fixture(params=COMMANDS)
def programs(request: pytest.FixtureRequest, bus: Bus) -> Iterator[Programs]:
    with closing(Programs(COMMANDS[request.param], bus)) as programs:
        yield programs
