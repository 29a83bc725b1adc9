"""How each series and the service are doing, worked out at the moment of asking."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.ingest.alignment import misalignment
from nextbar.ingest.closing import PATIENCE_SECONDS
from nextbar.ingest.fetching.collector import Collector
from nextbar.ingest.sanity import jump_notes
from nextbar.ingest.update import BarUpdate
from nextbar.live.missing import absence_notes
from nextbar.live.owner import LiveSeries
from nextbar.live.registry import Registry
from nextbar.live.scheduler import Scheduler
from nextbar.live.stops import StopScores, stop_scores, stops_missed
from nextbar.live.watchlist_manager import WatchlistManager
from nextbar.markets import Market
from nextbar.markets.expectation import certain_days
from nextbar.store.store import Store
from nextbar_models import FIRST_FORECAST, Record, Scores, Verdict

JUMP_BARS = 500  # the newest pushed bars, in which a jump is noted
ALIGNED_BARS = 1000  # the newest bars of a series and an input, whose times are compared

Condition = Literal["ok", "warming_up", "rebuilding", "behind", "failing", "expired"]


@dataclass(frozen=True)
class Book:
    """Scores of live or of replayed forecasts whose bar has closed. None until there are any."""

    recent: Scores | None
    overall: Scores | None


@dataclass(frozen=True)
class HorizonBook:
    """Scores of live or of replayed forecasts whose last bar has closed. None until then."""

    recent: StopScores | None
    overall: StopScores | None


@dataclass(frozen=True)
class HorizonBooks:
    """How one horizon's stops, targets and volatility have fared."""

    horizon: int
    live: HorizonBook
    replay: HorizonBook


@dataclass(frozen=True)
class SeriesSummary:
    """A series' name and state."""

    symbol: str
    timeframe: str
    source: str
    state: Condition
    detail: str | None
    stops_missed: bool
    """Whether its recent live 5% levels were touched too often or too seldom, beyond chance."""


@dataclass(frozen=True)
class SeriesStatus(SeriesSummary):
    """A series' state, settings, model and record."""

    inputs: list[str]
    input_delay_seconds: list[int]
    features: list[str]
    timezone: str | None
    calendar: str | None
    cost_bps: float
    horizons: list[int]
    last_error: str | None
    notes: list[str]
    bars: int
    bar_time: str | None
    live_from: str | None
    delay_seconds: float | None
    model: str | None
    feasibility: dict[Literal["return", "height"], Verdict] | None
    record: dict[Literal["live", "replay"], Book] | None
    horizon_records: list[HorizonBooks]


