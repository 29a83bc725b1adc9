"""The service's Prometheus metrics."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.samples import Sample

from nextbar.live.missing import missing_features, missing_inputs
from nextbar.store.records import WriteBatch
from nextbar_models import HorizonRecord

if TYPE_CHECKING:  # the service imports this module
    from nextbar.live.series import LiveSeries
    from nextbar.live.service import Service

_DELAYS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600)
_TRAININGS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)
_REQUESTS = (0.0005, 0.002, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
_SERIES = {
    "series_failing": "1 while the series' source or engine fails.",
    "series_behind": "1 while a closed bar is overdue. Never for a closed market.",
    "series_rebuilding": "1 while the series learns its bars anew.",
    "training_failing": "1 while the series' last nightly training has failed.",
    "input_missing": "1 while an input has never had a bar, or has long had none.",
    "feature_missing": "1 while a feature has never had a value, or has long had none.",
    "bar_age_seconds": "Since the last bar closed.",
    "feasible": "The fast method's verdict on a target.",
    "forecast_expired": "1 once the latest forecast has expired.",
    "forecast_return": "The latest expected log return.",
    "forecast_band": "The latest q10 and q90.",
    "forecast_height": "The latest expected ln(high / low).",
    "forecast_signal": "1 long, -1 short, 0 flat.",
    "scored_bars": "How many recent forecasts the scores cover.",
    "loss_ratio": "Recent quantile loss over the naive forecast's. Below 1 is skill.",
    "height_error_ratio": "Recent height error over the naive forecast's. Below 1 is skill.",
    "coverage_ratio": "The share of recent returns from q10 to q90. It should be 0.8.",
    "forecast_stop": "The latest low_q05 of a horizon.",
    "forecast_target": "The latest high_q95 of a horizon.",
    "forecast_volatility": "The latest volatility of a horizon.",
    "disjoint_outcomes": "A horizon's recent scored forecasts over its bars, since they overlap.",
    "touch_ratio": "The share of recent forecasts whose level was touched. It should be 0.05.",
    "stop_loss_ratio": "Recent loss of a horizon's lows and highs over ATR's. Below 1 is skill.",
}

_Reading = tuple[str, dict[str, str], float | None]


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


class Gauges:
    """A collector that reads the service's state at each scrape, so that no value goes stale."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        yield from self._of_service()
        yield from self._of_sources()
        families = {
            name: GaugeMetricFamily(f"nextbar_{name}", text) for name, text in _SERIES.items()
        }
        for live in self._service.registry.series.values():
            for name, labels, value in self._readings(live):
                if value is not None:  # missing is never zero
                    families[name].samples.append(Sample(families[name].name, labels, value))
        yield from families.values()

    def _of_service(self) -> Iterator[Metric]:
        service = self._service
        for name, text, value in (
            ("series", "How many series are configured.", len(service.feeds)),
            (
                "store_failing",
                "1 while the store cannot be written.",
                bool(service.store.write_error),
            ),
            ("scheduler_stalled", "1 while the scheduler does not run.", service.scheduler.stalled),
            (
                "reload_failing",
                "1 if the last edit was refused.",
                bool(service.manager.reload_error),
            ),
            ("trainings_queued", "Nightly trainings not yet finished.", service.trainer.queued()),
            ("listeners", "Open streams and waiting requests.", service.cache.listeners),
        ):
            yield GaugeMetricFamily(f"nextbar_{name}", text, value)

    def _of_sources(self) -> Iterator[Metric]:
        source = ["source"]
        fetches = CounterMetricFamily("nextbar_fetches", "Fetches from a source.", labels=source)
        errors = CounterMetricFamily(
            "nextbar_fetch_errors", "Fetches that failed.", labels=[*source, "kind"]
        )
        throttled = GaugeMetricFamily(
            "nextbar_source_throttled", "1 while a source is backed off from.", labels=source
        )
        for name, stats in self._service.collector.stats().items():
            fetches.add_metric([name], stats.fetches)
            throttled.add_metric([name], stats.throttled)
            for kind, count in {"failed": 0, **stats.errors}.items():
                errors.add_metric([name, kind], count)
        yield from (fetches, errors, throttled)

    def _readings(self, live: LiveSeries) -> Iterator[_Reading]:
        service, feed, state = self._service, live.feed, live.state
        name = {"symbol": feed.symbol, "timeframe": feed.timeframe.value}
        health, now = service.collector.health(feed), service.clock()
        yield "series_failing", name, bool(live.error or health.error)
        yield "series_behind", name, health.behind or service.push_overdue(feed)
        yield "series_rebuilding", name, live.revisions.cause is not None
        yield "training_failing", name, bool(service.trainer.error(feed))
        if state is None or state.cursor.closed_at is None:
            return
        yield "bar_age_seconds", name, now - state.cursor.closed_at
        for other, how in missing_inputs(state, service.market).items():
            yield "input_missing", name | {"input": str(other)}, bool(how)
        for feature, how in missing_features(state).items():
            yield "feature_missing", name | {"feature": feature}, bool(how)
        if cached := service.cache.get(feed):
            row = cached.forecast
            expired = cached.status(now) == "expired"
            yield "feasible", name | {"target": "return"}, row.return_feasible
            yield "feasible", name | {"target": "height"}, row.height_feasible
            yield "forecast_expired", name, expired
            yield "forecast_signal", name, 0 if expired else row.signal
            if not expired:
                yield "forecast_return", name, row.expected_return
                yield "forecast_band", name | {"edge": "q10"}, row.q10
                yield "forecast_band", name | {"edge": "q90"}, row.q90
                yield "forecast_height", name, row.expected_height
        for book in ("live", "replay"):
            if scores := state.record.scores(live=book == "live", recent=True):
                labels = name | {"book": book}
                yield "scored_bars", labels, scores.bars
                yield "loss_ratio", labels, scores.quantile_loss_ratio
                yield "height_error_ratio", labels, scores.height_error_ratio
                yield "coverage_ratio", labels, scores.coverage
        for horizon, record in state.record.horizons.items():
            labels = name | {"horizon": str(horizon)}
            if (cached := service.cache.get(feed, horizon)) and cached.status(now) != "expired":
                yield "forecast_stop", labels, cached.forecast.low_q05
                yield "forecast_target", labels, cached.forecast.high_q95
                yield "forecast_volatility", labels, cached.forecast.volatility
            yield from _horizon_scores(record, labels)


def _horizon_scores(record: HorizonRecord, name: dict[str, str]) -> Iterator[_Reading]:
    for book in ("live", "replay"):
        scores = record.scores(live=book == "live", recent=True)
        if scores and scores.touch_rates:
            labels = name | {"book": book}
            yield "disjoint_outcomes", labels, scores.bars / record.horizon
            yield "stop_loss_ratio", labels, scores.stop_loss_ratio
            for level in ("low_q05", "high_q95"):
                yield "touch_ratio", labels | {"level": level}, scores.touch_rates[level]
