"""Runs Schemathesis against a new server's own OpenAPI document. Arguments go to `st run`."""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import chdir
from itertools import count
from pathlib import Path
from typing import Any

import requests
import schemathesis
from schemathesis import Case, HookContext, Response
from schemathesis.cli import schemathesis as command_line
from schemathesis.core.failures import Failure, ServerError
from schemathesis.openapi.checks import RejectedPositiveData

import pinning
import rules
import servers

CONFIG = Path(__file__).resolve().with_name("schemathesis.toml")


def populate(bus: servers.Bus) -> dict[str, Callable[[], str]]:
    """For each kind of path, a way to get the name or the id of something that exists."""
    numbers = count()

    def flow(name: str) -> dict[str, str]:
        bus.call("PUT", f"/v1/topics/{name}", json={"partitions": 1})
        bus.call("PUT", f"/v1/subscriptions/{name}", json={"topics": [name], "replay_rate": 10})
        messages = [{"payload": {"id": 7}, "key": "k", "ttl": "1d"}, {"payload_base64": "AP8="}]
        bus.call("POST", f"/v1/topics/{name}/batch", json={"messages": messages})
        [pulled] = bus.call("POST", f"/v1/subscriptions/{name}/pull", json={"max": 1})["messages"]
        nack = {"receipt": pulled["receipt"], "reason": "no", "dead_letter": True}
        bus.call("POST", f"/v1/subscriptions/{name}/ack", json={"nack": [nack]})
        [dead] = bus.call("GET", f"/v1/dead-letters?subscription={name}")["items"]
        replay = {"subscription": name, "from": "2020-01-01T00:00:00Z"}
        replay = bus.call("POST", "/v1/replays", json=replay)
        return {"messages": pulled["id"], "dead-letters": dead["id"], "replays": replay["id"]}

    def fresh(kind: str) -> Callable[[], str]:
        # The fuzzer deletes what it finds.
        return lambda: flow(f"fresh{next(numbers)}")[kind]

    named = dict.fromkeys(["topics", "subscriptions", "subscribers", "sources"], lambda: "orders")
    named["in"] = named["sources"]
    named["console"] = lambda: "main.js"
    named |= {kind: fresh(kind) for kind in flow("orders")}
    source = {"topic": "orders", "verify": "github", "secrets": ["secret"]}
    bus.call("PUT", "/v1/sources/orders", json=source)
    return named


def objects(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects(item)


def confine(bus: servers.Bus, receiver: servers.Receiver) -> None:
    """Lets requests go only to the bus, and name no URL but the receiver's."""
    send = requests.Session.send

    def checked(session: requests.Session, request: Any, **options: Any) -> requests.Response:
        if not request.url.startswith(bus.url + "/"):
            raise RuntimeError(f"not sent, since it is not for the bus: {request.url}")
        pinning.check(request.body or b"", receiver.url)
        return send(session, request, **options | {"proxies": {}})

    requests.Session.send = checked  # type: ignore[method-assign, assignment]

    @schemathesis.hook
    def before_call(context: HookContext, case: Case[Any], kwargs: Any) -> None:
        body = pinning.pinned(case.body, receiver.url)
        if body != case.body:
            case.body = body


def sharpen(existing: dict[str, Callable[[], str]]) -> None:
    """Gets more requests past 404, and makes a reply's undescribed field a failure."""
    turns = count()

    @schemathesis.hook
    def before_load_schema(context: HookContext, raw_schema: dict[str, Any]) -> None:
        for body in list(objects(raw_schema["paths"])):
            if "x-other-content" in body:
                body["content"] |= body.pop("x-other-content")
        for schema in objects(raw_schema["components"]["schemas"]):
            if "properties" in schema and schema.get("type") == "object":
                schema.setdefault("additionalProperties", False)

    @schemathesis.hook
    def before_call(context: HookContext, case: Case[Any], kwargs: Any) -> None:
        is_linked = case.meta is None or case.meta.phase.name.value == "stateful"
        known = existing.get(case.path.removeprefix("/v1").split("/")[1])
        if known and not is_linked and case.method != "DELETE" and next(turns) % 2:
            valid = re.compile(r"[a-zA-Z][\w-]{0,200}", re.ASCII)
            for name, value in case.path_parameters.items():
                if name != "name" or valid.fullmatch(str(value)):
                    case.path_parameters[name] = known()
        # A pull would wait for messages.
        if case.path.endswith("/pull"):
            if not isinstance(case.body, dict | list | str | bytes | int | float | None):
                case.body, case.media_type = {}, "application/json"
            if isinstance(case.body, dict) and is_duration(case.body.get("wait", "0")):
                case.body = case.body | {"wait": "0s"}


def is_duration(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"0|([0-9]+([num]?s|[mhd]))+", value))


def excuse_rules_beyond_schemas() -> Counter[str]:
    excused: Counter[str] = Counter()

    @schemathesis.hook
    def filter_failure(
        context: HookContext, failure: Failure, case: Case[Any], response: Response
    ) -> bool:
        if isinstance(failure, RejectedPositiveData):
            patterns = rules.BEYOND_SCHEMAS
        elif isinstance(failure, ServerError) and response.status_code == 507:
            patterns = [rules.FULL_TOPIC]
        else:
            return True
        matching = [it for it in patterns if re.search(it, response.json()["detail"])]
        excused.update(matching[:1])
        return not matching

    return excused


def count_successes() -> dict[str, int]:
    successes: dict[str, int] = {}

    @schemathesis.hook
    def after_call(context: HookContext, case: Case[Any], response: Response) -> None:
        label = case.operation.label
        successes[label] = successes.get(label, 0) + (response.status_code < 300)

    return successes


def main() -> int:
    with servers.receiver() as receiver, servers.bus() as bus:
        confine(bus, receiver)
        sharpen(populate(bus))
        excused = excuse_rules_beyond_schemas()
        successes = count_successes()
        arguments = ["--config-file", str(CONFIG), "run", f"{bus.url}/openapi.json"]
        arguments += ["--header", f"Authorization: Bearer {bus.token}", *sys.argv[1:]]
        code = 0
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try:
                command_line(arguments)
            except SystemExit as ended:
                code = 1 if ended.code else 0
        bus.call("GET", "/readyz")
    for pattern, times in excused.most_common():
        print(f"Refused {times} times by a rule in rules.py: {pattern}")
    missed = [label for label, successful in successes.items() if not successful]
    print(f"{len(successes) - len(missed)} of {len(successes)} operations succeeded at least once.")
    for label in missed:
        print(f"  Only refused: {label}")
    return code


if __name__ == "__main__":
    sys.exit(main())
