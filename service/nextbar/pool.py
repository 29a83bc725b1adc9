"""Threads for fetches."""

import threading
import time
from collections import deque
from collections.abc import Callable

USUAL_THREADS = 8
MOST_THREADS = 64
STALLED_SECONDS = 1.5


class Pool:
    """A pool in which a stalled task takes no place from the others.

    Its threads are daemons, unlike an executor's, so a hung fetch cannot hold up the exit.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._tasks: deque[Callable[[], None]] = deque()
        self._began: dict[int, float] = {}
        self._threads = 0
        self._closed = False

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._tasks.append(task)
            self._changed.notify()
        self.staff()

    def staff(self) -> None:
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
        long_ago = time.monotonic() - STALLED_SECONDS
        stalled = sum(began < long_ago for began in self._began.values())
        return min(USUAL_THREADS + stalled, MOST_THREADS)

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
