"""APScheduler wakes each job often, and the job works out from the clock what is due.

A run that is missed therefore loses nothing, whether the process was down, busy or asleep.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from apscheduler import events
from apscheduler.schedulers.background import BackgroundScheduler

from nextbar.errors import NextbarError

log = logging.getLogger(__name__)

WATCH_SECONDS = 5
STALLED_SECONDS = 60


class Scheduler:
    """`jobs` maps a name to a function and its period in seconds; `missed(name)` counts."""

    def __init__(
        self, jobs: Mapping[str, tuple[Callable[[], None], float]], missed: Callable[[str], None]
    ) -> None:
        self._jobs, self._missed = jobs, missed
        self._errors: dict[str, str | None] = {}
        self._ran_at = time.monotonic()

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._ran_at > STALLED_SECONDS

    @contextmanager
    def running(self) -> Iterator[None]:
        scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": 30}
        )
        scheduler.add_listener(
            lambda event: self._missed(event.job_id),
            events.EVENT_JOB_MISSED | events.EVENT_JOB_MAX_INSTANCES | events.EVENT_JOB_ERROR,
        )
        for name, (_, seconds) in self._jobs.items():
            scheduler.add_job(
                self._run, "interval", [name], id=name, seconds=seconds, next_run_time=_now()
            )
        stopped = threading.Event()
        watchdog = threading.Thread(
            target=_watch, args=[scheduler, stopped], name="watchdog", daemon=True
        )
        self._ran_at = time.monotonic()
        scheduler.start()
        watchdog.start()
        try:
            yield
        finally:
            stopped.set()
            watchdog.join()
            scheduler.pause()
            scheduler.shutdown()

    def _run(self, name: str) -> None:
        try:
            self._jobs[name][0]()
        except NextbarError as error:
            if self._errors.get(name) != str(error):
                log.error("%s: %s; trying again", name, error)
            self._errors[name] = str(error)
        else:
            self._errors[name] = None
        if name == "fetch":
            self._ran_at = time.monotonic()


def _watch(scheduler: BackgroundScheduler, stopped: threading.Event) -> None:
    """When the clock is set back, APScheduler would sleep until it had caught up."""
    while not stopped.wait(WATCH_SECONDS):
        for job in scheduler.get_jobs():
            if job.next_run_time - _now() > job.trigger.interval + timedelta(seconds=1):
                log.warning("the clock has jumped back; the %s job runs now", job.id)
                job.modify(next_run_time=_now())


def _now() -> datetime:
    return datetime.now(UTC)
