"""One attempt at a request, over a pool of connections."""

import http.client
import json
import os
import re
import selectors
import ssl
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from ._errors import PenstockError

T = TypeVar("T")

# A request that crosses the server's close of an idle connection is in doubt, so we close first.
_IDLE_SECONDS = 15
_LONGEST_RETRY_AFTER = 60
_LASTING_TLS = re.compile("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|PROTOCOL")


class Failure(Exception):
    """An attempt that did not succeed."""

    def __init__(
        self, detail: str, code: str, status: int | None = None, *, in_doubt: bool = False
    ) -> None:
        super().__init__(detail)
        self.code = code
        self.status = status
        self.in_doubt = in_doubt
        self.from_bus = False
        self.index: int | None = None
        self.retry_after = 0.0

    @property
    def is_transient(self) -> bool:
        if self.code in ("tls", "damaged"):
            return False
        return self.status is None or self.status in (408, 429) or self.status >= 500

    @property
    def is_about_content(self) -> bool:
        """Whether a part of the same batch might be accepted."""
        return self.status == 413 or (self.from_bus and self.status in (400, 422))

    @property
    def is_lasting(self) -> bool:
        """Whether it is futile to wait. A proxy's 403 or 404 often ends with a deploy."""
        if self.is_transient:
            return False
        return self.from_bus or self.code == "tls" or self.status == 401

    def to_error(self) -> PenstockError:
        error = PenstockError(str(self))
        error.code, error.status, error.in_doubt = self.code, self.status, self.in_doubt
        return error


def path_of(kind: str, name: str, action: str) -> str:
    return f"/v1/{kind}/{quote(name, safe='')}/{action}"


class Transport:
    def __init__(self, url: str, token: str, ca: str | os.PathLike[str] | None) -> None:
        self.url = url.strip().rstrip("/")
        if "@" in url:
            raise ValueError("the URL may not hold a user or password: give a token")
        parts = urlsplit(self.url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or re.search(r"[?#\s]", self.url)
        ):
            raise ValueError("the URL must be one such as http://127.0.0.1:7411, with no query")
        self._token = token.strip()
        if not self._token:
            raise ValueError("there is no token: set PENSTOCK_TOKEN, or give token=")
        if not re.fullmatch("[ -~]+", self._token):
            raise ValueError("the token holds a character that is not printable ASCII")
        self._host, self._prefix = parts.hostname, quote(parts.path, safe="/%")
        self._port = parts.port or (443 if parts.scheme == "https" else 80)
        self._tls = None
        if parts.scheme == "https":
            self._tls = ssl.create_default_context()
            if ca:
                try:
                    self._tls.load_verify_locations(ca)
                except OSError as error:
                    raise ValueError(f"cannot read certificates from {ca}: {error}") from None
        self._lock = threading.Lock()
        self._idle: list[tuple[float, http.client.HTTPConnection]] = []

    def post(self, path: str, body: bytes, timeout: float, parse: Callable[[str], T]) -> T:
        return self.post_dated(path, body, timeout, lambda text, _: parse(text))

    def post_dated(
        self, path: str, body: bytes, timeout: float, parse: Callable[[str, str], T]
    ) -> T:
        """`parse` also gets the `Date` header. Whatever goes wrong is raised as a `Failure`."""
        try:
            reply, data = self._fetch(path, body, timeout)
            if reply.status != 200:
                raise self._refusal(reply, data)
        except Failure:
            raise
        except Exception as error:
            cause = str(error) or type(error).__name__
            detail = self._without_token(f"no reply from Penstock at {self.url}: {cause}")
            raise Failure(detail, "unavailable", in_doubt=True) from None
        try:
            return parse(data.decode(), reply.getheader("Date", ""))
        except Exception:
            raise Failure(self._strange(200, data), "unexpected_reply", in_doubt=True) from None

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for _, connection in idle:
            connection.close()

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()
        self.close()

    def _fetch(
        self, path: str, body: bytes, timeout: float
    ) -> tuple[http.client.HTTPResponse, bytes]:
        connection = self._connect(timeout)
        try:
            reply = self._exchange(connection, path, body)
            data = reply.read()
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            with self._lock:
                self._idle.append((time.monotonic(), connection))
        return reply, data

    def _exchange(
        self, connection: http.client.HTTPConnection, path: str, body: bytes
    ) -> http.client.HTTPResponse:
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "User-Agent": "penstock-bus-python",
        }
        try:
            connection.request("POST", self._prefix + path, body, headers)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            # A proxy may answer 413 and hang up without reading the body.
            return connection.getresponse()
        return connection.getresponse()

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        while idle := self._take_idle():
            since, connection = idle
            if time.monotonic() - since < _IDLE_SECONDS and not _was_closed(connection):
                connection.sock.settimeout(timeout)
                return connection
            connection.close()
        if self._tls:
            connection = http.client.HTTPSConnection(
                self._host, self._port, timeout=timeout, context=self._tls
            )
        else:
            connection = http.client.HTTPConnection(self._host, self._port, timeout=timeout)
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            connection.close()
            is_tls = isinstance(error, ssl.SSLCertVerificationError) or (
                isinstance(error, ssl.SSLError) and _LASTING_TLS.search(str(error))
            )
            detail = f"cannot reach Penstock at {self.url}: {error}"
            raise Failure(detail, "tls" if is_tls else "unavailable") from None
        return connection

    def _take_idle(self) -> tuple[float, http.client.HTTPConnection] | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def _refusal(self, reply: http.client.HTTPResponse, data: bytes) -> Failure:
        status = reply.status
        # Even after a 507, other nodes of a cluster may have stored their part of a batch.
        in_doubt = status < 300 or status >= 500
        if problem := _problem(data):
            code = "damaged" if problem.get("damaged") else problem["code"]
            failure = Failure(self._without_token(problem["detail"]), code, status)
            failure.from_bus = True
            if isinstance(problem.get("index"), int):
                failure.index = problem["index"]
        else:
            failure = Failure(self._strange(status, data), "unexpected_reply", status)
        failure.in_doubt = in_doubt
        retry_after = reply.getheader("Retry-After", "")
        if retry_after.isdecimal():
            failure.retry_after = min(float(retry_after), _LONGEST_RETRY_AFTER)
        return failure

    def _strange(self, status: int, data: bytes) -> str:
        text = self._without_token(data.decode(errors="replace")).strip()[:200]
        return f"{self.url} answered {status}, not as Penstock does: {text!r}"

    def _without_token(self, text: str) -> str:
        """Some proxies' error pages repeat the request's headers."""
        return text.replace(self._token, "[token]")


def _was_closed(connection: http.client.HTTPConnection) -> bool:
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(connection.sock, selectors.EVENT_READ)
            return bool(selector.select(0))
    except (OSError, ValueError):
        # A selector needs a descriptor. If none is free, closing this connection frees one.
        return True


def _problem(data: bytes) -> dict[str, Any] | None:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        return None
    if isinstance(body, dict) and all(isinstance(body.get(it), str) for it in ("code", "detail")):
        return body
    return None
