"""Each client's scenario program, as a child process. README.md has what they must do."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from bus import Bus
from waiting import PATIENCE, eventually

CLIENTS = Path(__file__).parent.parent
_PYTHON = [sys.executable, str(CLIENTS / "python/tests/scenario_program.py")]
_TARGET = Path(os.environ.get("CARGO_TARGET_DIR", CLIENTS.parent / "target"))

COMMANDS = {
    "python": [*_PYTHON, "sync"],
    "asyncio": [*_PYTHON, "asyncio"],
    "typescript": ["node", str(CLIENTS / "typescript/build/scenario-program.js")],
    "rust": [str(CLIENTS.parent / _TARGET / "debug/examples/scenario")],
}

Event = dict[str, Any]


class Program:
    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, env=variables, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.events: list[Event] = []
        self.stderr = ""
        self._readers = [
            threading.Thread(target=read) for read in (self._read_stdout, self._read_stderr)
        ]
        for reader in self._readers:
            reader.start()

    def seen(self, event: str, **fields: object) -> list[Event]:
        wanted = {"event": event, **fields}.items()
        return [it for it in self.events if all(it.get(name) == value for name, value in wanted)]

    def until(self, event: str, count: int = 1, **fields: object) -> list[Event]:
        def find() -> list[Event] | None:
            is_over = not self._readers[0].is_alive()
            found = self.seen(event, **fields)
            assert len(found) >= count or not is_over, f"it ended: {self.events[-3:]}"
            return found if len(found) >= count else None

        return eventually(find, f"{count} of {event} {fields}")

    def send(self, *messages: dict[str, Any]) -> None:
        assert self._process.stdin
        self._process.stdin.writelines(json.dumps(message) + "\n" for message in messages)
        self._process.stdin.flush()

    def signal(self, number: signal.Signals = signal.SIGTERM) -> None:
        self._process.send_signal(number)

    def wait(self) -> int:
        """Ends its input, and returns its exit code."""
        assert self._process.stdin
        self._process.stdin.close()
        code = self._process.wait(PATIENCE)
        for reader in self._readers:
            reader.join()
        return code

    def _read_stdout(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self.events.append(json.loads(line))

    def _read_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self.stderr += line


class Programs:
    """Starts one client's program. Keyword arguments replace `url`, `token` and `ca`."""

    def __init__(self, command: list[str], bus: Bus) -> None:
        self._command, self._bus = command, bus
        self._started: list[Program] = []

    def worker(
        self, name: str = "work", concurrency: int = 4, stop_timeout: float = 30, **settings: str
    ) -> Program:
        return self._start(["work", name, str(concurrency), str(stop_timeout)], settings)

    def publisher(self, topic: str = "orders", timeout: float = 30, **settings: str) -> Program:
        return self._start(["publish", topic, str(timeout)], settings)

    def close(self) -> None:
        for program in self._started:
            program.signal(signal.SIGKILL)
            program.wait()
            print(program.events[-20:], program.stderr[-4000:], sep="\n")
        for program in self._started:
            shown = program.stderr + json.dumps(program.events)
            assert self._bus.token not in shown, "it showed its token"

    def _start(self, arguments: list[str], settings: dict[str, str]) -> Program:
        settings = {"url": self._bus.url, "token": self._bus.token} | settings
        variables = {f"PENSTOCK_{name.upper()}": value for name, value in settings.items()}
        variables |= {"PATH": os.environ["PATH"], "PYTHONPATH": str(CLIENTS / "python/src")}
        self._started.append(Program([*self._command, *arguments], variables))
        return self._started[-1]
