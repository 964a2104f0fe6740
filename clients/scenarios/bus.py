"""The binary that PENSTOCK_BIN names, as a server that can be stopped and started again."""

import http.client
import json
import os
import secrets
import signal
import subprocess
from pathlib import Path
from typing import Any

from waiting import PATIENCE, eventually

BINARY = os.path.abspath(os.environ["PENSTOCK_BIN"])


class Bus:
    def __init__(self, folder: Path, *flags: str) -> None:
        self.token = secrets.token_hex(16)
        self.port = 0
        self._folder, self._flags = folder, flags
        self.start()

    def start(self) -> None:
        self._process = subprocess.Popen(
            [BINARY, "serve", f"--listen=127.0.0.1:{self.port}", "--log-level=warn", *self._flags],
            cwd=self._folder,
            env={"PENSTOCK_ADMIN_TOKEN": self.token},
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self._process.stdout
        greeting = self._process.stdout.readline()
        assert greeting, "the server did not start"
        self.url = greeting.split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])

    def stop(self, how: signal.Signals) -> None:
        if self._process.returncode is None:
            self._process.send_signal(how)
            self._process.communicate(timeout=PATIENCE)

    def close(self) -> None:
        self.stop(signal.SIGKILL)

    def call(self, method: str, path: str, body: object = None) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            headers = {"Authorization": f"Bearer {self.token}"}
            connection.request(method, f"/v1/{path}", data, headers)
            reply = connection.getresponse()
            text = reply.read()
        finally:
            connection.close()
        assert reply.status < 300, f"{method} {path}: {text!r}"
        return json.loads(text or "null")

    def subscribe(self, name: str = "work", **settings: object) -> None:
        retry = {"max_attempts": 3, "initial_backoff": "10ms", "max_backoff": "20ms"}
        self.call("PUT", f"subscriptions/{name}", {"topics": ["orders"], "retry": retry} | settings)

    def publish(self, payload: object, **fields: object) -> str:
        return self.publish_all([{"payload": payload, **fields}])[0]

    def publish_all(self, messages: list[dict[str, Any]]) -> list[str]:
        results = self.call("POST", "topics/orders/batch", {"messages": messages})["results"]
        return [result["id"] for result in results]

    def stored(self) -> list[dict[str, Any]]:
        """The messages of `orders`, with those of each key in order."""
        messages, cursor = [], ""
        while True:
            page = self.call("GET", f"topics/orders/messages?limit=1000{cursor}")
            messages += page["items"]
            if not page["next"]:
                return sorted(messages, key=lambda message: message["sequence"])
            cursor = f"&cursor={page['next']}"

    def stats(self, name: str = "work") -> Any:
        return self.call("GET", f"subscriptions/{name}")["stats"]

    def until_acked(self, count: int, name: str = "work") -> None:
        eventually(lambda: self.stats(name)["processed"] >= count, f"{count} acks")

    def step(self, message: str, name: str = "work") -> Any:
        return self.call("GET", f"messages/{message}?subscription={name}")["trace"][0]

    def until_state(self, message: str, state: str) -> None:
        eventually(lambda: self.step(message)["state"] == state, f"{message} to be {state}")

    def dead_letters(self) -> dict[str, Any]:
        return {it["message"]["id"]: it for it in self.call("GET", "dead-letters")["items"]}

    def pull(self, name: str = "work", **fields: object) -> Any:
        body = {"max": 100, "wait": "0s"} | fields
        return self.call("POST", f"subscriptions/{name}/pull", body)["messages"]

    def new_token(self, action: str, resource: str) -> Any:
        rule = {"effect": "allow", "actions": [action], "resources": [resource]}
        return self.call("POST", "tokens", {"name": action, "rules": [rule]})


def certificate(folder: Path, name: str) -> tuple[str, str]:
    """A self-signed certificate for a `name` such as `IP:127.0.0.1`, and its key."""
    cert, key = str(folder / "cert.pem"), str(folder / "key.pem")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bus"
    extensions = ["-addext", f"subjectAltName={name}"]
    extensions += ["-addext", "basicConstraints=critical,CA:FALSE"]
    files = ["-out", cert, "-keyout", key]
    subprocess.run([*command.split(), *extensions, *files], check=True, capture_output=True)
    return cert, key
