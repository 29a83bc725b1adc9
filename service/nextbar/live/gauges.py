"""The gauges of the service and of each series, which are read at each scrape.

A series has some fifty lines, on which prometheus_client would spend most of a scrape. So they
are written here, and those that follow from a series' last bar are kept until its next.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import ref

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.utils import floatToGoString

from nextbar.bars import Feed
from nextbar.live.cache import CachedForecast
from nextbar.live.missing import missing_features, missing_inputs
from nextbar.live.owner import LiveSeries
from nextbar.live.status import Monitor
from nextbar.live.stops import stop_scores
from nextbar.schema import Status
from nextbar_models import Record

_GAUGES = {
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
    "promise_missed": "1 while a level's recent touch rate is off beyond chance.",
    "stop_loss_ratio": "Recent loss of a horizon's lows and highs over ATR's. Below 1 is skill.",
}
_BOOKS = (('book="live",', True), ('book="replay",', False))

_Reading = tuple[str, str, float | None]  # a gauge, its labels each with a comma, and its value
_Rows = list[tuple[CachedForecast, Status]]


class ServiceGauges:
    """A collector that reads the service's state at each scrape, so that no value goes stale."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        yield from self._of_service()
        yield from self._of_sources()

    def _of_service(self) -> Iterator[Metric]:
        monitor = self._monitor
        for name, text, value in (
            ("series", "How many series are configured.", len(monitor.registry.series)),
            (
                "store_failing",
                "1 while the store cannot be written.",
                bool(monitor.registry.store.write_error),
            ),
            ("scheduler_stalled", "1 while the scheduler does not run.", monitor.scheduler.stalled),
            (
                "reload_failing",
                "1 if the last edit was refused.",
                bool(monitor.manager.reload_error),
            ),
            (
                "trainings_queued",
                "Nightly trainings not yet finished.",
                monitor.registry.trainer.queued(),
            ),
            ("listeners", "Open streams and waiting requests.", monitor.registry.cache.listeners),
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
        for name, stats in self._monitor.collector.stats().items():
            fetches.add_metric([name], stats.fetches)
            throttled.add_metric([name], stats.throttled)
            for kind, count in {"failed": 0, **stats.errors}.items():
                errors.add_metric([name, kind], count)
        yield from (fetches, errors, throttled)


class _Kept(NamedTuple):
    """A series' lines by gauge, and what they were written from."""

    record: ref[Record]  # each bar gives a series a new one
    rows: _Rows
    lines: dict[str, str]


class SeriesGauges:
    """Reads the series' state at each scrape, so that no value goes stale."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor
        self._kept: dict[Feed, _Kept] = {}

    def text(self) -> Iterator[bytes]:
        """A gauge at a time."""
        gauges: dict[str, list[str]] = {name: [] for name in _GAUGES}
        kept = {}
        for feed, live in self._monitor.registry.series.items():
            name = f'symbol="{_escaped(feed.symbol)}",timeframe="{feed.timeframe.value}"'
            lines, state = _lines(name, self._of_health(live)), live.state
            if state and state.cursor.closed_at is not None:
                kept[feed] = self._since_last_bar(feed, name, state.record)
                lines |= kept[feed].lines
            for gauge, text in lines.items():
                gauges[gauge].append(text)
        self._kept = kept
        for gauge, meaning in _GAUGES.items():
            yield f"# HELP nextbar_{gauge} {meaning}\n# TYPE nextbar_{gauge} gauge\n".encode()
            yield "".join(gauges[gauge]).encode()

    def _of_health(self, live: LiveSeries) -> Iterator[_Reading]:
        monitor, feed, state = self._monitor, live.feed, live.state
        health = monitor.collector.health(feed)
        yield "series_failing", "", bool(live.error or health.error)
        yield "series_behind", "", health.behind or monitor.push_overdue(feed)
        yield "series_rebuilding", "", live.phase == "rebuilding"
        yield "training_failing", "", bool(monitor.registry.trainer.error(feed))
        if state is None or state.cursor.closed_at is None:
            return
        yield "bar_age_seconds", "", monitor.registry.clock() - state.cursor.closed_at
        for other, how in missing_inputs(state, monitor.market).items():
            yield "input_missing", f'input="{_escaped(str(other))}",', bool(how)
        for feature, how in missing_features(state).items():
            yield "feature_missing", f'feature="{_escaped(feature)}",', bool(how)

    def _since_last_bar(self, feed: Feed, name: str, record: Record) -> _Kept:
        now, kept = self._monitor.registry.clock(), self._kept.get(feed)
        latest = list(self._monitor.registry.cache.latest.get(feed, {}).values())
        rows = [(cached, cached.status(now)) for cached in latest]
        if kept and kept.record() is record and kept.rows == rows:
            return kept
        return _Kept(
            ref(record), rows, _lines(name, [*_of_rows(rows, record), *_of_record(record, feed)])
        )


def _of_rows(rows: _Rows, record: Record) -> Iterator[_Reading]:
    for cached, status in rows:
        row, expired = cached.forecast, status == "expired"
        if row.horizon == 1:
            yield "feasible", 'target="return",', row.return_feasible
            yield "feasible", 'target="height",', row.height_feasible
            yield "forecast_expired", "", expired
            yield "forecast_signal", "", 0 if expired else row.signal
            if not expired:
                yield "forecast_return", "", row.expected_return
                yield "forecast_band", 'edge="q10",', row.q10
                yield "forecast_band", 'edge="q90",', row.q90
                yield "forecast_height", "", row.expected_height
        if row.horizon in record.horizons and not expired:
            labels = f'horizon="{row.horizon}",'
            yield "forecast_stop", labels, row.low_q05
            yield "forecast_target", labels, row.high_q95
            yield "forecast_volatility", labels, row.volatility


def _of_record(record: Record, feed: Feed) -> Iterator[_Reading]:
    for book, live in _BOOKS:
        if scores := record.scores(live=live, recent=True):
            yield "scored_bars", book, scores.bars
            yield "loss_ratio", book, scores.quantile_loss_ratio
            yield "height_error_ratio", book, scores.height_error_ratio
            yield "coverage_ratio", book, scores.coverage
        for horizon in record.horizons:
            risk = stop_scores(record, feed.timeframe, horizon, live=live, recent=True)
            if risk and risk.promises:
                labels = f'{book}horizon="{horizon}",'
                yield "disjoint_outcomes", labels, risk.bars / horizon
                yield "stop_loss_ratio", labels, risk.stop_loss_ratio
                for level, promise in risk.promises.items():
                    yield "touch_ratio", f'{labels}level="{level}",', promise.rate
                    yield "promise_missed", f'{labels}level="{level}",', bool(promise.missed)


def _lines(name: str, readings: Iterable[_Reading]) -> dict[str, str]:
    lines: dict[str, str] = {}
    for gauge, labels, value in readings:
        if value is not None:  # missing is never zero
            number = float(value) if math.isfinite(value) else floatToGoString(value)  # type: ignore[no-untyped-call]
            lines[gauge] = f"{lines.get(gauge, '')}nextbar_{gauge}{{{labels}{name}}} {number}\n"
    return lines


def _escaped(label: str) -> str:
    return label.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
