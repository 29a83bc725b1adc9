"""The service's Prometheus metrics."""

from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from nextbar.store.records import WriteBatch

_DELAYS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600)
_TRAININGS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_REQUESTS = (0.0005, 0.002, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    """One service's counters and histograms. No label takes its value from a request."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="nextbar", registry=self.registry)
        self._forecasts = self._counter(
            "forecasts", "Bars that were forecast from.", origin=("live", "late", "replay")
        )
        self._promotions = self._counter(
            "promotions", "Decisions on challengers.", decision=("promoted", "refused")
        )
        self._trainings = self._counter("trainings", "Backprop runs.", outcome=("ok", "failed"))
        self.missed_jobs = self._counter(
            "missed_jobs",
            "Scheduler runs that came too late, overlapped or failed.",
            task=("fetch", "rebuild", "nightly", "upkeep"),
        )
        self._delay = self._histogram(
            "forecast_delay_seconds", "From a bar's close to its forecast.", _DELAYS, "timeframe"
        )
        self._training = self._histogram("training_seconds", "One backprop run.", _TRAININGS)
        requests = self._histogram(
            "http_request_seconds",
            "From a request to its first byte.",
            _REQUESTS,
            "route",
            "status",
        )
        self.requests = cache(requests.labels)  # by route and status; `labels` is slow

    def published(self, batch: WriteBatch, closed_at: int | None, now: float) -> None:
        for promotion in batch.promotions:
            self._promotions["promoted" if promotion.promoted else "refused"].inc()
        if batch.backfill:
            self._forecasts["replay"].inc(sum(row.horizon == 1 for row in batch.backfill))
        for row in (rows := [row for row in batch.forecasts if row.horizon == 1]):
            self._forecasts[row.origin].inc()
        # History that is loaded while the market is closed ends on a live row, but nobody waited.
        awaited = len(batch.update.bars) == len(rows) == 1
        if awaited and closed_at and rows[0].origin != "replay":
            self._delay.labels(batch.update.feed.timeframe).observe(max(0.0, now - closed_at))

    def trained(self, seconds: float, ok: bool) -> None:
        self._trainings["ok" if ok else "failed"].inc()
        self._training.observe(seconds)

    def _counter(self, name: str, text: str, **label: tuple[str, ...]) -> dict[str, Counter]:
        """Every value starts at zero, or Prometheus would miss its first increase."""
        counter = Counter(name, text, list(label), "nextbar", registry=self.registry)
        return {value: counter.labels(value) for values in label.values() for value in values}

    def _histogram(
        self, name: str, text: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(name, text, labels, "nextbar", registry=self.registry, buckets=buckets)
