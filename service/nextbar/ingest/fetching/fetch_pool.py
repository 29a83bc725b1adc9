"""The threads on which all sources are fetched, and each source's quota of them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

MOST_THREADS_PER_PLACE = 8  # however many fetches have stalled
MOST_IDLE_THREADS = 16

Task = Callable[[], None]


@dataclass(eq=False)
class Quota:
    """Lets `places` tasks run at once. One that runs for `stalled_seconds` gives up its place."""

    places: int
    stalled_seconds: float
    waiting: deque[Task] = field(default_factory=deque)
    began: dict[Task, float] = field(default_factory=dict)  # the running ones, by monotonic()

    def has_place(self) -> bool:
        long_ago = time.monotonic() - self.stalled_seconds
        taken = sum(began > long_ago for began in self.began.values())
        return taken < self.places and len(self.began) < MOST_THREADS_PER_PLACE * self.places


class FetchPool:
    """Runs a task as soon as its quota has a place, so that no source waits for another.

    Its threads are daemons, unlike an executor's, so a hung fetch cannot hold up the exit.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._quotas: set[Quota] = set()
        self._admitted: SimpleQueue[tuple[Quota, Task] | None] = SimpleQueue()
        self._idle = 0
        self._closed = False

    def submit(self, quota: Quota, task: Task) -> None:
        with self._lock:
            self._quotas.add(quota)
            quota.waiting.append(task)
            self.admit()

    def admit(self) -> None:
        """Starts the tasks that have a place. Call it now and then, since tasks stall silently."""
        with self._lock:
            for quota in self._quotas:
                while quota.waiting and quota.has_place() and not self._closed:
                    if self._idle:
                        self._idle -= 1
                    else:
                        threading.Thread(target=self._work, name="fetch", daemon=True).start()
                    task = quota.waiting.popleft()
                    quota.began[task] = time.monotonic()
                    self._admitted.put((quota, task))

    def close(self) -> None:
        """Drops the tasks that wait. A thread that is at work ends with its task."""
        with self._lock:
            self._closed = True
            for _ in range(self._idle):
                self._admitted.put(None)

    def _work(self) -> None:
        while admitted := self._admitted.get():
            quota, task = admitted
            task()
            with self._lock:
                del quota.began[task]
                stays = self._idle < MOST_IDLE_THREADS and not self._closed
                self._idle += stays
                self.admit()
            if not stays:
                return
