"""A reverse proxy that misbehaves as a test tells it to."""

import http.client
import json
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from waiting import eventually


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes

    @property
    def is_ack(self) -> bool:
        """Whether it acks anything, by either of the routes that can."""
        return b'"ack":["' in self.body.replace(b" ", b"")


Fault = int | Literal["stall", "lose the reply", "disk full", "damaged"] | None
"""A number is a status with a page of the proxy's own, which repeats the request's headers."""

# The bus's own errors that are hard to bring about.
_PROBLEMS: dict[str, tuple[int, dict[str, object]]] = {
    "disk full": (507, {"code": "disk_full", "detail": "the disk has no room"}),
    "damaged": (503, {"code": "unavailable", "detail": "a log is damaged", "damaged": True}),
}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream_port = upstream_port
        self.rule: Callable[[Request], Fault] = lambda _: None
        self.hours_ahead = 0
        """Makes the bus's clock seem that far ahead of the client's."""
        self.passed: list[Request] = []
        self.spoiled: list[Request] = []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def mend(self) -> None:
        self.rule = lambda _: None

    def until_spoiled(self, count: int) -> None:
        eventually(lambda: len(self.spoiled) >= count, f"{count} requests to spoil")

    def close(self) -> None:
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        request = Request(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        fault = self.server.rule(request)
        (self.server.spoiled if fault else self.server.passed).append(request)
        if fault is None:
            self._reply(*self._forward(request))
        elif isinstance(fault, int):
            self._reply(fault, "text/html", f"<h1>{fault}</h1>{self.headers}".encode())
        elif fault in _PROBLEMS:
            status, problem = _PROBLEMS[fault]
            body = json.dumps({"status": status, **problem}).encode()
            self._reply(status, "application/problem+json", body)
        elif fault == "stall":
            self.server.closed.wait()
            self.close_connection = True
        else:
            self._forward(request)
            self.close_connection = True

    do_GET = do_POST

    def _forward(self, request: Request) -> tuple[int, str, bytes]:
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
        try:
            with closing(upstream):
                upstream.request(self.command, request.path, request.body, dict(self.headers))
                reply = upstream.getresponse()
                return reply.status, reply.getheader("Content-Type", ""), reply.read()
        except (OSError, http.client.HTTPException):
            return 502, "text/html", b"<h1>Bad Gateway</h1>"

    def _reply(self, status: int, content_type: str, body: bytes) -> None:
        def shifted(hour: re.Match[bytes]) -> bytes:
            moment = datetime.fromisoformat(hour[0].decode())
            moment += timedelta(hours=self.server.hours_ahead)
            return moment.isoformat(timespec="hours").encode()

        body = re.sub(rb'(?<="lease_expires_at":").{13}', shifted, body)
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def date_time_string(self, timestamp: float | None = None) -> str:
        return super().date_time_string(time.time() + 3600 * self.server.hours_ahead)

    def log_message(self, format: str, *args: Any) -> None:
        pass
