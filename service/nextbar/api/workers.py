"""The threads on which long answers are worked out.

Each kind of work has one thread. However many ask, they then take little memory and a bounded
share of the interpreter, and never the threads that pushes need.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Worker:
    """A thread that does one piece of work at a time, in the order of asking."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.wrap_future(self._thread.submit(work, *arguments))

    async def chunks(
        self, items: Sequence[T], size: int, serialise: Callable[[Sequence[T]], bytes]
    ) -> AsyncIterator[bytes]:
        """Serialises the items `size` at a time, as they are sent. Other work runs in between."""
        for start in range(0, len(items), size):
            if text := await self.run(serialise, items[start : start + size]):
                yield text


# Metrics and the probe have their own, so that no queue of readers can time them out.
HISTORY, LISTS, METRICS, READINESS = map(Worker, ("history", "lists", "metrics", "readiness"))
COVARIANCE = Worker("covariance")