@dataclass(frozen=True)
class Readiness:
    """The readiness probe's report. Anyone may ask for it, so it names no series.

    `problems` stop all series; `warnings` only some.
    """

    ready: bool
    problems: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Monitor:
    """Reads how the series are doing, and changes nothing."""

    registry: Registry
    collector: Collector
    manager: WatchlistManager
    scheduler: Scheduler

    def condition(self, live: LiveSeries) -> tuple[Condition, str | None]:
        """A series' state, and why it is not `ok`."""
        feed = live.feed
        health, cached = self.collector.health(feed), self.registry.cache.get(feed)
        if error := live.error or self.registry.store.write_error or health.error:
            return "failing", error
        if cause := live.revisions.cause:
            return "rebuilding", f"it is learning its bars anew, because {cause}"
        if cached is None and live.behind:
            return "warming_up", "it is learning its history"
        if cached is None:
            bars = live.state.cursor.bars if live.state else 0
            cause = "; its source has no older ones" if bars and feed.source != "push" else ""
            needed = f"{FIRST_FORECAST} bars needed for a forecast"
            return "warming_up", f"it has {bars} of the {needed}{cause}"
        if health.behind or self.push_overdue(feed):
            return "behind", health.rate_limited or "a closed bar is overdue"
        if cached.withdrawn:
            return "expired", "the last forecast's bar has since been corrected or deleted"
        if cached.status(now := self.registry.clock()) == "expired":
            cause = "the last forecast has expired, and no newer bar has come"
            if now < cached.forecast.expires_at + PATIENCE_SECONDS:
                cause = "waiting for the next bar"
            return "expired", health.rate_limited or cause
        return "ok", None

    def summary(self, live: LiveSeries) -> SeriesSummary:
        source, symbol, timeframe = live.feed
        missed = bool(live.state and stops_missed(live.state.record, timeframe))
        return SeriesSummary(symbol, timeframe, source, *self.condition(live), missed)

    def _misaligned(self, feed: Feed, inputs: tuple[Feed, ...]) -> list[str]:
        def newest(feed: Feed) -> BarUpdate:
            bars = self.registry.store.bars(feed, last=ALIGNED_BARS)
            return BarUpdate(feed, self.market(feed) or Market(), bars)

        return [note for other in inputs if (note := misalignment(newest(feed), newest(other)))]

    def status(self, live: LiveSeries) -> SeriesStatus:
        series, state = live.series, live.state
        health = self.collector.health(series.feed)
        summary = self.summary(live)
        verdicts = state.forecaster.verdicts() if state else None
        market = self.market(series.feed)
        troubled_inputs = [
            f"input {feed}: {error}"
            for feed in series.inputs
            if (error := self.collector.health(feed).error)
        ]
        troubled_inputs += self._misaligned(series.feed, series.inputs)
        absences = absence_notes(state, self.market)
        jumps = _jump_notes(self.registry.store, series.feed)
        return SeriesStatus(
            **vars(summary),
            inputs=[f"{feed.source}:{feed.symbol}" for feed in series.inputs],
            input_delay_seconds=list(series.input_lags),
            features=list(series.features),
            timezone=market.zone if market else None,
            calendar=market.calendar if market else None,
            cost_bps=round(series.config.cost * 1e4, 6),
            horizons=list(series.config.horizons),
            last_error=summary.detail
            if summary.state == "failing"
            else self.registry.trainer.error(series.feed),
            notes=[*health.notes, *troubled_inputs, *absences, *_notes(live, market), *jumps],
            bars=state.cursor.bars if state else 0,
            bar_time=iso(state.cursor.bar_time) if state and state.cursor.bar_time else None,
            live_from=iso(state.cursor.live_from) if state else None,
            delay_seconds=health.delay_seconds,
            model=state.model if state else None,
            feasibility={"return": verdicts.returns, "height": verdicts.height}
            if verdicts
            else None,
            record=_books(state.record) if state else None,
            horizon_records=_horizon_books(state.record, series.feed) if state else [],
        )

    def readiness(self, *, causes: bool) -> Readiness:
        """A database's own words may name its host and user, so they come only with `causes`."""
        problems = []
        if error := self.registry.store.write_error:
            problems.append(error if causes else "the store cannot be written")
        if self.scheduler.stalled:
            problems.append("the scheduler has stalled")
        everything = self.registry.series.values()
        troubled = sum(self.condition(live)[0] in ("failing", "behind") for live in everything)
        untrained = sum(bool(self.registry.trainer.error(live.feed)) for live in everything)
        late = sum(bool(self.collector.health(live.feed).rate_limited) for live in everything)
        throttled = [name for name, stats in self.collector.stats().items() if stats.throttled]
        skipped = self.manager.skipped
        warnings = {
            f"{troubled} series are failing or behind; see /v1/series": troubled,
            f"nightly training failed for {untrained} series; see /v1/series": untrained,
            f"a source's rate limit makes {late} series late; see /v1/series": late,
            f"throttled by {', '.join(throttled)}": throttled,
            "the last edit of the settings was refused; see the log": self.manager.reload_error,
            "series that were added over HTTP cannot be followed; see the log": skipped,
        }
        return Readiness(
            not problems, problems, [text for text, holds in warnings.items() if holds]
        )

    def push_overdue(self, feed: Feed) -> bool:
        """Whether a pushed series' next bar is overdue while its market trades."""
        cached, now = self.registry.cache.get(feed), self.registry.clock()
        if (
            feed.source != "push"
            or cached is None
            or now < cached.forecast.expires_at + PATIENCE_SECONDS
        ):
            return False
        market = certain_days(self.market(feed) or Market())
        awaited = market.next_bars(np.array([cached.forecast.bar_time]), feed.timeframe)[1][0]
        return bool(now >= awaited + PATIENCE_SECONDS) and market.trades_at(int(now))

    def market(self, feed: Feed) -> Market | None:
        """The hours that a series is forecast by, without a look at the store."""
        live = self.registry.series.get(feed)
        cursor = live.state.cursor if live and live.state else None
        learned = cursor and (cursor.inferred_market or next(iter(cursor.markets), None))
        return learned or self.manager.watchlist.markets.get(feed)


def _jump_notes(store: Store, feed: Feed) -> list[str]:
    """A push cannot report a split as a source can, so its jumps are pointed out."""
    if feed.source != "push":
        return []
    return jump_notes(store.bars(feed, last=JUMP_BARS), intraday=feed.timeframe.intraday)


def _notes(live: LiveSeries, market: Market | None) -> Iterator[str]:
    for feed, lag in zip(live.configured.inputs, live.series.input_lags, strict=True):
        if lag:
            yield f"input {feed}: its bars come late, so they count from the series' later bars."
    if live.state is None:
        return
    cursor = live.state.cursor
    if market and cursor.markets[:1] == (Market(),) and (market.calendar or market.zone != "UTC"):
        hours = f"{market.calendar} in {market.zone}" if market.calendar else market.zone
        yield f"Its hours were recognised from its bars as those of {hours}."
    for first, last in cursor.left_out:
        yield (
            f"From {iso(first)} to {iso(last)}, the bars' closes are really a day's first price."
            " Those bars are neither learned from nor counted in the record."
        )


def _horizon_books(record: Record, feed: Feed) -> list[HorizonBooks]:
    def book(horizon: int, *, live: bool) -> HorizonBook:
        scores = partial(stop_scores, record, feed.timeframe, horizon, live=live)
        return HorizonBook(scores(recent=True), scores(recent=False))

    return [HorizonBooks(n, book(n, live=True), book(n, live=False)) for n in record.horizons]


def _books(record: Record) -> dict[Literal["live", "replay"], Book]:
    live, replay = (
        Book(record.scores(live=live, recent=True), record.scores(live=live, recent=False))
        for live in (True, False)
    )
    return {"live": live, "replay": replay}
