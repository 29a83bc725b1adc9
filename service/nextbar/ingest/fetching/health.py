"""How feeds and sources are doing, in plain words."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from nextbar.bars import Bars
from nextbar.clock import iso
from nextbar.ingest.closing import PATIENCE_SECONDS
from nextbar.ingest.fetching.position import GRACE_SECONDS, STALE_SECONDS, FeedPosition
from nextbar.ingest.fetching.subscription import Subscription
from nextbar.markets import Market
from nextbar.markets.expectation import certain_days, has_stopped
from nextbar.timeframes import MINUTE, Timeframe

FEW_BARS = 10
USUAL_PAUSES = 3  # a thin market is behind after so many times its longest recent pause


@dataclass(frozen=True)
class FeedHealth:
    """A feed's state. `behind`: a bar is overdue while the market trades.

    `rate_limited` says how its source's rate limit makes it late, if it does.
    """

    error: str | None = None
    behind: bool = False
    delay_seconds: float | None = None  # None until known
    notes: tuple[str, ...] = ()
    rate_limited: str | None = None


@dataclass(frozen=True)
class SourceStats:
    """A source's fetches and errors by kind since the start, and whether it is throttled now."""

    fetches: int = 0
    errors: Mapping[str, int] = field(default_factory=dict)
    throttled: bool = False


def health_of(
    subscription: Subscription, position: FeedPosition, error: str | None, now: int
) -> FeedHealth:
    market, delay, known = subscription.market, subscription.delay, position.known
    seconds = delay.seconds if delay.known else None
    if market is None or not len(known):
        return FeedHealth(error, delay_seconds=seconds)
    overdue = now - delay.ready(market, position.awaited_close(market))
    patience = PATIENCE_SECONDS + USUAL_PAUSES * delay.pause_seconds
    behind = overdue > patience and _is_behind(subscription, position, market, now)
    notes = [
        *_delay_notes(delay.seconds, position.feed.timeframe),
        *_gap_notes(position, known, certain_days(market)),
    ]
    if limited := rate_limit_note(subscription, position.feed.timeframe):
        notes.append(limited)
    if overdue > STALE_SECONDS:
        notes.append(f"Stale: there has been no bar since {iso(known.time[-1])}.")
    if len(known) < FEW_BARS:
        notes.append(f"The source has given only {_counted(len(known), 'bar')}.")
    return FeedHealth(error, behind, seconds, tuple(notes), limited)


def rate_limit_note(subscription: Subscription, timeframe: Timeframe) -> str | None:
    """None unless the rate limit made the latest fetch late by over a tenth of a bar."""
    if subscription.queued_seconds + GRACE_SECONDS <= timeframe.seconds / 10:
        return None
    waited = _counted(round(subscription.queued_seconds), "second")
    return (
        f"The rate limit of {subscription.source} held its last fetch up for {waited} behind "
        f"other requests, so {timeframe} forecasts come late. Follow fewer series "
        "there, or use a longer timeframe."
    )


def _is_behind(
    subscription: Subscription, position: FeedPosition, market: Market, now: int
) -> bool:
    """Whether an overdue bar is missing though the market trades, and not for a closed day."""
    delay, timeframe = subscription.delay, position.feed.timeframe
    if market.calendar is None:
        complete = int(now - max(delay.waits) - PATIENCE_SECONDS)
        return not subscription.whole and has_stopped(market, position.labels, timeframe, complete)
    market = certain_days(market, begun=position.has_bar_on_day_of(now, market))
    overdue = now - delay.ready(market, position.awaited_close(market))
    return overdue > PATIENCE_SECONDS and market.trades_at(now)


def _delay_notes(seconds: float, timeframe: Timeframe) -> Iterator[str]:
    if not timeframe.intraday or seconds <= timeframe.seconds / 10:
        return
    minutes = round(seconds / MINUTE)
    delay = _counted(minutes, "minute") if minutes > 1 else _counted(round(seconds), "second")
    outcome = "have expired when they are made" if seconds >= timeframe.seconds else "come late"
    yield (
        f"Bars arrive about {delay} after they close, so {timeframe} forecasts {outcome} and give "
        "no signal. Use a longer timeframe or a real-time source."
    )


def _gap_notes(position: FeedPosition, known: Bars, market: Market) -> Iterator[str]:
    if position.lost is not None:
        yield "The bars between {} and {} are beyond the source's reach.".format(
            *map(iso, position.lost)
        )
    if market.calendar is None:
        return
    timeframe = position.feed.timeframe
    expected = market.next_bars(known.time[:-1], timeframe)[0]
    gaps = np.flatnonzero(expected < market.open_times(known.time[1:], timeframe))
    if len(gaps):
        yield (
            f"The last {len(known)} bars have {_counted(len(gaps), 'gap')}, the latest after "
            f"{iso(known.time[gaps[-1]])}. Each fetch asks for the missing bars again."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")
