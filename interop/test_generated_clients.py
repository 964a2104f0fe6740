"""Clients that other projects' generators make from /openapi.json, with their default settings."""

import importlib
import json
import pkgutil
import shutil
import subprocess
from pathlib import Path

import pytest

import servers


@pytest.fixture
def bus(tmp_path):
    with servers.bus() as running:
        (tmp_path / "openapi.json").write_text(running.send("GET", "/openapi.json").text)
        yield running


def run(folder, *command):
    ended = subprocess.run(
        command, check=False, cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr


def test_the_python_client_has_every_operation_and_publishes(bus, tmp_path, monkeypatch):
    printed = run(tmp_path, "openapi-python-client", "generate", "--path", "openapi.json")
    assert "warning" not in printed.lower(), printed
    monkeypatch.syspath_prepend(tmp_path / "penstock-client")
    from penstock_client import AuthenticatedClient, api, models

    calls = {
        module.name.rpartition(".")[2]: importlib.import_module(module.name)
        for module in pkgutil.walk_packages(api.__path__, "penstock_client.api.")
        if not module.ispkg
    }
    assert len(calls) == sum(map(len, bus.call("GET", "/openapi.json")["paths"].values()))
    client = AuthenticatedClient(bus.url, token=bus.token)

    def call(operation, *path, **arguments):
        return calls[operation].sync(*path, client=client, **arguments)

    assert call("put_topic", "t", body=models.TopicSettingsPut(partitions=1)).partitions == 1
    settings = models.SubscriptionSettingsPut(topics=["t"])
    assert call("put_subscription", "s", body=settings).max_in_flight == 1000
    patch = models.SubscriptionSettingsPatch(max_in_flight=7)
    assert call("patch_subscription", "s", body=patch).max_in_flight == 7

    assert call("publish", "t", body={"id": 7}, key="a").sequence == 0
    assert call("publish", "t", body=[8]).sequence == 1
    batch = [
        models.BatchMessage(payload="nine", key="b"),
        models.BatchMessage(payload_base64="AA=="),
    ]
    assert len(call("publish_batch", "t", body=models.Batch(batch)).results) == 2
    assert call("publish_batch", "t", body=models.Batch([*batch, models.BatchMessage()])).index == 2

    first, *rest = call("pull", "s", body=models.Pull()).messages
    assert [first.payload, rest[0].payload, rest[1].payload] == [{"id": 7}, [8], "nine"]
    nack = models.Nack(first.receipt, dead_letter=True)
    settle = models.Settle(ack=[delivery.receipt for delivery in rest], nack=[nack])
    assert call("settle", "s", body=settle).applied == 4
    assert call("list_dead_letters").items[0].message.id == first.id
    assert call("discard_dead_letters", body=models.DeadLetterFilter(key="a")).count == 1


def test_the_typescript_client_type_checks_and_publishes(bus, tmp_path):
    shutil.copytree(Path(__file__).with_name("typescript"), tmp_path, dirs_exist_ok=True)
    run(tmp_path, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
    tools = tmp_path / "node_modules" / ".bin"
    run(tmp_path, tools / "openapi-typescript", "openapi.json", "--output", "api.ts")
    run(tmp_path, tools / "tsc")
    script = """import { run } from "./flow.js";
        console.log(JSON.stringify(await run(...process.argv.slice(1))));"""
    printed = run(tmp_path, "node", "--input-type=module", "--eval", script, bus.url, bus.token)
    assert json.loads(printed) == [{"id": 7}, [8]]
