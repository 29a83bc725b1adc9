"""Threads for work that may stall: fetches, trainings and rebuilds."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
STALLED_SECONDS = 1.5
MOST_PER_PLACE = 8  # threads, however many have stalled


class Pool:
    """A pool in which a stalled task takes no place from the others.

    Its threads are daemons, unlike an executor's, so a hung or long task cannot hold up the exit.
    """

    def __init__(self, name: str, size: int = 8, stalled_seconds: float | None = None) -> None:
        self._name, self._size = name, size
        self._stalled_seconds = stalled_seconds or STALLED_SECONDS
        self._changed = threading.Condition()
        self._tasks: deque[Callable[[], None]] = deque()
        self._began: dict[int, float] = {}
        self._threads = 0
        self._closed = False

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._tasks.append(task)
            self._changed.notify()
        self.add_threads()

    def add_threads(self) -> None:
        """Starts threads for waiting tasks. Call it now and then, since tasks stall silently."""
        with self._changed:
            while self._threads < min(len(self._began) + len(self._tasks), self._allowed()):
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._tasks.clear()
            self._changed.notify_all()

    def _allowed(self) -> int:
        long_ago = time.monotonic() - self._stalled_seconds
        stalled = sum(began < long_ago for began in self._began.values())
        return min(self._size + stalled, MOST_PER_PLACE * self._size)

    def _work(self) -> None:
        while task := self._next():
            task()

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            self._began.pop(threading.get_ident(), None)
            if self._threads <= self._allowed():
                self._changed.wait_for(lambda: self._tasks or self._closed)
                if not self._closed:
                    self._began[threading.get_ident()] = time.monotonic()
                    return self._tasks.popleft()
            self._threads -= 1
            return None
