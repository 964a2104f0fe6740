"""A publisher and a worker for the Penstock event bus, for threads and for asyncio."""

from ._client import AsyncClient, Client
from ._delivery import Delivery
from ._errors import Abandoned, PenstockError, PublishError, Reject, RetryAfter
from ._manifest import Applied, Change, Difference, Orphan, Settings
from ._message import Published, PublishOptions
from ._worker import AsyncWorker, Worker

__all__ = [
    "Abandoned",
    "Applied",
    "AsyncClient",
    "AsyncWorker",
    "Change",
    "Client",
    "Delivery",
    "Difference",
    "Orphan",
    "PenstockError",
    "PublishError",
    "PublishOptions",
    "Published",
    "Reject",
    "RetryAfter",
    "Settings",
    "Worker",
]
