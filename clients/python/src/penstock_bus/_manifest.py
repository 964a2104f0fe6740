"""Topics, subscriptions and sources, saved together."""

import json
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, TypedDict

from ._retry import Backoff
from ._transport import Failure, Transport
from ._values import to_json

Settings = Mapping[str, Mapping[str, Any]]
"""Settings by name, each as the HTTP API takes them."""

OMITTED: Settings = MappingProxyType({})
"""A section that was not given. None is sent as null, which the bus refuses to prune."""

Difference = TypedDict("Difference", {"setting": str, "from": Any, "to": Any})


class Change(TypedDict):
    """What became of one topic, subscription or source."""

    name: str
    action: Literal["create", "update", "keep"]
    differences: list[Difference]
    warnings: list[str]


class Orphan(TypedDict):
    """Something on the bus that the settings leave out."""

    name: str
    deleted: bool
    backlog: int | None
    warnings: list[str]


class Applied(TypedDict):
    """What `apply` did, or in a dry run would do."""

    topics: list[Change]
    subscriptions: list[Change]
    sources: list[Change]
    orphaned_topics: list[Orphan]
    orphaned_subscriptions: list[Orphan]
    orphaned_sources: list[Orphan]
    warnings: list[str]


def apply(
    transport: Transport, timeout: float, settings: dict[str, Settings | None], **flags: bool
) -> Applied:
    """Applying twice changes nothing more, so it is safe to retry."""
    given = {kind: _plain(it) for kind, it in settings.items() if it is not OMITTED}
    body = to_json(given | flags)
    deadline, backoff, in_doubt = time.monotonic() + timeout, Backoff("apply"), False
    while True:
        try:
            return transport.post("/v1/apply", body, max(deadline - time.monotonic(), 1), _parse)
        except Failure as failure:
            failure.in_doubt = in_doubt = in_doubt or failure.in_doubt
            left = deadline - time.monotonic()
            if not failure.is_transient or left <= 0:
                raise failure.to_error() from None
            time.sleep(min(backoff.after(failure, failure.retry_after), left))


def _plain(value: object) -> object:
    return {key: _plain(it) for key, it in value.items()} if isinstance(value, Mapping) else value


def _parse(text: str) -> Applied:
    applied: Applied = json.loads(text)
    if "topics" not in applied:
        raise ValueError("it is not a report")
    applied.setdefault("sources", [])
    applied.setdefault("orphaned_sources", [])
    return applied
