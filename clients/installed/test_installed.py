"""The wheel and the tarball, installed outside the checkout, with the READMEs and the example."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest

from bus import BINARY, Bus
from programs import CLIENTS
from waiting import PATIENCE, eventually

TOOLS = CLIENTS / "typescript/node_modules"


def run(folder: Path, *command: str | Path) -> None:
    subprocess.run(command, cwd=folder, check=True, timeout=120)


@pytest.fixture
def project(tmp_path: Path) -> Path:
    """A folder with both packages installed, and nothing else that they could import."""
    (folder := tmp_path / "project").mkdir()
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    run(folder, *pip, "wheel", "--no-build-isolation", "--no-index", CLIENTS / "python")
    run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    run(folder, *pip, "--python", "venv", "install", "--no-index", *folder.glob("*.whl"))
    (folder / "venv/bin/penstock").symlink_to(BINARY)

    (folder / "package.json").write_text('{"type": "module"}')
    # Building again would rewrite files that other tests are reading.
    run(folder, "npm", "pack", "--silent", "--ignore-scripts", CLIENTS / "typescript")
    run(folder, "npm", "install", "--silent", "--offline", "--no-audit", *folder.glob("*.tgz"))
    return folder


def compile_typescript(project: Path) -> None:
    shutil.copy(CLIENTS.parent / "examples/orders/tsconfig.json", project)
    run(project, TOOLS / ".bin/tsc", "--typeRoots", TOOLS / "@types")


def run_until(project: Path, bus: Bus, command: list[str], *lines: str, **variables: str) -> str:
    """Stops it with a Ctrl-C once it has printed those lines, and returns all that it printed."""
    variables |= {"PENSTOCK_URL": bus.url, "PENSTOCK_TOKEN": bus.token}
    variables["PATH"] = f"{project}/venv/bin:{os.environ['PATH']}"
    output = project / "output"
    with output.open("w") as file:
        process = subprocess.Popen(
            command, cwd=project, env=variables, stdout=file, start_new_session=True
        )

    def has_printed() -> bool:
        assert process.poll() is None, output.read_text()
        return set(lines) <= set(output.read_text().splitlines())

    try:
        eventually(has_printed, str(lines))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(PATIENCE) == 0
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return output.read_text()


def blocks(package: str, language: str) -> list[str]:
    readme = (CLIENTS / package / "README.md").read_text()
    return re.findall(f"```{language}\n(.*?)```", readme, re.DOTALL)


def test_the_readmes_programs_run(project: Path, bus: Bus) -> None:
    assert list(project.glob("venv/lib/*/site-packages/penstock_bus/py.typed"))
    threads, tasks = blocks("python", "python")
    run_until(project, bus, ["python", "-c", threads], "charging 7")
    run_until(project, bus, ["python", "-c", tasks], "auditing 0", "auditing 9")

    (project / "main.ts").write_text(*blocks("typescript", "ts"))
    compile_typescript(project)
    run_until(project, bus, ["node", "main.js"], "shipping 7")
    assert [bus.stats(name)["in_flight"] for name in ("charge", "audit", "ship")] == [0, 0, 0]


@contextmanager
def postgres() -> Iterator[str]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=Path())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def call(program: str, *words: str) -> None:
            # PostgreSQL refuses to run as root.
            user = "postgres" if os.geteuid() == 0 else None
            subprocess.run(
                [programs / program, "-D", "data", *words], cwd=folder, user=user, check=True
            )

        call("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "start")
        try:
            yield f"postgres://postgres@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "-m", "immediate", "stop")


def test_the_orders_example(project: Path, bus: Bus) -> None:
    built = shutil.ignore_patterns("node_modules", "venv", "*.js")
    shutil.copytree(CLIENTS.parent / "examples/orders", project, ignore=built, dirs_exist_ok=True)
    compile_typescript(project)
    readme = (project / "README.md").read_text()
    expected = re.findall("```text\n(.*?)```", readme, re.DOTALL)[0].splitlines()

    with postgres() as database:
        output = run_until(project, bus, ["./run"], *expected, APP_DB=database)

    flow = [line for line in output.splitlines() if line.startswith("order ")]
    assert sorted(flow) == sorted(expected)
    assert sorted(it["key"] for it in bus.stored()) == ["order-1", "order-2", "order-4"]
    assert [it["reason"] for it in bus.dead_letters().values()] == ["the card is stolen"]
