"""A rate limit that threads share."""

import threading
from collections import deque
from time import monotonic, sleep

MOST_PASSED_OVER = 9  # so a saturated limit still leaves a tenth of its requests to the background


class RateLimiter:
    """Spaces requests out. Urgent ones go first, and those of one kind in order of arrival."""

    def __init__(self) -> None:
        self.spent_seconds = 0.0  # the cost of all requests so far
        self._changed = threading.Condition()
        self._urgent: deque[object] = deque()
        self._background: deque[object] = deque()
        self._admitted: object | None = None
        self._passed_over = 0
        self._free_at = monotonic()

    def acquire(self, seconds: float, *, urgent: bool) -> None:
        """Blocks until a request may be sent. The next one follows at least `seconds` later."""
        ticket = object()
        with self._changed:
            (self._urgent if urgent else self._background).append(ticket)
            if self._admitted is None:
                self._admit_next()
            self._changed.wait_for(lambda: self._admitted is ticket)
        try:
            sleep(max(0.0, self._free_at - monotonic()))
            self._free_at = monotonic() + seconds
            self.spent_seconds += seconds
        finally:
            with self._changed:
                self._admit_next()

    def _admit_next(self) -> None:
        if self._urgent and not (self._background and self._passed_over >= MOST_PASSED_OVER):
            self._admitted = self._urgent.popleft()
            self._passed_over += bool(self._background)
        else:
            self._admitted = self._background.popleft() if self._background else None
            self._passed_over = 0
        self._changed.notify_all()
