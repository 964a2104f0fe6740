"""Gives the package's own tests a server."""

import os
import subprocess

from bus import Bus
from programs import CLIENTS


def test_the_typescript_package(bus: Bus) -> None:
    variables = {"PATH": os.environ["PATH"], "PENSTOCK_URL": bus.url, "PENSTOCK_TOKEN": bus.token}
    tests = list((CLIENTS / "typescript/build").glob("*.test.js"))
    assert tests, "scripts/test-clients builds them"
    subprocess.run(["node", "--test", *tests], env=variables, check=True, timeout=120)
