"""Measures each package's publisher and worker against a server on this machine."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from bus import Bus
from programs import CLIENTS

# Without site packages the programs find no OpenTelemetry, as in a plain install.
PYTHON = [sys.executable, "-S", str(CLIENTS / "python/tests/bench_program.py")]
COMMANDS = {
    "Python, threads": [*PYTHON, "sync"],
    "Python, asyncio": [*PYTHON, "asyncio"],
    "TypeScript": ["node", str(CLIENTS / "typescript/build/bench-program.js")],
}


def measure(command: list[str], count: int) -> list[float]:
    """Each program prints the seconds that it took, which leave out its start."""
    with tempfile.TemporaryDirectory() as folder, closing(Bus(Path(folder))) as bus:
        bus.call("PUT", "topics/orders", {})
        bus.subscribe()
        variables = os.environ | {"PENSTOCK_URL": bus.url, "PENSTOCK_TOKEN": bus.token}

        def rate(task: str, count: int) -> float:
            return count / float(
                subprocess.check_output([*command, task, str(count)], env=variables)
            )

        published, handled = rate("publish", count), rate("work", count)
        bus.until_acked(count)
        return [published, rate("publish-each", max(count // 50, 1)), handled]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(
        "Messages a second: the median, and the range. Payloads are 256 bytes, over 10,000 keys.\n"
    )
    print(
        "| Package | Publishing, 1,000 at once | Publishing, one at a time | A worker, 16 at once |"
    )
    print("|---|---|---|---|")
    for name, command in COMMANDS.items():
        runs = [measure(command, options.messages) for _ in range(options.runs)]
        cells = [
            f"{statistics.median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"
            for rates in zip(*runs, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
