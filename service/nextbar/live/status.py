"""How each series and the service are doing, worked out at the moment of asking."""

from dataclasses import dataclass
from typing import Literal

from nextbar.bars import Feed
from nextbar.clock import iso
from nextbar.ingest.lag import PATIENCE_SECONDS
from nextbar.live.series import LiveSeries
from nextbar.live.service import Service
from nextbar_models import FIRST_FORECAST, Record, Scores, Verdict

Condition = Literal["ok", "warming_up", "behind", "failing", "expired"]


@dataclass(frozen=True)
class Book:
    """Scores of the forecasts that have met their bar. None until there are any."""

    recent: Scores | None
    overall: Scores | None


@dataclass(frozen=True)
class SeriesSummary:
    symbol: str
    timeframe: str
    source: str
    state: Condition
    detail: str | None


@dataclass(frozen=True)
class SeriesStatus(SeriesSummary):
    inputs: list[str]
    cost_bps: float
    last_error: str | None
    notes: list[str]
    bars: int
    bar_time: str | None
    live_from: str | None
    delay_seconds: float | None
    model: str | None
    feasibility: dict[Literal["return", "height"], Verdict] | None
    record: dict[Literal["live", "replay"], Book] | None


@dataclass(frozen=True)
class Readiness:
    """`problems` stop all series; `warnings` only some. Anyone may ask, so neither names one."""

    ready: bool
    problems: list[str]
    warnings: list[str]


def condition(service: Service, runner: LiveSeries) -> tuple[Condition, str | None]:
    """A series' state, and why it is not `ok`."""
    feed = runner.series.feed
    health, cached = service.collector.health(feed), service.cache.latest.get(feed)
    if error := runner.error or service.store.write_error or health.error:
        return "failing", error
    if cached is None:
        bars = runner.state.cursor.bars if runner.state else 0
        return "warming_up", f"it has {bars} of the {FIRST_FORECAST} bars needed for a forecast"
    if health.behind or unpushed(service, feed):
        return "behind", "a closed bar is overdue"
    if cached.forecast.status(service.clock()) == "expired":
        return "expired", "the last forecast has expired, and no newer bar has come"
    return "ok", None


def unpushed(service: Service, feed: Feed) -> bool:
    """Whether a pushed series' next bar is overdue while its market trades."""
    cached, now = service.cache.latest.get(feed), service.clock()
    if (
        feed.source != "push"
        or cached is None
        or now < cached.forecast.expires_at + PATIENCE_SECONDS
    ):
        return False
    return service.pushed_market(feed).trades_at(int(now))


def series_summary(service: Service, runner: LiveSeries) -> SeriesSummary:
    source, symbol, timeframe = runner.series.feed
    return SeriesSummary(symbol, timeframe, source, *condition(service, runner))


def series_status(service: Service, runner: LiveSeries) -> SeriesStatus:
    series, state = runner.series, runner.state
    health = service.collector.health(series.feed)
    summary = series_summary(service, runner)
    verdicts = state.forecaster.verdicts() if state else None
    troubled_inputs = [
        f"input {feed}: {error}"
        for feed in series.inputs
        if (error := service.collector.health(feed).error)
    ]
    return SeriesStatus(
        **vars(summary),
        inputs=[f"{feed.source}:{feed.symbol}" for feed in series.inputs],
        cost_bps=round(series.recipe.cost * 1e4, 6),
        last_error=summary.detail if summary.state == "failing" else service.trainer.error(series),
        notes=[*health.notes, *troubled_inputs],
        bars=state.cursor.bars if state else 0,
        bar_time=iso(state.cursor.bar_time) if state and state.cursor.bar_time else None,
        live_from=iso(state.cursor.live_from) if state else None,
        delay_seconds=health.delay_seconds,
        model=state.cursor.model if state else None,
        feasibility={"return": verdicts.returns, "height": verdicts.height} if verdicts else None,
        record=_books(state.record) if state else None,
    )


def readiness(service: Service, *, causes: bool) -> Readiness:
    """A database's own words may name its host and user, so they come only with `causes`."""
    problems = []
    if error := service.store.write_error:
        problems.append(error if causes else "the store cannot be written")
    if service.scheduler.stalled:
        problems.append("the scheduler has stalled")
    runners = service.pipeline.series.values()
    troubled = sum(condition(service, runner)[0] in ("failing", "behind") for runner in runners)
    untrained = sum(bool(service.trainer.error(runner.series)) for runner in runners)
    throttled = [name for name, stats in service.collector.stats().items() if stats.throttled]
    warnings = {
        f"{troubled} series are failing or behind; see /v1/series": troubled,
        f"nightly training failed for {untrained} series; see /v1/series": untrained,
        f"throttled by {', '.join(throttled)}": throttled,
        "the last edit of the settings was refused; see the log": service.reload_error,
    }
    return Readiness(not problems, problems, [text for text, holds in warnings.items() if holds])


def _books(record: Record) -> dict[Literal["live", "replay"], Book]:
    live, replay = (
        Book(record.scores(live=live, recent=True), record.scores(live=live, recent=False))
        for live in (True, False)
    )
    return {"live": live, "replay": replay}
